"""Loads any pose file for random access. The points stay in a temporary file, and their index in memory."""

import csv
import math
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from deformstruct_jax.core import limits
from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.extras import import_extra_module
from deformstruct_jax.core.text import check_file_size
from deformstruct_jax.features.pose import deeplabcut, sleap
from deformstruct_jax.features.pose.geometry import compute_finite_mean
from deformstruct_jax.features.pose.identities import assign_animals, count_animals
from deformstruct_jax.features.pose.instances import CHANNELS, PoseReader, check_limit, check_shape
from deformstruct_jax.features.pose.tables import read_table_head

if TYPE_CHECKING:
    import h5py

TABLE_SUFFIXES = frozenset({".csv", ".tsv"})
_SAMPLE_COUNT = 2048
_RELATIVE_CONFIDENCE = 0.3
"""Lower confidences than this fraction of the 90th percentile are unreliable. Networks differ in scale."""
_MAX_COORDINATE = 1e9


class PoseSummary(NamedTuple):
    parts: tuple[str, ...]
    landmarks: tuple[str, ...]
    track_names: tuple[str, ...]
    animal_count: int
    """The number of animals that are visible at the same time."""
    dimension_count: int
    frame_count: int
    is_dense: bool
    fps: float | None


class PoseTracks:
    """The instances of one file. Its points are the body parts, followed by the landmarks."""

    def __init__(self, path: Path, reader: PoseReader) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._part_count = len(reader.parts)
        self._point_shape = (len(reader.parts) + len(reader.landmarks), len(CHANNELS))
        frames, tracks, centres = [], [], []
        frame_count, instance_count, has_depth = reader.frame_count, 0, False
        for chunk in reader.chunks:
            if len(invalid := chunk.frames[~(chunk.frames >= 0) | (chunk.frames != np.floor(chunk.frames))]):
                raise InputError(f"{path} has the frame number {invalid[0]:g}; expected integers from 0")
            check_shape(path, chunk.frames.max(initial=0), 1, 1)
            frame_count = max(frame_count, int(chunk.frames.max(initial=-1)) + 1)
            points = chunk.points if chunk.landmarks is None else np.hstack([chunk.points, chunk.landmarks])
            points = np.where(np.abs(points) < _MAX_COORDINATE, points, np.nan).astype("f4")
            points[np.isnan(points[..., :2]).any(axis=-1) | (points[..., -1] < 0)] = np.nan
            is_present = np.isfinite(points[:, : self._part_count, 0]).any(axis=1)
            points = points[is_present]
            instance_count += len(points)
            check_limit(path, instance_count, limits.POSE_INSTANCES, "instances or more")
            has_depth |= bool(np.isfinite(points[..., 2]).any())
            self._file.write(points.tobytes())
            frames.append(chunk.frames[is_present].astype("i4"))
            tracks.append(chunk.tracks[is_present].astype("i4"))
            centres.append(compute_finite_mean(points[:, : self._part_count, :2], axis=1))
        if not instance_count:
            raise InputError(f"{path} contains no poses")
        self._file.flush()
        self._frames, self._tracks, self._centres = map(np.concatenate, (frames, tracks, centres))
        animal_count = count_animals(self._frames, len(reader.track_names))
        if reader.is_dense and np.bincount(self._frames).max() > len(reader.track_names):
            raise InputError(f"{path} repeats frame numbers; each frame must have one row")
        check_limit(path, animal_count, limits.POSE_ANIMALS, "animals in one frame")
        check_limit(path, frame_count * animal_count, limits.POSE_INSTANCES, "frames times animals")
        fps = float(reader.fps) if reader.fps and 0 < reader.fps < math.inf else None
        names = reader.parts, reader.landmarks, tuple(reader.track_names)
        self.summary = PoseSummary(*names, animal_count, 2 + has_depth, frame_count, reader.is_dense, fps)

    def index_instances(self, individuals: tuple[str, ...] = ()) -> Int[np.ndarray, "frame animal"]:
        """Return each animal's instance in each frame, or -1. `individuals` gives the animals' order."""
        return assign_animals(
            self._frames,
            self._tracks,
            self._centres,
            self.summary.track_names,
            individuals,
            self.summary.frame_count,
        )

    def read_points(self, instances: Int[np.ndarray, "*shape"]) -> Float[np.ndarray, "*shape point channel"]:
        """Return `instances`. Unreliable points have NaN coordinates; missing ones also confidence 0."""
        points = self._read_instances(instances)
        is_missing = np.isnan(points[..., : self.summary.dimension_count]).any(axis=-1)
        points[..., 2] = points[..., 2] if self.summary.dimension_count == 3 else 0
        points[..., -1] = np.where(is_missing, 0, np.nan_to_num(points[..., -1], nan=1).clip(max=1))
        points[is_missing | (points[..., -1] < self._min_confidence), :-1] = np.nan
        return points

    def sample_instances(self) -> Int[np.ndarray, " sample"]:
        """Return instances of evenly spaced frames, which do not depend on the order of the file's rows."""
        frames = np.unique(self._frames)
        step = math.ceil(len(self._frames) / _SAMPLE_COUNT)
        return np.flatnonzero(np.isin(self._frames, frames[::step]))

    @cached_property
    def _min_confidence(self) -> float:
        confidences = self._read_instances(self.sample_instances())[:, : self._part_count, -1]
        confidences = confidences[np.isfinite(confidences)].clip(max=1)
        return _RELATIVE_CONFIDENCE * float(np.quantile(confidences, 0.9)) if confidences.size else 0.0

    def _read_instances(self, instances: Int[np.ndarray, "*shape"]) -> np.ndarray:
        # Each call unmaps the file again, so that its pages do not accumulate in resident memory.
        stored = np.memmap(self._file, "f4", "r", shape=(len(self._frames), *self._point_shape))
        return np.where(instances[..., None, None] < 0, np.float32("nan"), stored[instances])


def load_tracks(path: Path) -> PoseTracks:
    """Read the pose file `path`, or raise `InputError`. The last files are cached until they change."""
    return _load_tracks(path, _get_file_version(path))


def summarize_tracks(path: Path) -> PoseSummary:
    """Return `load_tracks(path).summary`, from a cache that holds a whole dataset."""
    return _summarize_tracks(path, _get_file_version(path))


def has_pose_header(path: Path) -> bool:
    """Return whether `path` starts as a pose file does, or is an HDF5 file that cannot be opened."""
    is_table = path.suffix.lower() in TABLE_SUFFIXES
    with suppress(InputError), _translate_errors(path):
        if is_table:
            return read_table_head(path) is not None
        with _open_hdf5(path) as file:
            return "pred_points" in file or "node_names" in file or bool(deeplabcut.find_dataframe(file))
    return not is_table


def _get_file_version(path: Path) -> tuple[int, ...]:
    check_file_size(path, limits.POSE_FILE_BYTES)
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


@lru_cache(2)
def _load_tracks(path: Path, file_version: tuple[int, ...]) -> PoseTracks:
    with _translate_errors(path), _open_reader(path) as reader:
        check_limit(path, len(reader.parts), limits.POSE_PARTS, "body parts")
        return PoseTracks(path, reader)


@lru_cache(2**16)
def _summarize_tracks(path: Path, file_version: tuple[int, ...]) -> PoseSummary:
    return _load_tracks(path, file_version).summary


@contextmanager
def _open_reader(path: Path) -> Iterator[PoseReader]:
    if not path.stat().st_size:
        raise InputError(f"{path} is empty")
    if path.suffix.lower() in TABLE_SUFFIXES:
        if not (head := read_table_head(path)):
            raise InputError(f"{path} has neither DeepLabCut's header (scorer) nor SLEAP's (frame_idx)")
        yield (deeplabcut.open_deeplabcut_csv if head.is_deeplabcut else sleap.open_sleap_csv)(path, head)
        return
    with _open_hdf5(path) as file:
        if "pred_points" in file:
            yield sleap.open_sleap_project(path, file)
        elif "node_names" in file:
            yield sleap.open_sleap_analysis(path, file)
        elif group := deeplabcut.find_dataframe(file):
            yield deeplabcut.open_deeplabcut_hdf5(path, group)
        else:
            raise InputError(f"{path} is an HDF5 file, but not one of DeepLabCut or SLEAP")


def _open_hdf5(path: Path) -> "h5py.File":
    return import_extra_module("h5py", "pose").File(path, "r")


@contextmanager
def _translate_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RuntimeError, csv.Error) as error:
        raise InputError(f"{path} cannot be read as a pose file: {str(error)[:150]}") from None
