"""Error classification of detections, and the tIoU of pseudo-labels. Both need true segments."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from jaxtyping import Float, Int

from deformstruct_jax.core.types import Point, Timelines
from deformstruct_jax.evaluation.mean_ap import compute_overlaps
from deformstruct_jax.evaluation.ranking import (
    RankedSegments,
    collect_labels,
    match_detections,
    rank_segments,
)

MATCH_TIOU = 0.5
BACKGROUND_TIOU = 0.1
"""A detection whose tIoU with every true segment is below this is a background error."""


class DetectionCategory(IntEnum):
    CORRECT = 0
    BOUNDARY = 1
    WRONG_CLASS = 2
    DUPLICATE = 3
    BACKGROUND = 4


@dataclass(frozen=True)
class ErrorCounts:
    """The first five fields partition the detections; `correct` and `missed` partition the true segments."""

    correct: int
    boundary: int
    wrong_class: int
    duplicate: int
    background: int
    missed: int


def _compute_max_tiou(
    detections: RankedSegments, targets: RankedSegments, same_class: bool = True
) -> Float[np.ndarray, " detection"]:
    detection_indices, _, overlaps = compute_overlaps(detections, targets, same_class)
    max_tiou = np.zeros(len(detections))
    np.maximum.at(max_tiou, detection_indices, overlaps)
    return max_tiou


def classify_detections(
    detections: RankedSegments, targets: RankedSegments, tiou: float = MATCH_TIOU
) -> tuple[Int[np.ndarray, " detection"], Int[np.ndarray, " detection"]]:
    """Return each detection's `DetectionCategory`, and the index of its matched target or -1.

    Both depend only on higher-ranked detections, so they are valid at every score threshold.
    """
    detection_indices, target_indices, overlaps = compute_overlaps(detections, targets)
    is_candidate = overlaps >= tiou
    matches = match_detections(detection_indices[is_candidate], target_indices[is_candidate], len(detections))
    same_class_tiou = _compute_max_tiou(detections, targets)
    any_class_tiou = _compute_max_tiou(detections, targets, same_class=False)
    rules_by_priority = [
        (matches >= 0, DetectionCategory.CORRECT),
        (same_class_tiou >= tiou, DetectionCategory.DUPLICATE),
        (any_class_tiou >= tiou, DetectionCategory.WRONG_CLASS),
        (same_class_tiou >= BACKGROUND_TIOU, DetectionCategory.BOUNDARY),
        (any_class_tiou >= BACKGROUND_TIOU, DetectionCategory.WRONG_CLASS),
    ]
    conditions, categories = zip(*rules_by_priority, strict=True)
    return np.select(conditions, categories, DetectionCategory.BACKGROUND), matches


def count_errors(
    truth: Timelines, predictions: Timelines, threshold: float, tiou: float = MATCH_TIOU
) -> ErrorCounts:
    """Count the detections with score ≥ `threshold` by category, and the true segments that none matches."""
    videos, classes = list(truth), collect_labels(truth, predictions)
    detections, targets = rank_segments(predictions, videos, classes), rank_segments(truth, videos, classes)
    categories, _ = classify_detections(detections, targets, tiou)
    counts = np.bincount(
        categories[detections.scores >= threshold], minlength=len(DetectionCategory)
    ).tolist()
    return ErrorCounts(
        **{category.name.lower(): counts[category] for category in DetectionCategory},
        missed=len(targets) - counts[DetectionCategory.CORRECT],
    )


def pseudo_label_tiou(points: Sequence[Point], pseudo: Timelines, truth: Timelines) -> float:
    """Return the mean, over the pseudo-segments `pseudo`, of the maximum tIoU with same-class `truth`.

    Only videos in `truth` count, and the result is NaN if they have no points or pseudo-segments. If there
    are fewer pseudo-segments than `points`, each missing one counts as 0.
    """
    videos, classes = list(truth), collect_labels(truth)
    pseudo_segments = rank_segments({video: pseudo.get(video, []) for video in truth}, videos, classes)
    segment_count = max(len(pseudo_segments), sum(point.video in truth for point in points))
    max_tiou = _compute_max_tiou(pseudo_segments, rank_segments(truth, videos, classes))
    return float(max_tiou.sum()) / segment_count if segment_count else math.nan
