"""The plan for retraining from a previous model: initial parameters, pack shape and schedule."""

import logging
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from deformstruct_jax.batching.sequences import TrainingSequence
from deformstruct_jax.batching.shapes import PackShape, compute_pack_shape
from deformstruct_jax.config import Config
from deformstruct_jax.core.types import Dataset
from deformstruct_jax.inference.model import Model, load_model
from deformstruct_jax.model.classes import select_classes
from deformstruct_jax.pseudo_labels.generators import is_offline
from deformstruct_jax.training.planning import split_holdout
from deformstruct_jax.workdir.manifest import read_manifest
from deformstruct_jax.workdir.paths import MODEL_METADATA_FILE, PACK_SHAPE_FILE

logger = logging.getLogger(__name__)

_STEP_FRACTION = 0.35
"""An update trains on this fraction of the rows that a fresh run does."""
_RETAINED_FRACTION = 0.7
_START_STEP_MULTIPLE = 16


@dataclass(frozen=True)
class WarmStart:
    params: Any
    """The previous model's, for the current classes. A new class has NaN."""
    shape: PackShape
    start_step: int
    """The whole schedule is compressed into the steps from this one to `train.steps`."""

    def blend_params(self, initial_params: Any) -> Any:
        """Shrink and perturb (Ash and Adams, 2020), so that earlier runs decay instead of accumulating."""
        previous, blended = flatten_dict(self.params), flatten_dict(initial_params)
        # The defaults of an earlier format version may give other layers.
        for key in [key for key, value in blended.items() if np.shape(previous.get(key)) == value.shape]:
            mixed = _RETAINED_FRACTION * np.asarray(previous[key]) + (1 - _RETAINED_FRACTION) * blended[key]
            blended[key] = np.where(np.isnan(mixed), blended[key], mixed)
        return unflatten_dict(blended)


def has_reusable_step(config: Config) -> bool:
    """Return whether the compiled step is independent of the number of points. A decoder's bank is not."""
    return not config.model.decoder_layers and is_offline(config.labels)


def load_compatible_model(workdir: Path, dataset: Dataset, config: Config) -> Model | None:
    """Return the model in `workdir`, unless training on `dataset` with `config` has to start from scratch."""
    if not (workdir / MODEL_METADATA_FILE).exists():
        return None
    model, videos = load_model(workdir), dataset.train.videos
    rate = statistics.median(video.clock.rate for video in videos)
    trained_names = {entry.name for entry in read_manifest(workdir) if entry.split == "train"}
    # The manifest lists only the last run's videos, so a dropped one could return as a test video unnoticed.
    training_names = {video.name for video in split_holdout(dataset.train, config.train.holdout)[0].videos}
    training_names -= {video.name for video in dataset.test}
    rate_ratio = rate / model.metadata.clock.rate
    rate_ratio *= (model.metadata.config.model.pooling or 1) / (config.model.pooling or 1)
    if model.weights.statistics.shape[1] != videos[0].width or not 0.8 <= rate_ratio <= 1.25:
        cause = "has features of another width or rate"
    elif dropped_names := trained_names - training_names:
        cause = f"was trained on {min(dropped_names)}, which is no longer a training video"
    else:
        return model
    logger.info("Training from scratch, because the previous model %s.", cause)
    return None


def plan_warm_start(
    previous: Model,
    sequences: Sequence[TrainingSequence],
    classes: Sequence[str],
    config: Config,
    previous_workdir: Path,
) -> WarmStart:
    indices = {name: index for index, name in enumerate(previous.metadata.classes)}
    sources = np.array([indices.get(name, -1) for name in classes])
    shape = ideal_shape = compute_pack_shape(sequences, config)
    if has_reusable_step(config) and (previous_shape := _read_pack_shape(previous_workdir)):
        shape = choose_pack_shape(previous_shape, ideal_shape)
    row_ratio = ideal_shape.capacity.snippets / shape.capacity.snippets
    start_step = config.train.steps - math.ceil(_STEP_FRACTION * row_ratio * config.train.steps)
    return WarmStart(
        select_classes(previous.weights.params, sources, np.nan, np.nan),
        shape,
        start_step - start_step % _START_STEP_MULTIPLE,
    )


def choose_pack_shape(previous: PackShape, ideal: PackShape) -> PackShape:
    """Keep the array sizes of `previous`, and so its compiled step, if they are within 2× of `ideal`."""
    if (
        ideal.capacity.snippets / 2 <= previous.capacity.snippets <= 2 * ideal.capacity.snippets
        and ideal.point_count / 2 <= previous.point_count
        and ideal.max_interval_length / 2 <= previous.max_interval_length
    ):
        return replace(
            previous,
            max_crop_length=ideal.max_crop_length,
            max_crop_points=min(ideal.max_crop_points, previous.point_count),
        )
    return ideal


def _read_pack_shape(workdir: Path) -> PackShape | None:
    """Format version 1 has no such file."""
    try:
        return msgspec.json.decode((workdir / PACK_SHAPE_FILE).read_bytes(), type=PackShape)
    except (FileNotFoundError, msgspec.DecodeError):
        return None
