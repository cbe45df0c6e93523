"""Windows around the points. Labelling only these makes the result independent of the gap lengths."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from deformstruct_jax.batching.sequences import TrainingSequence

MAX_WINDOW_FRACTION = 0.5
"""Windows are used only if they contain at most this fraction of the snippets."""
_RADIUS_PER_LENGTH, _MIN_RADIUS = 6, 32


class Windows(NamedTuple):
    sequences: Sequence[TrainingSequence]
    """Disjoint subsequences that contain every point, in the original order of the points."""
    offsets: Float[np.ndarray, " point"]
    """The start of each point's window in its original sequence."""
    radii: Float[np.ndarray, " point"]
    """The minimum context on each side of each point; infinite if `sequences` are the original ones."""

    @property
    def snippet_count(self) -> int:
        return sum(sequence.length for sequence in self.sequences)


def select_windows(
    sequences: Sequence[TrainingSequence], action_lengths: Float[np.ndarray, " point"]
) -> Windows:
    """Return windows whose radii are proportional to `action_lengths`, or else the whole `sequences`."""
    windows = _extract_windows(sequences, np.maximum(_RADIUS_PER_LENGTH * action_lengths, _MIN_RADIUS))
    uncropped = Windows(sequences, np.zeros(len(action_lengths)), np.full(len(action_lengths), np.inf))
    return windows if windows.snippet_count <= MAX_WINDOW_FRACTION * uncropped.snippet_count else uncropped


def _extract_windows(sequences: Sequence[TrainingSequence], radii: Float[np.ndarray, " point"]) -> Windows:
    """Merge overlapping windows. Sequences without points are truncated to the others' total length."""
    windows, offsets = [], []
    for sequence, point_radii in zip(sequences, split_by_sequence(radii, sequences), strict=True):
        if not len(point_radii):
            continue
        starts = np.minimum.accumulate((sequence.times - point_radii).clip(0)[::-1])[::-1].astype(int)
        stops = np.maximum.accumulate((sequence.times + point_radii + 1).clip(max=sequence.length)).astype(
            int
        )
        ranges = []
        for points in np.split(np.arange(len(starts)), np.flatnonzero(starts[1:] > stops[:-1]) + 1):
            ranges.append((int(starts[points[0]]), int(stops[points[-1]])))
            offsets += [ranges[-1][0]] * len(points)
        windows += sequence.crop_ranges(ranges)
    unannotated = [sequence for sequence in sequences if not len(sequence.times)]
    max_length = max(sum(window.length for window in windows) // max(len(unannotated), 1), 1)
    for sequence in unannotated:
        windows += sequence.crop_ranges([(0, min(sequence.length, max_length))])
    return Windows(windows, np.array(offsets, float), radii)


def split_by_sequence(values: np.ndarray, sequences: Sequence[TrainingSequence]) -> list[np.ndarray]:
    """Split `values`, which has one row per point, into one array per sequence."""
    return np.split(values, np.cumsum([len(sequence.times) for sequence in sequences])[:-1])
