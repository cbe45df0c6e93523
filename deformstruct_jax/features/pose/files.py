"""The names that DeepLabCut and SLEAP give their outputs, and the pairing of a pose file with its video."""

import re
import time
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

from deformstruct_jax.core.diagnostics import format_names
from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.names import VIDEO_SUFFIXES, get_stem
from deformstruct_jax.features.pose.tracks import TABLE_SUFFIXES, has_pose_header

POSE_SUFFIXES = frozenset({".slp", ".h5", ".hdf5", *TABLE_SUFFIXES})
_NETWORKS = "resnet|mobnet|mobilenet|effnet|efficientnet|dlcrnet|hrnet|dekr|cspnext|rtmpose|topdown|ctd"
_SCORER = rf"(?:(?:DLC|DeepCut)_(?:{_NETWORKS}|.*shuffle\d)|_DLC_3D|_superanimal_).*"
_VIDEO_SUFFIX = "|".join(map(re.escape, sorted(VIDEO_SUFFIXES)))
STEM_SUFFIX_PATTERN = re.compile(
    rf"{_SCORER}$"
    r"|^.*?\.\d{3}_(?=.+\.analysis$)"  # SLEAP's export of a project's video: PROJECT.000_VIDEO.analysis
    rf"|(?:{_VIDEO_SUFFIX})?(?:\.\d{{6}}_\d{{6}})?(?:[._]predictions|\.analysis|\.tracked|\.labels|\.slp)+$",
    re.IGNORECASE,
)
_SCORER_PATTERN = re.compile(_SCORER, re.IGNORECASE)
_BY_PRODUCT_PATTERN = re.compile(rf"^CollectedData_|^machinelabels|{_SCORER}_skeleton$", re.IGNORECASE)
_TRACKER_PATTERN = re.compile(r"(?:_(?:el|bx|sk))?(?:_filtered)?$")
_SETTLED_SECONDS = 2
"""A directory that changed more recently may change again without a new modification time."""


def get_recording_stem(path: Path) -> str:
    return get_stem(STEM_SUFFIX_PATTERN.sub("", path.stem) or path.stem)


def is_pose_file(path: Path) -> bool:
    """Return whether the name or the header of `path` is that of pose tracks. The file may be damaged."""
    is_named = path.suffix.lower() == ".slp" or _SCORER_PATTERN.search(path.stem)
    return bool(is_named) or has_pose_header(path)


def select_pose_files(paths: Iterable[Path]) -> list[Path]:
    """Omit DeepLabCut's by-products, and keep one of the files that hold the same tracks.

    Filtered tracks go first, then SLEAP's exports, and HDF5 before CSV. Outputs of different networks stay.
    """
    groups = defaultdict(list)
    for path in paths:
        if not _BY_PRODUCT_PATTERN.search(path.stem):
            scorer = _SCORER_PATTERN.search(path.stem)
            network = _TRACKER_PATTERN.sub("", scorer[0]) if scorer else ""
            groups[path.parent, get_recording_stem(path), network].append(path)
    return [min(group, key=_rank_pose_file) for group in groups.values()]


def is_labelled_video(path: Path) -> bool:
    """Return whether `path` is DeepLabCut's copy of a video, with the points of a pose file drawn on it."""
    return _has_labelled_name(path) and bool(list_pose_files(path))


def find_pose_file(video: Path) -> Path | None:
    """Return the pose file in the directory of `video` that has its recording name."""
    if len(paths := list_pose_files(video)) > 1:
        names = format_names(path.name for path in paths)
        raise InputError(f"{video} has several pose files beside it: {names}; keep one")
    return next(iter(paths), None)


def find_video(pose_file: Path) -> Path | None:
    """Return the first video in the directory of `pose_file` that has its recording name."""
    videos = [path for path in _list_siblings(pose_file) if path.suffix.lower() in VIDEO_SUFFIXES]
    return next((path for path in videos if not _has_labelled_name(path)), None)


def _has_labelled_name(path: Path) -> bool:
    return bool(_SCORER_PATTERN.search(path.stem)) and "_labeled" in path.stem


def _rank_pose_file(path: Path) -> tuple[bool, bool, bool, int, str]:
    suffix = path.suffix.lower()
    is_unfiltered = not path.stem.endswith("_filtered")
    return is_unfiltered, suffix == ".slp", suffix in TABLE_SUFFIXES, -len(path.stem), path.name


def list_pose_files(video: Path) -> list[Path]:
    candidates = [path for path in _list_siblings(video) if path.suffix.lower() in POSE_SUFFIXES]
    return select_pose_files(filter(is_pose_file, candidates))


def _list_siblings(path: Path) -> list[Path]:
    """Return the videos and possible pose files beside `path` that have its recording name."""
    modification_time = path.parent.stat().st_mtime
    is_settled = abs(time.time() - modification_time) > _SETTLED_SECONDS
    index_directory = _index_directory if is_settled else _index_directory.__wrapped__
    names = index_directory(path.parent.absolute(), modification_time)
    return [path.with_name(name) for name in names.get(get_recording_stem(path).casefold(), ())]


@lru_cache(64)
def _index_directory(directory: Path, modification_time: float) -> dict[str, list[str]]:
    names = defaultdict(list)
    for path in sorted(directory.iterdir()):
        if path.suffix.lower() in VIDEO_SUFFIXES | POSE_SUFFIXES and not path.name.startswith("."):
            names[get_recording_stem(path).casefold()].append(path.name)
    return names
