"""The spectrogram or traces of a time range, in the form that static/signal_lane.js draws."""

from typing import Any

import numpy as np
from jaxtyping import Float

from deformstruct_jax.core.types import Video
from deformstruct_jax.features.arrays import read_features
from deformstruct_jax.features.display import Display, decimate_samples

MAX_TRACE_COUNT = 12
_MAX_DYNAMIC_RANGE = 70
"""Decibels."""
_CHUNK_SIZE = 4096


def read_feature_display(video: Video, start: float, end: float, bin_count: int) -> Display:
    """Return the first features of a recording that has no source file."""
    first, stop = (video.clock.to_snippets(np.array([start, end])).astype(int) + 1).clip(0, video.length)
    offsets = range(max(first - 1, 0), stop, _CHUNK_SIZE)
    blocks = ((offset, read_features(video, offset, min(offset + _CHUNK_SIZE, stop))) for offset in offsets)
    chunks = ((video.clock.to_seconds(offset + 0.5 + np.arange(len(rows))), rows) for offset, rows in blocks)
    channels = [f"feature {index + 1}" for index in range(min(video.width, MAX_TRACE_COUNT))]
    return decimate_samples(chunks, channels, start, end, bin_count)


def serialize_display(display: Display) -> dict[str, Any]:
    """Return the spectrogram, or else at most `MAX_TRACE_COUNT` evenly spaced channels."""
    if display.spectrogram is not None and display.frequencies is not None:
        levels, frequencies = _quantize_power(display.spectrogram), display.frequencies.tolist()
        column_count = len(display.spectrogram)
        return {"spectrogram": {"levels": levels, "columnCount": column_count, "frequencies": frequencies}}
    channel_count = len(display.channels)
    indices = np.linspace(0, channel_count - 1, min(channel_count, MAX_TRACE_COUNT)).round().astype(int)
    traces = [
        {
            "name": display.channels[index],
            "minimum": display.minimum[:, index].tolist(),
            "maximum": display.maximum[:, index].tolist(),
        }
        for index in indices
    ]
    return {"times": display.times.tolist(), "traces": traces}


def _quantize_power(decibels: Float[np.ndarray, "column band"]) -> bytes:
    """Return one byte per pixel, in rows from the highest band to the lowest."""
    decibels = np.nan_to_num(decibels, nan=-200, neginf=-200)
    floor = max(float(np.quantile(decibels, 0.2)), decibels.max() - _MAX_DYNAMIC_RANGE)
    levels = (decibels - floor) / max(decibels.max() - floor, 20)
    return (255 * levels.clip(0, 1)).astype(np.uint8).T[::-1].tobytes()
