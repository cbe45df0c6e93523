"""Packing: several videos concatenated in one fixed-size array, and the index tables that separate them.

A *row* is a snippet's index in the pack. *Tokens* are the rows followed by each coarser pyramid level.
Times are snippets from the start of a token's own video.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from deformstruct_jax.config import ModelConfig

type AnyArray = Any
"""A NumPy array on the host, or a JAX array in compiled code."""


class Capacity(NamedTuple):
    """The static sizes of a pack. Equal capacities share one compiled program."""

    snippets: int
    videos: int
    sectors: int


class Layout(NamedTuple):
    centre: Float[AnyArray, " token"]
    first: Int[AnyArray, " token"]
    """The first row of the token's video, which also identifies the video. −1 for padding."""
    length: Int[AnyArray, " token"]
    """The length of the token's video. 0 for padding."""
    sector: Int[AnyArray, " token"]
    taps: tuple[Int[AnyArray, "level_token 3"], ...]
    """Per level, the three inputs of each token's convolution; −1 is outside the video."""
    window: Int[AnyArray, "sector neighbour"]
    """The sectors whose queries attend to each other; −1 is none."""
    shift: Float[AnyArray, ""]
    """Added to times before they are encoded. Training randomises it, so that crops cover all positions."""

    @property
    def rows(self) -> int:
        return len(self.taps[0])

    @property
    def stride(self) -> Float[np.ndarray, " token"]:
        """Snippets between a token and the next on its level. Static."""
        return np.concatenate([np.full(len(taps), 2.0**level, "f4") for level, taps in enumerate(self.taps)])


def count_sectors(length: Int[np.ndarray, "*video"] | int, config: ModelConfig) -> Int[np.ndarray, "*video"]:
    """Count a video's equal sectors. Each is at least `config.sector` long, unless the video is shorter."""
    return np.asarray(length // config.sector).clip(1)


def build_layout(video_lengths: Sequence[int], capacity: Capacity, config: ModelConfig) -> Layout:
    lengths = np.asarray(video_lengths)
    sectors = count_sectors(lengths, config)
    first_rows, first_sectors = _compute_offsets(lengths), _compute_offsets(sectors)
    levels, taps, previous_sizes = [], [], lengths
    for level in range(config.levels):
        sizes = -(-lengths // 2**level)
        slots = min(capacity.snippets // 2**level + capacity.videos, capacity.snippets)
        video, index = _enumerate_items(sizes)
        inputs = index[:, None] * (2 if level else 1) + np.arange(-1, 2)
        inside = (inputs >= 0) & (inputs < previous_sizes[video, None])
        taps.append(
            _pad_table(np.where(inside, inputs + _compute_offsets(previous_sizes)[video, None], -1), slots)
        )
        time = index * 2**level
        sector = first_sectors[video] + time * sectors[video] // lengths[video]
        levels.append(_pad_table(np.stack([time, first_rows[video], lengths[video], sector], axis=1), slots))
        previous_sizes = sizes
    time, first, length, sector = np.concatenate(levels).T
    return Layout(
        centre=(time + 0.5).astype("f4"),
        first=first,
        length=np.maximum(length, 0),
        sector=sector,
        taps=tuple(taps),
        window=_pad_table(
            _build_attention_windows(sectors, min(config.attention_sectors, capacity.sectors)),
            capacity.sectors,
        ),
        shift=np.zeros((), "f4"),
    )


def pad_to_bucket(values: np.ndarray, min_size: int, fill_value: int) -> np.ndarray:
    """Pad the first axis of `values` to a power of four, so that few shapes are compiled."""
    size = 4 ** int(np.ceil(np.log2(max(len(values), min_size)) / 2))
    widths = [(0, size - len(values))] + [(0, 0)] * (values.ndim - 1)
    return np.pad(values, widths, constant_values=fill_value)


def _build_attention_windows(
    sectors: Int[np.ndarray, " video"], size: int
) -> Int[np.ndarray, "sector neighbour"]:
    """`size` consecutive sectors around each one, shifted to lie inside its video."""
    video, index = _enumerate_items(sectors)
    begin = np.clip(index - size // 2, 0, np.maximum(sectors[video] - size, 0))
    members = begin[:, None] + np.arange(size)
    return np.where(members < sectors[video, None], members + _compute_offsets(sectors)[video, None], -1)


def _compute_offsets(sizes: Int[np.ndarray, " video"]) -> Int[np.ndarray, " video"]:
    return np.cumsum(sizes) - sizes


def _enumerate_items(
    sizes: Int[np.ndarray, " video"],
) -> tuple[Int[np.ndarray, " item"], Int[np.ndarray, " item"]]:
    """Return the video index and the index within that video of each concatenated item."""
    video = np.repeat(np.arange(len(sizes)), sizes)
    return video, np.arange(len(video)) - _compute_offsets(sizes)[video]


def _pad_table(table: Int[np.ndarray, "item column"], slots: int) -> Int[np.ndarray, "slot column"]:
    padded = np.full((slots, table.shape[1]), -1, np.int32)
    padded[: len(table)] = table
    return padded
