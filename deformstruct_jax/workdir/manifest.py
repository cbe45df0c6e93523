"""videos.json: the run's input files, and each video with its split, timing and points."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Literal

import msgspec

from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.files import read_versioned_json
from deformstruct_jax.core.migrations import FORMAT_VERSION
from deformstruct_jax.core.types import Point, TrainingSet, Video
from deformstruct_jax.workdir.paths import MANIFEST_FILE
from deformstruct_jax.workdir.relocation import find_moved_file, join_path, make_relative

Split = Literal["train", "validation", "test"]


class ManifestPoint(msgspec.Struct):
    time: float
    label: str


class ManifestSpan(msgspec.Struct):
    start: float
    end: float
    label: str


class ManifestEntry(msgspec.Struct):
    name: str
    split: Split
    duration: float
    files: list[str]
    rate: float
    offset: float
    coded: tuple[float, float] | None = None
    media: str | None = None
    points: list[ManifestPoint] = []
    feature_hash: str | None = None
    """The result of `hash_features`. None in format version 1."""
    uncoded_gaps: tuple[tuple[float, float], ...] = ()
    intervals: list[ManifestSpan] = []
    """The midpoint of each is one of `points`."""
    negatives: list[ManifestSpan] = []

    @property
    def clicks(self) -> tuple[Point, ...]:
        """The points, sorted as in a `TrainingSequence`."""
        return tuple(sorted(Point(self.name, point.time, point.label) for point in self.points))


class Manifest(msgspec.Struct):
    """File paths are relative to the work directory, or absolute in format version 1."""

    version: int
    videos: list[ManifestEntry]
    inputs: list[str] = []
    """The other inputs, such as points and truth. Empty in format version 1."""
    workdir: str | None = None
    """The absolute path that the work directory had when this was written."""

    def list_video_files(self) -> list[str]:
        return [file for video in self.videos for file in (*video.files, video.media) if file]

    def list_locations(self, file: str, workdir: Path) -> list[Path]:
        """Return the path of `file` if it moved with the resolved `workdir`, then its path if it did not."""
        directories = (workdir, Path(self.workdir or workdir))
        return list(dict.fromkeys(join_path(directory, file) for directory in directories))


def build_manifest(
    workdir: Path,
    splits: Mapping[Split, Sequence[Video]],
    data: TrainingSet,
    input_paths: Iterable[Path],
    feature_hashes: Mapping[str, str],
) -> Manifest:
    workdir = workdir.resolve()
    entries = {
        video.name: _build_entry(video, split, feature_hashes[video.name], workdir)
        for split, videos in splits.items()
        for video in videos
    }
    for point in data.points:
        entries[point.video].points.append(ManifestPoint(point.time, point.label))
    for name, start, end, label in data.intervals:
        entries[name].intervals.append(ManifestSpan(start, end, label))
    for name, start, end, label in data.negatives:
        entries[name].negatives.append(ManifestSpan(start, end, label))
    manifest = Manifest(FORMAT_VERSION, list(entries.values()), workdir=str(workdir))
    inputs = {make_relative(path, workdir) for path in input_paths}
    manifest.inputs = sorted(inputs.difference(manifest.list_video_files()))
    return manifest


def load_manifest(workdir: Path) -> Manifest:
    if not (workdir / MANIFEST_FILE).is_file():
        raise InputError(
            f"{workdir}: not a work directory of `deformstruct train` (it has no {MANIFEST_FILE})"
        )
    return read_versioned_json(workdir / MANIFEST_FILE, Manifest)


def read_manifest(workdir: Path) -> list[ManifestEntry]:
    """Return the manifest's videos, with the absolute paths at which their files are now."""
    manifest, workdir = load_manifest(workdir), workdir.resolve()

    def locate_file(file: str) -> str:
        locations = manifest.list_locations(file, workdir)
        return str(next(filter(os.path.isfile, locations), locations[0]))

    for video in manifest.videos:
        if manifest.workdir is None and video.media and not os.path.isfile(video.media):
            video.media = _find_version_1_media(Path(video.media), video.files, workdir)
        video.files = [locate_file(file) for file in video.files]
        video.media = video.media and locate_file(video.media)
    return manifest.videos


def _find_version_1_media(media: Path, feature_files: Sequence[str], workdir: Path) -> str:
    """Return the path of `media` if it moved with its features, which are in or beside `workdir`."""
    for old_path in map(Path, feature_files):
        if new_path := find_moved_file(old_path, [workdir, *workdir.parents], min_part_count=2):
            return str(join_path(new_path.parent, make_relative(media, old_path.parent)))
    return str(media)


def _build_entry(video: Video, split: Split, feature_hash: str, workdir: Path) -> ManifestEntry:
    return ManifestEntry(
        name=video.name,
        split=split,
        duration=video.duration,
        files=[make_relative(file, workdir) for file in video.files],
        rate=video.clock.rate,
        offset=video.clock.offset,
        coded=video.coded,
        uncoded_gaps=video.uncoded_gaps,
        media=make_relative(video.media, workdir) if video.media else None,
        feature_hash=feature_hash,
    )
