"""Whole videos as packs of one shape. A video longer than a window is read in overlapping windows."""

import math
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from deformstruct_jax.config import Config
from deformstruct_jax.model.layout import Capacity, count_sectors

_MIN_PACK_ROWS = 1024


class Window(NamedTuple):
    """Snippets [start, stop) of a video. The cores of a video's windows tile it exactly."""

    video: int
    start: int
    stop: int
    core_start: int
    core_stop: int

    @property
    def length(self) -> int:
        return self.stop - self.start


def split_into_windows(video: int, length: int, size: int) -> list[Window]:
    """Each core has at least an eighth of a window of context on each side, unless the video ends there."""
    if length <= size:
        return [Window(video, 0, length, 0, length)]
    count = math.ceil((length - size) / (size * 3 // 4)) + 1
    starts = np.linspace(0, length - size, count).astype(int).tolist()
    edges = [0, *((a + b + size) // 2 for a, b in pairwise(starts)), length]
    return [
        Window(video, start, start + size, *core) for start, core in zip(starts, pairwise(edges), strict=True)
    ]


def choose_capacity(windows: Sequence[Window], config: Config) -> Capacity:
    """Round sizes up to buckets, so that inputs of similar length reuse a compiled program."""
    lengths = np.array([window.length for window in windows])
    snippets = _round_to_bucket(
        max(int(lengths.max()), min(int(lengths.sum()), _MIN_PACK_ROWS), config.model.sector)
    )
    sector_estimate = math.ceil(min(snippets / lengths.sum(), 1) * count_sectors(lengths, config.model).sum())
    sectors = max(snippets // config.model.sector, _round_to_bucket(sector_estimate))
    return Capacity(snippets, videos=sectors, sectors=sectors)


def fill_packs(windows: Sequence[Window], capacity: Capacity, config: Config) -> Iterator[list[Window]]:
    """Start each pack with the longest remaining window, and fill it with the longest ones that still fit."""
    remaining = sorted(windows, key=lambda window: window.length)
    while remaining:
        pack: list[Window] = []
        rows, sectors = capacity.snippets, capacity.sectors
        while sectors:
            max_length = min(rows, (sectors + 1) * config.model.sector - 1)
            fitting_count = bisect_right(remaining, max_length, key=lambda window: window.length)
            if not fitting_count:
                break
            pack.append(remaining.pop(fitting_count - 1))
            rows, sectors = (
                rows - pack[-1].length,
                sectors - int(count_sectors(pack[-1].length, config.model)),
            )
        yield pack


def _round_to_bucket(size: int) -> int:
    """Round `size` up to one of 1, 2, 3, 4, 6, 8, 12, 16, 24 …"""
    power = 2 ** math.ceil(math.log2(size))
    return power * 3 // 4 if power * 3 // 4 >= size else power
