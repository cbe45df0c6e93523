"""The outcome of each detection and each action of a run, at every score threshold.

The targets of a split are its true segments if it has them, and otherwise its clicks.
"""

from dataclasses import dataclass
from enum import IntEnum
from typing import Literal, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from deformstruct_jax.core.types import Point, Timelines
from deformstruct_jax.evaluation.breakdown import DetectionCategory, classify_detections
from deformstruct_jax.evaluation.mean_ap import compute_overlaps
from deformstruct_jax.evaluation.point_scores import match_points
from deformstruct_jax.evaluation.ranking import (
    RankedSegments,
    convert_points_to_timelines,
    find_overlapping_pairs,
    rank_segments,
)
from deformstruct_jax.workdir.results import RunResults

SPLITS = ("test", "validation", "train")

type Reference = Literal["truth", "clicks", "incomplete clicks"]
"""Against incomplete clicks, a detection without a click is neither correct nor wrong."""

type Pairs = tuple[Int[np.ndarray, " pair"], Int[np.ndarray, " pair"]]
"""Detection indices and target indices."""


class TargetOutcome(IntEnum):
    """The first that applies. A target with a BOUNDARY or WRONG_CLASS detection is not also MISSED."""

    FOUND = 0
    BOUNDARY = 1
    WRONG_CLASS = 2
    MISSED = 3


class OutcomeCounts(NamedTuple):
    targets: Int[np.ndarray, " group"]
    found: Int[np.ndarray, " group"]
    partial: Int[np.ndarray, " group"]
    """The targets whose outcome is BOUNDARY or WRONG_CLASS."""
    missed: Int[np.ndarray, " group"]
    detections: Int[np.ndarray, " group"]
    wrong: Int[np.ndarray, " group"]


@dataclass(frozen=True)
class SplitOutcomes:
    split: str
    reference: Reference
    video_names: list[str]
    classes: list[str]
    detections: RankedSegments
    categories: Int[np.ndarray, " detection"]
    targets: RankedSegments
    target_scores: Float[np.ndarray, "target 3"]
    """For each `TargetOutcome` but MISSED, the highest score of a detection that causes it, or -inf."""

    def count_outcomes(self, threshold: float, by: Literal["class", "video"]) -> OutcomeCounts:
        """Count the outcomes at `threshold` for each of `classes` or `video_names`."""

        def count_rows(segments: RankedSegments, mask: Bool[np.ndarray, " row"] | slice) -> np.ndarray:
            if by == "class":
                return np.bincount(segments.class_indices[mask], minlength=len(self.classes))
            return np.bincount(segments.video_indices[mask], minlength=len(self.video_names))

        is_retained, has_outcome = self.detections.scores >= threshold, self.target_scores >= threshold
        is_found, is_detected = has_outcome[:, TargetOutcome.FOUND], has_outcome.any(axis=1)
        is_wrong = is_retained & (self.categories != DetectionCategory.CORRECT)
        if self.reference == "incomplete clicks":
            is_wrong &= self.categories != DetectionCategory.BACKGROUND
        return OutcomeCounts(
            targets=count_rows(self.targets, slice(None)),
            found=count_rows(self.targets, is_found),
            partial=count_rows(self.targets, is_detected & ~is_found),
            missed=count_rows(self.targets, ~is_detected),
            detections=count_rows(self.detections, is_retained),
            wrong=count_rows(self.detections, is_wrong),
        )


def compute_outcomes(run: RunResults, classes: list[str]) -> list[SplitOutcomes]:
    """Return the outcomes of each split that has detections and targets, in the order of `SPLITS`."""
    outcomes = [_compute_split_outcomes(run, split, classes) for split in SPLITS]
    return [split_outcomes for split_outcomes in outcomes if split_outcomes]


def _compute_split_outcomes(run: RunResults, split: str, classes: list[str]) -> SplitOutcomes | None:
    names = [video.name for video in run.videos if video.split == split and video.name in run.detections]
    timelines = {name: run.truth[name] for name in names if name in run.truth}
    has_truth = split == "test" or (len(timelines) == len(names) and any(timelines.values()))
    points = [point for point in run.list_points(split) if point.video in run.detections]
    names, timelines = (
        (list(timelines), timelines) if has_truth else (names, convert_points_to_timelines(points))
    )
    if not any(timelines.values()):
        return None
    detection_timelines = {name: run.detections[name] for name in names}
    detections, targets = (
        rank_segments(source, names, classes) for source in (detection_timelines, timelines)
    )
    if has_truth:
        categories, pairs = _match_truth(detections, targets)
    else:
        categories, pairs = _match_clicks(detections, targets, points, detection_timelines)
    target_scores = np.full((len(targets), len(pairs)), -np.inf)
    for outcome, (detection_indices, target_indices) in enumerate(pairs):
        np.maximum.at(target_scores[:, outcome], target_indices, detections.scores[detection_indices])
    reference: Reference = "truth" if has_truth else "incomplete clicks" if run.click_share < 1 else "clicks"
    return SplitOutcomes(split, reference, names, classes, detections, categories, targets, target_scores)


def _match_truth(
    detections: RankedSegments, targets: RankedSegments
) -> tuple[Int[np.ndarray, " detection"], list[Pairs]]:
    """Return each `DetectionCategory`, and the pairs that cause each `TargetOutcome` but MISSED."""
    categories, matches = classify_detections(detections, targets)

    def find_best_targets(category: DetectionCategory, same_class: bool) -> Pairs:
        detection_indices, target_indices, overlaps = compute_overlaps(detections, targets, same_class)
        order = np.argsort(-overlaps, kind="stable")
        order = order[categories[detection_indices[order]] == category]
        unique_indices, first_positions = np.unique(detection_indices[order], return_index=True)
        return unique_indices, target_indices[order[first_positions]]

    return categories, [
        (np.flatnonzero(matches >= 0), matches[matches >= 0]),
        find_best_targets(DetectionCategory.BOUNDARY, same_class=True),
        find_best_targets(DetectionCategory.WRONG_CLASS, same_class=False),
    ]


def _match_clicks(
    detections: RankedSegments, targets: RankedSegments, points: list[Point], timelines: Timelines
) -> tuple[Int[np.ndarray, " detection"], list[Pairs]]:
    """Like `_match_truth`, with the rule of `score_points`. BOUNDARY means several clicks of the class.

    `detections` and `targets` are the ranked `timelines` and `points`.
    """
    matching = match_points(points, timelines)
    same_class_pairs = find_overlapping_pairs(detections, targets)
    any_class_pairs = find_overlapping_pairs(detections, targets, same_class=False)
    indices = np.arange(len(detections))
    rules_by_priority = [
        (matching.is_correct, DetectionCategory.CORRECT),
        (matching.has_one_point, DetectionCategory.DUPLICATE),
        (np.isin(indices, same_class_pairs[0]), DetectionCategory.BOUNDARY),
        (np.isin(indices, any_class_pairs[0]), DetectionCategory.WRONG_CLASS),
    ]
    conditions, choices = zip(*rules_by_priority, strict=True)
    categories = np.select(conditions, choices, DetectionCategory.BACKGROUND)

    def select_pairs(pairs: Pairs, category: DetectionCategory) -> Pairs:
        is_selected = categories[pairs[0]] == category
        return pairs[0][is_selected], pairs[1][is_selected]

    return categories, [
        select_pairs(same_class_pairs, DetectionCategory.CORRECT),
        select_pairs(same_class_pairs, DetectionCategory.BOUNDARY),
        select_pairs(any_class_pairs, DetectionCategory.WRONG_CLASS),
    ]
