"""Loads a dataset in two steps: `inspect_dataset` writes nothing, and `extract_dataset` computes features."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from deformstruct_jax.core.diagnostics import Diagnostics, format_names
from deformstruct_jax.core.discovery import make_absolute
from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.options import DataOptions
from deformstruct_jax.core.types import Clock, Dataset, Interval, Point
from deformstruct_jax.data import directories, splits, timing, validation
from deformstruct_jax.data.annotations import (
    AnnotationSources,
    convert_to_seconds,
    list_annotation_files,
    list_sources,
    read_rows,
)
from deformstruct_jax.data.coded_spans import apply_coded_spans, copy_coded_stretches
from deformstruct_jax.data.directories import DatasetDirectory
from deformstruct_jax.data.extraction import create_extractor, find_version_1_extractor
from deformstruct_jax.data.labels import merge_label_spellings, select_overlap_labels, select_point_labels
from deformstruct_jax.data.overlap import find_overlap_groups
from deformstruct_jax.data.recordings import RecordingSource, load_recordings, try_read_metadata
from deformstruct_jax.data.supervision import build_training_set, describe_supervision, trim_training_set
from deformstruct_jax.data.truth import build_dataset_truth, load_truth, read_results, read_truth_rows
from deformstruct_jax.features.cache import get_feature_path
from deformstruct_jax.features.extractors import FeatureExtractor, restore_extractor
from deformstruct_jax.formats.data_frames import TableSource, get_source_name
from deformstruct_jax.formats.subjects import resolve_row_subjects

__all__ = ["Inspection", "extract_dataset", "inspect_dataset", "load_dataset", "load_truth", "read_results"]

logger = logging.getLogger(__name__)

type PointSources = AnnotationSources | None


@dataclass(frozen=True)
class Inspection:
    dataset: Dataset
    """Everything that could be read. A video that awaits extraction has no feature files, and width 0."""
    diagnostics: Diagnostics
    extractor: FeatureExtractor | None
    """The extractor that `extract_dataset` will use, or None if all features exist."""
    options: DataOptions

    def raise_errors(self) -> None:
        """Log the warnings, and raise `InputError` if the dataset has errors."""
        self.diagnostics.raise_errors()
        if description := describe_supervision(self.dataset.train):
            logger.info("%s", description)


def load_dataset(
    folder: str | Path, points: PointSources = None, *, cache: str | Path | None = None, **options: Any
) -> Dataset:
    """Read and validate the dataset directory `folder`, which contains features or raw recordings.

    `points` is a file, a directory, a DataFrame or a list of them, and defaults to the layout's own point
    file. `cache` is the directory for extracted features. `options` are the fields of `DataOptions`.
    """
    inspection = inspect_dataset(folder, points, DataOptions(**options))
    inspection.raise_errors()
    if cache is not None:
        return extract_dataset(inspection, Path(cache))
    if inspection.extractor:
        raise InputError(f"{folder} contains raw recordings; pass `cache`, a directory for their features")
    return inspection.dataset


def inspect_dataset(
    path: str | Path, points: PointSources = None, options: DataOptions | None = None
) -> Inspection:
    """Read a dataset without extracting features or writing files, and collect its errors and warnings."""
    options, diagnostics = options or DataOptions(), Diagnostics()
    directory = directories.scan_directory(Path(path), options.truth, diagnostics, options)
    split = splits.split_recordings(directory, options.subsets, diagnostics)
    sources = [directory.sources[name] for name in split.train + split.test]
    stored_extractor = timing.get_stored_extractor(sources, options, diagnostics)
    _check_source_options(sources, directory, options, diagnostics)
    feature_sources = [source for source in sources if source.files]
    videos = timing.open_features(feature_sources, split.train, directory, options, diagnostics)
    pending = timing.probe_durations([item for item in sources if not item.files], directory, diagnostics)
    directory.durations = {name: video.duration for name, video in videos.items()} | directory.durations

    point_sources = _resolve_point_sources(directory, points, diagnostics)
    all_rows = merge_label_spellings(
        read_rows(point_sources, "points", directory, options, diagnostics), diagnostics
    )
    truth_rows = []
    if directory.truth_file and not directories.is_json(directory.truth_file):
        truth_rows = read_truth_rows(directory.truth_file, directory, options, diagnostics)
    if not options.subsets:
        split = splits.apply_subset_columns(split, [*all_rows, *truth_rows], directory, diagnostics)
    rows = validation.match_videos(all_rows, directory, split, diagnostics)
    rows = [row for row in rows if row.video in videos or row.video in pending]
    rows = convert_to_seconds(rows, directory, options, diagnostics)
    labels = select_point_labels(all_rows, options, diagnostics)
    selected_rows = resolve_row_subjects(
        [row for row in rows if row.label in labels], options.ignore_subjects
    )
    actions = [row for row in selected_rows if row.kind == "action"]

    extractor = None
    if pending:
        names = [name for name in split.train if name in pending] or list(pending)
        annotations = [
            Interval(row.video, row.start, row.end, row.class_name)
            if row.end > row.start
            else Point(row.video, row.midpoint, row.class_name)
            for row in actions
        ]
        extractor = create_extractor(directory, names, stored_extractor, annotations)
        videos |= timing.plan_videos(pending, extractor, directory, diagnostics)
    train_videos = {name: videos[name] for name in split.train if name in videos}
    train_videos = apply_coded_spans(train_videos, rows, actions, directory, options, diagnostics)
    train = build_training_set(selected_rows, train_videos, options, diagnostics)
    overlap_groups = find_overlap_groups(train, select_overlap_labels(labels, options))
    train = replace(train, extractor=stored_extractor, overlap_groups=overlap_groups)
    validation.check_points(train, diagnostics)
    if not train.points and not diagnostics.has_errors:
        message = (
            f"no training video of {path} has a point in {format_names(map(get_source_name, point_sources))}"
        )
        diagnostics.add_error("no points", message)

    truth = {}
    with diagnostics.collect_errors("unreadable files"):
        truth = build_dataset_truth(directory, truth_rows, split, train.classes, options, diagnostics)
    test = tuple(videos[name] for name in split.test if name in videos)
    dataset = Dataset(train, test, truth, _list_input_paths(directory, point_sources, options))
    return Inspection(dataset, diagnostics, extractor, options)


def keep_cached_version(inspection: Inspection, cache_directory: Path) -> Inspection:
    """Return `inspection` with the video extractor of version 1 and its rate, if the cache is from that."""
    train, planned = inspection.dataset.train, inspection.extractor
    if train.extractor or not planned or not planned.kind.startswith("video"):
        return inspection
    if not (extractor := find_version_1_extractor(cache_directory, inspection.options)):
        return inspection
    videos = tuple(
        replace(video, length=math.ceil(video.duration * extractor.rate), clock=Clock(extractor.rate))
        for video in train.videos
    )
    dataset = replace(inspection.dataset, train=replace(train, videos=videos))
    return replace(inspection, dataset=dataset, extractor=extractor)


def keep_cached_extractor(inspection: Inspection, cache_directory: Path) -> Inspection:
    """Return `inspection` with the extractor of its cached features, unless its options ask for another.

    The default rate and the channel statistics depend on the clicks and recordings, which an update changes.
    """
    train, planned, options = inspection.dataset.train, inspection.extractor, inspection.options
    paths = (get_feature_path(cache_directory, video.name) for video in train.videos)
    if (
        train.extractor
        or not planned
        or not (stored := next(filter(None, map(try_read_metadata, paths)), None))
    ):
        return inspection
    extractor = restore_extractor(stored.extractor).apply_options(options)
    is_compatible = extractor.kind == planned.kind and options.rate in (None, extractor.rate)
    return replace(inspection, extractor=extractor) if is_compatible else inspection


def extract_dataset(inspection: Inspection, cache_directory: Path, overwrite: bool = False) -> Dataset:
    """Extract the missing features of an inspected dataset into `cache_directory`.

    A damaged video may decode to less than its probed duration. Its later points are skipped with a warning.
    """
    inspection = keep_cached_version(inspection, cache_directory)
    dataset, extractor, diagnostics = inspection.dataset, inspection.extractor, Diagnostics()
    if extractor is None:
        return dataset
    planned = [video for video in dataset.train.videos + dataset.test if not video.files]
    sources = [RecordingSource(video.name, media=video.media) for video in planned]
    videos = load_recordings(sources, extractor, cache_directory, overwrite, dataset.input_paths)
    extracted = {video.name: video for video in videos}
    coded_videos = (
        copy_coded_stretches(video, extracted.get(video.name, video)) for video in dataset.train.videos
    )
    train = trim_training_set(
        dataset.train, {video.name: video for video in coded_videos if video}, diagnostics
    )
    if not train.points:
        diagnostics.add_error("no points", "no point lies in the decoded part of a video")
    diagnostics.raise_errors()
    test = tuple(extracted.get(video.name, video) for video in dataset.test)
    return replace(dataset, train=replace(train, extractor=extractor.to_dict()), test=test)


def _check_source_options(
    sources: Sequence[RecordingSource],
    directory: DatasetDirectory,
    options: DataOptions,
    diagnostics: Diagnostics,
) -> None:
    has_media = any(not source.files for source in sources)
    if has_media and options.stride:
        message = f"--stride is for features, and {directory.path} contains raw recordings; use --rate"
        diagnostics.add_error("options", message)
    if not has_media and options.backbone:
        diagnostics.add_error(
            "options", f"--backbone is for video files, and {directory.path} contains features"
        )


def _resolve_point_sources(
    directory: DatasetDirectory, points: PointSources, diagnostics: Diagnostics
) -> list[TableSource]:
    if sources := list_sources([] if points is None else points):
        paths = [
            directories.resolve_source_path(item, directory.path)
            for item in sources
            if isinstance(item, Path)
        ]
        return [*dict.fromkeys(paths), *(item for item in sources if not isinstance(item, Path))]
    if default_path := directories.find_first_file(directory.path, directories.POINT_FILES):
        return [default_path]
    message = f"{directory.path} has no {directories.POINT_FILES[0]}; pass the clicks with --points"
    diagnostics.add_error("no points", message)
    return []


def _list_input_paths(
    directory: DatasetDirectory, point_sources: Sequence[TableSource], options: DataOptions
) -> tuple[Path, ...]:
    paths = [
        *(source for source in point_sources if isinstance(source, Path)),
        *(directory.truth_file, directory.default_truth_file, directory.fps_file),
        *(directories.find_split_file(directory.path, split) for split in directories.SPLITS),
        *(directories.resolve_source_path(entry, directory.path) for entry in options.coded),
        *(path for source in directory.sources.values() for path in source.paths),
        *(source.find_media() for source in directory.sources.values()),
    ]
    return tuple(dict.fromkeys(map(make_absolute, list_annotation_files(filter(None, paths)))))
