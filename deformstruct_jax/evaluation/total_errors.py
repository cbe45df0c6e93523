"""Relative errors of the count and of the total duration of each class."""

from dataclasses import dataclass
from statistics import fmean

import numpy as np
from jaxtyping import Real

from deformstruct_jax.core.types import Timelines
from deformstruct_jax.evaluation.ranking import collect_labels
from deformstruct_jax.evaluation.tables import format_table
from deformstruct_jax.evaluation.totals import compute_totals


@dataclass(frozen=True)
class TotalError:
    """One class's count or total duration over all videos. Errors are percentages of `true`."""

    true: float
    predicted: float
    pooled: float
    """`predicted` − `true`: positive for an overestimate."""
    per_video: float
    """The sum of each video's absolute error."""


@dataclass(frozen=True)
class TotalErrors:
    """The four floats after `threshold` are absolute errors in percent, averaged over the classes."""

    threshold: float
    count_pooled: float
    count_per_video: float
    duration_pooled: float
    duration_per_video: float
    count: dict[str, TotalError]
    duration: dict[str, TotalError]

    def format_table(self, per_class: bool = False) -> str:
        rows: list[list[str | float | None]] = []
        for label in self.count if per_class else ():
            errors = self.count[label], self.duration[label]
            rows.append([label, *(value for error in errors for value in vars(error).values())])
        counts = [self.count_pooled, self.count_per_video]
        durations = [self.duration_pooled, self.duration_per_video]
        title = f"score ≥ {self.threshold:.2f}"
        if not per_class:
            rows = [["count", *counts], ["total duration", *durations]]
            return format_table([title, "error %", "by video %"], rows)
        titles = ["found", "error %", "by video %"]
        return format_table(
            [title, "count", *titles, "seconds", *titles],
            [*rows, ["mean absolute", None, None, *counts, None, None, *durations]],
            ["", "g", "g", *[".1f"] * 6],
        )


def compute_total_errors(truth: Timelines, predictions: Timelines, threshold: float) -> TotalErrors:
    """Compare the detections with score ≥ `threshold` to the videos and classes of `truth`."""
    videos, classes = list(truth), collect_labels(truth)
    detections = {
        name: [item for item in predictions.get(name, ()) if item.score >= threshold] for name in videos
    }
    pairs = zip(*(compute_totals(item, videos, classes) for item in (truth, detections)), strict=True)
    count, duration = (_compare_totals(true, predicted, classes) for true, predicted in pairs)

    def compute_means(errors: dict[str, TotalError]) -> tuple[float, float]:
        return fmean(abs(item.pooled) for item in errors.values()), fmean(
            item.per_video for item in errors.values()
        )

    return TotalErrors(threshold, *compute_means(count), *compute_means(duration), count, duration)


def _compare_totals(
    true: Real[np.ndarray, "video class"], predicted: Real[np.ndarray, "video class"], classes: list[str]
) -> dict[str, TotalError]:
    """A class whose true total is 0, because its segments have no length, has errors of 0."""
    true_totals = true.sum(axis=0)
    errors = 100 * (predicted - true) / np.where(true_totals > 0, true_totals, np.inf)
    columns = np.stack([true_totals, predicted.sum(axis=0), errors.sum(axis=0), abs(errors).sum(axis=0)])
    return {label: TotalError(*values) for label, values in zip(classes, columns.T.tolist(), strict=True)}
