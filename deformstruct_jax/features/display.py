"""Reads a time range of a recording other than video for plotting, in bounded memory."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.options import DataOptions
from deformstruct_jax.features.extractors import find_extractor_type

MAX_BIN_COUNT = 8192
MAX_CHANNEL_COUNT = 64

type SampleChunk = tuple[Float[np.ndarray, " sample"], Float[np.ndarray, "sample channel"]]
"""Ascending times in seconds, and the values at those times. A missing value is NaN."""


class Display(NamedTuple):
    """The range of each channel in each time bin that has samples. A missing value is NaN."""

    times: Float[np.ndarray, " bin"]
    """The mean time of each bin's samples, in seconds."""
    channels: tuple[str, ...]
    minimum: Float[np.ndarray, "bin channel"]
    maximum: Float[np.ndarray, "bin channel"]
    frequencies: Float[np.ndarray, " band"] | None = None
    """For audio, the ascending centre of each band in Hz."""
    spectrogram: Float[np.ndarray, "column band"] | None = None
    """For audio, power in dB relative to full scale. Its columns divide the requested range evenly."""


def read_display(
    path: Path, start: float, end: float, bin_count: int = 1000, options: DataOptions | None = None
) -> Display:
    """Return the seconds [`start`, `end`) of the source file `path` in at most `bin_count` time bins."""
    options = options or DataOptions()
    if not (0 <= start < end < math.inf and 0 < bin_count <= MAX_BIN_COUNT):
        raise InputError(
            f"start={start}, end={end}, bin_count={bin_count}: expected 0 <= start < end, "
            f"and 1 to {MAX_BIN_COUNT} bins"
        )
    if not (extractor_type := find_extractor_type(path, options)):
        raise InputError(f"{path} is not a recording of a supported kind")
    return extractor_type.read_display(path, start, end, bin_count, options.sample_rate)


def decimate_samples(
    chunks: Iterable[SampleChunk], channels: Sequence[str], start: float, end: float, bin_count: int
) -> Display:
    """Reduce the first `MAX_CHANNEL_COUNT` channels to their range per bin. Reading stops after `end`."""
    channels = tuple(channels[:MAX_CHANNEL_COUNT])
    minimum, maximum = np.full((2, bin_count, len(channels)), np.nan)
    time_sums, counts = np.zeros((2, bin_count))
    for all_times, all_values in chunks:
        first, stop = np.searchsorted(all_times, [start, end])
        if first < stop:
            times, values = all_times[first:stop], all_values[first:stop, : len(channels)]
            indices = ((times - start) * (bin_count / (end - start))).astype(int).clip(max=bin_count - 1)
            offsets = np.flatnonzero(np.diff(indices, prepend=-1))
            bins = indices[offsets]
            minimum[bins] = np.fmin(minimum[bins], np.fmin.reduceat(values, offsets))
            maximum[bins] = np.fmax(maximum[bins], np.fmax.reduceat(values, offsets))
            time_sums[bins] += np.add.reduceat(times, offsets)
            counts[bins] += np.diff(offsets, append=len(times))
        if stop < len(all_times):
            break
    is_used = counts > 0
    return Display(time_sums[is_used] / counts[is_used], channels, minimum[is_used], maximum[is_used])
