"""Deciding whether subjects are separate classes, and converting rows to segments."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from deformstruct_jax.core.annotations import AnnotationRow
from deformstruct_jax.core.names import choose_label_spellings, get_label_key
from deformstruct_jax.core.subjects import split_class_name
from deformstruct_jax.core.types import Segment, Timelines


def resolve_row_subjects(rows: Sequence[AnnotationRow], ignore_subjects: bool) -> list[AnnotationRow]:
    """Give each subject its most frequent spelling, or clear all of them unless one video has several."""
    pairs = {(row.video, row.subject) for row in rows if row.kind == "action"}
    is_enabled = not ignore_subjects and _has_shared_video(pairs)
    spellings = choose_label_spellings(row.subject for row in rows) if is_enabled else {}
    return [row._replace(subject=spellings.get(row.subject, "")) if row.subject else row for row in rows]


def has_subjects(timelines: Timelines) -> bool:
    labels = {segment.label for segments in timelines.values() for segment in segments}
    return any(split_class_name(label)[0] for label in labels)


def has_several_subjects(*sources: Timelines) -> bool:
    """Whether one video has two subjects in `sources` together. Otherwise a subject only names its video."""
    pairs = {(video, item.label) for source in sources for video, items in source.items() for item in items}
    return _has_shared_video((video, split_class_name(label)[0]) for video, label in pairs)


def remove_subjects(timelines: Timelines) -> Timelines:
    if not has_subjects(timelines):
        return timelines
    return {
        video: [segment._replace(label=segment.action) for segment in segments]
        for video, segments in timelines.items()
    }


def group_rows(rows: Iterable[AnnotationRow]) -> Timelines:
    """Return the segments of `rows`, labelled with their class names. An unlabelled row lists its video."""
    timelines: Timelines = {}
    for row in rows:
        segments = timelines.setdefault(row.video, [])
        if row.label:
            segments.append(Segment(row.start, row.end, row.class_name, row.score))
    return timelines


def _has_shared_video(videos_and_subjects: Iterable[tuple[str, str]]) -> bool:
    subjects_by_video = defaultdict(set)
    for video, subject in videos_and_subjects:
        subjects_by_video[video].add(get_label_key(subject))
    return any(len(subjects - {""}) > 1 for subjects in subjects_by_video.values())
