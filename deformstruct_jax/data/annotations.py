"""Reads annotation files against a dataset directory, which supplies durations and frame timing."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from deformstruct_jax.core.annotations import AnnotationRow, convert_frames_to_seconds, resolve_playlists
from deformstruct_jax.core.diagnostics import Diagnostics
from deformstruct_jax.core.discovery import find_files
from deformstruct_jax.core.options import DataOptions
from deformstruct_jax.data.directories import DatasetDirectory
from deformstruct_jax.formats.data_frames import TableSource, is_data_frame
from deformstruct_jax.formats.reading import read_annotation_rows
from deformstruct_jax.formats.registry import Content, list_formats

type AnnotationSources = str | TableSource | Iterable[str | TableSource]

_TIMESTAMP_RESOLUTION = 1e-3
"""Seconds. Matroska rounds timestamps to milliseconds."""


def read_rows(
    sources: Sequence[TableSource],
    content: Content,
    directory: DatasetDirectory,
    options: DataOptions,
    diagnostics: Diagnostics,
) -> list[AnnotationRow]:
    """Read `sources` with playlists resolved. Frame numbers stay unchanged until `convert_to_seconds`."""
    rows = read_annotation_rows(
        sources,
        options,
        diagnostics,
        content=content,
        get_duration=directory.get_duration,
        get_fps=lambda query: options.fps or directory.get_fps(query),
    )
    return resolve_playlists(rows, directory.get_duration, diagnostics)


def list_sources(sources: AnnotationSources) -> list[TableSource]:
    """Return one or several paths or DataFrames as a list."""
    items: Any = [sources] if isinstance(sources, str | Path) or is_data_frame(sources) else sources
    return [item if is_data_frame(item) else Path(item) for item in items]


def convert_to_seconds(
    rows: Iterable[AnnotationRow], directory: DatasetDirectory, options: DataOptions, diagnostics: Diagnostics
) -> list[AnnotationRow]:
    """Convert frame numbers with `options.fps`, else the stored frames' timestamps, else the video's fps."""

    def apply_timestamps(row: AnnotationRow) -> AnnotationRow:
        if not row.in_frames or options.fps:
            return row
        frame_times, fps = directory.get_frame_times(row.video), directory.get_fps(row.video)
        if frame_times is None or not len(frame_times) or not fps:
            return row
        start, end = (_get_frame_time(frame, frame_times, fps) for frame in (row.start, row.end))
        return row._replace(start=start, end=end, in_frames=False)

    return convert_frames_to_seconds(
        map(apply_timestamps, rows), lambda query: options.fps or directory.get_fps(query), diagnostics
    )


def list_annotation_files(paths: Iterable[Path]) -> list[Path]:
    """Return the existing files of `paths`, and the annotation files below its directories."""
    suffixes = {suffix for entry in list_formats() for suffix in entry.readers}
    files = [file for path in paths for file in (find_files(path, suffixes) if path.is_dir() else [path])]
    return [file for file in files if file.is_file()]


def _get_frame_time(frame: float, frame_times: Float[np.ndarray, " frame"], fps: float) -> float:
    """Return the time of the zero-based `frame`, linearly interpolated or extrapolated.

    It is exactly `frame / fps` where the timestamps agree with that.
    """
    index = min(max(math.floor(frame), 0), len(frame_times) - 1)
    neighbours = frame_times[max(min(index, len(frame_times) - 2), 0) :][:2]
    period = float(neighbours[1] - neighbours[0]) if len(neighbours) == 2 else 1 / fps
    time = float(frame_times[index]) + (frame - index) * period
    return frame / fps if abs(time - frame / fps) < _TIMESTAMP_RESOLUTION else time
