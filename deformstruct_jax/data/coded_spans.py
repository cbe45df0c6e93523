"""The coded stretches of each video: the parts that were annotated. Other snippets are not background."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

from deformstruct_jax.core.annotations import AnnotationRow
from deformstruct_jax.core.diagnostics import Diagnostics, format_names, quote_text
from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.names import get_label_key
from deformstruct_jax.core.options import DataOptions
from deformstruct_jax.core.types import Video
from deformstruct_jax.data.annotations import convert_to_seconds, read_rows
from deformstruct_jax.data.directories import DatasetDirectory, resolve_source_path
from deformstruct_jax.formats.times import is_time, parse_time

type _Span = tuple[float, float]

_UNBOUNDED = (0.0, math.inf)


def apply_coded_spans(
    videos: Mapping[str, Video],
    rows: Sequence[AnnotationRow],
    actions: Iterable[AnnotationRow],
    directory: DatasetDirectory,
    options: DataOptions,
    diagnostics: Diagnostics,
) -> dict[str, Video]:
    """Set the coded stretches: those of `options.coded` and of `rows`, limited by the marker labels.

    One of `actions` that intersects several stretches joins them.
    """
    spans = _read_spans(directory, options, diagnostics)
    coded_rows, action_spans = _group_spans(row for row in rows if row.kind == "coded"), _group_spans(actions)
    start_markers = _group_markers(rows, options.coded_from, videos, "from its start", diagnostics)
    end_markers = _group_markers(rows, options.coded_until, videos, "to its end", diagnostics)
    coded_videos = {}
    for name, video in videos.items():
        first = min((row.start for row in start_markers.get(name, ())), default=0.0)
        last = min(max((row.end for row in end_markers.get(name, ())), default=math.inf), video.duration)
        given = [*(spans.get(name) or spans.get("", [])), *coded_rows.get(name, [])] or [_UNBOUNDED]
        limited = [(max(start, first, 0.0), min(end, last)) for start, end in _merge_spans(given)]
        if not (stretches := [(start, end) for start, end in limited if start < end]):
            start, end = limited[0]
            message = f"video {name} lasts {video.duration:g} s, and its coded span, {start:g} to {end:g} s,"
            diagnostics.add_error("empty coded spans", f"{message} is empty")
        elif name in coded_rows or stretches != [(0.0, video.duration)]:
            video = video.replace_stretches(_join_stretches(stretches, action_spans.get(name, [])))
        coded_videos[name] = video
    return coded_videos


def copy_coded_stretches(planned: Video, decoded: Video) -> Video | None:
    """Return `decoded` with the stretches of `planned`, or None if it ends before the first."""
    if planned.coded is None:
        return decoded
    stretches = [
        (start, min(end, decoded.duration))
        for start, end in planned.coded_stretches
        if start < decoded.duration
    ]
    return decoded.replace_stretches(stretches) if stretches else None


def _group_spans(rows: Iterable[AnnotationRow]) -> dict[str, list[_Span]]:
    spans: dict[str, list[_Span]] = {}
    for row in rows:
        spans.setdefault(row.video, []).append((row.start, row.end))
    return spans


def _merge_spans(spans: Iterable[_Span]) -> list[_Span]:
    """Return the union of `spans` as ascending, disjoint spans."""
    merged: list[_Span] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(merged[-1][1], end)
        else:
            merged.append((start, end))
    return merged


def _join_stretches(stretches: list[_Span], intervals: Iterable[_Span]) -> list[_Span]:
    """Close each gap between `stretches` that lies strictly inside one of `intervals`."""
    starts, ends = zip(*stretches, strict=True)
    ranges = ((bisect_right(ends, start), bisect_left(starts, end) - 1) for start, end in intervals)
    return _merge_spans(
        [*stretches, *((starts[first], ends[last]) for first, last in ranges if first < last)]
    )


def _read_spans(
    directory: DatasetDirectory, options: DataOptions, diagnostics: Diagnostics
) -> dict[str, list[_Span]]:
    """Return the spans of `options.coded` by video. The empty key holds those of all other videos."""
    rows = []
    for entry in options.coded:
        with diagnostics.collect_errors("unreadable coded spans"):
            for row in _read_entry(entry, directory, options, diagnostics):
                if (name := directory.index.find(row.video) if row.video else "") is None:
                    raise InputError(
                        f"{row.location}: {quote_text(row.video)} matches no single video of {directory.path}"
                    )
                if row.end <= row.start:
                    raise InputError(
                        f"{row.location}: the coded span {row.start:g} to {row.end:g} s is empty"
                    )
                rows.append(row._replace(video=name))
    return _group_spans(rows)


def _read_entry(
    entry: str | Path, directory: DatasetDirectory, options: DataOptions, diagnostics: Diagnostics
) -> list[AnnotationRow]:
    video, _, span = str(entry).rpartition("=")
    start, dash, end = (part.strip() for part in span.partition("-"))
    if dash and (start or end) and all(is_time(text) for text in (start, end) if text):
        times = parse_time(start or "0"), parse_time(end) if end else math.inf
        return [AnnotationRow(video, *times, "", "--coded", str(entry))]
    if not (path := resolve_source_path(entry, directory.path)).is_file():
        raise InputError(f"--coded {quote_text(str(entry))} is not START-END, VIDEO=START-END or a file")
    rows = read_rows([path], "spans", directory, options, diagnostics)
    return convert_to_seconds(rows, directory, options, diagnostics)


def _group_markers(
    rows: Sequence[AnnotationRow],
    label: str | None,
    video_names: Collection[str],
    default_extent: str,
    diagnostics: Diagnostics,
) -> dict[str, list[AnnotationRow]]:
    """Return the rows with `label` by video, and warn about the videos that have none."""
    markers: dict[str, list[AnnotationRow]] = {}
    if label:
        for row in rows:
            if row.kind == "action" and get_label_key(row.label) == get_label_key(label):
                markers.setdefault(row.video, []).append(row)
        if markers and (missing := sorted(set(video_names) - markers.keys())):
            message = f"no {quote_text(label)} in {format_names(missing, 5)}; each is coded {default_extent}"
            diagnostics.add_warning("videos without a marker", message)
    return markers
