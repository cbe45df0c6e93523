import math

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from deformstruct_jax.features.display import decimate_samples
from deformstruct_jax.features.framing import frame_samples, rebatch_rows, skip_rows


@given(st.integers(1, 200), st.integers(1, 40), st.sampled_from([0.5, 1, 2.5, 7, 33.3]), st.integers(1, 30))
def test_frames_equal_slices_of_mirrored_signal(sample_count, block_length, hop, length):
    signal = np.arange(sample_count, dtype=float)[:, None]
    frames = np.concatenate(list(frame_samples(rebatch_rows([signal], block_length), hop, length)))[:, 0]
    mirrored = np.pad(signal[:, 0], 100, "symmetric")
    starts = [100 + math.floor((index + 0.5) * hop - length / 2 + 0.5) for index in range(len(frames))]
    assert len(frames) == math.ceil(sample_count / hop)
    np.testing.assert_array_equal(frames, [mirrored[start : start + length] for start in starts])


@given(st.integers(1, 9), st.integers(0, 19))
def test_skip_rows_keeps_remaining_rows(batch_size, row_count):
    batches = skip_rows(rebatch_rows(np.split(np.arange(20), [3, 4]), batch_size), row_count)
    assert np.concatenate(list(batches)).tolist() == list(range(row_count, 20))


@given(st.integers(1, 50))
def test_decimation_gives_range_of_each_bin(chunk_length):
    times, values = np.arange(100.0), np.random.default_rng(0).normal(size=(100, 2))
    values[25, 0] = np.nan
    chunks = zip(rebatch_rows([times], chunk_length), rebatch_rows([values], chunk_length), strict=True)
    display = decimate_samples(chunks, "ab", 20, 60, 4)
    assert display.times.tolist() == [24.5, 34.5, 44.5, 54.5]
    np.testing.assert_array_equal(display.minimum, np.nanmin(values[20:60].reshape(4, 10, 2), axis=1))
    np.testing.assert_array_equal(display.maximum, np.nanmax(values[20:60].reshape(4, 10, 2), axis=1))
