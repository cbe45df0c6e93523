"""The statements and scores at the top of the report."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from deformstruct_jax.core.diagnostics import format_count
from deformstruct_jax.evaluation.breakdown import pseudo_label_tiou
from deformstruct_jax.plots.report_outcomes import SPLITS, SplitOutcomes
from deformstruct_jax.workdir.results import RunResults

WORST_RECORDING_COUNT = 3


class Headline(NamedTuple):
    title: str
    value: str
    note: str


class WeakestClass(NamedTuple):
    label: str
    found: int
    targets: int
    wrong: int
    training_clicks: int


class Findings(NamedTuple):
    """The results of one split at the model's threshold."""

    split: str
    reference: str
    recording_count: int
    totals: dict[str, Any]
    """The sum of each field of `OutcomeCounts`."""
    weakest_class: WeakestClass | None
    """The class with the lowest F1; None if there is only one class or no error."""
    worst_recordings: list[tuple[str, int]]
    """Names, each with its number of wrong detections plus missed targets."""


def build_findings(run: RunResults, outcomes: SplitOutcomes) -> Findings:
    counts = outcomes.count_outcomes(run.threshold, by="class")
    indices = np.flatnonzero(counts.targets)
    f1 = 2 * counts.found[indices] / (counts.targets + counts.found + counts.wrong)[indices]
    weakest_class = None
    if len(indices) > 1 and f1.min() < 1:
        index = indices[np.lexsort((-counts.targets[indices], f1))[0]]
        label = outcomes.classes[index]
        click_count = sum(point.label == label for point in run.list_points("train"))
        weakest_class = WeakestClass(
            label, counts.found[index], counts.targets[index], counts.wrong[index], click_count
        )
    video_counts = outcomes.count_outcomes(run.threshold, by="video")
    error_counts = dict(
        zip(outcomes.video_names, (video_counts.wrong + video_counts.missed).tolist(), strict=True)
    )
    return Findings(
        outcomes.split,
        outcomes.reference,
        len(outcomes.video_names),
        {name: int(values.sum()) for name, values in counts._asdict().items()},
        weakest_class,
        (+Counter(error_counts)).most_common(WORST_RECORDING_COUNT),
    )


def build_headlines(run: RunResults) -> Iterator[Headline]:
    clicks = run.list_points("train")
    splits = Counter[str](video.split for video in run.videos)
    note = ", ".join(f"{splits[split]:,} {split}" for split in reversed(SPLITS) if splits[split])
    yield Headline("Recordings", f"{len(run.videos):,}", note)
    class_count = len({click.label for click in clicks})
    note = f"in {format_count(class_count, 'class')}"
    if run.click_share < 1:
        note += f"; about {100 * run.click_share:.0f} % of the actions"
    yield Headline("Training clicks", f"{len(clicks):,}", note)
    if run.metrics:
        note = f"of 100; test, tIoU {min(run.metrics.tious):g} to {max(run.metrics.tious):g}"
        yield Headline("Average mAP", f"{run.metrics.average_map:.1f}", note)
    if run.validation:
        yield Headline("Point mAP", f"{run.validation.point_map:.1f}", "of 100; validation clicks")
    if run.pseudo and np.isfinite(mean_tiou := pseudo_label_tiou(clicks, run.pseudo, run.truth)):
        yield Headline("Pseudo-segments", f"{mean_tiou:.2f}", "of 1; tIoU with the truth")
