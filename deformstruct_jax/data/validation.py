"""Matches annotation rows to training videos, and validates the resulting points."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from deformstruct_jax.core import limits
from deformstruct_jax.core.annotations import AnnotationRow
from deformstruct_jax.core.diagnostics import Diagnostics, format_count, format_names, quote_text
from deformstruct_jax.core.names import find_closest_name, get_stem, normalize_video_names
from deformstruct_jax.core.subjects import split_class_name
from deformstruct_jax.core.types import Point, TrainingSet, Video
from deformstruct_jax.data.directories import DatasetDirectory
from deformstruct_jax.data.splits import Split

_MAX_UNMATCHED_FRACTION = 0.01
"""Unmatched names on at most this fraction of the rows, or on one row, give a warning instead of an error."""
_MAX_SUGGESTIONS = 500
_MISSPELLING_SIMILARITY = 75
_MIN_POINTS_FOR_COVERAGE_CHECK = 20


def match_videos(
    rows: Sequence[AnnotationRow], directory: DatasetDirectory, split: Split, diagnostics: Diagnostics
) -> list[AnnotationRow]:
    """Return the rows of training videos, with `video` set to the recording's name."""
    train_names = set(split.train)
    matched, excluded_counts = [], Counter[str]()
    unmatched: dict[str, list[AnnotationRow]] = defaultdict(list)
    for row in rows:
        candidates = directory.index.find_candidates(row.video)
        if len(candidates) == 1 and candidates[0] in train_names:
            matched.append(row._replace(video=candidates[0]))
        elif len(candidates) == 1 or (
            not candidates and split.is_listed and directory.is_described(row.video)
        ):
            excluded_counts[candidates[0] if candidates else row.video] += 1
        else:
            unmatched[row.video].append(row)
    _check_path_collisions(rows, directory, diagnostics)
    if excluded_counts:
        diagnostics.add_warning(
            "points outside the training split",
            f"skipped {format_count(excluded_counts.total(), 'point')} of videos outside the training split:"
            f" {format_names(sorted(excluded_counts), 5)}",
        )
    unannotated = train_names - {row.video for row in matched}
    is_rare = sum(map(len, unmatched.values())) <= max(1, _MAX_UNMATCHED_FRACTION * len(rows))
    for index, (query, query_rows) in enumerate(unmatched.items()):
        message = f"{query_rows[0].location}: {quote_text(query)} ({format_count(len(query_rows), 'row')})"
        if candidates := directory.index.find_candidates(query):
            message += f" could be {format_names(candidates)}; add its directory"
            diagnostics.add_error("ambiguous names", message)
            continue
        closest_name = find_closest_name(query, directory.sources) if index < _MAX_SUGGESTIONS else None
        message += " matches no video" + (
            f"; the nearest is {quote_text(closest_name)}" if closest_name else ""
        )
        if Path(query_rows[0].source).stem == get_stem(query):
            message += ". The file has no video column, so its file name is used; see --columns"
        # Report an error if `closest_name` has no annotations: its snippets would become negatives.
        is_misspelt = (
            closest_name
            and closest_name in unannotated
            and find_closest_name(query, [closest_name], _MISSPELLING_SIMILARITY)
        )
        if (is_rare or split.is_listed) and not is_misspelt:
            diagnostics.add_warning("unmatched names", f"{message}; skipped")
        else:
            diagnostics.add_error("unmatched names", message)
    return matched


def _check_path_collisions(
    rows: Sequence[AnnotationRow], directory: DatasetDirectory, diagnostics: Diagnostics
) -> None:
    """Warn if different paths match one video: they may be different files, of which one is missing."""
    paths_by_name: dict[str, dict[str, None]] = defaultdict(dict)
    for query, short_name in normalize_video_names(row.video for row in rows).items():
        if name := directory.index.find(query):
            paths_by_name[name][short_name] = None
    for name, paths in paths_by_name.items():
        if len(paths) > 1:
            diagnostics.add_warning("videos with two paths", f"{format_names(paths)} all match video {name}")


def check_points(data: TrainingSet, diagnostics: Diagnostics) -> None:
    """Check the limits on the sorted points of `data`, and warn about likely annotation mistakes."""
    points, videos = data.points, {video.name: video for video in data.videos}
    times_by_video: dict[str, list[float]] = defaultdict(list)
    for point in points:
        times_by_video[point.video].append(point.time)
    _check_classes(sorted({point.label for point in points}), diagnostics)
    _check_subjects(points, diagnostics)
    reviewed_names = {negative.video for negative in data.negatives}
    if points and (unannotated := sorted(videos.keys() - times_by_video.keys() - reviewed_names)):
        diagnostics.add_warning(
            "videos without points",
            f"{len(unannotated)} of {len(videos)} training videos have no points:"
            f" {format_names(unannotated, 5)}. If one has no action, add a row with only its name; otherwise"
            " it counts as background only with --exhaustive",
        )
    close_pairs = []
    for name, times in times_by_video.items():
        if len(times) > limits.POINTS_PER_VIDEO:
            message = f"video {name} has {len(times):,} points; the limit is {limits.POINTS_PER_VIDEO:,}"
            diagnostics.add_error("limits", message)
        close_pairs += [(name, a, b) for a, b in pairwise(times) if (b - a) * videos[name].clock.rate < 1]
        _check_coverage(times, videos[name], diagnostics)
    if close_pairs:
        name, first_time, second_time = close_pairs[0]
        diagnostics.add_warning(
            "close points",
            f"{format_count(len(close_pairs), 'pair')} of points closer than one snippet, the first in {name}"
            f" at {first_time:g} and {second_time:g} s; a higher rate would separate them",
        )


def _check_classes(classes: Sequence[str], diagnostics: Diagnostics) -> None:
    if len(classes) > limits.CLASSES:
        message = f"the points have {len(classes):,} classes; the limit is {limits.CLASSES:,}"
        diagnostics.add_error("limits", message)
    groups: dict[str, list[str]] = defaultdict(list)
    for label in classes:
        alphanumerics = "".join(filter(str.isalnum, unicodedata.normalize("NFKC", label).casefold()))
        groups[alphanumerics or label].append(label)
    for labels in groups.values():
        if len(labels) > 1:
            message = f"{format_names(labels)} differ only in punctuation, but train as different classes"
            diagnostics.add_warning("similar labels", message)


def _check_subjects(points: Sequence[Point], diagnostics: Diagnostics) -> None:
    videos_by_subject: dict[str, set[str]] = defaultdict(set)
    labels_by_subject: dict[str, set[str]] = defaultdict(set)
    for video, class_name in {(point.video, point.label) for point in points}:
        subject, label = split_class_name(class_name)
        videos_by_subject[subject].add(video)
        labels_by_subject[subject].add(label)
    videos_by_subject.pop("", None)
    if mixed_labels := labels_by_subject.pop("", set()) & set().union(*labels_by_subject.values()):
        message = f"some rows of {format_names(sorted(mixed_labels), 5)} have no subject"
        diagnostics.add_warning("rows without a subject", f"{message}, and train as a separate class")
    single_subjects = sorted(subject for subject, videos in videos_by_subject.items() if len(videos) == 1)
    if len(set().union(*videos_by_subject.values())) > 1 and 2 * len(single_subjects) > len(
        videos_by_subject
    ):
        diagnostics.add_warning(
            "subjects of one video",
            f"the subjects {format_names(single_subjects, 5)} each occur in one video, so their classes learn"
            " from it alone; name subjects by role, such as 'left' and 'right', or pass --ignore-subjects",
        )


def _check_coverage(times: Sequence[float], video: Video, diagnostics: Diagnostics) -> None:
    """Warn if the time before or after all points exceeds a third of the video and three times any gap."""
    if video.coded or len(times) < _MIN_POINTS_FOR_COVERAGE_CHECK:
        return
    longest_gap = max(b - a for a, b in pairwise(times))
    if max(times[0], video.duration - times[-1]) > max(video.duration / 3, 3 * longest_gap):
        diagnostics.add_warning(
            "videos that may be partly coded",
            f"video {video.name} lasts {video.duration:g} s, but its points run from {times[0]:g} to"
            f" {times[-1]:g} s; if the rest was not annotated, pass --coded",
        )
