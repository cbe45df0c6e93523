"""The loading path of recordings: `scan_recordings` finds and names them, `load_recordings` opens them."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from deformstruct_jax.core.diagnostics import Diagnostics, format_names
from deformstruct_jax.core.discovery import (
    exclude_workdirs,
    expand_path,
    find_common_directory,
    find_files,
    make_absolute,
)
from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.names import VIDEO_SUFFIXES, get_stem, make_short_names, match_video_names
from deformstruct_jax.core.options import DataOptions
from deformstruct_jax.core.types import Clock, Video
from deformstruct_jax.data.media import get_extractor_type, get_recording_path, select_media, warn_skipped
from deformstruct_jax.features.arrays import FEATURE_SUFFIXES, compute_covered_duration, read_feature_shape
from deformstruct_jax.features.cache import (
    FeatureMetadata,
    get_metadata_path,
    is_stale,
    read_feature_metadata,
)
from deformstruct_jax.features.extraction import extract_recordings
from deformstruct_jax.features.extractors import (
    FeatureExtractor,
    add_stored_options,
    find_extractor_type,
    get_source_suffixes,
)
from deformstruct_jax.features.pose.files import list_pose_files
from deformstruct_jax.features.streams import group_streams

logger = logging.getLogger(__name__)

FEATURE_DIRECTORY = "features"


@dataclass(frozen=True)
class RecordingSource:
    """The files of one recording: features, a media file to extract them from, or both."""

    name: str
    files: tuple[Path, ...] = ()
    """One feature file per stream. Empty if the features have to be extracted from `media`."""
    media: Path | None = None
    """The input of a feature extractor, such as a video file."""
    metadata: FeatureMetadata | None = None
    """What extraction stored with the features, even if they are stale."""

    @property
    def path(self) -> Path:
        """The media file, or else the first feature file."""
        return self.media or self.files[0]

    @property
    def paths(self) -> tuple[Path, ...]:
        """The files of the recording that the scan found."""
        metadata_paths = map(get_metadata_path, self.files) if self.metadata else ()
        media_paths = (self.media, *list_pose_files(self.media)) if self.media else ()
        return (*self.files, *metadata_paths, *media_paths)

    def find_media(self) -> Path | None:
        """Return `media`, or else the file that the features were extracted from, if it still exists."""
        return self.media or (self.metadata.find_source(self.files[0]) if self.metadata else None)


def scan_recordings(
    paths: Sequence[str | Path], diagnostics: Diagnostics | None = None, options: DataOptions | None = None
) -> list[RecordingSource]:
    """Find and name the recordings in `paths`, which are files or directories. Nothing is written.

    Problems are added to `diagnostics`, or raised if it is None. `options` gives `source` and `sample_rate`.
    """
    if not paths:
        return []
    collected, options = diagnostics or Diagnostics(), options or DataOptions()
    sources: list[RecordingSource] = []
    roots: dict[Path, Path] = {}
    for path in map(Path, paths):
        root, path_sources = _scan_path(path, options, collected)
        roots[root] = make_absolute(path)
        sources += path_sources
    root = find_common_directory(list(roots))
    # Media files beside `features/` are not below `root`; they are named relative to their own argument.
    by_key = {_make_relative(Path(source.name), root, *roots.values()): source for source in sources}
    recordings = {key: source for key, source in by_key.items() if source.metadata or not source.files}
    for key, streams in group_streams([key for key in by_key if key not in recordings]).items():
        files = tuple(by_key[stream].files[0] for stream in streams)
        recordings[key] = replace(by_key[streams[0]], files=files)
    sources_by_name: dict[str, RecordingSource] = {}
    relative_paths = {
        key: (
            key if source.files else key.with_name(get_recording_path(source.path, options).name)
        ).as_posix()
        for key, source in sorted(recordings.items())
    }
    names = make_short_names(relative_paths.values())
    for key, relative_path in relative_paths.items():
        source = replace(recordings[key], name=(name := names[relative_path]))
        if (first := sources_by_name.setdefault(name, source)) is not source:
            message = f"{first.paths[0]} and {source.paths[0]} are both named {name!r}; remove or rename one"
            collected.add_error("duplicate names", message)
    if diagnostics is None:
        collected.raise_errors()
    return list(sources_by_name.values())


def open_recording(source: RecordingSource, clock: Clock) -> Video:
    """Read the headers of `source.files`. `clock` applies unless extraction stored one with the features."""
    length, width = read_feature_shape(source.files)
    if metadata := read_feature_metadata(source.files[0]):
        video = metadata.to_video(source.files[0])
        if not source.media and video.media and is_stale(source.files[0], video.media):
            message = (
                f"{source.files[0]} is stale: {video.media} has changed since extraction; run"
                " `deformstruct extract` again, or rename that file if it is another recording"
            )
            # Without a content hash, only the modification time may have changed.
            if metadata.media_hash:
                raise InputError(message)
            logger.warning("warning: %s", message)
        return replace(video, name=source.name, media=source.media or video.media)
    return Video(source.name, source.files, length, width, clock, compute_covered_duration(length, clock))


def load_recordings(
    sources: Sequence[RecordingSource],
    extractor: FeatureExtractor,
    cache_directory: Path,
    overwrite: bool = False,
    protected_paths: Iterable[Path] = (),
) -> list[Video]:
    """Return a `Video` for each of `sources`, extracting features into `cache_directory` where needed.

    `overwrite` and `protected_paths` are those of `extract_recordings`.
    """
    videos = {
        source.name: open_recording(source, Clock(extractor.rate)) for source in sources if source.files
    }
    if media := {source.name: source.path for source in sources if not source.files}:
        extracted = extract_recordings(media, extractor, cache_directory, overwrite, protected_paths)
        videos |= {video.name: video for video in extracted}
    return [videos[source.name] for source in sources]


def classify_files(
    path: Path, files: Sequence[Path], options: DataOptions, diagnostics: Diagnostics
) -> tuple[list[Path], list[Path]]:
    """Return the media files and the feature files among `files`, which `expand_path(path)` found."""
    outside_workdirs = set(exclude_workdirs(files, path))
    files = [file for file in files if file in outside_workdirs or file.suffix.lower() in VIDEO_SUFFIXES]
    arrays = [file for file in files if file.suffix.lower() in FEATURE_SUFFIXES]
    features = dict.fromkeys(file for file in arrays if not find_extractor_type(file, options))
    others = [file for file in files if file not in features]
    if not path.is_dir():
        return others, list(features)
    stored = next(filter(None, map(try_read_metadata, features)), None)
    if stored and not options.source:
        return classify_files(path, files, add_stored_options(options, stored.extractor), diagnostics)
    return select_media(others, list(features), options, diagnostics), list(features)


def describe_missing_recordings(path: Path, options: DataOptions) -> str:
    """Return an error message for the directory `path`, with the reason why its first file is none."""
    kind = f"{options.source} " if options.source else ""
    message = f"{path} contains no {kind}recordings"
    for file in find_files(path, get_source_suffixes())[:1]:
        try:
            get_extractor_type([file], options).probe_source(file, options.sample_rate)
        except InputError as error:
            return f"{message}; {error}"
    return message


def _make_relative(path: Path, *roots: Path) -> Path:
    """Return `path` relative to the first of the absolute `roots` that contains it."""
    parts = make_absolute(path).parts
    return next(Path(*parts[len(root.parts) :]) for root in roots if parts[: len(root.parts)] == root.parts)


def _scan_path(
    path: Path, options: DataOptions, diagnostics: Diagnostics
) -> tuple[Path, list[RecordingSource]]:
    """Return the root that names are relative to, and one source per file, with the file's path as name."""
    suffixes = {*FEATURE_SUFFIXES, *get_source_suffixes()}
    files = expand_path(path, suffixes)
    if files[0].suffix.lower() not in suffixes:
        raise InputError(f"{path}: expected features (.npy, .npz), a recording, or a directory of them")
    media, all_features = classify_files(path, files, options, diagnostics)
    if not media and not all_features:
        raise InputError(describe_missing_recordings(path, options))
    root = path / FEATURE_DIRECTORY
    if not (features := [file for file in all_features if file.parts[: len(root.parts)] == root.parts]):
        root, features = path, _exclude_derived_features(all_features, media, path)
    elif skipped := sorted(set(all_features) - set(features)):
        warn_skipped(skipped, f"outside {root}", diagnostics)
    metadata = {file: try_read_metadata(file) for file in features}
    pairs = _pair_media(metadata, media)
    unpaired = sorted(set(media) - set(pairs.values()))
    if any(metadata.values()):
        sources = [_make_source(file, pairs.get(file), metadata[file]) for file in features]
        sources += [RecordingSource(str(file), media=file) for file in unpaired]
        if pending := [str(source.media) for source in sources if not source.files]:
            diagnostics.add_warning(
                "stale features",
                f"the features in {root} are stale or missing for {format_names(pending, 5)}, which will be"
                " extracted with the same settings; `deformstruct extract` updates the directory",
            )
        return root, sources
    if root == path and len(media) > len(features):
        skipped = [file for file in features if file not in pairs]
        warn_skipped(skipped, f"because {path} mostly contains media files", diagnostics)
        return root, [RecordingSource(str(file), media=file) for file in media]
    warn_skipped(unpaired, f"without features in {root}", diagnostics)
    return root, [RecordingSource(str(file), (file,)) for file in features]


def _exclude_derived_features(features: Sequence[Path], media: Sequence[Path], root: Path) -> list[Path]:
    """Exclude the directories that contain only features, if most of those are named after `media`."""
    media_directories = {root, *(file.parent for file in media)}
    stems = {get_stem(file.name) for file in media}
    separate = [file for file in features if file.parent not in media_directories]
    if sum(get_stem(file.name) in stems for file in separate) > len(separate) / 2:
        return [file for file in features if file.parent in media_directories]
    return list(features)


def try_read_metadata(feature_path: Path) -> FeatureMetadata | None:
    """Return None for damaged metadata, which `open_recording` reports if the recording is used."""
    with suppress(InputError):
        return read_feature_metadata(feature_path)
    return None


def _pair_media(metadata: Mapping[Path, FeatureMetadata | None], media: Sequence[Path]) -> dict[Path, Path]:
    """Map feature files to their sources in `media`. Paths are matched by suffix, so a project can move."""
    origins = {
        file: str(stored.list_source_paths(file)[0] if stored else file) for file, stored in metadata.items()
    }
    matches = match_video_names(origins.values(), {str(file): str(make_absolute(file)) for file in media})
    return {file: Path(matches[origin]) for file, origin in origins.items() if origin in matches}


def _make_source(feature_path: Path, media: Path | None, metadata: FeatureMetadata | None) -> RecordingSource:
    files = () if media and metadata and is_stale(feature_path, media) else (feature_path,)
    return RecordingSource(str(feature_path), files, media, metadata)
