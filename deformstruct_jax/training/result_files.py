"""Writing a run's manifest, model, detections and scores to its work directory."""

import logging
import tempfile
from collections.abc import Sequence
from pathlib import Path

from deformstruct_jax.core.diagnostics import format_names
from deformstruct_jax.core.files import TEMPORARY_PREFIX, encode_json
from deformstruct_jax.core.types import Dataset, Timelines, TrainingSet
from deformstruct_jax.evaluation.mean_ap import Metrics, evaluate
from deformstruct_jax.evaluation.point_scores import PointScores, score_points
from deformstruct_jax.formats.writing import get_writer
from deformstruct_jax.inference.model import Model
from deformstruct_jax.training.resuming import (
    has_current_predictions,
)
from deformstruct_jax.workdir import paths
from deformstruct_jax.workdir.manifest import build_manifest
from deformstruct_jax.workdir.metadata import (
    RunMetadata,
    hash_features,
)
from deformstruct_jax.workdir.run_files import RunFiles

logger = logging.getLogger(__name__)


def update_manifest(
    dataset: Dataset,
    training_set: TrainingSet,
    validation_set: TrainingSet,
    metadata: RunMetadata,
    workdir: Path,
    run_files: RunFiles,
) -> None:
    """Write the manifest, after deleting any results for test features other than those that it lists."""
    feature_hashes = metadata.data["feature_hashes"] | {
        video.name: hash_features(video) for video in dataset.test
    }
    if not has_current_predictions(run_files.workdir, dataset, feature_hashes):
        run_files.delete_file(paths.METRICS_FILE)
        run_files.delete_file(paths.PREDICTIONS_FILE)
    manifest = build_manifest(
        workdir,
        {"train": training_set.videos, "validation": validation_set.videos, "test": dataset.test},
        dataset.train,
        dataset.input_paths,
        feature_hashes,
    )
    run_files.write_file(paths.MANIFEST_FILE, encode_json(manifest, indent=0))


def write_calibration_results(
    detections: Timelines, threshold: float, validation_set: TrainingSet, run_files: RunFiles
) -> PointScores | None:
    """Write the detections that chose `threshold`, and their scores if they are of validation videos."""
    if not validation_set.videos:
        write_timelines(paths.TRAINING_PREDICTIONS_FILE, detections, run_files)
        return None
    scores = score_points(validation_set.points, detections, threshold)
    write_timelines(paths.VALIDATION_PREDICTIONS_FILE, detections, run_files)
    run_files.write_file(paths.VALIDATION_FILE, encode_json(scores))
    return scores


def score_predictions(
    truth: Timelines, predictions: Timelines, tious: Sequence[float], threshold: float, run_files: RunFiles
) -> Metrics | None:
    """Write truth.json and metrics.json. No other step of a run reads the true segments."""
    run_files.delete_file(paths.METRICS_FILE)
    if any(truth.values()):
        write_timelines(paths.TRUTH_FILE, truth, run_files)
    else:
        run_files.delete_file(paths.TRUTH_FILE)
    test_truth = {name: truth[name] for name in predictions if name in truth}
    if not any(test_truth.values()):
        return None
    if unscored_names := sorted(predictions.keys() - truth.keys()):
        logger.warning("warning: not scored, because the truth omits them: %s", format_names(unscored_names))
    metrics = evaluate(test_truth, {name: predictions[name] for name in test_truth}, tious, threshold)
    run_files.write_file(paths.METRICS_FILE, encode_json(metrics))
    return metrics


def write_timelines(name: str, timelines: Timelines, run_files: RunFiles) -> None:
    run_files.write_file(name, get_writer(Path(name)).serialize(timelines, {}))


def write_model(model: Model, run_files: RunFiles) -> None:
    with tempfile.TemporaryDirectory(prefix=TEMPORARY_PREFIX, dir=run_files.workdir) as directory:
        model.save(Path(directory, paths.MODEL_DIRECTORY))
        for name in (paths.MODEL_WEIGHTS_FILE, paths.MODEL_METADATA_FILE):
            run_files.write_file(name, Path(directory, name).read_bytes())
