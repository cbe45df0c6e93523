"""Parsing of time cells: 83.5, 83,5, 1:23.5 and 00:01:23.500."""

import math
import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from deformstruct_jax.core.diagnostics import quote_text
from deformstruct_jax.core.errors import InputError

SECONDS_PER_UNIT = {"h": 3600.0, "min": 60.0, "s": 1.0, "ms": 0.001}
MISSING_VALUES = frozenset(["", "na", "n/a", "#n/a", "nan", "null", "none", "-", "–", "—"])

_PLAIN = re.compile(r"[0-9]{1,15}(?:\.[0-9]*)?")
_NUMBER = re.compile(r"([+-]?(?:\d{1,15}(?:[.,]\d*)?|[.,]\d+)(?:[eE][+-]?\d\d?)?)\s*(s|secs?|seconds?)?")
_CLOCK = re.compile(r"(?:(\d{1,4}):(?=[0-5]?\d:))?(\d{1,5}):([0-5]?\d(?:[.,]\d+)?)")
_THREE_FIELDS = re.compile(r":\d+:")
_GROUPED = re.compile(r"[1-9]\d{0,2}([,. '’])\d{3}(?:\1\d{3}){0,3}(?:(?!\1)[.,]\d+)?")
_AMBIGUOUS_NUMBER = re.compile(r"^[1-9]\d{0,2}([.,])\d{3}$", re.MULTILINE)
_DECIMAL_MARK = re.compile(r"^(?![1-9]\d{0,2}([.,])\d{3}(?:\1\d{3})*$)[\d:., ]*([.,])\d+$", re.MULTILINE)


class HourCell(str):
    """A workbook time cell which proves that the first field of its column's `1:23` cells is hours."""


class Notation(NamedTuple):
    """One interpretation of the ambiguous cells of a column."""

    thousands_marks: str = ""
    """The marks that separate thousands in cells such as `1,234`."""
    clock_unit: str = ""
    """The unit of the first field: "h" in `1:23`, or "min" in `25:30:00`. Empty means as written."""


_AS_WRITTEN = Notation()


def is_time(text: str) -> bool:
    text = unicodedata.normalize("NFKC", text)
    return any(pattern.fullmatch(text) for pattern in (_NUMBER, _CLOCK, _GROUPED))


def parse_time(text: str, unit: str = "s", notation: Notation = _AS_WRITTEN) -> float:
    """Return seconds, or frames if `unit` is "frames"."""
    text = unicodedata.normalize("NFKC", text)
    if (
        notation.thousands_marks
        and _AMBIGUOUS_NUMBER.fullmatch(text)
        and text[-4] in notation.thousands_marks
    ):
        text = text.replace(text[-4], "")
    if (number := _NUMBER.fullmatch(text)) and not (number[2] and unit != "s"):
        value = float(number[1].replace(",", "."))
    elif grouped := _GROUPED.fullmatch(text):
        value = float(text.replace(grouped[1], "").replace(",", "."))
    elif unit == "frames":
        raise InputError(f"{quote_text(text)} is not a frame number")
    elif clock := _CLOCK.fullmatch(text):
        value = int(clock[1] or 0) * 3600 + int(clock[2]) * 60 + float(clock[3].replace(",", "."))
        if not clock[1] and "h" in (unit, notation.clock_unit):
            value *= 60
        elif clock[1] and notation.clock_unit == "min" and value % 60 == 0:
            value /= 60
        return round(value, 9)
    else:
        raise InputError(f"{quote_text(text)} is not a time; write it like 83.5, 1:23.5 or 00:01:23.500")
    return value if unit in ("s", "frames") else round(value * SECONDS_PER_UNIT[unit], 9)


def format_seconds(seconds: float) -> str:
    """Return the shortest text with at least three decimals that parses to exactly `seconds`."""
    return np.format_float_positional(seconds, min_digits=3)


def parse_times(
    cells: Sequence[str], unit: str, notation: Notation = _AS_WRITTEN
) -> Float[np.ndarray, " row"]:
    """Apply `parse_time` to a column. A missing value becomes NaN, and an invalid one infinity."""

    def parse_cell(text: str) -> float:
        try:
            return math.nan if text.casefold() in MISSING_VALUES else parse_time(text, unit, notation)
        except InputError:
            return math.inf

    if unit in ("s", "frames") and not notation.thousands_marks:
        return np.array([float(text) if _PLAIN.fullmatch(text) else parse_cell(text) for text in cells])
    return np.array([parse_cell(text) for text in cells])


def list_notations(cells: Sequence[str], unit: str, has_decimal_comma: bool) -> tuple[list[Notation], bool]:
    """Return the notations that `cells` allow, and whether the first applies unless durations contradict it.

    `has_decimal_comma` says that the file's delimiter suggests a locale with a decimal comma.
    """
    text = "\n".join(cells)
    if marks := set(_AMBIGUOUS_NUMBER.findall(text)):
        decimal_marks = {mark for _, mark in _DECIMAL_MARK.findall(text)}
        grouped_cells = (match for match in map(_GROUPED.fullmatch, cells) if match)
        thousands_marks = {match[1] for match in grouped_cells if not _AMBIGUOUS_NUMBER.fullmatch(match[0])}
        if marks <= thousands_marks - decimal_marks:
            return [Notation("".join(marks))], True
        if not decimal_marks and unit not in ("frames", "ms"):
            is_comma = has_decimal_comma and marks == {","} and not any(map(str.isdigit, cells))
            decimal_marks = {"," if is_comma else "."}
        if marks - decimal_marks:
            return [Notation(), Notation("".join(marks - decimal_marks))], False
    if unit in ("h", "frames") or not _THREE_FIELDS.search(text):
        return [Notation()], True

    # Excel stores a typed 23:50 as hours and minutes, and displays a typed 25:30 as 25:30:00.
    clocks = [clock for clock in map(_CLOCK.fullmatch, cells) if clock]
    has_two_fields = any(not clock[1] for clock in clocks)
    if has_two_fields and any(isinstance(cell, HourCell) for cell in cells):
        return [Notation(clock_unit="h"), Notation(clock_unit="min")], True
    three_fields = [(int(clock[1]), float(clock[3].replace(",", "."))) for clock in clocks if clock[1]]
    whole_minute_hours = [hours for hours, seconds in three_fields if not seconds]
    if whole_minute_hours and min(whole_minute_hours) >= 24 and has_two_fields:
        return [Notation(clock_unit="min")], True
    if whole_minute_hours and len(whole_minute_hours) == len(three_fields):
        return [Notation(), Notation(clock_unit="min")], min(whole_minute_hours) < 24
    return [Notation()], True
