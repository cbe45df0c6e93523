"""Shared data types for recordings, points and segments. Times are in seconds."""

import math
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.subjects import split_class_name


class Point(NamedTuple):
    """One click inside an action."""

    video: str
    time: float
    label: str


class Interval(NamedTuple):
    """An action whose boundaries the user gave as supervision."""

    video: str
    start: float
    end: float
    label: str

    @property
    def point(self) -> Point:
        return Point(self.video, (self.start + self.end) / 2, self.label)


class Negative(NamedTuple):
    """A span, or an instant if `start` equals `end`, that contains no action of `label`."""

    video: str
    start: float
    end: float
    label: str


class Segment(NamedTuple):
    """One action: true, pseudo-labelled or detected."""

    start: float
    end: float
    label: str
    """The class name. With several subjects it includes the subject, as in `mouse1 › groom`."""
    score: float = 1.0

    @property
    def subject(self) -> str:
        """Empty if the class has none."""
        return split_class_name(self.label)[0]

    @property
    def action(self) -> str:
        """The label without the subject."""
        return split_class_name(self.label)[1]


class SegmentWithParts(Segment):
    """A detection from `predict(parts=True)`. It unpacks and compares like any `Segment`."""

    parts: tuple[float | None, ...]
    """The time of each part in seconds; None if the segment has too few snippets for it."""

    @classmethod
    def from_segment(cls, segment: Segment, parts: Iterable[float | None]) -> Self:
        extended = cls(*segment)
        extended.parts = tuple(parts)
        return extended


def get_parts(segment: Segment) -> tuple[float | None, ...]:
    return getattr(segment, "parts", ())


Timelines = dict[str, list[Segment]]
"""Segments by video name. A video with no action has an empty list."""


@dataclass(frozen=True)
class Clock:
    """Converts between seconds and snippets: snippet i covers offset + [i, i + 1) / rate."""

    rate: float
    offset: float = 0.0

    def __post_init__(self) -> None:
        if not (0 < self.rate < math.inf and math.isfinite(self.offset)):
            raise InputError(f"{self}: the rate must be a positive number, and the offset finite")

    def to_snippets[Time: (float, np.ndarray)](self, seconds: Time) -> Time:
        return (seconds - self.offset) * self.rate

    def to_seconds[Time: (float, np.ndarray)](self, snippets: Time) -> Time:
        return snippets / self.rate + self.offset


@dataclass(frozen=True)
class Video:
    """A recording whose features are on disk; `features.arrays.read_features` loads them."""

    name: str
    files: tuple[Path, ...]
    """Feature files, joined along the feature axis (such as RGB and flow)."""
    length: int
    """The number of snippets."""
    width: int
    clock: Clock
    duration: float
    coded: tuple[float, float] | None = None
    """From the start of the first coded stretch to the end of the last, or None for the whole recording."""
    media: Path | None = None
    """The source file of the features, if it is available."""
    group_widths: tuple[int, ...] = ()
    """The widths of consecutive feature groups, such as appearance and motion, if the extractor has any."""
    pooling: int = 1
    """The rows of `files` that each snippet averages. `length` and `clock` count snippets."""
    uncoded_gaps: tuple[tuple[float, float], ...] = ()
    """The gaps between the coded stretches, ascending and inside `coded`."""

    @cached_property
    def coded_stretches(self) -> tuple[tuple[float, float], ...]:
        """The annotated stretches, ascending and disjoint. Training uses only these."""
        start, end = self.coded or (0.0, self.duration)
        edges = [start, *(time for gap in self.uncoded_gaps for time in gap), end]
        return tuple(zip(edges[::2], edges[1::2], strict=True))

    @property
    def coded_snippet_ranges(self) -> list[tuple[int, int]]:
        """The start and stop indices of the snippets that overlap each of `coded_stretches`."""
        if self.coded is None:
            return [(0, self.length)]
        ranges = []
        for start, stop in self.clock.to_snippets(np.array(self.coded_stretches)).clip(0, self.length):
            start_index = min(math.floor(start), self.length - 1)
            ranges.append((start_index, max(math.ceil(stop), start_index + 1)))
        return ranges

    def is_coded(self, time: float) -> bool:
        index = bisect_right(self.coded_stretches, (time, math.inf)) - 1
        return index >= 0 and time <= self.coded_stretches[index][1]

    def replace_stretches(self, stretches: Sequence[tuple[float, float]]) -> Self:
        """Return the video coded in `stretches`, which are ascending, disjoint and at least one."""
        gaps = tuple((before[1], after[0]) for before, after in pairwise(stretches))
        return replace(self, coded=(stretches[0][0], stretches[-1][1]), uncoded_gaps=gaps)


@dataclass(frozen=True)
class TrainingSet:
    """The input of training. It has no field for true segments, so that they cannot leak into it."""

    videos: tuple[Video, ...]
    points: tuple[Point, ...]
    """Each lies inside one of `videos`, and inside one of its coded stretches."""
    extractor: dict[str, Any] | None = None
    """The serialized feature extractor, or None for precomputed features."""
    intervals: tuple[Interval, ...] = ()
    """The `point` of each is one of `points`. Its boundaries may lie outside the coded stretch."""
    negatives: tuple[Negative, ...] = ()
    """Each lies inside one of `videos`, and has one of `classes`."""
    overlap_groups: tuple[tuple[str, ...], ...] = ()
    """Disjoint groups of classes that may overlap each other and the remaining classes."""

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(sorted({point.label for point in self.points}))

    @property
    def class_groups(self) -> tuple[tuple[str, ...], ...]:
        """A partition of `classes`, by subject and `overlap_groups`. Classes of one group never overlap."""
        group_indices = {name: index for index, group in enumerate(self.overlap_groups) for name in group}
        groups: dict[tuple[str, int | None], list[str]] = {}
        for name in self.classes:
            groups.setdefault((split_class_name(name)[0], group_indices.get(name)), []).append(name)
        return tuple(map(tuple, groups.values()))

    @property
    def group_indices(self) -> np.ndarray:
        """The index into `class_groups` of each of `classes`."""
        indices = {name: index for index, group in enumerate(self.class_groups) for name in group}
        return np.array([indices[name] for name in self.classes])


@dataclass(frozen=True)
class Dataset:
    """A training set, the videos to predict after training, and any true segments to score against."""

    train: TrainingSet
    test: tuple[Video, ...] = ()
    truth: Timelines = field(default_factory=dict)
    """Of training and test videos alike. Empty when only points exist."""
    input_paths: tuple[Path, ...] = field(default=(), compare=False)
    """The absolute path of every input file: recordings, features, annotations, splits and truth."""
