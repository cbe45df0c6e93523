"""The `kind` and `subject` columns of a table."""

from collections.abc import Iterable

from deformstruct_jax.core.annotations import Kind
from deformstruct_jax.core.names import find_closest_name
from deformstruct_jax.core.text import normalize_label, unescape_formula
from deformstruct_jax.formats.times import MISSING_VALUES

_KINDS: dict[str, Kind] = {
    **dict.fromkeys([*MISSING_VALUES, "action", "click", "point", "interval", "positive"], "action"),
    "negative": "negative",
    "coded": "coded",
}
_MISSPELLING_SIMILARITY = 75
_MISSING_SUBJECTS = MISSING_VALUES | {"no focal subject"}


def parse_kind(text: str) -> Kind | None:
    return _KINDS.get(text.casefold())


def has_non_action_kinds(cells: Iterable[str]) -> bool:
    """Whether a cell is `negative` or `coded`, or a misspelling. Other `kind` columns are the user's own."""
    values = list(dict.fromkeys(map(str.casefold, cells)))[:100]
    return any(find_closest_name(value, ["negative", "coded"], _MISSPELLING_SIMILARITY) for value in values)


def parse_subject(text: str) -> str:
    return "" if text.casefold() in _MISSING_SUBJECTS else normalize_label(unescape_formula(text))
