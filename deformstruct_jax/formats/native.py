"""The native sheet, `video,start,end,label,subject,kind,origin`, read and written without loss for editing.

Training reads it like any other table.
"""

import csv
import io
import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from deformstruct_jax.core.annotations import Kind
from deformstruct_jax.core.diagnostics import Diagnostics, quote_text
from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.options import DataOptions
from deformstruct_jax.core.text import escape_formula, normalize_label, unescape_formula
from deformstruct_jax.formats.kinds import parse_kind, parse_subject
from deformstruct_jax.formats.registry import ReadContext
from deformstruct_jax.formats.tables import Table, read_text_table
from deformstruct_jax.formats.times import (
    MISSING_VALUES,
    Notation,
    format_seconds,
    list_notations,
    parse_time,
)

SHEET_HEADERS = ("video", "start", "end", "label", "subject", "kind", "origin")
"""The first four are required."""


class SheetRow(NamedTuple):
    """A click if `start` equals `end`. The label of a coded stretch is empty."""

    video: str
    start: float
    end: float
    label: str
    subject: str = ""
    kind: Kind = "action"
    origin: str = "person"
    """`person`, or `model` for an accepted suggestion. Training does not distinguish them."""
    extra_cells: tuple[str, ...] = ()
    """The cells under `Sheet.extra_headers`, without trailing empty ones."""


class Sheet(NamedTuple):
    rows: list[SheetRow]
    extra_headers: tuple[str, ...] = ()
    """The user's own columns."""


def format_sheet_header(extra_headers: Sequence[str] = ()) -> str:
    """Return the first line, with the byte order mark by which Excel recognizes UTF-8."""
    return "\ufeff" + _format_line([*SHEET_HEADERS, *extra_headers])


def format_sheet_row(row: SheetRow) -> str:
    """Return one CSV record with its line terminator."""
    video, label, subject, origin = map(escape_formula, (row.video, row.label, row.subject, row.origin))
    end = format_seconds(row.end) if row.end != row.start else ""
    return _format_line(
        [video, format_seconds(row.start), end, label, subject, row.kind, origin, *row.extra_cells]
    )


def serialize_sheet(rows: Iterable[SheetRow], extra_headers: Sequence[str] = ()) -> bytes:
    return "".join([format_sheet_header(extra_headers), *map(format_sheet_row, rows)]).encode()


def is_native_sheet(path: Path) -> bool:
    """Whether `path` is a CSV file that starts with a header of `video`, `start`, `end` and `label`."""
    try:
        _read_native_table(path)
    except InputError:
        return False
    return True


def read_native_sheet(path: Path) -> Sheet:
    """Return every row of `path` in file order, or raise an `InputError` that names the first invalid one."""
    table = _read_native_table(path)
    headers = [header.casefold() for header in table.headers]
    indices = {header: headers.index(header) for header in SHEET_HEADERS if header in headers}
    width = max([len(headers), *(len(cells) for _, cells in table.rows)])
    extra_indices = [index for index in range(width) if index not in indices.values()]
    records = [cells + [""] * (width - len(cells)) for _, cells in table.rows]
    times = [cells[indices[header]] for cells in records for header in ("start", "end")]
    notations, has_default = list_notations(times, "s", table.delimiter == ";")
    if not has_default:
        raise InputError(f"{path}: the times are ambiguous; write them as plain numbers, such as 1234.5")
    rows = []
    for (number, _), cells in zip(table.rows, records, strict=True):
        extra_cells = [cells[index] for index in extra_indices]
        while extra_cells and not extra_cells[-1]:
            extra_cells.pop()
        try:
            row = _parse_row({header: cells[index] for header, index in indices.items()}, notations[0])
        except InputError as error:
            raise InputError(f"{path}, row {number}: {error}") from None
        rows.append(row._replace(extra_cells=tuple(extra_cells)))
    padded_headers = table.headers + [""] * width
    return Sheet(rows, tuple(padded_headers[index] for index in extra_indices))


def _read_native_table(path: Path) -> Table:
    if path.suffix.lower() == ".csv":
        context = ReadContext(DataOptions(), Diagnostics(), "points", lambda _: None, lambda _: None)
        table = read_text_table(path, context)
        headers = set(map(str.casefold, table.headers))
        if table.header_row and not table.preamble and headers >= set(SHEET_HEADERS[:4]):
            return table
    raise InputError(f"{path} is not a CSV file with the header {','.join(SHEET_HEADERS)}")


def _parse_row(cells: dict[str, str], notation: Notation) -> SheetRow:
    start, end = (
        math.nan if text.casefold() in MISSING_VALUES else parse_time(text, "s", notation)
        for text in (cells["start"], cells["end"])
    )
    if math.isnan(start) or end < start:
        raise InputError(f"start={cells['start']!r} must be a time no later than end={cells['end']!r}")
    if (kind := parse_kind(cells.get("kind", ""))) is None:
        raise InputError(f"the kind {quote_text(cells['kind'])} is not action, negative or coded")
    return SheetRow(
        unescape_formula(cells["video"]),
        start,
        start if math.isnan(end) else end,
        normalize_label(unescape_formula(cells["label"])),
        parse_subject(cells.get("subject", "")),
        kind,
        unescape_formula(cells.get("origin", "")) or "person",
    )


def _format_line(cells: Sequence[str]) -> str:
    text = io.StringIO()
    csv.writer(text).writerow(cells)
    return text.getvalue()
