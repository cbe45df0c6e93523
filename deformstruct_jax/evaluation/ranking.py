"""Ranking, overlap search, greedy matching and average precision, shared by all metrics."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, repeat
from operator import attrgetter

import numpy as np
from jaxtyping import Complex, Float, Int, Real

from deformstruct_jax.core.types import Point, Segment, Timelines


@dataclass(frozen=True)
class RankedSegments:
    """Segments of several videos as columns, stably sorted by descending score."""

    video_indices: Int[np.ndarray, " segment"]
    class_indices: Int[np.ndarray, " segment"]
    spans: Float[np.ndarray, "segment 2"]
    scores: Float[np.ndarray, " segment"]

    def __len__(self) -> int:
        return len(self.scores)


def rank_segments(timelines: Timelines, videos: Sequence[str], classes: Sequence[str]) -> RankedSegments:
    """Sort `timelines` by score. Names become indices into `videos` and `classes`, or -1 if absent."""
    segments = list(chain.from_iterable(timelines.values()))
    index_by_video, index_by_class = (
        {name: index for index, name in enumerate(names)} for names in (videos, classes)
    )
    video_indices = np.repeat(
        np.array([index_by_video.get(name, -1) for name in timelines], int),
        [len(timeline) for timeline in timelines.values()],
    )
    class_indices = np.fromiter(map(index_by_class.get, map(attrgetter("label"), segments), repeat(-1)), int)
    starts, ends, scores = (
        np.fromiter(map(attrgetter(field), segments), float) for field in ("start", "end", "score")
    )
    order = np.argsort(-scores, kind="stable")
    spans = np.stack([starts, ends], axis=-1)
    return RankedSegments(video_indices[order], class_indices[order], spans[order], scores[order])


def collect_labels(*sources: Timelines) -> list[str]:
    """Return the distinct labels of all `sources`, sorted."""
    timelines = chain.from_iterable(source.values() for source in sources)
    return sorted({segment.label for timeline in timelines for segment in timeline})


def convert_points_to_timelines(points: Sequence[Point]) -> Timelines:
    """Return `points` as zero-length segments, by video."""
    timelines: Timelines = {}
    for point in points:
        timelines.setdefault(point.video, []).append(Segment(point.time, point.time, point.label))
    return timelines


def find_overlapping_pairs(
    detections: RankedSegments, targets: RankedSegments, same_class: bool = True
) -> tuple[Int[np.ndarray, " pair"], Int[np.ndarray, " pair"]]:
    """Return the indices of each detection and target whose closed intervals intersect, by detection.

    Binary search avoids testing all len(detections) × len(targets) pairs.
    """
    stride = max(detections.class_indices.max(initial=0), targets.class_indices.max(initial=0)) + 2

    def compute_sort_keys(segments: RankedSegments) -> Complex[np.ndarray, "2 segment"]:
        # NumPy sorts complex numbers by real part, then imaginary part: here by group, then time.
        groups = segments.video_indices * stride + (segments.class_indices if same_class else 0)
        return groups + 1j * segments.spans.T

    starts, ends = compute_sort_keys(detections)
    target_starts, target_ends = compute_sort_keys(targets)
    order = np.argsort(target_starts, kind="stable")
    first_indices = np.searchsorted(np.maximum.accumulate(target_ends[order]), starts, side="left")
    counts = np.maximum(np.searchsorted(target_starts[order], ends, side="right") - first_indices, 0)
    detection_indices = np.repeat(np.arange(len(detections)), counts)
    offsets = np.repeat(first_indices - (np.cumsum(counts) - counts), counts)
    target_indices = order[np.arange(counts.sum()) + offsets]
    is_overlapping = targets.spans[target_indices, 1] >= detections.spans[detection_indices, 0]
    return detection_indices[is_overlapping], target_indices[is_overlapping]


def match_detections(
    detection_indices: Int[np.ndarray, " pair"],
    target_indices: Int[np.ndarray, " pair"],
    detection_count: int,
) -> Int[np.ndarray, " detection"]:
    """Greedily match each detection to its first unmatched target in pair order; return its index, or -1."""
    detection_by_target: dict[int, int] = {}
    last_matched = -1
    for detection, target in zip(detection_indices.tolist(), target_indices.tolist(), strict=True):
        if target not in detection_by_target and detection != last_matched:
            detection_by_target[target] = last_matched = detection
    matches = np.full(detection_count, -1)
    matches[list(detection_by_target.values())] = list(detection_by_target)
    return matches


def compute_average_precision(recall_weights: Real[np.ndarray, " detection"], target_count: int) -> float:
    """Return the area under the precision envelope of a ranked list, in percent.

    `recall_weights` is the fraction of a target that each detection recalls: 0 for a false positive, and up
    to 1 for a true positive.
    """
    true_positive_ranks = np.flatnonzero(recall_weights)
    precision = np.arange(1, len(true_positive_ranks) + 1) / (true_positive_ranks + 1)
    envelope = np.maximum.accumulate(precision[::-1])[::-1]
    return 100 * float((envelope * recall_weights[true_positive_ranks]).sum()) / target_count


def group_rows(group_indices: Int[np.ndarray, " segment"], group_count: int) -> list[Int[np.ndarray, " row"]]:
    """Return the ascending row indices of each group from 0 to `group_count` − 1."""
    order = np.argsort(group_indices, kind="stable")
    return np.split(order, np.searchsorted(group_indices[order], np.arange(group_count)))[1:]
