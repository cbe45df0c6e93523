"""Finds the delimiter, header, time column and channels of a sensor table from its first lines."""

import csv
import io
import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from pathlib import Path

import numpy as np
from jaxtyping import Float

from deformstruct_jax.core import limits
from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.text import detect_encoding, normalize_label
from deformstruct_jax.features.timestamps import CLOCK_PATTERN, TimeColumn, describe_time_column
from deformstruct_jax.formats.columns import get_role, split_words
from deformstruct_jax.formats.times import MISSING_VALUES

MIN_ROW_COUNT = 16

_HEAD_BYTES = 2**19
_HEAD_LINE_COUNT = 400
_MAX_LABEL_COUNT = 32
_TIME_WORD = re.compile(r"\w*time(stamps?)?|timestamp\w*|ts|date|epoch|elapsed|unix|utc|millis|micros|nanos")
_IDENTIFIER_HEADER = re.compile(
    r"((sample|packet|frame|row|seq|sequence|subject|user|participant|animal|device|trial|session|unnamed)s?"
    r"|index|idx|id|n|counter)( (id|no|nr|number|index|idx|count|counter|0))?"
)
_NON_CHANNEL_ROLES = ("video", "label", "start", "end", "fps", "subset", "time")


@dataclass(frozen=True)
class TableLayout:
    encoding: str
    delimiter: str
    """A space stands for any run of whitespace."""
    decimal_mark: str
    skipped_line_count: int
    column_count: int
    channels: dict[str, int]
    """The column index of each numeric signal. Without a header, they are named `1`, `2` and so on."""
    time_column: TimeColumn | None


def read_layout(path: Path, sample_rate: float | None) -> TableLayout:
    """Return the layout of `path`, or raise `InputError` if it is not a table of samples."""
    return _parse_layout(path, sample_rate, get_file_version(path))


def get_file_version(path: Path) -> tuple[int, ...]:
    """Return a cache key that changes with the content of `path`."""
    status = path.stat()
    return status.st_ino, status.st_size, status.st_ctime_ns


@lru_cache(maxsize=16_384)
def _parse_layout(path: Path, sample_rate: float | None, _version: tuple[int, ...]) -> TableLayout:
    encoding, lines = _read_head(path)
    delimiter, rows = _split_lines(lines)
    has_decimal_comma = delimiter != "," or any("," in cell for row in rows[-8:] for cell in row)
    has_decimal_comma &= any(re.fullmatch(r"[+-]?\d+,\d+", cell) for row in rows[-64:] for cell in row)
    column_count = max(map(len, rows[len(rows) // 2 :]))
    rows = [(row + [""] * column_count)[:column_count] for row in rows]
    numbers = np.array([[_parse_number(cell, has_decimal_comma) for cell in row] for row in rows])
    is_text = np.isinf(numbers)
    is_numeric = (is_text[len(rows) // 2 :].mean(axis=0) < 0.2) & (is_text.sum(axis=0) < len(rows) / 2)
    is_data = np.isfinite(numbers[:, is_numeric]).any(axis=1) & ~is_text[:, is_numeric].any(axis=1)
    first_index = _find_first_row(is_data, np.array([sum(map(bool, row)) for row in rows]))
    indices = [index for index in range(first_index, len(rows)) if is_data[index]]
    if len(indices) < MIN_ROW_COUNT:
        raise InputError(
            f"{path} has {len(indices)} rows of numbers; a table of samples has at least {MIN_ROW_COUNT}"
        )
    headers = _find_headers(rows[:first_index], column_count)
    cells, numbers = list(zip(*(rows[index] for index in indices), strict=True)), numbers[indices]
    words = [split_words(header) for header in headers]
    roles = [
        "time" if any(map(_TIME_WORD.fullmatch, item)) and get_role(item) in ("", "time") else get_role(item)
        for item in words
    ]
    is_identifier = [bool(_IDENTIFIER_HEADER.fullmatch(" ".join(item))) for item in words]
    is_identifier[0] |= not headers[0] and any(headers)  # The index column of pandas and R.
    for index, role in enumerate(roles):
        # Headers such as `T` and `min` also name signals.
        if (
            role == "time"
            and is_numeric[index]
            and len(headers[index]) <= 3
            and not _is_ascending(numbers[:, index])
        ):
            roles[index] = ""
        if words[index] == ["activity"] and is_numeric[index] and len(set(cells[index])) > _MAX_LABEL_COUNT:
            roles[index] = ""  # An actigraph's counts.
    time_index = _find_time_index(cells, numbers, roles, is_identifier)
    channel_indices = [
        index
        for index in map(int, np.flatnonzero(is_numeric))
        if index != time_index and roles[index] not in _NON_CHANNEL_ROLES and not is_identifier[index]
        if headers[index] or np.isfinite(numbers[:, index]).any()
    ]
    time_column = None
    if time_index is not None:
        time_column = describe_time_column(
            time_index, headers[time_index], cells[time_index], numbers[:, time_index], sample_rate
        )
    if not channel_indices or _is_annotation_sheet(cells, numbers, roles, any(headers), time_column):
        raise InputError(f"{path} is a table of annotations or text, not of samples")
    channels: dict[str, int] = {}
    for number, index in enumerate(channel_indices, 1):
        name = headers[index] or str(number)
        channels[f"{name}#{number}" if name in channels else name] = index
    decimal_mark = "," if has_decimal_comma else "."
    return TableLayout(encoding, delimiter, decimal_mark, first_index, column_count, channels, time_column)


def _read_head(path: Path) -> tuple[str, list[str]]:
    """Return the encoding and the first complete lines."""
    with path.open("rb") as file:
        data = file.read(_HEAD_BYTES)
    encoding = detect_encoding(data[:8192])
    text = io.TextIOWrapper(io.BytesIO(data), encoding, errors="replace").read()
    if not text.strip():
        raise InputError(f"{path} is empty")
    if "\0" in text[:1024]:
        raise InputError(f"{path} is damaged or not a text file")
    lines = text.replace("−", "-").rstrip().split("\n")
    if len(data) == _HEAD_BYTES and len(lines := lines[:-1]) < 2 * MIN_ROW_COUNT:
        raise InputError(f"{path} has too many columns; the limit is {limits.SIGNAL_CHANNELS} channels")
    return encoding, lines[:_HEAD_LINE_COUNT]


def _split_lines(lines: Sequence[str]) -> tuple[str, list[list[str]]]:
    """Split by the first delimiter that most of the later lines contain."""
    later_lines = [line.strip() for line in lines[len(lines) // 2 :] if line.strip()]
    delimiter = next(
        (mark for mark in "\t;|, " if sum(mark in line for line in later_lines) > len(later_lines) / 2), ","
    )
    if delimiter == " ":
        return delimiter, [line.lstrip("# ").split() for line in lines]
    rows = (next(csv.reader([line[:65536]], delimiter=delimiter, skipinitialspace=True)) for line in lines)
    return delimiter, [[cell.strip() for cell in row] or [""] for row in rows]


def _parse_number(cell: str, has_decimal_comma: bool) -> float:
    """Return NaN for a missing or infinite value, and infinity for text."""
    try:
        value = float(cell.replace(",", ".") if has_decimal_comma else cell)
    except ValueError:
        return math.nan if cell.casefold() in MISSING_VALUES else math.inf
    return value if math.isfinite(value) and "_" not in cell else math.inf if "_" in cell else math.nan


def _find_first_row(is_data: np.ndarray, cell_counts: np.ndarray) -> int:
    """Return the index of the first row of samples. Numbers in a title are not followed by more of them."""
    filled_indices = np.flatnonzero(cell_counts)
    for position, index in enumerate(filled_indices):
        if is_data[filled_indices[position : position + 4]].all():
            return int(index)
    return len(is_data)


def _find_headers(preamble: Sequence[Sequence[str]], column_count: int) -> list[str]:
    """Return the first of the fullest rows directly above the samples; a later one has the units."""
    candidates = [row for row in preamble if any(row)][-2:]
    headers = max(candidates, key=lambda row: sum(map(bool, row)), default=[])
    if candidates and any(get_role(split_words(cell)) == "time" and len(cell) > 3 for cell in candidates[-1]):
        headers = candidates[-1]
    if 2 * sum(map(bool, headers)) < column_count:
        return [""] * column_count
    return [normalize_label(header.lstrip("#")) for header in headers]


def _is_ascending(values: Float[np.ndarray, " row"]) -> bool:
    steps = np.diff(values[np.isfinite(values)])
    return bool((steps > 0).any() and (steps < 0).mean() < 0.05)


def _find_time_index(
    cells: Sequence[Sequence[str]],
    numbers: Float[np.ndarray, "row column"],
    roles: Sequence[str],
    is_identifier: Sequence[bool],
) -> int | None:
    """Return the column of timestamps with the most distinct values, or else a leading regular column."""
    candidates = [
        index
        for index, column in enumerate(cells)
        if sum(bool(CLOCK_PATTERN.search(cell)) for cell in column[:8]) > 4
        or (roles[index] == "time" and not is_identifier[index] and np.isfinite(numbers[:, index]).any())
    ]
    if candidates:
        return max(candidates, key=lambda index: (len(set(cells[index])), -abs(numbers[0, index])))
    index = next((index for index, value in enumerate(is_identifier) if not value), 0)
    values = numbers[np.isfinite(numbers[:, index]), index]
    steps = np.diff(values)
    is_regular = len(steps) > 0 and (steps > 0).all() and _has_regular_steps(values)
    return index if is_regular and len(cells) > 1 and not is_identifier[index] else None


def _has_regular_steps(times: Float[np.ndarray, " row"]) -> bool:
    steps = np.diff(times[np.isfinite(times)])
    steps = steps[steps != 0]
    return bool(len(steps) and np.mean(np.abs(steps / np.median(np.abs(steps)) - 1) < 0.25) > 0.6)


def _is_annotation_sheet(
    cells: Sequence[Sequence[str]],
    numbers: Float[np.ndarray, "row column"],
    roles: Sequence[str],
    has_header: bool,
    time_column: TimeColumn | None,
) -> bool:
    """Return whether the rows are events or entities. A table of samples may have a label column too."""
    role_counts = Counter(roles)
    if role_counts["start"] and (role_counts["end"] or role_counts["duration"] or role_counts["label"]):
        return True
    if not has_header and len(cells) in (2, 3) and all(map(_is_ascending, numbers.T[:2])):
        return bool((numbers[:, 0] <= numbers[:, 1]).all())  # Audacity's start, end and label.
    is_text = np.isinf(numbers).mean(axis=0) > 0.5
    label_columns = [
        column
        for index, column in enumerate(cells)
        if roles[index] in ("label", "video") or (is_text[index] and not time_column)
    ]
    if not time_column:
        return any(np.mean([a != b for a, b in pairwise(column)]) > 0.2 for column in label_columns)
    times = time_column.parse_cells(np.array(cells[time_column.index]), numbers[:, time_column.index])
    is_dense = np.ptp(times[np.isfinite(times)]) < 0.05 * len(times) if np.isfinite(times).any() else False
    return bool(label_columns) and not (is_dense or _has_regular_steps(times))
