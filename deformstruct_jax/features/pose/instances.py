"""What every pose reader produces: instances, each of which is one animal in one frame."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from deformstruct_jax.core import limits
from deformstruct_jax.core.errors import InputError

CHUNK_VALUE_COUNT = 2**20
UNTRACKED = -1
CHANNELS = ("x", "y", "z", "confidence")
"""The last axis of an array of points. A missing value is NaN, as is z in two dimensions."""


class InstanceChunk(NamedTuple):
    frames: Float[np.ndarray, " instance"]
    """Frame numbers in any order, not yet validated."""
    tracks: Int[np.ndarray, " instance"]
    """Indices into `PoseReader.track_names`, or `UNTRACKED`."""
    points: Float[np.ndarray, "instance part channel"]
    landmarks: Float[np.ndarray, "instance landmark channel"] | None = None
    """The points of the instance's frame that belong to no animal."""


class PoseReader(NamedTuple):
    """The header of a pose file, and an iterator over its instances."""

    parts: tuple[str, ...]
    track_names: list[str]
    """It may grow until `chunks` is exhausted."""
    chunks: Iterator[InstanceChunk]
    landmarks: tuple[str, ...] = ()
    is_dense: bool = False
    """Whether the file lists every frame, even those without animals."""
    frame_count: int = 0
    """The length of the tracked video, or 0 if the header does not give it."""
    fps: float | None = None


def check_limit(path: Path, count: float, limit: int, noun: str) -> None:
    if count > limit:
        raise InputError(f"{path} has {count:,.0f} {noun}; the limit is {limit:,}")


def check_shape(path: Path, frame_count: float, track_count: int, part_count: int) -> None:
    """Raise `InputError` if a dense array of this shape exceeds a limit."""
    check_limit(path, frame_count, limits.POSE_INSTANCES, "frames")
    check_limit(path, part_count, limits.POSE_PARTS, "body parts")
    check_limit(path, frame_count * track_count * part_count, limits.POSE_POINTS, "points")


def flatten_frames(
    frames: Float[np.ndarray, " frame"],
    points: Float[np.ndarray, "frame track part channel"],
    landmarks: Float[np.ndarray, "frame landmark channel"] | None = None,
) -> InstanceChunk:
    """Return one instance for each frame and track."""
    track_count = points.shape[1]
    return InstanceChunk(
        np.repeat(frames, track_count),
        np.tile(np.arange(track_count), len(frames)),
        points.reshape(-1, *points.shape[2:]),
        None if landmarks is None else np.repeat(landmarks, track_count, axis=0),
    )


def gather_columns(
    values: Float[np.ndarray, "row column"], indices: Int[np.ndarray, "*shape"]
) -> Float[np.ndarray, "row *shape"]:
    """Return the columns `indices` of `values`. The index -1 gives NaN."""
    return np.pad(values, ((0, 0), (0, 1)), constant_values=np.nan)[:, indices]
