"""Narrowing the candidate columns of a role by their cells."""

from collections.abc import Callable, Sequence

import numpy as np

from deformstruct_jax.formats.columns import Column
from deformstruct_jax.formats.times import is_time

_CLASS_HEADERS = [{word} for word in ("label", "class", "behavior", "behaviour", "action", "activity")]


def narrow_candidates[T](candidates: list[T], predicate: Callable[[T], bool]) -> list[T]:
    """Keep the candidates that satisfy `predicate`, or all of them if none does."""
    return (len(candidates) > 1 and list(filter(predicate, candidates))) or candidates


def narrow_labels(columns: list[Column]) -> list[Column]:
    """Names take precedence over numbers, unless only the numeric column is headed as the class.

    A column of class names takes precedence over its groups, its abbreviations and occasional comments.
    """
    names = narrow_candidates(columns, lambda column: not is_numeric(column))
    classes = [column for column in columns if {*column.words} - {"name"} in _CLASS_HEADERS]
    if not any(column in names for column in classes):
        return [column for column in columns if column in names or column in classes]
    classes = [column for column in classes if column in names]
    cells = classes[0].cells
    return [
        column
        for column in names
        if column in classes
        or not (is_determined(column.cells, cells) or column.cells.count("") > cells.count(""))
    ]


def narrow_subjects(columns: list[Column]) -> list[Column]:
    """A column headed `subject` takes precedence, then the first with the most distinct values."""
    columns = narrow_candidates(columns, lambda column: "subject" in column.words)
    return sorted(columns, key=lambda column: -len(set(column.cells)))[:1]


def has_split_names(column: Column) -> bool:
    return any(cell.casefold().startswith(("train", "val", "test")) for cell in set(column.cells))


def is_determined(values: Sequence[str], keys: Sequence[str]) -> bool:
    """Whether rows with equal `keys` have equal `values`."""
    return len({*zip(keys, values, strict=True)}) == len({*keys})


def is_numeric(column: Column) -> bool:
    return is_majority(
        np.array([is_time(cell.rstrip("%")) for cell in list(filter(None, column.cells))[:100]])
    )


def is_majority(flags: np.ndarray) -> bool:
    return bool(2 * flags.sum() > len(flags))
