"""Comparing a request to train with the run stored in its work directory."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from deformstruct_jax.config import RECIPES, Config, flatten_mapping
from deformstruct_jax.core.migrations import FORMAT_VERSION, get_earlier_defaults
from deformstruct_jax.core.types import Dataset, TrainingSet
from deformstruct_jax.features.cache import get_feature_path
from deformstruct_jax.training.planning import resolve_config, split_holdout
from deformstruct_jax.workdir import paths
from deformstruct_jax.workdir.manifest import read_manifest
from deformstruct_jax.workdir.metadata import (
    RunMetadata,
    check_run_metadata,
    check_values_equal,
    compute_fingerprint,
    hash_features,
    read_run_metadata,
)

_AUTOMATIC_SETTINGS = {"train.steps": 0, "model.centring": None, "model.pooling": None}


def build_run_metadata(config: Config, data: TrainingSet, workdir: Path | None = None) -> RunMetadata:
    """Return the metadata that `train` stores in a new `workdir`, and requires of a started one."""
    stored = read_run_metadata(workdir) if workdir else None
    initial_version = stored.initial_version if stored else FORMAT_VERSION
    config = _restore_earlier_defaults(config, stored) if stored else config
    data = restore_earlier_supervision(data, initial_version)
    training_set, _ = split_holdout(data, config.train.holdout)
    config = resolve_config(config, training_set, initial_version)
    return RunMetadata(config, compute_fingerprint(data), initial_version)


def restore_earlier_supervision(data: TrainingSet, initial_version: int) -> TrainingSet:
    """Return `data` as a run started under `initial_version` reads it: version 1 has only midpoints."""
    if initial_version > 1:
        return data
    # It skipped the rows that list a video without actions. Other negatives make it a different run.
    annotated_names = {point.video for point in data.points}
    negatives = tuple(item for item in data.negatives if item.start > 0 or item.video in annotated_names)
    return replace(data, intervals=(), negatives=negatives, overlap_groups=())


def _restore_earlier_defaults(config: Config, stored: RunMetadata) -> Config:
    """Return `config` with the defaults that `stored` was started with, so that its command still resumes it.

    A setting is restored if `config` has its current default and `stored` has its earlier one.
    `model.dtype=auto` becomes the stored type, so that a run resumes on another kind of device.
    """
    if config.model.dtype == "auto":
        config = config.set({"model.dtype": stored.config.model.dtype})
    requested, stored_values = _flatten_config(config), _flatten_config(stored.config)
    recipes = [_flatten_config(recipe) for recipe in RECIPES.values()]
    return config.set(
        {
            key: value
            for key, value in get_earlier_defaults(stored.initial_version).items()
            if stored_values[key] == value and any(requested[key] == recipe[key] for recipe in recipes)
        }
    )


def _flatten_config(config: Config) -> dict[str, Any]:
    return dict(flatten_mapping(msgspec.to_builtins(config)))


def _flatten_settings(stored: RunMetadata, config: Config) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the stored and the requested settings. An automatic request takes the stored value."""
    old_values, new_values = map(_flatten_config, (stored.config, _restore_earlier_defaults(config, stored)))
    for key, automatic_value in _AUTOMATIC_SETTINGS.items():
        if new_values[key] == automatic_value:
            new_values[key] = old_values[key]
    return old_values, new_values


def check_update_settings(workdir: Path, stored: RunMetadata, config: Config) -> None:
    """Allow only `train.steps` to differ, so that a forgotten option cannot replace the model by another."""
    check_values_equal(workdir, *_flatten_settings(stored, config.set({"train.steps": 0})))


def check_before_extraction(workdir: Path, config: Config, planned: TrainingSet) -> None:
    """Raise `InputError` for those differences from the stored run that are detectable without features."""
    if not (stored := read_run_metadata(workdir)):
        return
    old_values, new_values = _flatten_settings(stored, config)
    if (workdir / paths.MANIFEST_FILE).exists():
        entries = {entry.name: entry for entry in read_manifest(workdir) if entry.split != "test"}
        for video in planned.videos:
            if entry := entries.get(video.name):
                old_values["--rate"], new_values["--rate"] = entry.rate, video.clock.rate
            # A video that failed to decode has features, but may be missing from the manifest.
            elif not get_feature_path(workdir / paths.FEATURE_CACHE_DIRECTORY, video.name).exists():
                new_values[f"video {video.name}"] = "present"
    check_values_equal(workdir, old_values, new_values)


def has_current_predictions(workdir: Path, dataset: Dataset, feature_hashes: Mapping[str, str]) -> bool:
    """Return whether predictions.json exists and is for `dataset.test`, given its hashes by video name."""
    if not all((workdir / name).exists() for name in (paths.PREDICTIONS_FILE, paths.MANIFEST_FILE)):
        return False
    entries = {entry.name: entry for entry in read_manifest(workdir) if entry.split == "test"}
    return entries.keys() == {video.name for video in dataset.test} and all(
        ((entry := entries[video.name]).rate, entry.offset, entry.duration, entry.feature_hash)
        == (video.clock.rate, video.clock.offset, video.duration, feature_hashes[video.name])
        for video in dataset.test
    )


def is_run_finished(dataset: Dataset, workdir: Path, config: Config) -> bool:
    """Return whether `workdir` has the model and predictions that `train` would write. This writes nothing.

    Raise `InputError` if it contains a run with other settings or training data.
    """
    feature_hashes = {video.name: hash_features(video) for video in dataset.test}
    if not has_current_predictions(workdir, dataset, feature_hashes):
        return False
    check_run_metadata(workdir, build_run_metadata(config, dataset.train, workdir))
    return (workdir / paths.MODEL_METADATA_FILE).exists()
