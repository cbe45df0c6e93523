"""Decides which files are source files of a feature extractor, and which kind a directory is read as."""

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from deformstruct_jax.core.diagnostics import Diagnostics, format_count, format_names
from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.names import VIDEO_SUFFIXES
from deformstruct_jax.core.options import DataOptions
from deformstruct_jax.features.extractors import (
    DEFAULT_KIND,
    FeatureExtractor,
    find_extractor_type,
    get_extractor_types,
    get_registered_type,
)
from deformstruct_jax.features.pose import PoseExtractor
from deformstruct_jax.features.pose.files import is_labelled_video, list_pose_files
from deformstruct_jax.video.combined import VideoPoseExtractor


def select_media(
    files: Sequence[Path], feature_files: Sequence[Path], options: DataOptions, diagnostics: Diagnostics
) -> list[Path]:
    """Return those of one directory's `files` that are of the kind `options.source`, or else the main kind.

    That is the kind with the most files. A file that is named after a video or after one of `feature_files`
    accompanies it, and does not count.
    """
    groups: dict[type[FeatureExtractor], list[Path]] = defaultdict(list)
    files = [file for file in files if not (_is_video(file) and is_labelled_video(file))]
    for file in files:
        if extractor_type := find_extractor_type(file, options):
            groups[extractor_type].append(file)
    unrecognized = sorted(set(files).difference(*groups.values()))
    groups = {entry: selected for entry in groups if (selected := entry.select_sources(groups[entry]))}
    videos = [file for file in files if _is_video(file)]
    counts = {
        extractor_type: len(
            group if _is_video(group[0]) else _exclude_companions(group, [*videos, *feature_files])
        )
        for extractor_type, group in groups.items()
    }
    if options.source:
        selected_type = get_registered_type(options.source)
    else:
        candidates = [
            entry for entry in groups if _is_video(groups[entry][0]) or counts[entry] > len(feature_files)
        ]
        if not candidates:
            return []
        selected_type = max(
            candidates, key=lambda entry: (counts[entry], _is_video(groups[entry][0]), entry.priority)
        )
    selected = groups.pop(selected_type, [])
    if companions := {
        *itertools.chain(*map(_add_pose(selected_type, selected, options).list_companions, selected))
    }:
        for file in sorted({*groups.pop(PoseExtractor, ())} - companions):
            message = f"{file} has no video of the same name beside it; add one, or train with --source pose"
            diagnostics.add_error("pose files without a video", message)
    for other_type, group in groups.items():
        if not options.source and (counts[other_type] or selected_type.kind == DEFAULT_KIND):
            reason = f"of kind {other_type.kind}, beside {selected_type.kind} (see --source)"
            warn_skipped(group, reason, diagnostics)
    return sorted([*selected, *_find_damaged_files(unrecognized, selected)])


def get_extractor_type(media_paths: Collection[Path], options: DataOptions) -> type[FeatureExtractor]:
    """Return the extractor class of `media_paths`. Raise `InputError` unless they all share one.

    A file that no class accepts takes one with its suffix, whose `probe_source` names the cause.
    """
    types = {path: find_extractor_type(path, options) for path in media_paths}
    examples = {extractor_type: path for path, extractor_type in types.items() if extractor_type}
    if len(examples) > 1:
        raise InputError(f"{format_names(map(str, examples.values()))} need different feature extractors")
    if examples:
        return _add_pose(next(iter(examples)), media_paths, options)
    suffixes = {path.suffix.lower() for path in media_paths}
    return min(
        (entry for entry in get_extractor_types().values() if entry.suffixes & suffixes),
        key=lambda entry: (entry.kind != options.source, entry.priority),
        default=get_registered_type(DEFAULT_KIND),
    )


def get_recording_path(media: Path, options: DataOptions) -> Path:
    """Return `media` under the name of its recording: `mouse1DLC_resnet50.csv` gives `mouse1.csv`."""
    extractor_type = find_extractor_type(media, options)
    return media.with_stem(extractor_type.get_recording_stem(media)) if extractor_type else media


def warn_skipped(files: Sequence[Path], reason: str, diagnostics: Diagnostics) -> None:
    if files:
        message = f"skipped {format_count(len(files), 'file')} {reason}: {format_names(map(str, files), 3)}"
        diagnostics.add_warning("skipped files", message)


def _add_pose(
    extractor_type: type[FeatureExtractor], media_paths: Iterable[Path], options: DataOptions
) -> type[FeatureExtractor]:
    """Return the class for video with pose if any video has a pose file, and no `options.source` is set."""
    is_default_video = extractor_type.kind == DEFAULT_KIND and not options.source
    return (
        VideoPoseExtractor if is_default_video and any(map(list_pose_files, media_paths)) else extractor_type
    )


def _find_damaged_files(files: Sequence[Path], media: Sequence[Path]) -> list[Path]:
    """Return the unrecognized `files` that are probably recordings like `media`, so that they are reported.

    Such a file has the suffix of one of `media`, and is empty, binary, or starts with the same line.
    """
    suffixes = {file.suffix.lower() for file in media}
    first_lines = {file: _read_first_line(file) for file in files if file.suffix.lower() in suffixes}
    headers = {b"", *map(_read_first_line, media)} if first_lines else set()
    return [file for file, line in first_lines.items() if line in headers or b"\0\0" in line]


def _read_first_line(path: Path) -> bytes:
    with suppress(OSError), path.open("rb") as file:
        return file.read(1024).strip().partition(b"\n")[0].strip()
    return b""


def _is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def _exclude_companions(files: Sequence[Path], primary_files: Iterable[Path]) -> list[Path]:
    """Return the `files` whose stem does not start with the stem of one of `primary_files`."""
    stems = {file.stem for file in primary_files}
    return [file for file in files if not any(file.stem[: end + 1] in stems for end in range(len(file.stem)))]
