"""Spectral features of a stream of audio samples. They do not depend on its sample rate, channels or gain."""

import itertools
import math
from collections.abc import Iterable, Iterator

import numpy as np
from jaxtyping import Float

from deformstruct_jax.features.framing import SampleBlock, frame_samples, rebatch_rows

BAND_COUNT = 64
_BANDS_PER_GROUP = 4
GROUP_WIDTHS = (BAND_COUNT, BAND_COUNT // _BANDS_PER_GROUP)
"""The level of each band, and the fluctuation within a snippet of each group of bands."""
MIN_POWER = 1e-16

_MAX_WINDOW_SECONDS = 0.032
_MIN_WINDOW_PERIODS = 128
"""Periods of the highest frequency, so that the narrowest band is about one frequency bin wide."""
_FLOOR_BLOCK_LENGTH = 1024
_FLOOR_QUANTILE = 0.1
_DYNAMIC_RANGE = math.log(1e7)


def compute_band_edges(max_frequency: float) -> Float[np.ndarray, " band+2"]:
    """Return the corners of the triangular bands in Hz: a mel scale that is stretched to `max_frequency`."""
    return max_frequency / 16 * np.expm1(np.linspace(0, math.log(17), BAND_COUNT + 2))


def compute_band_power(
    frames: Float[np.ndarray, "frame channel sample"], sample_rate: float, max_frequency: float
) -> Float[np.ndarray, "frame band"]:
    """Return the power of each band, averaged over channels. A band above the Nyquist frequency has none."""
    from scipy import fft

    length = frames.shape[-1]
    size = fft.next_fast_len(length, real=True)
    window = np.hanning(length + 2)[1:-1].astype(np.float32)
    spectrum = fft.rfft((frames - frames.mean(axis=-1, keepdims=True)) * window, size)
    power = (spectrum.real**2 + spectrum.imag**2).mean(axis=1)
    edges, frequencies = compute_band_edges(max_frequency)[:, None], fft.rfftfreq(size, 1 / sample_rate)
    rising, falling = frequencies - edges[:-2], edges[2:] - frequencies
    weights = np.minimum(rising / (edges[1:-1] - edges[:-2]), falling / (edges[2:] - edges[1:-1])).clip(min=0)
    return power @ (weights.T * 2 / (size * window @ window)).astype(np.float32)


def get_window_seconds(rate: float, max_frequency: float) -> float:
    """Return the duration of one Fourier transform for `rate` snippets per second."""
    return max(min(2 / rate, _MAX_WINDOW_SECONDS), _MIN_WINDOW_PERIODS / max_frequency)


def compute_spectrum_features(
    blocks: Iterable[SampleBlock], sample_rate: float, rate: float, max_frequency: float
) -> Iterator[Float[np.ndarray, "snippet feature"]]:
    """Yield ceil(duration · `rate`) rows for the float32 `blocks`, whose full scale is 1.

    A level is the natural logarithm of a band's power over its noise floor, which is a low quantile of the
    surrounding 2,048 to 3,072 snippets.
    """
    window_seconds = get_window_seconds(rate, max_frequency)
    frames_per_snippet = max(math.ceil(2 / (rate * window_seconds) - 1e-6), 2)
    frames = frame_samples(
        blocks, sample_rate / (rate * frames_per_snippet), max(round(window_seconds * sample_rate), 2)
    )
    power = (compute_band_power(batch, sample_rate, max_frequency) for batch in frames)
    batch_size = frames_per_snippet * max(4096 // frames_per_snippet, 1)
    rows = (_summarize_frames(batch, frames_per_snippet) for batch in rebatch_rows(power, batch_size))
    return _subtract_noise_floor(rebatch_rows(rows, _FLOOR_BLOCK_LENGTH))


def _summarize_frames(
    power: Float[np.ndarray, "frame band"], frames_per_snippet: int
) -> Float[np.ndarray, "snippet feature"]:
    power = np.pad(power, ((0, -len(power) % frames_per_snippet), (0, 0)), "edge") + MIN_POWER
    power = power.reshape(-1, frames_per_snippet, BAND_COUNT)
    group_power = power.reshape(len(power), frames_per_snippet, -1, _BANDS_PER_GROUP).mean(axis=-1)
    # The logarithm of the arithmetic over the geometric mean is 0 for a steady sound.
    fluctuation = np.log(group_power.mean(axis=1)) - np.log(group_power).mean(axis=1)
    return np.concatenate([np.log(power.mean(axis=1)), np.sqrt(fluctuation.clip(0, 4))], axis=1)


def _subtract_noise_floor(
    batches: Iterator[Float[np.ndarray, "snippet feature"]],
) -> Iterator[Float[np.ndarray, "snippet feature"]]:
    previous = None
    for current, following in itertools.pairwise(itertools.chain(batches, [None])):
        assert current is not None
        context = [batch[:, :BAND_COUNT] for batch in (previous, current, following) if batch is not None]
        levels = np.concatenate(context)
        # Digital silence has no noise floor, so the loudest level bounds it.
        floor = np.quantile(levels, _FLOOR_QUANTILE, axis=0).clip(min=levels.max() - _DYNAMIC_RANGE)
        yield np.concatenate([(current[:, :BAND_COUNT] - floor).clip(min=0), current[:, BAND_COUNT:]], axis=1)
        previous = current
