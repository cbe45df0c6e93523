"""Converts annotation rows to the points, intervals and negatives of a `TrainingSet`."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate

from deformstruct_jax.core.annotations import AnnotationRow
from deformstruct_jax.core.diagnostics import Diagnostics, format_count, quote_text
from deformstruct_jax.core.options import DataOptions
from deformstruct_jax.core.subjects import split_class_name
from deformstruct_jax.core.types import Interval, Negative, Point, TrainingSet, Video

type _Span = tuple[float, float]

_END_MARGIN = 1e-3
"""Seconds between a clamped point and the end of its video."""


class _SpanIndex:
    """Finds whether any span of a video and class intersects a query, in logarithmic time."""

    def __init__(self, intervals: Iterable[Interval]) -> None:
        self._starts: dict[tuple[str, str], list[float]] = defaultdict(list)
        ends = defaultdict(list)
        for video, start, end, label in sorted(intervals):
            self._starts[video, label].append(start)
            ends[video, label].append(end)
        self._max_ends = {key: list(accumulate(values, max)) for key, values in ends.items()}

    def has_intersection(self, video: str, start: float, end: float, label: str) -> bool:
        count = bisect_right(self._starts.get((video, label), ()), end)
        return count > 0 and self._max_ends[video, label][count - 1] >= start


def build_training_set(
    rows: Sequence[AnnotationRow], videos: Mapping[str, Video], options: DataOptions, diagnostics: Diagnostics
) -> TrainingSet:
    """Return the distinct annotations of `rows`, sorted, and clamped to `videos` and their coded stretches.

    A row more than one snippet outside its video is an error, or skipped if `options.allow_truncated` is set.
    """
    rows = [row for row in rows if row.video in videos]
    actions = [row for row in rows if row.kind == "action"]
    points, intervals = _build_actions(actions, videos, options, diagnostics)
    if options.allow_truncated:
        videos = _exclude_emptied_videos(videos, (row.video for row in actions), points)
    data = TrainingSet(tuple(videos.values()), points, intervals=intervals)
    negative_rows = [row for row in rows if row.kind == "negative" and row.video in videos]
    return replace(data, negatives=_build_negatives(negative_rows, data, options, diagnostics))


def trim_training_set(
    data: TrainingSet, videos: Mapping[str, Video], diagnostics: Diagnostics
) -> TrainingSet:
    """Clamp `data` to the decoded durations of `videos`, and skip points over one snippet after the end."""
    given = {interval.point: interval for interval in data.intervals}
    actions: dict[Point, Interval | None] = {}
    for point in data.points:
        video, interval = videos.get(point.video), given.get(point)
        start, end = (interval.start, interval.end) if interval else (point.time, point.time)
        is_decoded = video and start <= video.duration + 1 / video.clock.rate
        if video and is_decoded and (stretch := _find_stretch(video, start, end)):
            actions.setdefault(*_clamp_action(Interval(point.video, start, end, point.label), stretch))
        else:
            extent = f"to {video.duration:g} s only" if video else "none of its coded span"
            message = f"video {point.video} decodes {extent}; skipped its point at {point.time:g} s"
            diagnostics.add_warning("points after the decoded part", message)
    videos = _exclude_emptied_videos(videos, (point.video for point in data.points), actions)
    classes = {point.label for point in actions}
    return replace(
        data,
        videos=tuple(videos.values()),
        points=tuple(sorted(actions)),
        intervals=tuple(sorted(filter(None, actions.values()))),
        negatives=tuple(
            negative._replace(end=min(negative.end, video.duration))
            for negative in data.negatives
            if (video := videos.get(negative.video)) and negative.start < video.duration
            if negative.label in classes
        ),
    )


def describe_supervision(data: TrainingSet) -> str:
    """Return a sentence on the intervals, negatives and class groups of `data`, or "" if it has none."""
    group_count = len(data.class_groups)
    parts = [
        f"{format_count(count, noun)}{suffix}"
        for count, noun, suffix in [
            (len(data.intervals), "interval", " with fixed boundaries"),
            (len(data.negatives), "negative", ""),
            (group_count if group_count > 1 else 0, "group", " of classes that may overlap"),
        ]
        if count
    ]
    return f"The annotations have {', '.join(parts)}." if parts else ""


def _build_actions(
    rows: Iterable[AnnotationRow], videos: Mapping[str, Video], options: DataOptions, diagnostics: Diagnostics
) -> tuple[tuple[Point, ...], tuple[Interval, ...]]:
    first_rows: dict[Point, AnnotationRow] = {}
    intervals: dict[Point, Interval] = {}
    # Intervals come first, so that a click at a midpoint does not displace one.
    for row in sorted(rows, key=lambda row: row.start == row.end):
        video = videos[row.video]
        if not (stretch := _check_range(row, video, options.allow_truncated, diagnostics)):
            continue
        start, end = row.start, row.end
        if options.intervals_as_points:
            start = end = (max(start, stretch[0]) + min(end, stretch[1])) / 2 if video.coded else row.midpoint
        point, interval = _clamp_action(Interval(row.video, start, end, row.class_name), stretch)
        if (first := first_rows.setdefault(point, row)) is row:
            intervals |= {point: interval} if interval else {}
        elif interval or point not in intervals:
            message = f"{row.location} repeats {first.location}, and counts once"
            diagnostics.add_warning("repeated points", message)
    index = _SpanIndex(intervals.values())
    points = (
        point
        for point in first_rows
        if point in intervals or not index.has_intersection(point.video, point.time, point.time, point.label)
    )
    return tuple(sorted(points)), tuple(sorted(intervals.values()))


def _clamp_action(action: Interval, stretch: _Span) -> tuple[Point, Interval | None]:
    """Return a point inside `stretch`, and its interval unless that has no length inside `stretch`.

    An interval whose midpoint is inside `stretch` keeps its boundaries, so that `export` returns them.
    """
    start, end = stretch
    action = action._replace(start=max(action.start, 0.0))
    if not start <= action.point.time < end:
        action = action._replace(start=max(action.start, start), end=min(action.end, end))
    point = action.point
    if action.start < action.end:
        return point, action
    return point._replace(time=max(point.time if action.start < end else end - _END_MARGIN, start)), None


def _check_range(
    row: AnnotationRow, video: Video, allow_truncated: bool, diagnostics: Diagnostics
) -> _Span | None:
    """Return the coded stretch of `row`, or report why it has none."""
    tolerance = 1 / video.clock.rate
    last_time = row.midpoint if allow_truncated else row.end
    if row.start < -tolerance or last_time > video.duration + tolerance:
        time = row.start if row.start < -tolerance else last_time
        message = (
            f"{row.location}: {time:g} s is outside video {video.name}, which lasts {video.duration:g} s"
        )
        if allow_truncated and time > 0:
            diagnostics.add_warning("points after the end of a truncated video", f"{message}; skipped")
        else:
            diagnostics.add_error("points out of range", message)
        return None
    if not (stretch := _find_stretch(video, row.start, row.end)):
        stretches = video.coded_stretches
        extent = (
            "{:g} to {:g} s".format(*stretches[0]) if len(stretches) == 1 else f"{len(stretches):,} stretches"
        )
        message = f"{row.location}: {row.midpoint:g} s is outside the coded span, {extent}; skipped"
        diagnostics.add_warning("points outside the coded span", message)
    return stretch


def _find_stretch(video: Video, start: float, end: float) -> _Span | None:
    """Return the coded stretch that intersects [start, end] most, after clamping that to the video."""
    start, end = min(start, video.duration), max(end, 0.0)
    stretches = video.coded_stretches
    first, last = bisect_right(stretches, (start, start)), bisect_right(stretches, (end, video.duration))
    return max(
        (stretch for stretch in stretches[max(first - 1, 0) : last] if stretch[1] >= start),
        key=lambda stretch: min(stretch[1], end) - max(stretch[0], start),
        default=None,
    )


def _build_negatives(
    rows: Sequence[AnnotationRow], data: TrainingSet, options: DataOptions, diagnostics: Diagnostics
) -> tuple[Negative, ...]:
    """A row without a label or without a subject applies to all of them. Actions override negatives."""
    if not rows:
        return ()
    videos = {video.name: video for video in data.videos}
    classes_by_key = defaultdict(list)
    for name in data.classes:
        subject, label = split_class_name(name)
        for key in {(subject, label), ("", label), (subject, ""), ("", "")}:
            classes_by_key[key].append(name)
    # The margin lets a negative start exactly where an interval ends.
    actions = _SpanIndex(
        [
            *(Interval(video, time, time, label) for video, time, label in data.points),
            *(item._replace(start=item.start + 1e-9, end=item.end - 1e-9) for item in data.intervals),
        ]
    )
    negatives, unknown_rows = set(), []
    for row in rows:
        video = videos[row.video]
        clamped_row = row._replace(end=max(row.start, min(row.end, video.duration)))
        if not _check_range(clamped_row, video, options.allow_truncated, diagnostics):
            continue
        start, end = (min(max(time, 0.0), video.duration) for time in (row.start, row.end))
        if not (classes := classes_by_key[row.subject, row.label]):
            unknown_rows.append(row)
        for name in classes:
            if actions.has_intersection(row.video, start, end, name):
                message = f"{row.location}: the negative contains an action of {quote_text(name)}; skipped"
                diagnostics.add_warning("negatives that contain an action", message)
            else:
                negatives.add(Negative(row.video, start, end, name))
    for row in unknown_rows[:1]:
        message = (
            f"skipped {format_count(len(unknown_rows), 'negative')} of classes without points, the first"
        )
        diagnostics.add_warning(
            "unused negatives", f"{message} {quote_text(row.class_name)} in {row.location}"
        )
    return tuple(sorted(negatives))


def _exclude_emptied_videos(
    videos: Mapping[str, Video], annotated_names: Iterable[str], kept_points: Iterable[Point]
) -> dict[str, Video]:
    """Exclude videos whose points were all skipped: they may contain an action, so are not background."""
    emptied = set(annotated_names) - {point.video for point in kept_points}
    return {name: video for name, video in videos.items() if name not in emptied}
