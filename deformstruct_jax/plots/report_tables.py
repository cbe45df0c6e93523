"""The report's per-class tables. Each has few enough columns for a window of 800 px."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from statistics import fmean, median
from typing import NamedTuple

from deformstruct_jax.plots.report_outcomes import SplitOutcomes
from deformstruct_jax.workdir.results import RunResults


class Column(NamedTuple):
    title: str
    values_by_class: Mapping[str, float]
    format: str = ","
    has_bar: bool = False


type Table = dict[str, list[Column]]
"""Columns by group title."""


def build_main_table(run: RunResults, outcomes: SplitOutcomes | None) -> Table:
    """Return each class's number of training examples, with `outcomes` or else its pseudo-segments."""
    table = {"Training": [Column("clicks", Counter(click.label for click in run.list_points("train")))]}
    if not outcomes:
        return table | _build_duration_table(run)
    counts = outcomes.count_outcomes(run.threshold, by="class")
    titles = {
        "targets": "actions" if outcomes.reference == "truth" else "clicks",
        "found": "found",
        "partial": "partly found",
        "missed": "missed",
        "wrong": "wrong detections",
    }
    columns = [
        Column(title, dict(zip(outcomes.classes, getattr(counts, field).tolist(), strict=True)))
        for field, title in titles.items()
    ]
    if outcomes.split == "test" and run.metrics:
        columns.append(Column("AP", {label: fmean(ap) for label, ap in run.metrics.ap.items()}, ".1f", True))
    elif outcomes.split == "validation" and run.validation:
        columns.append(Column("point AP", run.validation.ap, ".1f", has_bar=True))
    return table | {f"{outcomes.split.capitalize()} recordings": columns}


def build_detail_tables(run: RunResults, outcomes: SplitOutcomes | None) -> Iterator[Table]:
    if metrics := run.metrics:
        tiou_indices = sorted({0, len(metrics.tious) // 2, len(metrics.tious) - 1})
        columns = [
            Column(f"{metrics.tious[index]:g}", {label: ap[index] for label, ap in metrics.ap.items()}, ".1f")
            for index in tiou_indices
        ]
        yield {"Test AP at tIoU": columns}
    if scores := run.validation:
        titles = {
            "clicks": "clicks",
            "covered": "inside a detection",
            "detections": "detections",
            "with_one_click": "with one click",
        }
        columns = [
            Column(title, {label: getattr(counts, field) for label, counts in scores.classes.items()})
            for field, title in titles.items()
        ]
        yield {"Validation clicks": [*columns, Column("point AP", scores.ap, ".1f", has_bar=True)]}
    if outcomes and (table := _build_duration_table(run)):
        yield table


def _build_duration_table(run: RunResults) -> Table:
    durations = defaultdict(list)
    for timeline in run.pseudo.values():
        for segment in timeline:
            durations[segment.label].append(segment.end - segment.start)
    columns = [
        Column(title, {label: aggregate(values) for label, values in durations.items()}, ".2f")
        for title, aggregate in (("shortest", min), ("median", median), ("longest", max))
    ]
    return {"Pseudo-segments, seconds": columns} if durations else {}
