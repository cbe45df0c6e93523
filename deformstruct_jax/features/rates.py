"""Chooses the default snippet rate of every kind of recording from the length of its actions."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Self

import numpy as np

from deformstruct_jax.core import limits
from deformstruct_jax.core.types import Interval, Point

CANDIDATE_RATES = (0.01, 0.02, 0.05, 0.1, 0.25, 0.5, 1, 2, 3, 4, 5, 6, 8, 10, 15, 20, 30, 50, 100, 200, 400)
SNIPPETS_PER_ACTION = 8
_MIN_SNIPPETS_PER_RECORDING = 32
_MAX_SNIPPETS_AT_MIN_RATE = 8192
_MIN_POINTS_PER_CLASS = 8


class Midpoint(Point):
    """The point of an interval that the user gave."""

    duration: float

    @classmethod
    def from_interval(cls, interval: Interval) -> Self:
        point = cls(*interval.point)
        point.duration = interval.end - interval.start
        return point


def estimate_action_duration(points: Sequence[Point]) -> float | None:
    """Return the duration of the shortest class in seconds, or None if no point gives an estimate.

    A class takes the median of its points' estimates. That of a `Midpoint` is its duration. That of a click
    is the distance to the nearest other point, which is an upper bound where actions are far apart.
    """
    points_by_video = defaultdict(list)
    for point in points:
        points_by_video[point.video].append(point)
    distances_by_label = defaultdict(list)
    for video_points in points_by_video.values():
        times, indices = np.unique([point.time for point in video_points], return_inverse=True)
        gaps = np.diff(times, prepend=-np.inf, append=np.inf)
        for point, distance in zip(video_points, np.minimum(gaps[:-1], gaps[1:])[indices], strict=True):
            if (estimate := point.duration if isinstance(point, Midpoint) else distance) < np.inf:
                distances_by_label[point.label].append(estimate)
    return compute_shortest_median(list(distances_by_label.values()))


def compute_shortest_median(groups: Sequence[Sequence[float]]) -> float | None:
    """Return the lowest median of all durations and of each class in `groups` that has enough of them."""
    if not groups:
        return None
    large_groups = [group for group in groups if len(group) >= _MIN_POINTS_PER_CLASS]
    return float(min(np.median(list(group)) for group in [np.concatenate(groups), *large_groups]))


def choose_rate(
    durations: Iterable[float],
    points: Sequence[Point],
    *,
    max_rate: float,
    min_rate: float = 2.0,
    action_duration: float | None = None,
) -> float:
    """Return the candidate rate, in snippets per second, at which the shortest class spans 8 snippets.

    `action_duration` is a measurement in the signal, which applies if it is below the estimate from `points`.
    Sparse points may still mark short actions, so the rate is at least `min_rate` until the median duration
    spans 8192 snippets. That duration spans at least 32. `max_rate`, such as the frame rate, is not exceeded.
    """
    all_durations = list(durations)
    median_duration = float(np.median(all_durations))
    target_rate = max(
        _MIN_SNIPPETS_PER_RECORDING / median_duration,
        min(min_rate, _MAX_SNIPPETS_AT_MIN_RATE / median_duration),
        *(
            SNIPPETS_PER_ACTION / value
            for value in (estimate_action_duration(points), action_duration)
            if value
        ),
    )
    # A recording that needs a much lower rate to fit the limit is rejected instead.
    if (fitting_rate := limits.SNIPPETS_PER_VIDEO / max(all_durations)) >= min(target_rate, max_rate) / 2:
        max_rate = min(max_rate, fitting_rate / 1.002)
    # The tolerance admits 30 for a frame rate of 29.97.
    candidates = [rate for rate in CANDIDATE_RATES if rate <= max_rate * 1.002] or [max_rate]
    return float(min(candidates, key=lambda rate: abs(math.log(rate / target_rate))))
