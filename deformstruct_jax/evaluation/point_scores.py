"""Metrics from point annotations, for videos that have no true segments.

A detection is correct if it contains exactly one point of its class, and no higher-ranked detection is
matched to that point. Detections that span two actions, duplicates and most very short ones are incorrect.

In AP a correct detection recalls 1/n of its point, where n counts the points of all classes inside it.
Otherwise a detection of the whole video would score 100 for a class that occurs once. Points of other classes
do not make it incorrect, because actions may overlap.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Bool, Int

from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.segments import get_width
from deformstruct_jax.core.types import Point, Timelines
from deformstruct_jax.evaluation.alignment import align_points
from deformstruct_jax.evaluation.ranking import (
    RankedSegments,
    collect_labels,
    compute_average_precision,
    convert_points_to_timelines,
    find_overlapping_pairs,
    group_rows,
    match_detections,
    rank_segments,
)
from deformstruct_jax.evaluation.tables import format_table

if TYPE_CHECKING:
    from pandas import DataFrame

FALLBACK_THRESHOLD = 0.5


@dataclass(frozen=True)
class PointCounts:
    """Counts over the detections that reach the score threshold. Serialized in `validation.json`."""

    clicks: int
    covered: int
    """Points inside a detection of their class."""
    detections: int
    with_one_click: int
    right: int
    """Correct detections: `with_one_click` minus duplicates."""
    median_seconds: float | None


@dataclass(frozen=True)
class PointScores:
    point_map: float
    """The mean of `ap`, in percent. Independent of `threshold`."""
    ap: dict[str, float]
    """AP of each class that has points."""
    threshold: float
    overall: PointCounts
    classes: dict[str, PointCounts]

    def table(self) -> str:
        """Format the counts and AP of each class, and their totals."""
        rows = [(label, counts, self.ap.get(label)) for label, counts in self.classes.items()]
        titles = ["clicks", "covered", "detections", "one click", "median s", "AP"]
        return format_table(
            [f"score ≥ {self.threshold:.2f}", *titles],
            [
                [name, row.clicks, row.covered, row.detections, row.with_one_click, row.median_seconds, ap]
                for name, row, ap in [*rows, ("all", self.overall, self.point_map)]
            ],
        )


@dataclass(frozen=True)
class PointMatching:
    classes: list[str]
    points: RankedSegments
    detections: RankedSegments
    covering_ranks: Int[np.ndarray, " point"]
    """Rank of the first same-class detection that contains each point; `len(detections)` if none does."""
    has_one_point: Bool[np.ndarray, " detection"]
    is_correct: Bool[np.ndarray, " detection"]


def match_points(points: Sequence[Point], detections: Timelines) -> PointMatching:
    point_timelines = convert_points_to_timelines(points)
    videos, classes = list(point_timelines), collect_labels(point_timelines, detections)
    targets, ranked = (
        rank_segments(point_timelines, videos, classes),
        rank_segments(detections, videos, classes),
    )
    detection_indices, point_indices = find_overlapping_pairs(ranked, targets)
    covering_ranks = np.full(len(targets), len(ranked))
    np.minimum.at(covering_ranks, point_indices, detection_indices)
    has_one_point = np.bincount(detection_indices, minlength=len(ranked)) == 1
    is_candidate = has_one_point[detection_indices]
    matches = match_detections(detection_indices[is_candidate], point_indices[is_candidate], len(ranked))
    return PointMatching(classes, targets, ranked, covering_ranks, has_one_point, matches >= 0)


def _select_threshold(matching: PointMatching) -> float:
    if not matching.is_correct.any():
        return FALLBACK_THRESHOLD
    scores = matching.detections.scores
    f1 = 2 * np.cumsum(matching.is_correct) / (np.arange(1, len(scores) + 1) + len(matching.points))
    candidate_ranks = np.flatnonzero(np.append(scores[:-1] > scores[1:], True))
    last_rank = candidate_ranks[f1[candidate_ranks].argmax()]
    return float(scores[last_rank : last_rank + 2].mean())


def best_threshold(points: Sequence[Point], detections: Timelines) -> float:
    """Return the score threshold that maximizes F1, or `FALLBACK_THRESHOLD` if no detection is correct.

    It is the midpoint of the lowest retained score and the highest discarded one.
    """
    return _select_threshold(match_points(points, detections))


def score_points(
    points: "Sequence[Point] | DataFrame", detections: "Timelines | DataFrame", threshold: float | None = None
) -> PointScores:
    """Score `detections` against `points`, which must annotate every action in their videos.

    The counts are taken at `threshold`, which defaults to `best_threshold(points, detections)`.
    """
    points, detections = align_points(points, detections)
    if not points:
        raise InputError("`points` is empty, so there are no clicks to score against")
    matching = match_points(points, detections)
    targets, ranked = matching.points, matching.detections
    threshold = _select_threshold(matching) if threshold is None else float(threshold)
    retained_count = np.count_nonzero(ranked.scores >= threshold)

    def count_matches(
        point_indices: Int[np.ndarray, " point"], ranks: Int[np.ndarray, " rank"]
    ) -> PointCounts:
        ranks = ranks[ranks < retained_count]
        return PointCounts(
            clicks=len(point_indices),
            covered=int((matching.covering_ranks[point_indices] < retained_count).sum()),
            detections=len(ranks),
            with_one_click=int(matching.has_one_point[ranks].sum()),
            right=int(matching.is_correct[ranks].sum()),
            median_seconds=float(np.median(get_width(ranked.spans[ranks]))) if len(ranks) else None,
        )

    detection_indices, _ = find_overlapping_pairs(ranked, targets, same_class=False)
    recall_weights = matching.is_correct / np.bincount(detection_indices, minlength=len(ranked)).clip(1)
    ap, counts_by_class = {}, {}
    class_rows = (group_rows(segments.class_indices, len(matching.classes)) for segments in (targets, ranked))
    for label, point_indices, ranks in zip(matching.classes, *class_rows, strict=True):
        counts_by_class[label] = count_matches(point_indices, ranks)
        if len(point_indices):
            ap[label] = compute_average_precision(recall_weights[ranks], len(point_indices))
    overall = count_matches(np.arange(len(targets)), np.arange(len(ranked)))
    return PointScores(fmean(ap.values()), ap, threshold, overall, counts_by_class)
