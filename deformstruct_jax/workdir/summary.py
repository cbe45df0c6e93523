"""The `summary` command: segments from any source in, a table of counts and durations out."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from deformstruct_jax.core.diagnostics import Diagnostics, format_names
from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.names import choose_label_spellings, get_label_key, normalize_video_names
from deformstruct_jax.core.options import DataOptions
from deformstruct_jax.core.outputs import OutputGuard
from deformstruct_jax.core.segments import get_width
from deformstruct_jax.core.subjects import join_class_name, split_class_name
from deformstruct_jax.core.types import Timelines
from deformstruct_jax.data import directories
from deformstruct_jax.data.annotations import list_sources
from deformstruct_jax.data.labels import find_unknown_labels, select_labels
from deformstruct_jax.evaluation.mean_ap import FULL_RANKING_SCORE
from deformstruct_jax.evaluation.totals import build_summary_table, group_spans, merge_spans
from deformstruct_jax.formats.data_frames import TableSource, get_parent_directory, get_source_name
from deformstruct_jax.formats.segment_metadata import SegmentMetadata
from deformstruct_jax.formats.summary_tables import SUMMARY_SERIALIZERS
from deformstruct_jax.workdir.protection import list_protected_paths
from deformstruct_jax.workdir.segment_sources import read_segment_source, select_threshold

if TYPE_CHECKING:
    import pandas as pd

logger = logging.getLogger(__name__)


def summarize_segments(
    segments: "Timelines | str | TableSource",
    *,
    bin_seconds: float | None = None,
    threshold: float | None = None,
    data: str | Path | None = None,
    durations: Mapping[str, float] | None = None,
    **options: Any,
) -> "pd.DataFrame":
    """Return `video,label,count,total_duration,mean_duration,latency` for every recording and class.

    `segments` maps recordings to segments, or is a DataFrame, a file, a directory of files or a run.
    `bin_seconds` adds `bin_start` and `bin_end`, and a row for each bin. `threshold` is the minimum score; a
    full ranking requires one, and defaults to its model's. Every recording in the directory `data` or in
    `durations` (seconds by name) gets rows. `options` are the fields of `DataOptions`; each of `classes` gets
    rows, even if it has no segment.
    """
    data_options, diagnostics = DataOptions(**options), Diagnostics()
    directory = directories.scan_directory(Path(data), None, diagnostics) if data else None
    diagnostics.raise_errors()
    if isinstance(segments, Mapping):
        source, timelines, metadata = "segments", dict(segments), SegmentMetadata()
    else:
        (table_source,) = list_sources([segments])
        timing = directory or directories.infer_directory(get_parent_directory(table_source))
        source = get_source_name(table_source)
        timelines, metadata = read_segment_source(table_source, timing, data_options)
    min_score = _select_min_score(timelines, threshold, metadata, source)
    durations = metadata.durations | dict(durations or {})
    if directory:
        durations = {name: directory.get_duration(name) or 0.0 for name in directory.sources} | durations

    queries = [*durations, *timelines]
    names = {name: directory.resolve_name(name) if directory else name for name in queries}
    short_names = {} if metadata.durations else normalize_video_names(names.values())
    names = {query: short_names.get(name, name) for query, name in names.items()}
    labels = [segment.label for timeline in timelines.values() for segment in timeline]
    spellings, classes = _select_classes(labels, metadata.classes, data_options)
    merged: Timelines = {name: [] for name in sorted(names.values())}
    for name, timeline in timelines.items():
        merged[names[name]] += [
            segment._replace(label=spellings[segment.label], score=1.0)
            for segment in timeline
            if not min_score or segment.score >= min_score
        ]
    merged = {name: list(dict.fromkeys(timeline)) for name, timeline in merged.items()}
    durations = {names[query]: duration for query, duration in durations.items() if duration}
    table = build_summary_table(merged, classes, durations, bin_seconds)
    if "subject" in table and not metadata.classes:
        table = _remove_absent_subjects(table, merged)
    _warn_about_overlaps(merged, classes)
    if bin_seconds and (unknown := [name for name in merged if name not in durations]):
        message = "warning: the bins of %s end at the last segment; pass --data to supply the durations"
        logger.warning(message, format_names(unknown, 3))
    return table


def write_summary(
    path: str | Path, segments: "Timelines | str | TableSource", *, overwrite: bool = False, **options: Any
) -> "pd.DataFrame":
    """Write `summarize_segments(segments, **options)` to `path`, a .csv or .xlsx file, and return it."""
    path, inputs = Path(path), [options.get("data")]
    if isinstance(segments, str | Path):
        source = Path(segments)
        inputs += [source, *list_protected_paths(source), *list_protected_paths(source.parent)]
    guard = OutputGuard([*inputs, *list_protected_paths(path.parent)], overwrite)
    guard.check_file(path, SUMMARY_SERIALIZERS)
    table = summarize_segments(segments, **options)
    with guard.replace_file(path) as temporary_path:
        temporary_path.write_bytes(SUMMARY_SERIALIZERS[path.suffix.lower()](table))
    return table


def _select_min_score(
    timelines: Timelines, threshold: float | None, metadata: SegmentMetadata, source: str
) -> float:
    if (min_score := select_threshold(threshold, metadata)) is not None:
        return min_score
    if any(segment.score <= FULL_RANKING_SCORE for timeline in timelines.values() for segment in timeline):
        raise InputError(
            f"{source}: has scores of {FULL_RANKING_SCORE} or less, so it is a full ranking of candidates; "
            "predict with the default threshold, or pass --threshold (0 counts every row)"
        )
    return 0.0


def _select_classes(
    labels: list[str], model_classes: Sequence[str], options: DataOptions
) -> tuple[dict[str, str], list[str]]:
    """Return the spelling of each of `labels`, and the classes that get rows."""
    spellings = choose_label_spellings([*labels, *model_classes], model_classes)
    classes = set(spellings.values())
    pairs = set(map(split_class_name, classes))
    for message in find_unknown_labels(classes, options):
        logger.warning("warning: %s", message)
    known_keys = {get_label_key(label) for _, label in pairs}
    absent = [
        label.strip()
        for name in options.classes or ()
        if get_label_key(name) not in known_keys
        for label in name.split(",")
        if get_label_key(label) not in known_keys
    ]
    # A class that a model lacks was not searched for, so a zero row would be false.
    subject_labels = [*(label for subject, label in pairs if subject), *absent]
    subjects = {subject for subject, _ in pairs if subject} or {""}
    if not model_classes:
        classes |= {join_class_name(subject, label) for subject in subjects for label in subject_labels}
    return spellings, sorted(select_labels(classes, options), key=split_class_name)


def _remove_absent_subjects(table: "pd.DataFrame", timelines: Timelines) -> "pd.DataFrame":
    """Keep only each recording's own subjects, unless one recording has them all or it has no segment."""
    subjects = {name: {item.subject for item in timeline} for name, timeline in timelines.items()}
    if any(present.issuperset(table["subject"].unique()) for present in subjects.values()):
        return table
    pairs = zip(table["video"], table["subject"], strict=True)
    return table[[subject in subjects[name] or not subjects[name] for name, subject in pairs]].reset_index(
        drop=True
    )


def _warn_about_overlaps(timelines: Timelines, classes: list[str]) -> None:
    videos = list(timelines)
    overlapping = {
        videos[video_index]
        for (video_index, _), spans in group_spans(timelines, videos, classes).items()
        if get_width(spans).sum() > get_width(merge_spans(spans)).sum() + 1e-3
    }
    if overlapping:
        message = (
            "warning: segments of one class overlap in %s; each counts, and their shared time counts once"
        )
        logger.warning(message, format_names(sorted(overlapping), 3))
