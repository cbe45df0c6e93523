"""The results of the `evaluate` command, and the checks that truth and predictions correspond."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from deformstruct_jax.core.diagnostics import format_names
from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.types import Timelines
from deformstruct_jax.evaluation.alignment import align_names, align_video_names
from deformstruct_jax.evaluation.ambiguous import drop_ambiguous_detections
from deformstruct_jax.evaluation.breakdown import ErrorCounts, count_errors
from deformstruct_jax.evaluation.mean_ap import Metrics, evaluate
from deformstruct_jax.evaluation.ranking import collect_labels

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class EvaluationSummary:
    metrics: Metrics
    unambiguous_metrics: Metrics | None
    """The metrics without the detections that overlap an ambiguous segment."""
    error_counts: ErrorCounts | None


def summarize_evaluation(
    truth: Timelines,
    predictions: Timelines,
    tious: Sequence[float],
    *,
    truth_source: str,
    prediction_source: str,
    is_class_subset: bool = False,
    ambiguous: Timelines | None = None,
    error_threshold: float | None = None,
    threshold: float | None = None,
) -> EvaluationSummary:
    """Check that `predictions` correspond to `truth`, log their differences, and compute the metrics.

    `truth_source` and `prediction_source` name the inputs in messages. `is_class_subset` states that `truth`
    was restricted to selected classes, so that detections of other classes are discarded without a warning.
    `error_threshold` is the minimum score for the error categories, and `threshold` for `Metrics.totals`.
    """
    if not any(truth.values()):
        raise InputError(f"{truth_source}: the videos to score have no true segments")
    if not predictions:
        raise InputError(f"{prediction_source}: contains no video")

    def check_names(kind: str, true_names: Collection[str], predicted_names: Collection[str]) -> None:
        unknown_names = sorted(set(predicted_names) - set(true_names))
        if not unknown_names:
            return
        if len(unknown_names) == len(predicted_names):
            raise InputError(
                f"{prediction_source}: none of its {kind} ({format_names(unknown_names, 3)}) is among those "
                f"to score in {truth_source} ({format_names(sorted(true_names), 3)})"
            )
        logger.warning(
            "warning: the truth lacks the predicted %s %s; they are left out",
            kind,
            format_names(unknown_names, 3),
        )

    truth, predictions = align_names(truth, predictions)
    check_names("videos", truth, predictions)
    metrics = evaluate(truth, predictions, tious, threshold)
    predictions = {video: timeline for video, timeline in predictions.items() if video in truth}
    if is_class_subset:
        metrics = replace(metrics, classes_without_truth=())
        predictions = {
            video: [detection for detection in timeline if detection.label in metrics.ap]
            for video, timeline in predictions.items()
        }
    check_names("labels", metrics.ap, collect_labels(predictions))
    if unpredicted := sorted(video for video in truth if truth[video] and video not in predictions):
        logger.warning(
            "warning: no predictions for %s; their actions count as missed", format_names(unpredicted, 3)
        )

    unambiguous_metrics = None
    if ambiguous is not None:
        unambiguous = drop_ambiguous_detections(predictions, align_video_names(ambiguous, truth))
        unambiguous_metrics = evaluate(truth, unambiguous, tious)
    error_counts = None if error_threshold is None else count_errors(truth, predictions, error_threshold)
    return EvaluationSummary(metrics, unambiguous_metrics, error_counts)
