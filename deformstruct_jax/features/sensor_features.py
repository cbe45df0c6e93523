"""Resamples sensor channels to an even grid, and computes their statistics for each snippet."""

import itertools
import math
from collections.abc import Iterable, Iterator

import numpy as np
from jaxtyping import Float

from deformstruct_jax.features.display import SampleChunk
from deformstruct_jax.features.framing import BATCH_VALUES, SampleBlock, frame_samples

_MAX_INTERPOLATED_STEPS = 5
"""A longer interval between two samples is a gap."""
_CONTEXT_SNIPPETS = 4
_MIN_CONTEXT_LENGTH = 16
_MAX_BAND_COUNT = 6
_MAX_CORRELATED_CHANNELS = 12
_MAX_HELD_SNIPPETS = 8
_NOISE_FLOOR = 3e-4
"""In units of a channel's scale. It bounds the logarithm of a constant signal's spread."""


def resample_chunks(
    chunks: Iterable[SampleChunk], source_rate: float, grid_rate: float, duration: float
) -> Iterator[SampleBlock]:
    """Interpolate linearly at the times i / `grid_rate`, and append a channel that is 1 in gaps.

    A missing value repeats the channel's previous one, or is 0 before the first.
    """
    import pandas as pd

    grid_index, grid_length = 0, max(round(duration * grid_rate), 1)
    max_step = _MAX_INTERPOLATED_STEPS / source_rate
    last: SampleChunk | None = None
    for chunk in itertools.chain(chunks, [None]):
        if chunk is None:
            assert last is not None
            (times, values), grid_stop = last, grid_length
        else:
            times, values = chunk[0], np.column_stack([chunk[1], np.isnan(chunk[1]).all(axis=1)])
            if last:
                times, values = np.concatenate([last[0], times]), np.concatenate([last[1], values])
            values = pd.DataFrame(values).ffill().bfill().fillna(0).to_numpy()
            grid_stop = min(math.floor(times[-1] * grid_rate) + 1, grid_length)
        block_length = BATCH_VALUES // values.shape[1]
        for start in range(grid_index, grid_stop, block_length):
            grid = np.arange(start, min(start + block_length, grid_stop)) / grid_rate
            block = np.stack([np.interp(grid, times, channel) for channel in values.T], axis=1)
            following = np.searchsorted(times, grid).clip(max=len(times) - 1)
            step = times[following] - np.where(following > 0, times[following - 1], grid)
            block[(step > max_step) & (times[following] - grid > 0.5 / grid_rate), -1] = 1
            yield block
        grid_index, last = max(grid_stop, grid_index), (times[-1:], values[-1:])


def compute_sensor_features(
    blocks: Iterable[SampleBlock], samples_per_snippet: float
) -> Iterator[Float[np.ndarray, "snippet feature"]]:
    """Yield the features of scaled channels, which are followed by the gap channel.

    The first snippets of a gap repeat the snippet before it, so that a dropout does not split an action.
    """
    held_row, gap_length = None, 0
    for frames in frame_samples(blocks, samples_per_snippet, _get_context_length(samples_per_snippet)):
        rows = np.concatenate(_compute_groups(frames, samples_per_snippet), axis=1)
        for index, is_gap in enumerate(_crop_snippet(frames[:, -1], samples_per_snippet).mean(axis=1) > 0.5):
            gap_length = gap_length + 1 if is_gap else 0
            if not is_gap:
                held_row = rows[index]
            elif held_row is not None and gap_length <= _MAX_HELD_SNIPPETS:
                rows[index] = held_row
        yield rows


def get_group_widths(channel_count: int, samples_per_snippet: float) -> tuple[int, ...]:
    frames = np.zeros((1, channel_count + 1, _get_context_length(samples_per_snippet)))
    return tuple(group.shape[1] for group in _compute_groups(frames, samples_per_snippet) if group.size)


def _get_context_length(samples_per_snippet: float) -> int:
    length = max(round(samples_per_snippet), 1)
    return length + 2 * math.ceil((max(_CONTEXT_SNIPPETS * length, _MIN_CONTEXT_LENGTH) - length) / 2)


def _crop_snippet(frames: np.ndarray, samples_per_snippet: float, margin: int = 0) -> np.ndarray:
    start = (frames.shape[-1] - max(round(samples_per_snippet), 1)) // 2 - margin
    return frames[..., start : frames.shape[-1] - start]


def _compute_groups(
    frames: Float[np.ndarray, "snippet channel sample"], samples_per_snippet: float
) -> list[Float[np.ndarray, "snippet _feature"]]:
    """Return the level and the variation within each snippet, and the spectrum and correlation around it."""
    context, gaps = frames[:, :-1], _crop_snippet(frames[:, -1:], samples_per_snippet).mean(axis=-1)
    samples = _crop_snippet(context, samples_per_snippet)
    extended = _crop_snippet(context, samples_per_snippet, margin=1)
    level = [samples.mean(axis=-1), samples.min(axis=-1), samples.max(axis=-1)]
    ramp = np.linspace(-1, 1, extended.shape[-1])
    variation = [
        _compute_log_amplitude(extended.var(axis=-1)),
        _compute_log_amplitude(np.mean(np.diff(extended) ** 2, axis=-1)),
        (extended @ ramp) / np.sqrt((extended.var(axis=-1) + _NOISE_FLOOR**2) * len(ramp) * (ramp @ ramp)),
    ]
    window = np.hanning(context.shape[-1] + 2)[1:-1]
    centred = (context - (context @ window / window.sum())[..., None]) * window / math.sqrt(window @ window)
    power = np.abs(np.fft.rfft(centred)) ** 2 * (2 / len(window))
    band_starts = np.unique(np.geomspace(1, power.shape[-1], _MAX_BAND_COUNT + 1)[:-1].round().astype(int))
    bands = _compute_log_amplitude(np.add.reduceat(power, band_starts, axis=-1)).reshape(len(frames), -1)
    centred = centred[:, :_MAX_CORRELATED_CHANNELS]
    unit = centred / np.sqrt(np.sum(centred**2, axis=-1, keepdims=True) + (10 * _NOISE_FLOOR) ** 2)
    correlation = (unit @ unit.mT)[:, *np.triu_indices(unit.shape[1], 1)]
    return [
        np.concatenate([*level, gaps], axis=1),
        np.concatenate(variation, axis=1),
        bands,
        correlation,
    ]


def _compute_log_amplitude(power: np.ndarray) -> np.ndarray:
    return np.log(power + _NOISE_FLOOR**2) / 2
