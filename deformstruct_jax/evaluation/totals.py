"""The count, durations and latency of each class in each recording, optionally by time bin."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float, Int

from deformstruct_jax.core import limits
from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.segments import get_width
from deformstruct_jax.core.subjects import split_class_name
from deformstruct_jax.core.types import Timelines
from deformstruct_jax.evaluation.ranking import group_rows, rank_segments

if TYPE_CHECKING:
    import pandas as pd

_DECIMALS = 6
"""Times are rounded, so that 0.3 s is in the bin that starts at 3 × 0.1 s."""


def merge_spans(spans: Float[np.ndarray, "segment 2"]) -> Float[np.ndarray, "merged 2"]:
    """Return the union of `spans` as disjoint spans in ascending order."""
    if not len(spans):
        return spans
    starts, ends = spans[np.argsort(spans[:, 0])].T
    ends = np.maximum.accumulate(ends)
    is_first = np.append(True, starts[1:] > ends[:-1])
    return np.stack([starts[is_first], ends[np.roll(is_first, -1)]], axis=1)


def compute_covered_lengths(
    spans: Float[np.ndarray, "segment 2"], edges: Float[np.ndarray, "*batch edge"]
) -> Float[np.ndarray, "*batch edge-1"]:
    """Return the length of the union of `spans`, at least one, between each two consecutive `edges`."""
    merged = merge_spans(spans)
    cumulative_lengths = np.repeat(np.append(0, np.cumsum(get_width(merged))), 2)[1:-1]
    return np.diff(np.interp(edges, merged.ravel(), cumulative_lengths))


def group_spans(
    timelines: Timelines, videos: Sequence[str], classes: Sequence[str]
) -> dict[tuple[int, int], Float[np.ndarray, "segment 2"]]:
    """Return the spans by (index into `videos`, index into `classes`). Other names are excluded."""
    segments = rank_segments(timelines, videos, classes)
    is_included = (segments.video_indices >= 0) & (segments.class_indices >= 0)
    keys = (segments.video_indices * len(classes) + segments.class_indices)[is_included]
    distinct_keys, group_indices = np.unique(keys, return_inverse=True)
    spans, groups = segments.spans[is_included], group_rows(group_indices, len(distinct_keys))
    return {
        divmod(key, len(classes)): spans[rows]
        for key, rows in zip(distinct_keys.tolist(), groups, strict=True)
    }


def compute_totals(
    timelines: Timelines, videos: Sequence[str], classes: Sequence[str]
) -> tuple[Int[np.ndarray, "video class"], Float[np.ndarray, "video class"]]:
    """Return the number of segments, and the length of their union in seconds."""
    counts, durations = np.zeros((len(videos), len(classes)), int), np.zeros((len(videos), len(classes)))
    for index, spans in group_spans(timelines, videos, classes).items():
        counts[index], durations[index] = len(spans), get_width(merge_spans(spans)).sum()
    return counts, durations


def build_summary_table(
    timelines: Timelines,
    classes: Sequence[str],
    durations: Mapping[str, float],
    bin_seconds: float | None = None,
) -> "pd.DataFrame":
    """Return one row for each video of `timelines`, each of `classes` and each bin of `bin_seconds`.

    `total_duration` is the time covered inside the bin. `count`, `mean_duration` and `latency` describe the
    segments that start in it. A video's bins end at its entry in `durations` or at its last segment,
    whichever is later. There is a `subject` column if any class has a subject.
    """
    import pandas as pd

    if bin_seconds is not None and not 10**-_DECIMALS <= bin_seconds < math.inf:
        raise InputError(f"--bin {bin_seconds:g}: expected a positive number of seconds")
    videos = list(timelines)
    ends = [max([durations.get(name, 0.0), *(item.end for item in timelines[name])]) for name in videos]
    bin_counts = np.ceil(np.round(np.divide(ends, bin_seconds or math.inf), _DECIMALS)).clip(1)
    if (row_count := bin_counts.sum() * len(classes)) > limits.ROWS:
        raise InputError(
            f"the summary would have {row_count:,.0f} rows, and the limit is {limits.ROWS:,}; "
            "raise --bin, or select fewer classes or recordings"
        )
    edges = [
        np.append(np.arange(bin_count) * (bin_seconds or 0.0), end).round(_DECIMALS)
        for bin_count, end in zip(bin_counts if classes else (), ends, strict=False)
    ]
    bin_counts = bin_counts.astype(int)
    first_rows = np.append(0, np.cumsum(bin_counts * len(classes)))
    values = np.tile([0.0, 0.0, np.nan, np.nan], (first_rows[-1], 1))
    for (video, label), spans in group_spans(timelines, videos, classes).items():
        first_row = first_rows[video] + label * bin_counts[video]
        values[first_row : first_row + bin_counts[video]] = _summarize_bins(spans, edges[video])

    table = pd.DataFrame(
        values.round(_DECIMALS), columns=["count", "total_duration", "mean_duration", "latency"]
    ).astype({"count": int})
    if bin_seconds:
        bins = [np.tile([item[:-1], item[1:]], len(classes)) for item in edges]
        bin_starts, bin_ends = np.hstack([np.zeros((2, 0)), *bins])
        table.insert(0, "bin_end", bin_ends)
        table.insert(0, "bin_start", bin_starts)
    class_indices = np.repeat(
        np.tile(np.arange(len(classes)), len(videos)), np.repeat(bin_counts, len(classes))
    )
    subjects, labels = np.array(list(map(split_class_name, classes)), object).reshape(-1, 2).T
    table.insert(0, "label", labels[class_indices])
    if any(subjects):
        table.insert(0, "subject", subjects[class_indices])
    table.insert(0, "video", np.repeat(np.array(videos, object), bin_counts * len(classes)))
    return table


def _summarize_bins(
    spans: Float[np.ndarray, "segment 2"], edges: Float[np.ndarray, " bin+1"]
) -> Float[np.ndarray, "bin 4"]:
    """Return the count, total duration, mean duration and latency in each bin between `edges`."""
    spans, bin_count = spans.round(_DECIMALS).clip(0), len(edges) - 1
    bin_indices = np.searchsorted(edges[1:-1], spans[:, 0], side="right")
    counts = np.bincount(bin_indices, minlength=bin_count)
    mean_durations = np.bincount(bin_indices, get_width(spans), bin_count) / np.where(counts, counts, np.nan)
    first_starts = np.full(bin_count, np.nan)
    np.fmin.at(first_starts, bin_indices, spans[:, 0])
    total_durations = compute_covered_lengths(spans, edges)
    return np.stack([counts, total_durations, mean_durations, first_starts - edges[:-1]], axis=1)
