"""The holdout split and the automatic settings, derived from the data before training."""

import math
from dataclasses import replace

import numpy as np

from deformstruct_jax.batching.centring import estimate_centring
from deformstruct_jax.config import Config, TrainConfig
from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.migrations import FORMAT_VERSION
from deformstruct_jax.core.types import TrainingSet
from deformstruct_jax.features.pooling import choose_pooling, pool_training_set
from deformstruct_jax.model.precision import choose_matmul_dtype
from deformstruct_jax.pseudo_labels.generators import GENERATORS
from deformstruct_jax.structure.anchors import ANCHORINGS
from deformstruct_jax.structure.relations import RELATIONS

_MAX_UNCONFINED_SNIPPETS = 4096


def check_config(config: Config, data: TrainingSet) -> None:
    """Raise `InputError` for an unregistered component, or one that cannot process `data`."""
    for key, name, registry in (
        ("labels.generator", config.labels.generator, GENERATORS),
        ("structure.anchoring", config.structure.anchoring, ANCHORINGS),
        ("structure.relation", config.structure.relation, RELATIONS),
    ):
        if name not in registry:
            raise InputError(f"{key}={name}: expected one of {', '.join(registry)}")
    longest_video = max(data.videos, key=lambda video: video.length)
    if config.labels.generator == "unconfined" and longest_video.length > _MAX_UNCONFINED_SNIPPETS:
        raise InputError(
            f"labels.generator=unconfined is quadratic, and accepts at most {_MAX_UNCONFINED_SNIPPETS:,} "
            f"snippets per video; {longest_video.name} has {longest_video.length:,}"
        )


def resolve_config(config: Config, data: TrainingSet, initial_version: int = FORMAT_VERSION) -> Config:
    """Check `config`, and resolve `train.steps=0`, `model.centring=null` and `model.dtype=auto`."""
    check_config(config, data)
    if config.model.dtype == "auto":
        config = config.set({"model.dtype": choose_matmul_dtype()})
    if config.model.centring is None:
        config = config.set({"model.centring": estimate_centring(data.points)})
    if config.model.pooling is None:
        config = config.set({"model.pooling": choose_pooling(data)})
    data = pool_training_set(data, config.model.pooling)
    step_count = config.train.steps or count_steps(config.train, data, initial_version)
    return replace(config, train=replace(config.train, steps=step_count))


def count_steps(config: TrainConfig, data: TrainingSet, initial_version: int = FORMAT_VERSION) -> int:
    """Return `steps_per_video` steps for each crop that the videos contain, within the configured limits.

    A run started under `initial_version=1` keeps that version's count, which was divided by `packs`.
    """
    crop_count = sum(math.ceil(video.length / config.crop) for video in data.videos)
    divisor = config.packs if initial_version == 1 else 1
    return int(np.clip(config.steps_per_video * crop_count / divisor, config.min_steps, config.max_steps))


def split_holdout(data: TrainingSet, holdout_fraction: float) -> tuple[TrainingSet, TrainingSet]:
    """Return the training and the validation set, which has `holdout_fraction` of the videos with points.

    The split does not depend on `train.seed`, so that runs are comparable.
    """
    names = sorted({point.video for point in data.points})
    holdout_count = math.ceil(holdout_fraction * len(names))
    if holdout_count >= len(names):
        raise InputError(
            f"train.holdout={holdout_fraction} leaves none of the {len(names)} videos with points to train on"
        )
    order = np.random.default_rng(0).permutation(len(names))
    holdout_names = {names[index] for index in order[:holdout_count]}
    training_names = {video.name for video in data.videos} - holdout_names
    return select_videos(data, training_names), select_videos(data, holdout_names)


def select_videos(data: TrainingSet, names: set[str]) -> TrainingSet:
    videos = tuple(video for video in data.videos if video.name in names)
    return replace(
        data,
        videos=videos,
        points=tuple(point for point in data.points if point.video in names),
        intervals=tuple(interval for interval in data.intervals if interval.video in names),
        negatives=tuple(negative for negative in data.negatives if negative.video in names),
    )
