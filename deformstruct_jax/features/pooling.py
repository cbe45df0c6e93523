"""Averages consecutive snippets of precomputed features whose rate is far above what the actions need."""

import math
from dataclasses import replace
from statistics import median

import numpy as np
from jaxtyping import Float

from deformstruct_jax.core.types import Clock, TrainingSet, Video
from deformstruct_jax.features.arrays import read_feature_shape, read_features
from deformstruct_jax.features.bursts import EXCERPT_LENGTH, compute_deviation_power, measure_burst_duration
from deformstruct_jax.features.rates import SNIPPETS_PER_ACTION, estimate_action_duration

_MIN_FACTOR = 3
_MIN_POOLED_RATE = 4.0
"""Sparse points do not bound the length of their actions."""
_MIN_POOLED_LENGTH = 128
_EXCERPT_VALUES = 2**22


def choose_pooling(data: TrainingSet) -> int:
    """Return how many snippets to average: 1 unless at least 3 leave 16 snippets to the shortest class."""
    if data.extractor:
        return 1
    videos = {video.name: pool_video(video, 1) for video in data.videos}
    rate = min(video.clock.rate for video in videos.values())
    factor = min(
        rate / _MIN_POOLED_RATE, median(video.length for video in videos.values()) / _MIN_POOLED_LENGTH
    )
    if factor < _MIN_FACTOR:
        return 1
    durations = [
        estimate_action_duration(data.points),
        measure_burst_duration(data.points, lambda name, time: _read_envelope(videos[name], time)),
        *([median(item.end - item.start for item in data.intervals)] if data.intervals else []),
    ]
    factor = min([factor, *(rate * value / (2 * SNIPPETS_PER_ACTION) for value in durations if value)])
    return math.floor(factor) if factor >= _MIN_FACTOR else 1


def pool_video(video: Video, factor: int | None) -> Video:
    """Return `video` with `factor` stored rows in each snippet, whatever its pooling was. None means 1."""
    if (factor := factor or 1) == video.pooling:
        return video
    row_count = read_feature_shape(video.files)[0] if video.pooling > 1 else video.length
    clock = Clock(video.clock.rate * video.pooling / factor, video.clock.offset)
    return replace(video, length=math.ceil(row_count / factor), clock=clock, pooling=factor)


def pool_training_set(data: TrainingSet, factor: int | None) -> TrainingSet:
    return replace(data, videos=tuple(pool_video(video, factor) for video in data.videos))


def _read_envelope(video: Video, time: float) -> tuple[Float[np.ndarray, " time"], float, float]:
    length = min(EXCERPT_LENGTH, _EXCERPT_VALUES // video.width)
    start = max(int(video.clock.to_snippets(time)) - length // 8, 0)
    envelope = compute_deviation_power(read_features(video, start, start + length).astype(float))
    return envelope, video.clock.to_seconds(float(start)), video.clock.rate
