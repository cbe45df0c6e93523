"""Finds the feature groups that a user concatenated into one array, from steps in channel statistics."""

import numpy as np
from jaxtyping import Float, Int

MIN_GROUP_WIDTH = 16
_MIN_EFFECT_SIZE = 4
"""In standard deviations. A linear trend over the channels, as in principal components, stays below it."""
_MIN_VARIANCE = 0.01


def detect_group_widths(
    log_statistics: Float[np.ndarray, "channel statistic"], depth: int = 2
) -> tuple[int, ...]:
    """Return the widths of up to 2^`depth` groups, by binary segmentation of the channels.

    A boundary must separate one statistic both between its two sides and between its adjacent channels.
    """
    width = len(log_statistics)
    if not depth or width < 2 * MIN_GROUP_WIDTH:
        return (width,)
    moments = np.cumsum(
        np.pad(np.stack([log_statistics, log_statistics**2], 1), ((1, 0), (0, 0), (0, 0))), 0, float
    )
    boundaries = np.arange(MIN_GROUP_WIDTH, width - MIN_GROUP_WIDTH + 1)

    def compute_moments(
        starts: Int[np.ndarray, " boundary"], stops: Int[np.ndarray, " boundary"]
    ) -> tuple[np.ndarray, np.ndarray]:
        mean, mean_square = (moments[stops] - moments[starts]).swapaxes(0, 1) / (stops - starts)[:, None]
        return mean, mean_square - mean**2

    def compute_effect_sizes(radius: int) -> Float[np.ndarray, "boundary statistic"]:
        left_mean, left_variance = compute_moments((boundaries - radius).clip(0), boundaries)
        right_mean, right_variance = compute_moments(boundaries, (boundaries + radius).clip(0, width))
        return np.abs(left_mean - right_mean) / np.sqrt((left_variance + right_variance) / 2 + _MIN_VARIANCE)

    scores = np.minimum(compute_effect_sizes(MIN_GROUP_WIDTH), compute_effect_sizes(width)).max(axis=1)
    if scores.max() < _MIN_EFFECT_SIZE:
        return (width,)
    left, right = np.split(log_statistics, [boundaries[scores.argmax()]])
    return *detect_group_widths(left, depth - 1), *detect_group_widths(right, depth - 1)
