"""Reads annotation files without loading a dataset, as `deformstruct points` does."""

from functools import cache
from pathlib import Path
from typing import Any

from deformstruct_jax.core.diagnostics import Diagnostics, format_names
from deformstruct_jax.core.names import normalize_video_names
from deformstruct_jax.core.options import DataOptions
from deformstruct_jax.core.subjects import join_class_name
from deformstruct_jax.core.types import Clock, Interval, Point
from deformstruct_jax.data.annotations import AnnotationSources, convert_to_seconds, list_sources, read_rows
from deformstruct_jax.data.directories import DatasetDirectory, infer_directory, scan_directory
from deformstruct_jax.data.labels import merge_label_spellings, select_point_labels
from deformstruct_jax.data.recordings import open_recording
from deformstruct_jax.formats.data_frames import get_parent_directory, get_source_name
from deformstruct_jax.formats.native import SheetRow
from deformstruct_jax.formats.subjects import resolve_row_subjects


def _add_feature_durations(directory: DatasetDirectory, rate: float) -> None:
    for name, source in directory.sources.items():
        if source.files and not source.metadata:
            directory.durations.setdefault(name, open_recording(source, Clock(rate)).duration)


def read_annotations(
    sources: AnnotationSources, data: str | Path | None = None, **options: Any
) -> tuple[list[Point], list[Interval]]:
    """Return the points and intervals of `sources`, in seconds and in file order.

    Frame timing and durations come from the directory `data`, or else from the directory that contains each
    file. `options` are the fields of `DataOptions`; `tiers` defaults to all time-aligned ELAN tiers.
    """
    actions = [
        Interval(row.video, row.start, row.end, join_class_name(row.subject, row.label))
        for row in read_sheet_rows(sources, data, **options)
        if row.kind == "action"
    ]
    return (
        [action.point for action in actions if action.start == action.end],
        [action for action in actions if action.start < action.end],
    )


def read_sheet_rows(
    sources: AnnotationSources, data: str | Path | None = None, **options: Any
) -> list[SheetRow]:
    """Return the rows of `sources`, in any format, as rows of a native sheet. See `read_annotations`."""
    data_options = DataOptions(**{"tiers": ["*"], **options})
    diagnostics = Diagnostics()
    dataset_directory = scan_directory(Path(data), None, Diagnostics(), data_options) if data else None
    if dataset_directory and data_options.rate:
        _add_feature_durations(dataset_directory, data_options.rate)
    infer_cached = cache(infer_directory)
    tables = list_sources(sources)
    rows = []
    for table in tables:
        directory = dataset_directory or infer_cached(get_parent_directory(table))
        file_rows = read_rows([table], "points", directory, data_options, diagnostics)
        rows += convert_to_seconds(file_rows, directory, data_options, diagnostics)
    if not rows and not diagnostics.has_errors:
        diagnostics.add_error(
            "no points", f"found no annotations in {format_names(map(get_source_name, tables))}"
        )
    names = normalize_video_names(row.video for row in rows)
    rows = merge_label_spellings(rows, diagnostics)
    labels = select_point_labels(rows, data_options, diagnostics)
    rows = [row._replace(video=names[row.video]) for row in rows if row.label in labels]
    rows = resolve_row_subjects(rows, data_options.ignore_subjects)
    diagnostics.raise_errors()
    return [
        SheetRow(row.video, row.start, row.end, row.label, row.subject, row.kind, row.origin or "person")
        for row in rows
    ]
