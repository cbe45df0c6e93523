"""Validate a dataset, and print its summary, errors and warnings."""

import argparse
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import median
from typing import TYPE_CHECKING

from deformstruct_jax.cli.data_options import add_data_arguments, get_data_options
from deformstruct_jax.core.diagnostics import format_count, format_names
from deformstruct_jax.core.options import DataOptions
from deformstruct_jax.core.subjects import split_class_name

if TYPE_CHECKING:
    from deformstruct_jax.data.datasets import Inspection

_MAX_MESSAGES_PER_KIND = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "data",
        type=Path,
        metavar="DATA",
        help="a dataset directory, or a directory of features or recordings",
    )
    parser.add_argument(
        "--all", action="store_true", help=f"list every problem, not {_MAX_MESSAGES_PER_KIND} of each kind"
    )
    add_data_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    from deformstruct_jax.data.datasets import inspect_dataset

    inspection = inspect_dataset(arguments.data, arguments.points, DataOptions(**get_data_options(arguments)))
    _print_summary(inspection)
    limit = None if arguments.all else _MAX_MESSAGES_PER_KIND
    lines = [f"warning: {line}" for line in inspection.diagnostics.format_warnings(limit)]
    lines += [f"error: {line}" for line in inspection.diagnostics.format_errors(limit)]
    error_count, warning_count = (
        len(inspection.diagnostics.format_errors(None)),
        len(inspection.diagnostics.format_warnings(None)),
    )
    status = "training would stop" if error_count else "ready to train"
    print(
        "",
        *lines,
        f"{format_count(error_count, 'error')}, {format_count(warning_count, 'warning')}: {status}",
        sep="\n",
    )
    return 1 if error_count else 0


def _print_summary(inspection: "Inspection") -> None:
    from tabulate import tabulate

    from deformstruct_jax.features.pooling import choose_pooling

    train, test, truth = inspection.dataset.train, inspection.dataset.test, inspection.dataset.truth
    if not train.videos:
        return
    videos = train.videos + test
    pooling = 1 if inspection.extractor or inspection.diagnostics.has_errors else choose_pooling(train)
    unannotated_count = len(train.videos) - len({point.video for point in train.points})
    coded_videos = [video for video in train.videos if video.coded]
    stretches = [stretch for video in coded_videos for stretch in video.coded_stretches]
    seconds = sum(end - start for start, end in stretches)
    groups, subjects = (
        train.class_groups,
        sorted({split_class_name(name)[0] for name in train.classes} - {""}),
    )
    pending_count = sum(not video.files for video in videos)
    summary = {
        "videos": f"{len(train.videos):,} to train on ({unannotated_count:,} without points),"
        f" {len(test):,} to test",
        "duration": f"{_format_range(video.duration for video in videos)} s",
        "rate": f"{_format_range(video.clock.rate for video in videos)} snippets per second",
        "pooling": f"the default recipe averages every {pooling} snippets" if pooling > 1 else "",
        "length": f"{_format_range(video.length for video in videos)} snippets",
        "features": f"to be extracted from {format_count(pending_count, 'recording')}"
        if pending_count
        else f"width {videos[0].width:,}",
        "points": f"{len(train.points):,} in {format_count(len(train.classes), 'class')}",
        "intervals": f"{len(train.intervals):,} of the points, with fixed boundaries"
        if train.intervals
        else "",
        "negatives": f"{len(train.negatives):,}" if train.negatives else "",
        "subjects": format_names(subjects) if subjects else "",
        "overlap": f"allowed between {len(groups):,} groups: {_format_groups(groups)}" if groups[1:] else "",
        "stretches": f"{len(stretches):,} in {format_count(len(coded_videos), 'video')}, {seconds:,.0f} s"
        if stretches
        else "",
        "truth": f"{format_count(sum(map(len, truth.values())), 'segment')}"
        if truth
        else "none; mAP needs --truth",
    }
    print(tabulate([item for item in summary.items() if item[1]], tablefmt="plain"))
    point_counts = Counter(point.label for point in train.points)
    video_counts = Counter(label for _, label in {(point.video, point.label) for point in train.points})
    if rows := [(label, point_counts[label], video_counts[label]) for label in train.classes]:
        print(f"\n{tabulate(rows, ('class', 'points', 'videos'), disable_numparse=[0])}")


def _format_groups(groups: Sequence[Sequence[str]]) -> str:
    return " | ".join(format_names(group, 3) for group in groups[:4]) + (" | …" if groups[4:] else "")


def _format_range(values: Iterable[float]) -> str:
    ordered = sorted(values)
    low, middle, high = (f"{round(value, 3):g}" for value in (ordered[0], median(ordered), ordered[-1]))
    return low if low == high else f"{low} to {high} (median {middle})"
