"""Reading the results of a finished or unfinished run."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.files import read_versioned_json
from deformstruct_jax.core.types import Point, Timelines
from deformstruct_jax.data.datasets import read_results
from deformstruct_jax.evaluation.mean_ap import Metrics
from deformstruct_jax.evaluation.point_scores import FALLBACK_THRESHOLD, PointScores
from deformstruct_jax.workdir import paths
from deformstruct_jax.workdir.log import read_log
from deformstruct_jax.workdir.manifest import ManifestEntry, read_manifest


class _ConfigDocument(msgspec.Struct):
    config: dict[str, Any]


class _ModelDocument(msgspec.Struct):
    threshold: float


class _ClickSharesDocument(msgspec.Struct):
    share: float


@dataclass(frozen=True)
class RunResults:
    """A field is empty or None if its file has not been written."""

    videos: list[ManifestEntry]
    config: dict[str, Any]
    log: dict[int, dict[str, Any]]
    """The records by step, in ascending order."""
    truth: Timelines
    pseudo: Timelines
    detections: Timelines
    """For the test and validation videos."""
    training_detections: Timelines
    """For a sample of the training videos, if the run has no validation videos."""
    metrics: Metrics | None
    validation: PointScores | None
    threshold: float
    is_finished: bool
    has_unfinished_update: bool
    click_share: float
    """The estimated fraction of the training actions that have a click; 1 without an estimate."""
    unclicked: Timelines
    """Candidates for the actions without a click, scored by probability."""

    def list_points(self, split: str) -> list[Point]:
        videos = (video for video in self.videos if video.split == split)
        return [Point(video.name, point.time, point.label) for video in videos for point in video.points]


def read_run_results(workdir: Path) -> RunResults:
    def read_if_present[Value](name: str, read_file: Callable[[Path], Value]) -> Value | None:
        return read_file(workdir / name) if (workdir / name).is_file() else None

    def read_timelines(name: str) -> Timelines:
        return read_if_present(name, read_results) or {}

    videos = read_manifest(workdir)
    config = read_if_present(paths.CONFIG_FILE, lambda path: read_versioned_json(path, _ConfigDocument))
    model = read_if_present(paths.MODEL_METADATA_FILE, lambda path: read_versioned_json(path, _ModelDocument))
    shares = read_if_present(paths.CLICK_SHARES_FILE, lambda path: _read_json(path, _ClickSharesDocument))
    final_files = [paths.MODEL_METADATA_FILE, paths.PSEUDO_LABELS_FILE]
    if any(video.split == "test" for video in videos):
        final_files.append(paths.PREDICTIONS_FILE)
    return RunResults(
        videos=videos,
        config=config.config if config else {},
        log=read_if_present(paths.LOG_FILE, read_log) or {},
        truth=read_timelines(paths.TRUTH_FILE),
        pseudo=read_timelines(paths.PSEUDO_LABELS_FILE),
        detections=read_timelines(paths.PREDICTIONS_FILE) | read_timelines(paths.VALIDATION_PREDICTIONS_FILE),
        training_detections=read_timelines(paths.TRAINING_PREDICTIONS_FILE),
        metrics=read_if_present(paths.METRICS_FILE, lambda path: _read_json(path, Metrics)),
        validation=read_if_present(paths.VALIDATION_FILE, lambda path: _read_json(path, PointScores)),
        threshold=model.threshold if model else FALLBACK_THRESHOLD,
        is_finished=all((workdir / name).is_file() for name in final_files),
        has_unfinished_update=any(
            (workdir / name).is_dir()
            for name in (paths.PENDING_UPDATE_DIRECTORY, paths.COMMITTED_UPDATE_DIRECTORY)
        ),
        click_share=shares.share if shares else 1.0,
        unclicked=read_timelines(paths.UNCLICKED_FILE),
    )


def _read_json[Schema](path: Path, schema: type[Schema]) -> Schema:
    try:
        return msgspec.json.decode(path.read_bytes(), type=schema)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path}: {error}") from None
