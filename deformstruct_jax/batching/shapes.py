"""The static sizes of a training pack, which follow from the training set and the settings."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int

from deformstruct_jax.batching.sequences import TrainingSequence
from deformstruct_jax.config import Config
from deformstruct_jax.core.segments import get_width
from deformstruct_jax.model.layout import Capacity, count_sectors

_MIN_CROP_LENGTH = 64
_MIN_STEPS_PER_EPOCH = 8
_ACTIONS_PER_CROP = 2.5


@dataclass(frozen=True)
class PackShape:
    capacity: Capacity
    point_count: int
    max_crop_length: int
    max_crop_points: int
    """An upper bound on the number of points in one crop."""
    max_interval_length: int
    """The longest interval around a point that the structure branch searches."""


def compute_pack_shape(sequences: Sequence[TrainingSequence], config: Config) -> PackShape:
    """Return the shape that holds `train.batch` crops of average length.

    On a small set, whole videos would put most of the data in every step, so crops shrink until an epoch has
    eight steps. If the pseudo-segments are known, a crop is long enough to contain the long ones.
    """
    lengths, batch = np.array([sequence.length for sequence in sequences]), config.train.batch
    epoch_crop_count = batch * config.train.packs * _MIN_STEPS_PER_EPOCH
    crop = min(config.train.crop, max(int(lengths.sum()) // epoch_crop_count, _MIN_CROP_LENGTH))
    if spans := [sequence.spans for sequence in sequences if sequence.spans is not None]:
        widths = get_width(np.concatenate(spans))
        crop = max(crop, min(int(_ACTIONS_PER_CROP * np.quantile(widths, 0.95)), config.inference.window))
    crop_lengths, probabilities = np.minimum(lengths, crop), compute_sampling_probabilities(lengths, crop)
    row_count = _round_up_size(batch * (crop_lengths @ probabilities), 64)
    point_counts = np.array([len(sequence.times) for sequence in sequences])
    expected_points = batch * ((point_counts * crop_lengths / lengths) @ probabilities) * config.train.stretch
    point_count = _round_up_size(1.4 * expected_points + 8, 16)
    sector_count = math.ceil(batch * (count_sectors(crop_lengths, config.model) @ probabilities)) + 1
    interval = max(sequence.max_interval_length for sequence in sequences) * config.train.stretch
    return PackShape(
        Capacity(row_count, videos=min(2 * batch, sector_count), sectors=sector_count),
        point_count=point_count,
        max_crop_length=crop,
        max_crop_points=min(_round_up_size(int(point_counts.max()), 16), point_count),
        max_interval_length=min(
            _round_up_size(interval, 32), crop, row_count, config.structure.longest_interval
        ),
    )


def compute_sampling_probabilities(
    lengths: Int[np.ndarray, " video"], crop_length: int
) -> Float[np.ndarray, " video"]:
    """Weight each video by the number of crops that it contains, so that snippets are sampled uniformly."""
    crop_counts = np.maximum(lengths / crop_length, 1)
    return crop_counts / crop_counts.sum()


def _round_up_size(value: float, multiple: int) -> int:
    return max(math.ceil(value / multiple), 1) * multiple
