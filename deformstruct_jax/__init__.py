"""Point-supervised temporal action localization.

    import deformstruct_jax as ds

    dataset = ds.load_dataset("videos", points="clicks.csv", cache="run/features")
    ds.train(dataset, "run")
    segments = ds.load_model("run").predict("new_video.mp4")

Each name is imported on first use, so importing the package does not start JAX.
"""

import importlib
from typing import Any

from deformstruct_jax.runtime import add_cpu_platform as _add_cpu_platform

_NAMES_BY_MODULE = {
    "config": ("RECIPES", "Config"),
    "data.datasets": ("load_dataset", "load_truth", "read_results"),
    "formats.data_frames": ("to_data_frame",),
    "formats.writing": ("write_segments",),
    "core.types": ("Clock", "Point", "Segment"),
    "core.errors": ("InputError",),
    "evaluation.mean_ap": ("evaluate",),
    "evaluation.point_scores": ("score_points",),
    "inference.model": ("load_model",),
    "inspection.runs": ("run_timelines",),
    "inspection.structure": ("analyse", "inspect", "inspect_all"),
    "inspection.transport": ("transport_plan",),
    "plots.report": ("write_report",),
    "training.run": ("train",),
    "workdir.summary": ("summarize_segments", "write_summary"),
}
_MODULE_BY_NAME = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}
__all__ = sorted(_MODULE_BY_NAME)

_add_cpu_platform()


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULE_BY_NAME[name]}"), name)


def __dir__() -> list[str]:
    return __all__
