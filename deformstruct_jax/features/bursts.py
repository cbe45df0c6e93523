"""Measures how long the clicked events last in a signal, which the gaps between sparse points cannot show."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Float

from deformstruct_jax.core.types import Point
from deformstruct_jax.features.rates import compute_shortest_median

EXCERPT_LENGTH = 2**14
"""The values of an envelope that are read from one recording."""

_MAX_RECORDING_COUNT = 12
_MIN_PEAK_TO_FLOOR = 8.0
_PEAK_RADIUS = 2
_ISOLATION_RADIUS = 20
"""In burst lengths."""

type EnvelopeReader = Callable[[str, float], tuple[Float[np.ndarray, " time"], float, float]]
"""Maps a recording and a time to an excerpt of its power around that time, its start, and its rate."""


def measure_burst_duration(points: Sequence[Point], read_envelope: EnvelopeReader) -> float | None:
    """Return the duration of the shortest class in seconds, if most of its points mark an isolated burst."""
    points_by_video = defaultdict(list)
    for point in sorted(points):
        points_by_video[point.video].append(point)
    durations_by_label = defaultdict(list)
    for name in sorted(points_by_video, key=lambda name: -len(points_by_video[name]))[:_MAX_RECORDING_COUNT]:
        video_points = points_by_video[name]
        envelope, start, rate = read_envelope(name, video_points[0].time)
        indices = np.array([int((point.time - start) * rate) for point in video_points])
        floor = np.quantile(envelope, 0.1) if len(envelope) else 0.0
        for point, index in zip(video_points, indices.tolist(), strict=True):
            if 0 <= index < len(envelope):
                durations_by_label[point.label].append(_measure_burst(envelope, floor, index, indices) / rate)
    duration = compute_shortest_median(list(durations_by_label.values()))
    return duration if duration and math.isfinite(duration) else None


def compute_deviation_power(values: Float[np.ndarray, "time channel"]) -> Float[np.ndarray, " time"]:
    """Return the mean squared z-score about each channel's median, averaged over 3 samples."""
    if not len(values):
        return np.zeros(0)
    deviation = (values - np.median(values, axis=0)) / (values.std(axis=0) + 1e-30)
    return np.convolve(np.mean(deviation**2, axis=1), np.ones(3) / 3)[1:-1]


def _measure_burst(
    envelope: Float[np.ndarray, " time"], floor: float, index: int, point_indices: np.ndarray
) -> float:
    """Return the length of the burst at `index`, or infinity if there is none or it is part of a series.

    It is part of a series if bursts without a point have more than half of the active time around it.
    """
    offset = max(index - _PEAK_RADIUS, 0)
    peak_index = offset + int(envelope[offset : index + _PEAK_RADIUS + 1].argmax())
    peak = envelope[peak_index]
    if peak <= _MIN_PEAK_TO_FLOOR * floor:
        return math.inf
    is_active = envelope > math.sqrt(peak * max(floor, peak * 1e-4))
    starts, stops = np.flatnonzero(np.diff(is_active, prepend=False, append=False)).reshape(-1, 2).T
    lengths = stops - starts
    length = lengths[np.searchsorted(stops, peak_index, "right")]
    is_near = (stops > index - _ISOLATION_RADIUS * length) & (starts < index + _ISOLATION_RADIUS * length)
    has_point = np.searchsorted(point_indices, stops + _PEAK_RADIUS) > np.searchsorted(
        point_indices, starts - _PEAK_RADIUS
    )
    return float(length) if lengths[is_near & has_point].sum() > lengths[is_near].sum() / 2 else math.inf
