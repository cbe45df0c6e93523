"""Cuts a stream of evenly spaced samples into overlapping frames, in bounded memory."""

import math
from collections.abc import Generator, Iterable, Iterator

import numpy as np
from jaxtyping import Float
from numpy.lib.stride_tricks import sliding_window_view

BATCH_VALUES = 2**20
"""The approximate size of one block of samples, or one batch of frames."""

type SampleBlock = Float[np.ndarray, "sample channel"]


def frame_samples(
    blocks: Iterable[SampleBlock], hop: float, length: int
) -> Iterator[Float[np.ndarray, "frame channel sample"]]:
    """Yield batches of frames of `length` samples. Frame i is centred at (i + ½)·`hop` samples.

    There are ceil(sample count / `hop`) frames, and the signal is mirrored at both ends.
    """
    buffer: SampleBlock | None = None
    buffer_start = frame_index = 0
    margin = length + math.ceil(hop)

    def cut_frames(samples: SampleBlock, frame_stop: int) -> Iterator[np.ndarray]:
        if frame_stop <= frame_index:
            return
        starts = np.floor((np.arange(frame_index, frame_stop) + 0.5) * hop - length / 2 + 0.5).astype(int)
        starts -= buffer_start
        padding = max(-starts[0], 0), max(starts[-1] + length - len(samples), 0)
        channels = np.pad(np.ascontiguousarray(samples.T), ((0, 0), padding), "symmetric")
        windows = sliding_window_view(channels, length, axis=1)
        batch_size = max(BATCH_VALUES // (length * samples.shape[1]), 1)
        for index in range(0, len(starts), batch_size):
            yield windows[:, starts[index : index + batch_size] + padding[0]].swapaxes(0, 1)

    for block in blocks:
        buffer = block if buffer is None else np.concatenate([buffer, block])
        frame_stop = max(math.floor((buffer_start + len(buffer) - margin) / hop), frame_index)
        yield from cut_frames(buffer, frame_stop)
        frame_index, kept_start = frame_stop, max(math.floor(frame_stop * hop) - margin, 0)
        buffer, buffer_start = buffer[kept_start - buffer_start :], kept_start
    if buffer is not None:
        yield from cut_frames(buffer, math.ceil(round((buffer_start + len(buffer)) / hop, 6)))


def rebatch_rows(batches: Iterable[np.ndarray], row_count: int) -> Iterator[np.ndarray]:
    """Yield the rows of `batches` in batches of `row_count`. Only the last may be shorter."""
    pending: list[np.ndarray] = []
    pending_count = 0
    for batch in batches:
        pending.append(batch)
        pending_count += len(batch)
        if pending_count >= row_count:
            rows = np.concatenate(pending)
            *full_batches, remainder = np.split(rows, range(row_count, len(rows) + 1, row_count))
            yield from full_batches
            pending, pending_count = [remainder], len(remainder)
    if pending_count:
        yield np.concatenate(pending)


def skip_rows(batches: Iterable[np.ndarray], row_count: int) -> Generator[np.ndarray, None, None]:
    """Yield `batches` without their first `row_count` rows."""
    for batch in batches:
        if len(batch) > row_count:
            yield batch[row_count:]
        row_count = max(row_count - len(batch), 0)
