"""A coded stretch of a training video, with its points as snippet times and class indices."""

import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float, Int

from deformstruct_jax.batching.centring import compute_centring_offset
from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.types import Negative, Point, Segment, Timelines, TrainingSet, Video
from deformstruct_jax.features.arrays import read_features


class Candidates(NamedTuple):
    """Possible actions that the annotations do not state."""

    spans: Float[np.ndarray, "candidate 2"]
    labels: Int[np.ndarray, " candidate"]
    probabilities: Float[np.ndarray, " candidate"]

    @classmethod
    def from_array(cls, rows: Float[np.ndarray, "candidate 4"]) -> Self:
        return cls(rows[:, :2], rows[:, 2].astype("i4"), rows[:, 3])

    def to_array(self) -> Float[np.ndarray, "candidate 4"]:
        return np.column_stack(self)


_NO_CANDIDATES = Candidates.from_array(np.zeros((0, 4)))
_END_MARGIN = 1e-2
"""Snippets between a clamped annotation and the end of its sequence."""

type _Negatives = tuple[tuple[float, float, int], ...]


class FeatureWeights(NamedTuple):
    """Factors of the standardised features, for each group or each channel."""

    labeller: Float[np.ndarray, " feature"]
    detector: Float[np.ndarray, " feature"]


@dataclass(frozen=True)
class TrainingSequence:
    video: Video
    origin: int
    """The video's snippet at which the sequence begins."""
    length: int
    times: Float[np.ndarray, " point"]
    """Ascending, in [0, length)."""
    labels: Int[np.ndarray, " point"]
    first_point: int
    """The number of points in all earlier sequences."""
    spans: Float[np.ndarray, "point 2"] | None = None
    """One pseudo-segment per point, if an offline generator made them."""
    centring_offset: Float[np.ndarray, " channel"] | float = 0.0
    """Subtracted from every snippet."""
    channel_weights: FeatureWeights | None = None
    """None if the features have one group. All sequences of a run share the weights."""
    half_widths: Float[np.ndarray, " point"] | None = None
    """Half the length of the interval that each point is the middle of; NaN for a click."""
    negatives: _Negatives = ()
    """The start, end and class index of each span that has no action of that class."""
    candidates: Candidates = _NO_CANDIDATES
    """Possible actions without a click."""
    disputes: Candidates = _NO_CANDIDATES
    """Clicked actions, with another class that fits them better."""
    loss_weights: Float[np.ndarray, " time"] | None = None
    """The weight of each snippet as background; None means 1."""

    def read_features(self, start: int = 0, stop: int | None = None) -> Float[np.ndarray, "time channel"]:
        return (
            read_features(self.video, self.origin + start, self.origin + (stop or self.length))
            - self.centring_offset
        )

    @property
    def given_spans(self) -> Float[np.ndarray, "point 2"]:
        """The intervals that the user gave; NaN for a click."""
        half_widths = np.full(len(self.times), np.nan) if self.half_widths is None else self.half_widths
        return (self.times[:, None] + np.outer(half_widths, [-1, 1])).clip(0, self.length)

    def apply_intervals(self, spans: Float[np.ndarray, "point 2"]) -> Float[np.ndarray, "point 2"]:
        return np.where(np.isnan(self.given_spans), spans, self.given_spans)

    def list_negative_rows(self) -> list[tuple[int, slice]]:
        """Return each negative's class, and the rows whose centre it contains, or else its middle row."""
        slices = []
        for start, end, label in self.negatives:
            middle = int((start + end) / 2)
            slices.append((label, slice(min(round(start), middle), max(round(end), middle + 1))))
        return slices

    def select_points(self, selection: np.ndarray) -> Self:
        """Return the sequence with only the points of `selection`, a mask or indices."""
        arrays = {name: getattr(self, name) for name in ("times", "labels", "spans", "half_widths")}
        return replace(
            self, **{name: array[selection] for name, array in arrays.items() if array is not None}
        )

    def select_classes(self, classes: Int[np.ndarray, " class"]) -> Self:
        """Keep the annotations of `classes`, which are ascending, and number them from 0."""
        selected, indices = self.select_points(np.isin(self.labels, classes)), classes.tolist()
        negatives = [(*span, indices.index(label)) for *span, label in self.negatives if label in indices]
        labels = np.searchsorted(classes, selected.labels).astype("i4")
        return replace(selected, labels=labels, negatives=tuple(negatives))  # type: ignore[arg-type]

    def crop_ranges(self, ranges: Sequence[tuple[int, int]]) -> list[Self]:
        """Return the annotations of each of the ascending snippet `ranges`, without `spans`."""
        crops = []
        for (start, stop), negatives in zip(ranges, _crop_negatives(self.negatives, ranges), strict=True):
            selected = self.select_points(np.arange(*np.searchsorted(self.times, [start, stop])))
            times, origin, length = selected.times - start, self.origin + start, stop - start
            crops.append(
                replace(selected, origin=origin, length=length, times=times, spans=None, negatives=negatives)
            )
        return crops

    def pool_annotations(self, stride: int) -> Self:
        """Return the annotations in units of `stride` snippets, without `spans`. It has no features."""
        return replace(
            self,
            length=math.ceil(self.length / stride),
            times=self.times / stride,
            spans=None,
            half_widths=None if self.half_widths is None else self.half_widths / stride,
            negatives=tuple((start / stride, end / stride, label) for start, end, label in self.negatives),
        )

    def find_visible_points(self, start: int, stop: int) -> Int[np.ndarray, " visible"]:
        """Return the points with a third of their span in [start, stop), or without spans, those inside."""
        if self.spans is None:
            return np.arange(*np.searchsorted(self.times, [start, stop]))
        visible = np.diff(np.clip(self.spans, start, stop))[:, 0]
        return np.flatnonzero(visible >= np.minimum(np.diff(self.spans)[:, 0], stop - start) / 3)

    @property
    def max_interval_length(self) -> int:
        """The largest distance in snippets between the two neighbours of a point."""
        edges = np.concatenate([[0], self.times, [self.length]])
        return math.ceil(np.max(edges[2:] - edges[:-2], initial=0)) + 1

    def convert_to_seconds(self, snippets: Float[np.ndarray, "*shape"]) -> Float[np.ndarray, "*shape"]:
        return self.video.clock.to_seconds(snippets.astype(float) + self.origin)

    def convert_to_segments(
        self, spans: Float[np.ndarray, "point 2"] | Candidates, classes: Sequence[str]
    ) -> list[Segment]:
        """Convert one span per point, or candidates, from snippets to the video's seconds."""
        if not isinstance(spans, Candidates):
            spans = Candidates(spans, self.labels, np.ones(len(spans)))
        seconds = self.convert_to_seconds(spans.spans).clip(0, self.video.duration).round(4).tolist()
        rows = zip(seconds, spans.labels, spans.probabilities.round(4).tolist(), strict=True)
        return [Segment(start, end, classes[label], score) for (start, end), label, score in rows]


def make_sequences(
    data: TrainingSet, classes: Sequence[str], centring: float | None = None
) -> list[TrainingSequence]:
    """Return one sequence for each coded stretch, in the order of `data.videos` and then of time."""
    class_indices = {name: index for index, name in enumerate(classes)}
    by_video, negatives = _group_points(data), defaultdict(list)
    for negative in data.negatives:
        negatives[negative.video].append(negative)
    durations = {interval.point: interval.end - interval.start for interval in data.intervals}
    sequences, point_count = [], 0
    for video in data.videos:
        points, ranges = by_video[video.name], video.coded_snippet_ranges
        times = np.array([point.time for point in points])
        labels = np.array([class_indices[point.label] for point in points], "i4")
        half_widths = np.array([durations.get(point, np.nan) for point in points]) * video.clock.rate / 2
        splits = np.searchsorted(times, [start for start, _ in video.coded_stretches[1:]])
        for (origin, stop), indices, stretch_negatives in zip(
            ranges,
            np.split(np.arange(len(points)), splits),
            _crop_negatives(_convert_negatives(negatives[video.name], video, class_indices), ranges),
            strict=True,
        ):
            sequence = TrainingSequence(
                video,
                origin,
                length=stop - origin,
                times=video.clock.to_snippets(times[indices]).clip(origin, stop - _END_MARGIN) - origin,
                labels=labels[indices],
                first_point=point_count,
                half_widths=half_widths[indices],
                negatives=stretch_negatives,
            )
            sequences.append(sequence)
            point_count += len(indices)
    return _centre_sequences(sequences, centring) if centring else sequences


def convert_to_timelines(
    sequences: Sequence[TrainingSequence],
    spans: Sequence[Float[np.ndarray, "point 2"]],
    data: TrainingSet,
    classes: Sequence[str],
) -> Timelines:
    """Return one segment for each point of `data`: its given interval, or else its row of `spans`."""
    timelines: Timelines = {}
    for sequence, sequence_spans in zip(sequences, spans, strict=True):
        timelines.setdefault(sequence.video.name, []).extend(
            sequence.convert_to_segments(sequence_spans, classes)
        )
    given = {item.point: Segment(item.start, item.end, item.label) for item in data.intervals}
    by_video = _group_points(data)
    return {
        name: [given.get(point, segment) for point, segment in zip(by_video[name], segments, strict=True)]
        for name, segments in timelines.items()
    }


def _convert_negatives(
    negatives: Sequence[Negative], video: Video, class_indices: Mapping[str, int]
) -> _Negatives:
    """Return the `negatives` of known classes in snippets, clamped to `video` as points are."""
    converted = []
    for _, start, end, label in negatives:
        if label in class_indices:
            first = min(max(video.clock.to_snippets(start), 0), video.length - _END_MARGIN)
            converted.append((first, max(video.clock.to_snippets(end), first), class_indices[label]))
    return tuple(converted)


def _crop_negatives(negatives: _Negatives, ranges: Sequence[tuple[int, int]]) -> list[_Negatives]:
    """Return the `negatives` that intersect each of the ascending, half-open `ranges`, from its start."""
    starts, stops = [start for start, _ in ranges], [stop for _, stop in ranges]
    cropped: list[list[tuple[float, float, int]]] = [[] for _ in ranges]
    for first, last, label in negatives:
        stop_index = bisect_left(starts, last) if last > first else bisect_right(starts, first)
        for index in range(bisect_right(stops, first), stop_index):
            start, stop = ranges[index]
            cropped[index].append((max(first - start, 0), min(last, stop) - start, label))
    return list(map(tuple, cropped))


def _group_points(data: TrainingSet) -> dict[str, list[Point]]:
    by_video: dict[str, list[Point]] = defaultdict(list)
    for point in sorted(data.points):
        by_video[point.video].append(point)
    return by_video


def _centre_sequences(sequences: Sequence[TrainingSequence], fraction: float) -> list[TrainingSequence]:
    """Subtract each video's offset. Inference computes offsets from the mean of the centred features."""
    mean = compute_feature_statistics(sequences)[0]
    videos = {sequence.video.name: sequence.video for sequence in sequences}
    offsets = {name: compute_centring_offset(video, mean, fraction) for name, video in videos.items()}
    return [replace(sequence, centring_offset=offsets[sequence.video.name]) for sequence in sequences]


def compute_feature_statistics(
    sequences: Sequence[TrainingSequence], limit: int = 200_000
) -> Float[np.ndarray, "2 channel"]:
    """Return each channel's mean and standard deviation, from about `limit` evenly spaced snippets."""
    block_length = 256
    blocks = [
        (sequence, start) for sequence in sequences for start in range(0, sequence.length, block_length)
    ]
    block_stride = math.ceil(sum(sequence.length for sequence in sequences) / limit)
    origin = sequences[0].read_features(0, 1)[0].astype(float)
    count, total, squares = 0, np.zeros_like(origin), np.zeros_like(origin)
    for sequence, start in blocks[::block_stride]:
        features = sequence.read_features(start, min(start + block_length, sequence.length)) - origin
        count, total = count + len(features), total + features.sum(axis=0)
        squares += np.einsum("tc,tc->c", features, features)
    deviation = np.sqrt(np.maximum(squares / count - (total / count) ** 2, 0))
    if not deviation.any():
        raise InputError(f"{sequences[0].video.files[0]}: every training snippet has the same features")
    return np.stack([origin + total / count, np.where(deviation > 0, deviation, 1)]).astype("f4")
