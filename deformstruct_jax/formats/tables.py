"""Splitting a text file or workbook into tables, and finding each table's header."""

import csv
import datetime
import io
import unicodedata
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from deformstruct_jax.core import limits
from deformstruct_jax.core.diagnostics import format_names
from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.text import check_file_size, normalize_text, read_text
from deformstruct_jax.formats import audacity
from deformstruct_jax.formats.columns import get_role, split_words
from deformstruct_jax.formats.registry import ReadContext
from deformstruct_jax.formats.times import HourCell, is_time

type Row = tuple[int, list[str]]
"""A row's number as an editor displays it, and its cells without trailing empty ones."""
type _TableFinder = Callable[[str, Iterator[Row], ReadContext], Table | None]

_MAX_TITLE_ROWS = 20


class NoTableError(InputError):
    """The file contains no table of annotations."""


@dataclass
class Table:
    source: str
    default_video: str
    headers: list[str]
    """Padded with an empty header for each further column that a row may fill."""
    rows: list[Row]
    preamble: list[Row]
    header_row: int = 0
    delimiter: str = ""


def read_text_table(path: Path, context: ReadContext) -> Table:
    """Read delimited text. The delimiter is the one that yields a header, or else rows of a known layout."""
    text = unicodedata.normalize("NFC", read_text(path, diagnostics=context.diagnostics))
    delimiters = sorted(filter(text.__contains__, "\t;,|"), key=text.count, reverse=True) or [","]
    attempts: list[tuple[_TableFinder, str]] = [
        *((_find_full_header, delimiter) for delimiter in delimiters),
        *(
            (partial(_infer_header, delimiter=delimiter), delimiter)
            for delimiter in [*sorted(delimiters, key="\t;,|".index), " "]
        ),
        *((_find_time_header, delimiter) for delimiter in delimiters),
    ]
    for find, delimiter in attempts:
        if table := find(str(path), _split_text(path, text, delimiter), context):
            if table.header_row:
                line = next(islice(io.StringIO(text), table.header_row - 1, None)).rstrip(" \n")
                table.headers += [""] * (len(line) - len(line.rstrip(delimiter)))
            return replace(table, delimiter=delimiter)
    if not text.strip():
        return Table(str(path), context.default_video, [], [], [])
    raise _make_no_table_error(path, _split_text(path, text, delimiters[0]), context)


def read_workbook_tables(path: Path, context: ReadContext) -> list[Table]:
    """Read each visible sheet that contains a table. Among several, a sheet's title is its default video."""
    sheets = _read_sheets(path, context)
    sources = {title: f"{path}, sheet {title}" if len(sheets) > 1 else str(path) for title in sheets}
    tables: dict[str, Table] = {}
    finder_groups: list[list[_TableFinder]] = [[_find_full_header, _infer_header], [_find_time_header]]
    for finders in finder_groups:
        for title, rows in sheets.items():
            if table := next(
                filter(None, (find(sources[title], iter(rows), context) for find in finders)), None
            ):
                table.headers += [""] * (max(len(cells) for _, cells in rows) - len(table.headers))
                tables[title] = table
        if tables:
            break
    else:
        raise _make_no_table_error(path, next(iter(sheets.values()), []), context)
    for title in [title for title in sheets if title not in tables]:
        message = f"{sources[title]} has no table of annotations and is skipped"
        context.diagnostics.add_warning("skipped sheets", message)
    return [
        replace(table, default_video=title) if len(tables) > 1 else table for title, table in tables.items()
    ]


def find_table(source: str, rows: Iterable[Row], context: ReadContext) -> Table:
    """Find the header among `rows`, which are already split into cells."""
    rows = list(_limit_rows(source, rows))
    finders: list[_TableFinder] = [_find_full_header, _infer_header, _find_time_header]
    if table := next(filter(None, (find(source, iter(rows), context) for find in finders)), None):
        table.headers += [""] * (max(len(cells) for _, cells in rows) - len(table.headers))
        return table
    if not rows:
        return Table(source, context.default_video, [], [], [])
    raise _make_no_table_error(source, rows, context)


def _find_full_header(
    source: str, rows: Iterator[Row], context: ReadContext, allow_time_only: bool = False
) -> Table | None:
    """Find a header with a time column and a video or label column."""
    selected = {role: normalize_text(name).casefold() for role, name in context.options.columns.items()}
    # Where --columns also applies to another table, a missing header is not a typo.
    is_selection_required = context.content == "points" and not context.options.truth
    preamble: list[Row] = []
    cell_count = 0
    for number, cells in rows:
        names = {name.casefold() for index, cell in enumerate(cells, 1) for name in (cell, f"{cell}#{index}")}
        roles = {role for role, name in selected.items() if name in names or names >= {*name.split("+")}}
        if (len(roles) == len(selected) or not is_selection_required) and not any(map(is_time, cells)):
            roles.update(get_role(split_words(cell)) for cell in cells)
            if roles & {"time", "start"} and (allow_time_only or roles & {"video", "label"}):
                body = [row for row in rows if row[1] != cells]
                return Table(source, context.default_video, list(cells), body, preamble, number)
        preamble.append((number, cells))
        cell_count += len(cells)
        if cell_count > limits.PREAMBLE_CELLS:
            break
    return None


def _find_time_header(source: str, rows: Iterator[Row], context: ReadContext) -> Table | None:
    """Find a header such as `start,end`, directly above a row with a time."""
    table = _find_full_header(source, rows, context, allow_time_only=True)
    return table if table and all(any(map(is_time, cells)) for _, cells in table.rows[:1]) else None


def _infer_header(
    source: str, rows: Iterator[Row], context: ReadContext, delimiter: str = ""
) -> Table | None:
    """Recognize the layouts without a header: Audacity's, SF-Net's, and `video,start,end`."""
    titles: list[Row] = []
    for number, cells in rows:
        if len(cells) == 1 and len(titles) < _MAX_TITLE_ROWS:
            titles.append((number, cells))
            continue
        are_times = [is_time(cell) for cell in cells[:4]]
        if are_times in ([True, True], [True, True, False], [True, True, True]):
            headers = ["start", "end", "label"]
            # An integer is a video's name, unless the file is named after a recording and the integer is not.
            if (
                len(cells) == 3
                and cells[0].isdigit()
                and delimiter != "\t"
                and (context.get_duration(cells[0]) or not context.get_duration(context.default_video))
            ):
                headers = ["video", "time", "label"]
        elif are_times == [False, True, True] and (context.content != "points" or not cells[2].isdigit()):
            headers = ["video", "start", "end"]
        elif len(cells) == 3 and are_times[1]:
            headers = ["video", "time", "label"]
        else:
            break
        body = [(number, cells), *(row for row in rows if not audacity.is_frequency_row(row[1]))]
        return Table(source, context.default_video, headers, body, titles)
    return None


def _make_no_table_error(path: Path | str, rows: Iterable[Row], context: ReadContext) -> NoTableError:
    number, cells = max(islice(rows, _MAX_TITLE_ROWS), key=lambda row: len(row[1]), default=(1, []))
    location = f"{path}, {'header' if number < 0 else f'row {number}'} ({format_names(cells, 8)})"
    if selected := context.options.columns:
        return NoTableError(
            f"{location} is not a header with {format_names(selected.values())}, which --columns names"
        )
    return NoTableError(
        f"{location} is neither a header with a video, a time and a label, nor a row like 'clip1,83.5,jump';"
        " add a header, or name its columns with --columns video=HEADER time=HEADER label=HEADER"
    )


def _split_text(path: Path, text: str, delimiter: str) -> Iterator[Row]:
    is_quoted = not (delimiter == "\t" and audacity.is_label_track(text))
    reader = csv.reader(
        io.StringIO(text),
        delimiter=delimiter,
        skipinitialspace=True,
        quoting=csv.QUOTE_MINIMAL if is_quoted else csv.QUOTE_NONE,
    )

    def number_records() -> Iterator[tuple[int, list[str]]]:
        number = 1
        try:
            for cells in reader:
                if reader.line_num > number and _contains_rows(cells, delimiter):
                    raise csv.Error(f"a quoted cell extends over the rows up to {reader.line_num}")
                yield number, list(map(str.strip, cells))
                number = reader.line_num + 1
        except csv.Error as error:
            raise InputError(f"{path}, row {number}: {error}; is a quotation mark unclosed?") from None

    return _limit_rows(path, number_records())


def _contains_rows(cells: list[str], delimiter: str) -> bool:
    """Whether a continuation line of a multi-line cell is itself a row with a time."""
    lines = (line.split(delimiter) for cell in cells for line in cell.split("\n")[1:])
    min_cell_count = 3 if len(cells) > 3 else 2
    return any(
        len(line) >= min_cell_count and any(is_time(cell.strip(' "')) for cell in line) for line in lines
    )


def _limit_rows(path: Path | str, rows: Iterable[Row]) -> Iterator[Row]:
    """Enforce the size limits, and remove empty rows and trailing empty cells."""
    cell_count, min_row_cost = 0, limits.CELLS // limits.ROWS
    for number, cells in rows:
        cell_count += max(len(cells), min_row_cost)
        if cell_count > limits.CELLS:
            raise InputError(f"{path} exceeds the limit of {limits.ROWS:,} rows or {limits.CELLS:,} cells")
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield number, cells


def _read_sheets(path: Path, context: ReadContext) -> dict[str, list[Row]]:
    """Return the rows of each visible, non-empty sheet by title."""
    import openpyxl

    check_file_size(path, limits.ANNOTATION_BYTES)
    sheets = {}
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > limits.WORKBOOK_BYTES:
                raise InputError(
                    f"{path} unpacks to more than the limit of {limits.WORKBOOK_BYTES // 2**20} MiB"
                )
        with path.open("rb") as stream, warnings.catch_warnings(action="ignore"):
            for sheet in openpyxl.load_workbook(stream, read_only=True, data_only=True).worksheets:
                if sheet.sheet_state != "visible":
                    message = f"{path}, sheet {sheet.title} is hidden and is skipped"
                    context.diagnostics.add_warning("skipped sheets", message)
                    continue
                sheet.reset_dimensions()
                rows = (list(map(_format_cell, cells)) for cells in sheet.iter_rows())
                sheets[sheet.title] = list(_limit_rows(path, enumerate(rows, 1)))
    except InputError:
        raise
    except Exception as error:  # openpyxl has no exception type for a corrupt file.
        raise InputError(f"{path} is damaged or not an XLSX workbook: {str(error)[:100]}") from None
    return {title: rows for title, rows in sheets.items() if rows}


def _format_cell(cell: Any) -> str:
    value = cell.value
    if isinstance(value, datetime.time):
        value = datetime.datetime.combine(datetime.date.min, value) - datetime.datetime.min
    elif isinstance(value, datetime.datetime) and value.year == 1900:  # A time of 24 hours or more.
        value -= datetime.datetime(1899, 12, 31)
    if isinstance(value, datetime.timedelta):
        minutes, seconds = divmod(value.total_seconds(), 60)
        text, shows_seconds = f"{minutes // 60:.0f}:{minutes % 60:02.0f}", "s" in cell.number_format.lower()
        if seconds and (minutes >= 60 or not shows_seconds):
            return HourCell(f"{text}:{seconds:09.6f}")
        return f"{text}:{seconds:09.6f}".removesuffix(".000000") if shows_seconds else text
    return format_value(value)


def format_value(value: Any) -> str:
    if isinstance(value, float):
        # A fourth decimal keeps a stored number such as 1.234 from being ambiguous with 1234.
        return str(int(value)) if value.is_integer() else f"{value}{'0' * (f'{value}'[-4:-3] == '.')}"
    return "" if value is None else normalize_text(str(value))
