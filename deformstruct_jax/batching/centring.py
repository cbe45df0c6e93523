"""Per-video centring: removing the constant part of a video's features, such as the room or the camera."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from deformstruct_jax.core.types import Point, Video
from deformstruct_jax.features.arrays import read_features

_BLOCK_LENGTH = 4096
_PRIOR_SNIPPET_COUNT = 16
"""Shrinks a video's mean toward the training mean, since a very short video's mean is that of its action."""


def estimate_centring(points: Sequence[Point]) -> float:
    """Return the fraction of a video's mean to remove: its Gini impurity of labels, relative to the set's.

    It is near 1 if every video has many classes, and 0 if each has one, as its mean then predicts the class.
    """
    labels_by_video = defaultdict(list)
    for point in points:
        labels_by_video[point.video].append(point.label)
    overall = _compute_impurity([point.label for point in points])
    mean_video_impurity = float(np.mean([_compute_impurity(labels) for labels in labels_by_video.values()]))
    return round(min(mean_video_impurity / overall, 1), 2) if overall else 0.0


def _compute_impurity(labels: Sequence[str]) -> float:
    equal_pair_count = sum(count * (count - 1) for count in Counter(labels).values())
    return 1 - equal_pair_count / (len(labels) * (len(labels) - 1)) if len(labels) > 1 else 0.0


def compute_centring_offset(
    video: Video, training_mean: Float[np.ndarray, " channel"], fraction: float
) -> Float[np.ndarray, " channel"]:
    """Return `fraction` of the difference between the mean of the coded stretches and `training_mean`."""
    if not fraction:
        return np.zeros(video.width, "f4")
    ranges = video.coded_snippet_ranges
    total = sum(
        read_features(video, row, min(row + _BLOCK_LENGTH, stop)).sum(axis=0, dtype=float)
        for start, stop in ranges
        for row in range(start, stop, _BLOCK_LENGTH)
    )
    count = sum(stop - start for start, stop in ranges)
    return (fraction * (total - count * training_mean) / (count + _PRIOR_SNIPPET_COUNT)).astype("f4")
