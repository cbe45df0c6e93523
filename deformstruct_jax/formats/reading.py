"""Dispatching annotation files to their readers."""

import math
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from deformstruct_jax.core.annotations import AnnotationRow, convert_frames_to_seconds, resolve_playlists
from deformstruct_jax.core.diagnostics import Diagnostics, format_count
from deformstruct_jax.core.discovery import find_files
from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.names import choose_video_spellings
from deformstruct_jax.core.options import DataOptions
from deformstruct_jax.core.subjects import SUBJECT_SEPARATOR, split_class_name
from deformstruct_jax.core.types import Timelines
from deformstruct_jax.formats.data_frames import TableSource, is_data_frame, read_data_frame_table
from deformstruct_jax.formats.registry import Content, ReadContext, VideoLookup, list_formats
from deformstruct_jax.formats.sheets import read_table
from deformstruct_jax.formats.subjects import group_rows
from deformstruct_jax.formats.tables import NoTableError

if TYPE_CHECKING:
    from pandas import DataFrame

_CONVERSION_HINTS = {
    ".xls": "save it as .xlsx or .csv",
    ".ods": "save it as .xlsx or .csv",
    ".numbers": "export it as .xlsx or .csv",
    ".boris": "export its events from BORIS, tabular or aggregated",
    ".aup3": "export its labels from Audacity",
    ".json": "give points as a table, and a JSON file of true segments with --truth",
}


def read_annotation_rows(
    sources: Iterable[TableSource],
    options: DataOptions,
    diagnostics: Diagnostics,
    *,
    content: Content = "points",
    get_duration: VideoLookup = lambda _: None,
    get_fps: VideoLookup = lambda _: None,
) -> list[AnnotationRow]:
    """Read every annotation in `sources`, which are files, directories (at any depth) or DataFrames.

    `get_duration` and `get_fps` let a reader reject interpretations that do not fit the recordings.
    """
    readers = {suffix: reader for item in list_formats() for suffix, reader in item.readers.items()}
    context = ReadContext(options, diagnostics, content, cache(get_duration), cache(get_fps))

    def read_file(path: Path, default_video: str) -> list[AnnotationRow]:
        suffix = path.suffix.lower()
        if suffix not in readers and suffix in _CONVERSION_HINTS:
            raise InputError(
                f"{path}: {suffix} files are not read as annotations; {_CONVERSION_HINTS[suffix]}"
            )
        return readers.get(suffix, readers[".txt"])(path, replace(context, default_video=default_video))

    rows = []
    for source in sources:
        if not isinstance(source, Path):
            with diagnostics.collect_errors("unreadable files"):
                rows += read_table(read_data_frame_table(source, context), context)
            continue
        if not source.is_dir():
            with diagnostics.collect_errors("unreadable files"):
                rows += read_file(source, source.stem)
            continue
        paths = find_files(source, (*readers, ".xls", ".ods"))
        if not paths:
            diagnostics.add_error("unreadable files", f"{source} contains no {', '.join(readers)} file")
        for path in paths:
            with diagnostics.collect_errors("unreadable files"):
                try:
                    rows += read_file(path, path.relative_to(source).with_suffix("").as_posix())
                except NoTableError:
                    if path.suffix.lower() != ".txt":
                        raise
                    diagnostics.add_warning(
                        "other text files", f"{path} contains no annotations and is skipped"
                    )
    return [_split_subject(row) if SUBJECT_SEPARATOR in row.label else row for row in rows]


def convert_to_timelines(source: "Timelines | DataFrame", content: Content) -> Timelines:
    """Return the distinct segments of a DataFrame in seconds, and any other `source` unchanged."""
    if not is_data_frame(source):
        return source
    diagnostics = Diagnostics()
    rows = read_annotation_rows([source], DataOptions(), diagnostics, content=content)
    rows = convert_frames_to_seconds(
        resolve_playlists(rows, lambda _: None, diagnostics), lambda _: None, diagnostics
    )
    rows = check_segment_rows(
        [row for row in rows if row.kind != "negative"], content, "DataFrame", diagnostics
    )
    diagnostics.raise_errors()
    names = choose_video_spellings(row.video for row in rows)
    timelines = group_rows(row._replace(video=names[row.video]) for row in rows)
    return {name: list(dict.fromkeys(segments)) for name, segments in timelines.items()}


def check_segment_rows(
    rows: list[AnnotationRow], content: Content, source_name: str, diagnostics: Diagnostics
) -> list[AnnotationRow]:
    """Report results without a finite score. Of true segments, keep intervals and unlabelled rows."""
    if content != "truth":
        for row in rows:
            if not math.isfinite(row.score):
                message = f"{row.location}: the score is not a finite number"
                diagnostics.add_error("rows without a score", message)
        return rows
    kept_rows = [row._replace(score=1.0) for row in rows if row.end > row.start or not row.label]
    if not any(row.label for row in kept_rows) and not diagnostics.has_errors:
        message = f"{source_name} contains no intervals, and true segments need a start and an end"
        diagnostics.add_error("unreadable files", message)
    elif point_count := len(rows) - len(kept_rows):
        message = (
            f"{source_name}: skipped {format_count(point_count, 'point')}; true segments need a duration"
        )
        diagnostics.add_warning("points among true segments", message)
    return kept_rows


def _split_subject(row: AnnotationRow) -> AnnotationRow:
    """Formats without a subject field, such as Audacity's, store the class name as the label."""
    subject, label = split_class_name(row.label)
    return row._replace(subject=row.subject or subject, label=label)
