"""Reading the segments of a work directory or of any segment file, with their recordings and classes."""

import logging
from collections.abc import Collection
from pathlib import Path

import msgspec

from deformstruct_jax.core.diagnostics import Diagnostics
from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.options import DataOptions
from deformstruct_jax.core.types import Timelines
from deformstruct_jax.data import directories
from deformstruct_jax.data.annotations import convert_to_seconds, read_rows
from deformstruct_jax.formats import activitynet
from deformstruct_jax.formats.data_frames import TableSource, get_source_name
from deformstruct_jax.formats.reading import check_segment_rows
from deformstruct_jax.formats.segment_metadata import SegmentMetadata, read_segment_metadata
from deformstruct_jax.formats.subjects import group_rows, resolve_row_subjects
from deformstruct_jax.workdir import paths
from deformstruct_jax.workdir.results import read_run_results

logger = logging.getLogger(__name__)

_SPLITS_BY_FILE = {
    paths.PREDICTIONS_FILE: "test",
    paths.VALIDATION_PREDICTIONS_FILE: "validation",
    paths.PSEUDO_LABELS_FILE: "train",
}


class _JsonKeys(msgspec.Struct):
    database: msgspec.Raw = msgspec.Raw()


def read_segment_source(
    source: TableSource, directory: directories.DatasetDirectory, options: DataOptions
) -> tuple[Timelines, SegmentMetadata]:
    """Read a work directory, ActivityNet JSON, an annotation file, a directory of those, or a DataFrame.

    `directory` supplies frame rates. A point becomes a segment of zero length.
    """
    if not isinstance(path := source, Path):
        return _read_annotations(source, directory, options), SegmentMetadata()
    if _is_workdir(path):
        return _read_run_detections(path)
    if not directories.is_json(path):
        return _read_annotations(path, directory, options), find_metadata(path)
    if activitynet.read_json(path, _JsonKeys).database:
        entries = activitynet.read_database(path)
        durations = {name: entry.duration for name, entry in entries.items() if entry.duration}
        return activitynet.get_true_segments(path, entries), SegmentMetadata(durations)
    return activitynet.read_detections(path), find_metadata(path)


def find_metadata(path: Path) -> SegmentMetadata:
    """Return the metadata of the segment file `path`, from its work directory or else from `predict`."""
    if path.name in _SPLITS_BY_FILE and _is_workdir(path.parent):
        return _read_run_metadata(path.parent, [_SPLITS_BY_FILE[path.name]])
    return read_segment_metadata(path)


def select_threshold(threshold: float | None, metadata: SegmentMetadata) -> float | None:
    """Return `threshold` after checking its range, or else the one in `metadata`."""
    if threshold is not None and not 0 <= threshold <= 1:
        raise InputError(f"--threshold {threshold:g}: expected a score from 0 to 1")
    return metadata.threshold if threshold is None else threshold


def _is_workdir(path: Path) -> bool:
    return (path / paths.MANIFEST_FILE).is_file() and (path / paths.CONFIG_FILE).is_file()


def _read_run_detections(workdir: Path) -> tuple[Timelines, SegmentMetadata]:
    detections = read_run_results(workdir).detections
    if not detections:
        raise InputError(
            f"{workdir}: has no predictions, because the run is unfinished or has no test recordings; "
            f"run `deformstruct predict {workdir} RECORDINGS --out segments.csv` and summarize that file"
        )
    logger.info("Summarizing the test and validation recordings; use `predict` for any others.")
    return detections, _read_run_metadata(workdir, ["test", "validation"])


def _read_run_metadata(workdir: Path, splits: Collection[str]) -> SegmentMetadata:
    run = read_run_results(workdir)
    durations = {video.name: video.duration for video in run.videos if video.split in splits}
    classes = {point.label for video in run.videos for point in video.points}
    return SegmentMetadata(durations, tuple(classes), run.threshold)


def _read_annotations(
    source: TableSource, directory: directories.DatasetDirectory, options: DataOptions
) -> Timelines:
    diagnostics = Diagnostics()
    rows = read_rows([source], "results", directory, options, diagnostics)
    rows = convert_to_seconds(rows, directory, options, diagnostics)
    # Negatives and coded stretches are not actions, but they list their recording.
    rows = [row if row.kind == "action" else row._replace(label="") for row in rows]
    for row in rows:
        if row.start <= -1:
            diagnostics.add_error("unreadable rows", f"{row.location}: the time {row.start:g} is negative")
    rows = check_segment_rows(rows, "results", get_source_name(source), diagnostics)
    diagnostics.raise_errors()
    return group_rows(resolve_row_subjects(rows, options.ignore_subjects))
