"""The timeline's ES module, which the report inlines and the app serves."""

from importlib.resources import files

_PARTS = ("format", "geometry", "drawing", "pointer", "view")


def read_timeline_script() -> str:
    templates = files("deformstruct_jax.plots") / "templates"
    return "\n".join((templates / f"timeline_{part}.js").read_text("utf-8") for part in _PARTS)
