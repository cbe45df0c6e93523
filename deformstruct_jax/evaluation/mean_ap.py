"""Mean average precision at tIoU thresholds, as defined by ActivityNet and THUMOS14."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float, Int

from deformstruct_jax.core.diagnostics import format_names
from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.segments import compute_tiou
from deformstruct_jax.core.types import Timelines
from deformstruct_jax.evaluation.alignment import align_names
from deformstruct_jax.evaluation.ranking import (
    RankedSegments,
    collect_labels,
    compute_average_precision,
    find_overlapping_pairs,
    group_rows,
    match_detections,
    rank_segments,
)
from deformstruct_jax.evaluation.tables import format_table
from deformstruct_jax.evaluation.total_errors import TotalErrors, compute_total_errors
from deformstruct_jax.formats.reading import convert_to_timelines

if TYPE_CHECKING:
    from pandas import DataFrame

DEFAULT_TIOUS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7)
MAX_TIOU_COUNT = 100
FULL_RANKING_SCORE = 0.01
"""A full ranking extends down to this score. A list whose scores all exceed it was cut at a threshold."""


@dataclass(frozen=True)
class Metrics:
    """Percentages, serialized as `metrics.json`. Each tuple of floats has one entry per `tious` entry.

    The fields with defaults are absent from files of release 0.1.
    """

    average_map: float
    tious: tuple[float, ...]
    map: tuple[float, ...]
    ap: dict[str, tuple[float, ...]]
    classes_without_truth: tuple[str, ...]
    """Predicted classes that are excluded from every metric."""
    videos_without_truth: tuple[str, ...] = ()
    """Predicted videos that are excluded from every metric."""
    precision: tuple[float, ...] = ()
    """Micro-averaged over all evaluated detections, as are `recall` and `f1`."""
    recall: tuple[float, ...] = ()
    f1: tuple[float, ...] = ()
    is_lower_bound: bool = False
    """Whether the predictions were cut at a score threshold, so that the full ranking's mAP may be higher."""
    totals: TotalErrors | None = None
    """Errors of count and total duration. None for a full ranking that was evaluated without a threshold."""

    def mean_over(self, tious: Sequence[float]) -> float:
        """Return the mean mAP over `tious`, a subset of the evaluated thresholds."""
        map_by_tiou = {round(tiou, 6): value for tiou, value in zip(self.tious, self.map, strict=True)}
        return fmean(map_by_tiou[round(tiou, 6)] for tiou in tious)

    def table(self, per_class: bool = False) -> str:
        """Format mAP by tIoU, preceded by precision, recall and F1 if `is_lower_bound`, and any `totals`."""

        def format_rows(rows: Sequence[tuple[str, tuple[float, ...]]]) -> str:
            header = ["tIoU", *(f"{tiou:g}" for tiou in self.tious), "average"]
            return format_table(header, [[name, *values, fmean(values)] for name, values in rows])

        map_title = "mAP (lower bound)" if self.is_lower_bound else "mAP"
        lines = [format_rows([*(self.ap.items() if per_class else ()), (map_title, self.map)])]
        if self.is_lower_bound:
            rates = [("precision", self.precision), ("recall", self.recall), ("F1", self.f1)]
            lines = [format_rows(rates), "", *lines]
            lines.append(
                f"No score is {FULL_RANKING_SCORE} or less, so the list was cut at a threshold. "
                "`predict --threshold 0` writes the full ranking, which mAP needs."
            )
        if self.totals:
            lines += ["", self.totals.format_table(per_class)]
        if self.videos_without_truth:
            lines.append(
                f"Videos left out, as the truth omits them: {format_names(self.videos_without_truth)}"
            )
        if self.classes_without_truth:
            lines.append(
                f"Classes left out, as they have no true segment: {', '.join(self.classes_without_truth)}"
            )
        return "\n".join(lines)


def parse_tious(text: str) -> tuple[float, ...]:
    """Parse `first:step:last` or a comma-separated list into sorted thresholds."""
    error = InputError(
        f"tIoU thresholds {text!r}: expected up to {MAX_TIOU_COUNT} values in (0, 1], "
        "as first:step:last (0.1:0.1:0.7) or as a list (0.3,0.5)"
    )
    try:
        if ":" in text:
            first, step, last = map(float, text.split(":"))
            value_count = math.floor(round((last - first) / step, 6)) + 1
            values = [first + index * step for index in range(min(value_count, MAX_TIOU_COUNT + 1))]
        else:
            values = [float(part) for part in text.split(",")]
    except (ValueError, ArithmeticError):
        raise error from None
    tious = tuple(sorted({round(value, 6) for value in values}))
    if not tious or len(values) > MAX_TIOU_COUNT or not all(0 < tiou <= 1 for tiou in tious):
        raise error
    return tious


def compute_overlaps(
    detections: RankedSegments, targets: RankedSegments, same_class: bool = True
) -> tuple[Int[np.ndarray, " pair"], Int[np.ndarray, " pair"], Float[np.ndarray, " pair"]]:
    """Return detection index, target index and tIoU of each overlap, by detection, then descending tIoU."""
    detection_indices, target_indices = find_overlapping_pairs(detections, targets, same_class)
    overlaps = compute_tiou(detections.spans[detection_indices], targets.spans[target_indices])
    order = np.lexsort((-overlaps, detection_indices))
    return detection_indices[order], target_indices[order], overlaps[order]


def evaluate(
    truth: "Timelines | DataFrame",
    predictions: "Timelines | DataFrame",
    tious: Sequence[float] = DEFAULT_TIOUS,
    threshold: float | None = None,
) -> Metrics:
    """Score `predictions` against every video in `truth`, after matching their video names and labels.

    Each class's detections are ranked over all videos, and greedily matched to the unmatched true segment of
    highest tIoU, if that reaches the threshold. Videos that are not keys of `truth` are excluded; in a video
    that maps to an empty list, every detection is a false positive.

    `threshold` is the minimum score for `Metrics.totals` only. It defaults to 0 unless the list is a full
    ranking.
    """
    truth, predictions = align_names(
        convert_to_timelines(truth, "truth"), convert_to_timelines(predictions, "results")
    )
    videos, classes = list(truth), collect_labels(truth)
    if not classes:
        raise InputError("`truth` has no true segments to score against")
    evaluated = {video: timeline for video, timeline in predictions.items() if video in truth}
    targets, detections = rank_segments(truth, videos, classes), rank_segments(evaluated, videos, classes)
    detection_indices, target_indices, overlaps = compute_overlaps(detections, targets)
    class_rows = group_rows(detections.class_indices, len(classes))
    target_counts = np.bincount(targets.class_indices).tolist()
    ap, true_positive_counts = np.zeros((len(classes), len(tious))), np.zeros(len(tious))
    for column, tiou in enumerate(tious):
        is_candidate = overlaps >= tiou
        is_correct = (
            match_detections(detection_indices[is_candidate], target_indices[is_candidate], len(detections))
            >= 0
        )
        true_positive_counts[column] = is_correct.sum()
        ap[:, column] = [
            compute_average_precision(is_correct[rows], target_count)
            for rows, target_count in zip(class_rows, target_counts, strict=True)
        ]

    def compute_percentages(denominator: float) -> tuple[float, ...]:
        return tuple((100 * true_positive_counts / (denominator or 1)).tolist())

    detection_count = sum(map(len, class_rows))
    scores = (detection.score for timeline in predictions.values() for detection in timeline)
    is_lower_bound = all(score > FULL_RANKING_SCORE for score in scores)
    if threshold is None and is_lower_bound:
        threshold = 0.0
    return Metrics(
        average_map=fmean(ap.mean(axis=0)),
        tious=tuple(map(float, tious)),
        map=tuple(ap.mean(axis=0).tolist()),
        ap=dict(zip(classes, map(tuple, ap.tolist()), strict=True)),
        classes_without_truth=tuple(sorted(set(collect_labels(evaluated)) - set(classes))),
        videos_without_truth=tuple(sorted(predictions.keys() - truth.keys())),
        precision=compute_percentages(detection_count),
        recall=compute_percentages(len(targets)),
        f1=compute_percentages((detection_count + len(targets)) / 2),
        is_lower_bound=is_lower_bound,
        totals=None if threshold is None else compute_total_errors(truth, evaluated, threshold),
    )
