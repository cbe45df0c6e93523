"""One training run, from a dataset to a finished work directory."""

import logging
import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import jax

from deformstruct_jax.batching.groups import weight_groups
from deformstruct_jax.batching.sequences import TrainingSequence, convert_to_timelines, make_sequences
from deformstruct_jax.config import RECIPES, Config
from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.files import encode_json
from deformstruct_jax.core.progress import report_stage
from deformstruct_jax.core.types import Clock, Dataset, Timelines, TrainingSet
from deformstruct_jax.data.datasets import (
    Inspection,
    extract_dataset,
    keep_cached_extractor,
    keep_cached_version,
)
from deformstruct_jax.evaluation.class_scores import ClassScores
from deformstruct_jax.evaluation.mean_ap import DEFAULT_TIOUS, Metrics
from deformstruct_jax.evaluation.point_scores import PointScores
from deformstruct_jax.features.pooling import pool_training_set
from deformstruct_jax.inference.model import Model, ModelMetadata
from deformstruct_jax.pseudo_labels.generators import is_offline
from deformstruct_jax.pseudo_labels.unclicked.shares import add_unclicked_targets
from deformstruct_jax.runtime import add_cpu_platform, check_default_platform, release_memory
from deformstruct_jax.training.calibration import DEFAULT_THRESHOLD, calibrate_model
from deformstruct_jax.training.cross_validation import cross_validate_classes
from deformstruct_jax.training.labelling import compute_final_spans, label_sequences
from deformstruct_jax.training.loop import fit_weights
from deformstruct_jax.training.planning import check_config, split_holdout
from deformstruct_jax.training.result_files import (
    score_predictions,
    update_manifest,
    write_calibration_results,
    write_model,
    write_timelines,
)
from deformstruct_jax.training.resuming import (
    build_run_metadata,
    check_before_extraction,
    check_update_settings,
    restore_earlier_supervision,
)
from deformstruct_jax.training.unclicked import estimate_click_shares, list_candidates
from deformstruct_jax.training.warm_start import WarmStart, load_compatible_model, plan_warm_start
from deformstruct_jax.workdir import paths
from deformstruct_jax.workdir.lock import lock_workdir, start_run
from deformstruct_jax.workdir.metadata import (
    RunMetadata,
    check_run_metadata,
    has_same_run,
    read_run_metadata,
)
from deformstruct_jax.workdir.run_files import RunFiles
from deformstruct_jax.workdir.staging import commit_staged_features, stage_feature_cache
from deformstruct_jax.workdir.updates import commit_update, discard_update, install_update, start_update

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Result:
    model: Model
    pseudo_labels: Timelines
    predictions: Timelines
    """The full ranked list of each test video."""
    metrics: Metrics | None
    """None unless the test videos have true segments."""
    validation: PointScores | None
    """None unless `train.holdout` is positive."""
    class_scores: ClassScores


def train(
    dataset: Dataset,
    workdir: str | Path,
    recipe: str | Config = "default",
    settings: Mapping[str, Any] | Iterable[str] = (),
    tious: Sequence[float] = DEFAULT_TIOUS,
    *,
    update: bool = False,
) -> Result:
    """Train on the dataset's points, predict its test videos, and score them if it has true segments.

    The results are also written to `workdir`. A second call with the same arguments resumes the run.
    With `update`, a run on other data is retrained from its model, and replaced once that is complete.
    """
    if not isinstance(recipe, Config) and recipe not in RECIPES:
        raise InputError(f"recipe={recipe}: expected one of {', '.join(RECIPES)}")
    config = (recipe if isinstance(recipe, Config) else RECIPES[recipe]).set(settings)
    return extract_and_train(dataset, Path(workdir), config, tious, update=update)


def extract_and_train(
    source: Dataset | Inspection,
    workdir: Path,
    config: Config,
    tious: Sequence[float] = DEFAULT_TIOUS,
    *,
    update: bool = False,
) -> Result:
    """Like `train`, but first extract the features that an `Inspection` lacks into the locked `workdir`.

    A request that conflicts with the stored run raises `InputError` and changes no file.
    """
    add_cpu_platform()
    check_default_platform()
    dataset = source.dataset if isinstance(source, Inspection) else source
    check_config(config, split_holdout(dataset.train, config.train.holdout)[0])
    if update and jax.process_count() > 1:
        raise InputError("--update runs in one process; omit --distributed, or train in a new --workdir")
    with lock_workdir(workdir) as output_directory:
        install_update(output_directory)
        run_files = RunFiles(output_directory)
        run_files.check_replaceable(dataset.input_paths, has_truth=any(dataset.truth.values()))
        if update and (stored := read_run_metadata(workdir)):
            check_update_settings(workdir, stored, config)
            if isinstance(source, Inspection) and source.extractor:
                cache_directory = workdir / paths.FEATURE_CACHE_DIRECTORY
                dataset = extract_dataset(keep_cached_extractor(source, cache_directory), cache_directory)
            metadata = build_run_metadata(config, dataset.train, workdir)
            is_supervision_used = (
                restore_earlier_supervision(dataset.train, stored.initial_version) == dataset.train
            )
            if not (is_supervision_used and has_same_run(workdir, metadata)):
                run_files.record_existing_files()
                return _update_run(dataset, config, tious, workdir)
        elif isinstance(source, Inspection) and source.extractor:
            dataset, metadata = _extract_features(source, config, workdir, output_directory)
        else:
            metadata = build_run_metadata(config, dataset.train, workdir)
        start_run(output_directory, metadata)
        discard_update(output_directory)
        run_files.record_existing_files()
        return _train_and_score(dataset, metadata, tious, workdir, run_files)


def fit_model(
    sequences: Sequence[TrainingSequence],
    data: TrainingSet,
    config: Config,
    workdir: Path,
    output_directory: Path,
    warm_start: WarmStart | None = None,
) -> Model:
    """Train an uncalibrated model. Checkpoints go to `workdir`, and the log to `output_directory`."""
    rate = statistics.median(video.clock.rate for video in data.videos)
    offset = statistics.median(video.clock.offset for video in data.videos)
    sequences = add_unclicked_targets(sequences)
    weights = fit_weights(sequences, len(data.classes), config, workdir, output_directory, warm_start)
    release_memory()
    orders = tuple(tuple(sequence.labels.tolist()) for sequence in sequences)
    metadata = ModelMetadata(
        config,
        data.classes,
        Clock(rate, offset),
        DEFAULT_THRESHOLD,
        data.extractor,
        data.class_groups,
        orders,
    )
    return Model(metadata, weights)


def _extract_features(
    inspection: Inspection, config: Config, workdir: Path, output_directory: Path
) -> tuple[Dataset, RunMetadata]:
    cache_directory = workdir / paths.FEATURE_CACHE_DIRECTORY
    if not read_run_metadata(output_directory):
        dataset = extract_dataset(inspection, cache_directory)
        return dataset, build_run_metadata(config, dataset.train, workdir)
    check_before_extraction(workdir, config, keep_cached_version(inspection, cache_directory).dataset.train)
    with stage_feature_cache(cache_directory) as staging_directory:
        dataset = extract_dataset(inspection, staging_directory)
        metadata = build_run_metadata(config, dataset.train, workdir)
        check_run_metadata(workdir, metadata)
        return commit_staged_features(dataset, staging_directory, cache_directory), metadata


def _update_run(dataset: Dataset, config: Config, tious: Sequence[float], workdir: Path) -> Result:
    metadata = build_run_metadata(config, dataset.train)
    run_files = RunFiles(start_update(workdir, metadata))
    run_files.record_existing_files()
    result = _train_and_score(dataset, metadata, tious, workdir, run_files, is_update=True)
    commit_update(workdir)
    return result


def _train_and_score(
    dataset: Dataset,
    metadata: RunMetadata,
    tious: Sequence[float],
    workdir: Path,
    run_files: RunFiles,
    is_update: bool = False,
) -> Result:
    """An update reads the previous model from `workdir`, and writes only to `run_files.workdir`."""
    dataset = replace(dataset, train=restore_earlier_supervision(dataset.train, metadata.initial_version))
    config, classes = metadata.config, dataset.train.classes
    training_set, validation_set = split_holdout(dataset.train, config.train.holdout)
    update_manifest(dataset, training_set, validation_set, metadata, workdir, run_files)
    if (pooling := config.model.pooling or 1) > 1:
        logger.info("Averaging every %d snippets; --set model.pooling=1 keeps the features' rate.", pooling)
        training_set = pool_training_set(training_set, pooling)
    logger.info(
        "Training on %d videos with %d points of %d classes, for %d steps.",
        *(len(training_set.videos), len(training_set.points), len(classes), config.train.steps),
    )
    report_stage("pseudo-labels")
    sequences = make_sequences(training_set, classes, config.model.centring)
    if config.model.group_weighting:
        sequences = weight_groups(sequences)
    sequences = label_sequences(sequences, dataset.train.group_indices, config, run_files.workdir)
    shares = estimate_click_shares(sequences, classes)
    if searches_unclicked := is_offline(config.labels) and not config.labels.exhaustive:
        logger.info("%s", shares.format_summary())
    warm_start, checkpoint_workdir = None, run_files.workdir if is_update else workdir
    if is_update and (previous := load_compatible_model(workdir, dataset, config)):
        warm_start = plan_warm_start(previous, add_unclicked_targets(sequences), classes, config, workdir)
    model = fit_model(sequences, dataset.train, config, checkpoint_workdir, run_files.workdir, warm_start)
    report_stage("predicting")
    spans = compute_final_spans(model, sequences)
    class_scores = cross_validate_classes(sequences, spans, classes, dataset.train.group_indices)
    model, detections = calibrate_model(model, training_set, validation_set, shares, class_scores.recall)
    validation = write_calibration_results(detections, model.metadata.threshold, validation_set, run_files)
    write_model(model, run_files)

    run_files.write_file(paths.CLASS_SCORES_FILE, encode_json(class_scores))
    pseudo_labels = convert_to_timelines(sequences, spans, training_set, classes)
    write_timelines(paths.PSEUDO_LABELS_FILE, pseudo_labels, run_files)
    if searches_unclicked:
        unclicked, disputed = list_candidates(sequences, classes)
        write_timelines(paths.UNCLICKED_FILE, unclicked, run_files)
        write_timelines(paths.DISPUTED_FILE, disputed, run_files)
        run_files.write_file(paths.CLICK_SHARES_FILE, encode_json(shares))
    predictions = model.predict(dataset.test, threshold=0)
    write_timelines(paths.PREDICTIONS_FILE, predictions, run_files)
    metrics = score_predictions(dataset.truth, predictions, tious, model.metadata.threshold, run_files)
    return Result(model, pseudo_labels, predictions, metrics, validation, class_scores)
