"""Spreadsheets: CSV, TSV and XLSX tables of annotations."""

import math
from functools import cache
from itertools import compress
from pathlib import Path

import numpy as np

from deformstruct_jax.core import limits
from deformstruct_jax.core.annotations import AnnotationRow
from deformstruct_jax.core.diagnostics import format_names, quote_text
from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.names import get_label_key
from deformstruct_jax.core.text import normalize_label, unescape_formula
from deformstruct_jax.formats import boris, events
from deformstruct_jax.formats.columns import TIME_ROLES, Column, build_columns, get_role, split_words
from deformstruct_jax.formats.interpretation import TableInterpreter
from deformstruct_jax.formats.kinds import parse_kind, parse_subject
from deformstruct_jax.formats.registry import FileFormat, ReadContext, Writer, register_format
from deformstruct_jax.formats.segment_tables import serialize_csv
from deformstruct_jax.formats.table_times import Layout, RowValues
from deformstruct_jax.formats.tables import Table, read_text_table, read_workbook_tables
from deformstruct_jax.formats.times import MISSING_VALUES, is_time, parse_time, parse_times

DEFAULT_LABEL = "action"
"""The label of every row in a table without labels."""

_MAX_UNLABELLED_ROWS, _MAX_UNLABELLED_FRACTION = 3, 0.1
"""Exceeding both is an error: the label cells were probably merged, or left empty to mean "as above"."""


def _read_file(path: Path, context: ReadContext) -> list[AnnotationRow]:
    is_workbook = path.suffix.lower() == ".xlsx"
    tables = read_workbook_tables(path, context) if is_workbook else [read_text_table(path, context)]
    return [row for table in tables for row in read_table(table, context)]


@np.errstate(invalid="ignore")  # Invalid cells are infinite until they are reported.
def read_table(table: Table, context: ReadContext) -> list[AnnotationRow]:
    diagnostics = context.diagnostics
    if not table.rows:
        if context.content in ("truth", "results") and not any(
            get_role(split_words(item)) == "video" for item in table.headers
        ):
            return [AnnotationRow(table.default_video, 0.0, 0.0, "", table.source, 1)]
        diagnostics.add_warning("empty files", f"{table.source} contains no annotations")
        return []
    if len(table.headers) * len(table.rows) > 4 * limits.CELLS:
        raise InputError(f"{table.source} exceeds the limit of {limits.CELLS:,} cells")
    columns = build_columns(boris.restore_time_header(table), [cells for _, cells in table.rows])
    benchmark_layout, boris_layout = _get_benchmark_layout(columns), boris.get_layout(columns)
    interpreter = TableInterpreter(table, columns, context)
    layout = interpreter.select_layout(benchmark_layout or boris_layout)
    _warn_about_preamble(table, columns, layout, context)

    rows = _build_rows(table, columns, interpreter, context, check_spacing=not benchmark_layout)
    if boris_layout:
        rows = boris.resolve_videos(table, columns, layout, rows, context)
    time_columns = [layout[role] for role in ("time", "start") if role in layout]
    for index, row in rows.items() if context.content != "results" else ():
        # A slightly negative time is clamped later, but -1 is a placeholder in any unit.
        if row.start <= -1 or (row.start < 0 and any(c.cells[index] == "-1" for c in time_columns)):
            diagnostics.add_error("unreadable rows", f"{row.location}: the time {row.start:g} is negative")
    return _select_kinds(_pair_rows(rows, columns, layout, bool(benchmark_layout), context), context)


def _select_kinds(rows: list[AnnotationRow], context: ReadContext) -> list[AnnotationRow]:
    """Return the rows that the caller reads. A coded stretch lists its video among the true segments."""
    for row in rows:
        if row.kind == "coded" and row.start == row.end:
            context.diagnostics.add_error("unreadable rows", f"{row.location}: a coded stretch needs an end")
    if context.content == "spans":
        return [row for row in rows if row.kind == "coded"] or rows
    skipped_kinds = {"points": [], "truth": ["negative"], "results": ["negative", "coded"]}[context.content]
    return [row for row in rows if row.kind not in skipped_kinds]


def _pair_rows(
    rows: dict[int, AnnotationRow],
    columns: list[Column],
    layout: Layout,
    is_benchmark: bool,
    context: ReadContext,
) -> list[AnnotationRow]:
    if "status" in layout:
        return events.pair_events(rows, dict(enumerate(layout["status"].cells)), columns, context.diagnostics)
    if "start" in layout or is_benchmark:
        return list(rows.values())
    return _pair_labels(rows, columns, context)


def _pair_labels(
    rows: dict[int, AnnotationRow], columns: list[Column], context: ReadContext
) -> list[AnnotationRow]:
    """Join points such as `groom start` and `groom stop`, unless an option names their labels."""
    options = context.options
    named_labels = (*(options.classes or ()), *options.ignore, options.coded_from, options.coded_until)
    named_keys = set(map(get_label_key, filter(None, named_labels)))
    labels = {row.label for row in rows.values()}
    parts = events.split_status_labels(label for label in labels if get_label_key(label) not in named_keys)
    if not parts:
        return list(rows.values())
    message = f"{format_names(sorted(parts), 4)} are paired into intervals; --classes keeps them as labels"
    context.diagnostics.add_warning("paired labels", f"{next(iter(rows.values())).source}: {message}")
    relabelled, statuses = {}, {}
    for index, row in rows.items():
        label, statuses[index] = parts.get(row.label, (row.label, "POINT"))
        relabelled[index] = row._replace(label=label)
    return events.pair_events(relabelled, statuses, columns, context.diagnostics)


def _get_benchmark_layout(columns: list[Column]) -> Layout:
    """HR-Pro's and LACP's point files count frames. Their true boundaries must not be read."""
    by_words = {" ".join(column.words): column for column in columns}
    if not {"video id", "point"} <= by_words.keys():
        return {}
    by_words["point"].unit = "frames"
    roles = {"video": "video id", "time": "point", "label": "class"}
    return {role: by_words[words] for role, words in roles.items() if words in by_words}


def _warn_about_preamble(table: Table, columns: list[Column], layout: Layout, context: ReadContext) -> None:
    """Report rows above the header that fit the layout, as sorting a sheet with its header leaves them."""
    indices = {
        role: columns.index(layout[role]) for role in ("time", "start", "video", "label") if role in layout
    }
    for number, cells in table.preamble:
        if all(
            i < len(cells) and (is_time(cells[i]) if r in TIME_ROLES else cells[i])
            for r, i in indices.items()
        ):
            message = (
                f"{table.source}, row {number} is above the header and is skipped: {format_names(cells, 4)}"
            )
            context.diagnostics.add_warning("skipped rows", message)


def _parse_bounds(
    table: Table, interpreter: TableInterpreter
) -> tuple[RowValues, RowValues, np.ndarray, dict[int, str]]:
    """Return each row's start, end and whether they count frames, and the errors by row index.

    A row with a time is a point. Its start and end cells are not read.
    """
    layout, row_count = interpreter.layout, len(table.rows)
    starts, ends = np.full(row_count, np.nan), np.full(row_count, np.nan)
    in_frames = np.zeros(row_count, bool)
    errors: dict[int, str] = {}
    for roles in (["time"], ["start", "end", "duration"]):
        group = {role: layout[role] for role in roles if role in layout}
        if not group or not (is_pending := np.isnan(starts)).any():
            continue
        units = {role: interpreter.times.get_unit(column, *group.values()) for role, column in group.items()}
        if len({unit == "frames" for unit in units.values()}) > 1:
            raise InputError(f"{table.source}: give both start and end in frames, or neither")
        notation = interpreter.times.select_notation(list(group.values()))
        values = {role: parse_times(column.cells, units[role], notation) for role, column in group.items()}
        for role, column in group.items():
            for index in np.flatnonzero(np.isinf(values[role]) & is_pending).tolist():
                try:
                    parse_time(column.cells[index], units[role], notation)
                except InputError as error:
                    errors.setdefault(index, str(error))
        start = values.get(roles[0], starts)
        end = (start + values["duration"]).round(9) if "duration" in values else values.get("end", start)
        for index in np.flatnonzero(np.isnan(start) & ~np.isnan(end) & is_pending).tolist():
            errors.setdefault(index, "the start is missing")
        starts[is_pending] = start[is_pending]
        ends[is_pending] = np.where(np.isnan(end), start, end)[is_pending]
        in_frames[is_pending] = "frames" in units.values()
    for index in np.flatnonzero(ends < starts).tolist():
        errors.setdefault(index, f"the end, {ends[index]:g}, comes before the start, {starts[index]:g}")
    return starts, ends, in_frames, errors


def _build_rows(
    table: Table,
    columns: list[Column],
    interpreter: TableInterpreter,
    context: ReadContext,
    check_spacing: bool,
) -> dict[int, AnnotationRow]:
    """Return the annotations by index into `table.rows`, and report every other row."""
    layout, videos, diagnostics = interpreter.layout, interpreter.times.videos, context.diagnostics
    starts, ends, in_frames, errors = _parse_bounds(table, interpreter)
    label_cells = layout["label"].cells if "label" in layout else ()
    has_points_only = check_spacing and not layout.keys() & {"start", "status"}
    if has_points_only and events.is_frame_table(videos, starts, bool(in_frames.any()), label_cells):
        raise InputError(
            f"{table.source} has a row for each frame or time step, so its rows are not clicks;"
            " give one row for each action, with a time or with a start and an end"
        )
    if not context.options.fps and in_frames.any():
        is_converted = in_frames & ~np.isnan(interpreter.times.row_fps)
        starts, ends = np.array([starts, ends]) / np.where(is_converted, interpreter.times.row_fps, 1)
        in_frames &= ~is_converted
    labels = _get_labels(table, columns, layout, context)
    scores = list(map(_parse_score, layout["score"].cells)) if "score" in layout else [1.0] * len(videos)

    rows, unlabelled_count, width = {}, 0, len(table.headers)
    subsets, subjects, kinds, origins = (
        layout[role].cells if role in layout else [""] * len(videos)
        for role in ("subset", "subject", "kind", "origin")
    )
    subjects = list(map(cache(parse_subject), subjects))
    # Among points, a row with only a video states that it has no action, unless another row annotates it.
    listable_videos = {*videos} - {*compress(videos, ~np.isnan(ends))} if context.content == "points" else ()
    bounds = zip(starts.tolist(), ends.tolist(), in_frames.tolist(), strict=True)
    for index, ((number, cells), (start, end, is_frame)) in enumerate(zip(table.rows, bounds, strict=True)):
        video, label, score, subset = videos[index], labels[index], scores[index], subsets[index]
        if (kind := parse_kind(kinds[index])) is None:
            errors[index] = f"the kind {quote_text(kinds[index])} is not action, negative or coded"
        missing = "time" if math.isnan(end) else "" if label or kind != "action" else "label"
        if not video and index == len(videos) - 1 and label.casefold().startswith(("total", "sum")):
            missing = "video"
        is_unlabelled = "label" not in layout or label.casefold() in MISSING_VALUES
        lists_video = missing == "time" and "video" in layout and video and is_unlabelled and kind == "action"
        if lists_video and context.content in ("truth", "results"):
            rows[index] = AnnotationRow(video, 0.0, 0.0, "", table.source, number, subset=subset)
        elif lists_video and video in listable_videos and (duration := context.get_duration(video)):
            rows[index] = AnnotationRow(
                video, 0.0, duration, "", table.source, number, subset=subset, kind="negative"
            )
        elif missing:
            unlabelled_count += missing == "label"
            message = (
                f"{table.source}, row {number} has no {missing} and is skipped: {format_names(cells, 4)}"
            )
            diagnostics.add_warning("skipped rows", message)
        elif len(cells) > width:
            message = f"{len(cells)} cells under {width} columns; quote values that contain the delimiter"
            diagnostics.add_error("unreadable rows", f"{table.source}, row {number}: {message}")
        elif index in errors or not video or not kind:
            message = errors.get(index, "the video's name is missing; every row needs it")
            diagnostics.add_error("unreadable rows", f"{table.source}, row {number}: {message}")
        else:
            rows[index] = AnnotationRow(
                *(video, start, end, "" if kind == "coded" else label, table.source, number, score, is_frame),
                *(None, subset, subjects[index], kind, origins[index]),
            )
    if unlabelled_count > max(_MAX_UNLABELLED_ROWS, _MAX_UNLABELLED_FRACTION * len(videos)):
        message = (
            f"{table.source}: {unlabelled_count} of {len(videos)} rows have a time but no label; fill them in"
        )
        diagnostics.add_error("unreadable rows", message)
    return rows


def _get_labels(table: Table, columns: list[Column], layout: Layout, context: ReadContext) -> list[str]:
    if context.content != "spans":
        if "label" in layout:
            return list(
                map(cache(lambda cell: normalize_label(unescape_formula(cell))), layout["label"].cells)
            )
        unused = [c.name for c in columns if c.header and c.role in ("", "kind") and c not in layout.values()]
        if unused and not any(column.role == "label" for column in columns):
            raise InputError(
                f"{table.source} has no label column; choose one of {format_names(unused)}"
                " with --columns label=HEADER"
            )
        message = f"{table.source} has no labels, so its class is {quote_text(DEFAULT_LABEL)}"
        context.diagnostics.add_warning("files without labels", message)
    return [DEFAULT_LABEL] * len(table.rows)


def _parse_score(text: str) -> float:
    try:
        return float(text.replace(",", ".").removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        return math.nan


_READERS = dict.fromkeys([".csv", ".tsv", ".txt", ".xlsx"], _read_file)
register_format(FileFormat("table", _READERS, Writer(".csv", serialize_csv)))
