"""Creates the extractor of a dataset, and extracts features ahead of training for `deformstruct extract`."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from deformstruct_jax.core.diagnostics import Diagnostics
from deformstruct_jax.core.discovery import (
    expand_path,
    find_common_directory,
    find_files,
    make_absolute,
    name_relative_paths,
)
from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.options import DataOptions
from deformstruct_jax.core.types import Interval, Point, Video
from deformstruct_jax.data.annotations import list_annotation_files
from deformstruct_jax.data.directories import DatasetDirectory, resolve_source_path
from deformstruct_jax.data.media import get_extractor_type, get_recording_path, select_media
from deformstruct_jax.data.preview import read_annotations
from deformstruct_jax.data.recordings import (
    RecordingSource,
    describe_missing_recordings,
    load_recordings,
    try_read_metadata,
)
from deformstruct_jax.data.timing import probe_durations
from deformstruct_jax.features.arrays import FEATURE_SUFFIXES
from deformstruct_jax.features.cache import FeatureMetadata
from deformstruct_jax.features.extractors import FeatureExtractor, get_source_suffixes, restore_extractor
from deformstruct_jax.features.rates import Midpoint
from deformstruct_jax.video.extraction import Extractor


def create_extractor(
    directory: DatasetDirectory,
    names: Sequence[str],
    stored: Mapping[str, Any] | None,
    actions: Sequence[Point | Interval],
) -> FeatureExtractor:
    """Restore the extractor `stored`, or else create one for the readable recordings `names`."""
    if stored:
        return restore_extractor(stored).apply_options(directory.options)
    paths = {name: directory.sources[name].path for name in names}
    renamed = [action._replace(video=str(paths.get(action.video, action.video))) for action in actions]
    return get_extractor_type(paths.values(), directory.options).from_options(
        directory.options,
        {path: directory.probe_media(name) for name, path in paths.items()},
        [Midpoint.from_interval(action) if isinstance(action, Interval) else action for action in renamed],
    )


def extract_paths(
    paths: Sequence[Path],
    points: Sequence[str | Path] | None,
    options: DataOptions,
    output_directory: Path,
    overwrite: bool = False,
) -> tuple[Video, ...]:
    """Extract the media files in `paths` into `output_directory`, which mirrors their subdirectories.

    The rate is `options.rate`, else that of other recordings in `output_directory`, else chosen from the
    durations and the annotation files `points`.
    """
    media = _name_media(paths, options)
    root = find_common_directory(paths)
    point_paths = [resolve_source_path(source, root) for source in points or ()]
    extractor_type = get_extractor_type(media.values(), options)
    stored = _find_stored_metadata(output_directory, media)
    options = replace(options, rate=options.rate or (stored.rate if stored else None))
    sources = [RecordingSource(name, media=path) for name, path in media.items()]
    directory, diagnostics = DatasetDirectory(root, sources, options=options), Diagnostics()
    if not (names := list(probe_durations(sources, directory, diagnostics))):
        diagnostics.raise_errors()
    clicks = _read_points(point_paths, root, options) if point_paths and not options.rate else []
    clicks = [point._replace(video=directory.resolve_name(point.video)) for point in clicks]
    # Settings that come from the data, such as the channels, must equal those of the earlier recordings.
    is_extended = stored and (stored.extractor.get("kind"), stored.rate) == (
        extractor_type.kind,
        options.rate,
    )
    earlier_extractor = None if overwrite else find_version_1_extractor(output_directory, options)
    extractor = earlier_extractor or create_extractor(
        directory, names, stored.extractor if stored and is_extended else None, clicks
    )
    return tuple(
        load_recordings(sources, extractor, output_directory, overwrite, list_annotation_files(point_paths))
    )


def find_version_1_extractor(cache_directory: Path, options: DataOptions) -> Extractor | None:
    """Return the video extractor of version 1 for `options`, if `cache_directory` has features of it.

    Repeating a command then keeps those features, on which stored models and started runs depend.
    """
    stored = _find_stored_metadata(cache_directory, ())
    if not stored or (stored.extractor.get("kind"), stored.extractor.get("version")) != (None, 1):
        return None
    if options.source not in (None, Extractor.kind):
        return None
    extractor = Extractor.from_options(replace(options, rate=options.rate or stored.rate), {}, ())
    return replace(extractor, version=1)


def _name_media(paths: Sequence[Path], options: DataOptions) -> dict[str, Path]:
    """Return the media files in `paths`, keyed by their recording's path from the common directory."""
    files: list[Path] = []
    diagnostics = Diagnostics()
    for path in paths:
        found = expand_path(path, get_source_suffixes())
        if not (selected := select_media(found, [], options, diagnostics) if path.is_dir() else found):
            raise InputError(describe_missing_recordings(path, options))
        files += map(make_absolute, selected)
    root = find_common_directory(paths)
    relative_paths = {file: get_recording_path(file, options).relative_to(root) for file in files}
    media = name_relative_paths(relative_paths)
    for file in relative_paths.keys() - set(media.values()):
        message = (
            f"{file} and another file are both named {relative_paths[file].stem!r}; remove or rename one"
        )
        diagnostics.add_error("duplicate names", message)
    diagnostics.raise_errors()
    return media


def _find_stored_metadata(directory: Path, excluded_names: Collection[str]) -> FeatureMetadata | None:
    stored = filter(None, map(try_read_metadata, find_files(directory, FEATURE_SUFFIXES)))
    return next((metadata for metadata in stored if metadata.name not in excluded_names), None)


def _read_points(paths: Sequence[Path], directory: Path, options: DataOptions) -> list[Point | Interval]:
    points, intervals = read_annotations(
        paths, directory, **asdict(options) | {"tiers": options.tiers or "*"}
    )
    return [*points, *(Interval(*interval) for interval in intervals)]
