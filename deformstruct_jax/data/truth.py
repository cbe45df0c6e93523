"""Reads segments: the true ones to score against, and the results to score."""

import logging
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from deformstruct_jax.core.annotations import AnnotationRow
from deformstruct_jax.core.diagnostics import Diagnostics, format_count, format_names, quote_text
from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.names import (
    NameIndex,
    choose_label_spellings,
    choose_video_spellings,
    have_conflicting_directories,
    match_video_names,
    normalize_video_names,
)
from deformstruct_jax.core.options import DataOptions
from deformstruct_jax.core.subjects import split_class_name
from deformstruct_jax.core.types import Timelines
from deformstruct_jax.data import directories, splits
from deformstruct_jax.data.annotations import convert_to_seconds, list_sources, read_rows
from deformstruct_jax.data.labels import find_unknown_labels, select_labels
from deformstruct_jax.data.recordings import FEATURE_DIRECTORY
from deformstruct_jax.formats import activitynet
from deformstruct_jax.formats.data_frames import TableSource, get_parent_directory, get_source_name
from deformstruct_jax.formats.reading import check_segment_rows
from deformstruct_jax.formats.subjects import group_rows, has_several_subjects, remove_subjects

logger = logging.getLogger(__name__)


def load_truth(
    path: str | TableSource,
    subset: str | None = None,
    *,
    videos: Collection[str] = (),
    keep_subjects: bool = False,
    **options: Any,
) -> Timelines:
    """Return the true segments of a dataset's test split, or the `subset` of a file or DataFrame.

    Spellings of one video or label are merged, and a repeated segment counts once. A video that matches one
    of `videos` takes that name. Class names include the subject if a video has several, or `keep_subjects`
    is set. `options` are the fields of `DataOptions`, such as `classes` and `ignore`.
    """
    (source,), data_options, diagnostics = list_sources([path]), DataOptions(**options), Diagnostics()
    source_name, is_table = get_source_name(source), False
    if isinstance(source, Path) and (
        directories.find_first_file(source, directories.TRUTH_FILES) or (source / FEATURE_DIRECTORY).is_dir()
    ):
        truth = _read_directory_subset(source, subset)
    elif isinstance(source, Path) and directories.is_json(source):
        truth = _read_json_subset(source, subset)
    else:
        directory = directories.infer_directory(get_parent_directory(source))
        rows = read_truth_rows(source, directory, data_options, diagnostics)
        truth, is_table = group_rows(_select_subset_rows(rows, source_name, subset)), True
    names = normalize_video_names(truth) if is_table else choose_video_spellings(truth)
    truth = _merge_videos(truth, _prefer_video_names(names, videos))
    truth = _normalize_segments(truth, (), source_name, diagnostics)
    if data_options.ignore_subjects or not (keep_subjects or has_several_subjects(truth)):
        truth = remove_subjects(truth)
    labels = _collect_labels(truth)
    is_empty_selection = not select_labels(labels, data_options)
    for message in find_unknown_labels(labels, data_options):
        add_message = diagnostics.add_error if is_empty_selection else diagnostics.add_warning
        add_message("unknown labels", f"{source_name}: {message}")
    diagnostics.raise_errors()
    return _filter_labels(truth, data_options)


def read_results(path: str | TableSource, **options: Any) -> Timelines:
    """Return the detections of an ActivityNet results file, or of a table of video, start, end, label, score.

    In a table, spellings of one video or label are merged and a repeated row counts once. `options` are the
    fields of `DataOptions` that say how to read it.
    """
    (source,), data_options, diagnostics = list_sources([path]), DataOptions(**options), Diagnostics()
    if isinstance(source, Path) and directories.is_json(source):
        return activitynet.read_detections(source)
    directory, source_name = (
        directories.infer_directory(get_parent_directory(source)),
        get_source_name(source),
    )
    rows = read_rows([source], "results", directory, data_options, diagnostics)
    rows = convert_to_seconds(rows, directory, data_options, diagnostics)
    results = group_rows(check_segment_rows(rows, "results", source_name, diagnostics))
    results = _merge_videos(results, choose_video_spellings(results))
    results = _normalize_segments(results, (), source_name, diagnostics)
    diagnostics.raise_errors()
    return results


def _filter_labels(timelines: Timelines, options: DataOptions) -> Timelines:
    labels = select_labels(_collect_labels(timelines), options)
    return {name: [item for item in segments if item.label in labels] for name, segments in timelines.items()}


def read_truth_rows(
    source: TableSource,
    directory: directories.DatasetDirectory,
    options: DataOptions,
    diagnostics: Diagnostics,
) -> list[AnnotationRow]:
    """Return the intervals of `source` in seconds, and the unlabelled rows of videos without actions."""
    rows = read_rows([source], "truth", directory, options, diagnostics)
    rows = convert_to_seconds(rows, directory, options, diagnostics)
    return check_segment_rows(rows, "truth", get_source_name(source), diagnostics)


def build_dataset_truth(
    directory: directories.DatasetDirectory,
    rows: Sequence[AnnotationRow],
    split: splits.Split,
    classes: Collection[str],
    options: DataOptions,
    diagnostics: Diagnostics,
) -> Timelines:
    """Return the true segments of the videos in `split`, with labels spelt as in `classes`.

    They come from the JSON truth file of `directory`, or else from `rows`. The result is empty without any.
    """
    path, names = directory.truth_file, [*split.train, *split.test]
    if path is None:
        return {}
    if directories.is_json(path):
        used_names = set(names)
        entries = {key: item for key, item in directory.entries.items() if directory.names[key] in used_names}
        truth = _merge_videos(activitynet.get_true_segments(path, entries), directory.names)
    else:
        truth = group_rows(row._replace(video=directory.resolve_name(row.video)) for row in rows)
        for name, segments in truth.items():
            last_start = max((segment.start for segment in segments), default=0.0)
            if last_start > (directory.get_duration(name) or math.inf):
                message = (
                    f"a segment starts at {last_start:g} s, after video {name} ends; check the time unit"
                )
                diagnostics.add_warning("true segments after the end", f"{path}: {message}")
    truth = {name: truth[name] for name in names if name in truth}
    if missing := [name for name in split.test if name not in truth] or ([] if truth else names):
        message = f"{path} does not mention {format_count(len(missing), 'video')}, which will not be scored"
        diagnostics.add_warning("videos without truth", f"{message}: {format_names(missing, 5)}")
    truth = _normalize_segments(truth, classes, str(path), diagnostics)
    if not any(split_class_name(name)[0] for name in classes):
        truth = remove_subjects(truth)
    truth = _filter_labels(truth, options)
    test_labels = _collect_labels({name: truth.get(name, []) for name in split.test})
    if classes and (untrained := sorted(test_labels - set(classes))):
        message = f"{format_names(untrained)} have true segments but no points, and will score 0"
        diagnostics.add_warning("classes without points", message)
    return truth if any(truth.values()) else {}


def _collect_labels(timelines: Timelines) -> set[str]:
    return {segment.label for segments in timelines.values() for segment in segments}


def _merge_videos(timelines: Timelines, names: Mapping[str, str]) -> Timelines:
    merged: Timelines = {}
    for key, segments in timelines.items():
        merged.setdefault(names[key], []).extend(segments)
    return merged


def _prefer_video_names(names: Mapping[str, str], videos: Collection[str]) -> dict[str, str]:
    """Return `names`, with the value of each key that matches one of `videos` replaced by that video."""
    matches = match_video_names(names, {name: name for name in videos})
    matches = {key: video for key, video in matches.items() if not have_conflicting_directories(key, video)}
    renames = {names[key]: video for key, video in matches.items()}
    return {key: matches.get(key) or renames.get(name, name) for key, name in names.items()}


def _normalize_segments(
    timelines: Timelines, classes: Iterable[str], source_name: str, diagnostics: Diagnostics
) -> Timelines:
    """Merge the spellings of each label, preferring those in `classes`, and remove repeated segments."""
    labels = (segment.label for segments in timelines.values() for segment in segments)
    spellings = choose_label_spellings(labels, classes)
    normalized = {
        name: list(dict.fromkeys(segment._replace(label=spellings[segment.label]) for segment in segments))
        for name, segments in timelines.items()
    }
    if repeated := [name for name in timelines if len(normalized[name]) < len(timelines[name])]:
        message = f"{source_name}: repeated segments count once, in {format_names(repeated, 5)}"
        diagnostics.add_warning("repeated segments", message)
    return normalized


def _select_subset_rows(
    rows: list[AnnotationRow], source_name: str, subset: str | None
) -> list[AnnotationRow]:
    """Return the rows of the videos in `subset`. It defaults to the test subset, or else to all videos."""
    members = splits.find_test_rows(rows) or rows
    if subset:
        members = [row for row in rows if row.subset.casefold() == subset.casefold()]
        if rows and not members:
            subsets = format_names(sorted({row.subset for row in rows} - {""}))
            raise InputError(
                f"{source_name} has no video in the subset {quote_text(subset)}; its subsets are {subsets}"
            )
    videos = {row.video for row in members}
    return [row for row in rows if row.video in videos]


def _read_json_subset(path: Path, subset: str | None) -> Timelines:
    entries = activitynet.read_database(path)
    if subset is not None:
        entries = {key: entries[key] for key in activitynet.get_subset_members(path, entries, subset)}
    elif len(subsets := activitynet.list_subsets(entries.values())) > 1:
        raise InputError(f"{path} has the subsets {format_names(subsets)}; choose one with --subset")
    return activitynet.get_true_segments(path, entries)


def _read_directory_subset(path: Path, subset: str | None) -> Timelines:
    """Select by split file, by subdirectory or by subset. The recordings are needed only for the second."""
    truth_file = directories.find_first_file(path, directories.TRUTH_FILES)
    if truth_file is None:
        raise InputError(
            f"{path} has no true segments: it contains none of {format_names(directories.TRUTH_FILES)}"
        )
    split_name = (subset or "test").lower()
    entries = activitynet.read_database(truth_file)
    if split_name in directories.SPLITS and directories.find_split_file(path, split_name):
        index = NameIndex({key: key for key in entries})
        keys = {query: index.find(query) for query in directories.read_split(path, split_name)}
        missing = [query for query, key in keys.items() if key is None]
        message = (
            f"{truth_file} does not mention {format_names(missing, 5)} of the {quote_text(split_name)} split"
        )
        if len(missing) == len(keys):
            raise InputError(message)
        if missing:
            logger.warning("warning: %s; they are not scored", message)
        return activitynet.get_true_segments(truth_file, {key: entries[key] for key in keys.values() if key})
    if split_name in directories.SPLITS and (names := _find_subdirectory_keys(path, split_name)):
        return activitynet.get_true_segments(truth_file, {key: entries[key] for key in names})
    subsets = activitynet.list_subsets(entries.values())
    test_subset = next((name for name in subsets if splits.get_subset_role(name) == "test"), None)
    return _read_json_subset(truth_file, subset or test_subset)


def _find_subdirectory_keys(path: Path, split_name: str) -> list[str]:
    """Return the truth file's keys for a split, if subdirectories of `path` define the splits."""
    with suppress(InputError):
        directory = directories.scan_directory(path, None, Diagnostics())
        by_role = splits.group_by_subdirectory(directory)
        if by_role["train"] or by_role["test"]:
            names = set(getattr(splits.split_recordings(directory, None, Diagnostics()), split_name))
            return [key for key in directory.entries if directory.names[key] in names]
    return []
