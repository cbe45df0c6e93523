"""Per-frame descriptors of poses, which are invariant to translation and rotation of the scene.

Lengths are in body radii. A descriptor is NaN where a point that it needs is missing.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

_FRONT_PATTERN = re.compile(r"nose|snout|head|beak|rostr", re.IGNORECASE)
_REAR_PATTERN = re.compile(r"tail|abdomen|hip|pelvis|rump", re.IGNORECASE)
_MIN_LENGTH = 0.2
"""Shorter distances and axes are dominated by tracking noise."""

type Points = Float[np.ndarray, "frame animal part 3"]
type Vectors = Float[np.ndarray, "frame animal 3"]
type Descriptors = Float[np.ndarray, "frame animal descriptor"]


class Skeleton(NamedTuple):
    """Indices of body parts. The heading points from the mean of `rear` to that of `front`."""

    front: list[int]
    rear: list[int]
    pairs: Int[np.ndarray, "2 pair"]


class Bodies(NamedTuple):
    points: Points
    centre: Vectors
    front: Vectors
    heading: Vectors
    """Of unit length, unless the body axis is nearly invisible."""
    velocity: Points


def build_skeleton(parts: Sequence[str], max_pair_count: int) -> Skeleton:
    """Find the body's ends by name. Otherwise the first part is the front, and the other parts the rear."""
    front = [index for index, name in enumerate(parts) if _FRONT_PATTERN.search(name)]
    rear = [index for index, name in enumerate(parts) if _REAR_PATTERN.search(name) and index not in front]
    front = front or [next((index for index in range(len(parts)) if index not in rear), 0)]
    rear = rear or [index for index in range(len(parts)) if index not in front] or front
    pairs = np.stack(np.triu_indices(len(parts), 1))
    return Skeleton(front, rear, pairs[:, select_evenly(pairs.shape[1], max_pair_count)])


def select_evenly(count: int, max_count: int) -> Int[np.ndarray, " index"]:
    return np.linspace(0, count - 1, min(count, max_count)).round().astype(int)


def compute_finite_mean(values: np.ndarray, axis: int | tuple[int, ...]) -> np.ndarray:
    """Return `np.nanmean`, without its warning for a slice of only NaN."""
    is_finite = np.isfinite(values)
    with np.errstate(invalid="ignore"):
        return np.where(is_finite, values, 0).sum(axis) / is_finite.sum(axis, dtype=values.dtype)


def measure_body_radius(points: Float[np.ndarray, "instance part 3"]) -> float:
    """Return the median RMS distance of body parts from their centre.

    For a single body part, a tenth of the RMS distance from its mean position takes that role.
    """
    centres = compute_finite_mean(points, axis=1)
    radii = np.sqrt(compute_finite_mean(_compute_norm(points - centres[:, None]) ** 2, axis=1))
    if (radii > 0).any():
        return float(np.median(radii[radii > 0]))
    offsets = _compute_norm(centres - compute_finite_mean(centres, axis=0))
    return float(np.nan_to_num(np.sqrt(compute_finite_mean(offsets**2, axis=0)))) / 10 or 1.0


def interpolate_gaps(points: Float[np.ndarray, "frame *point 3"], max_gap: int) -> np.ndarray:
    """Return `points` with runs of at most `max_gap` missing frames interpolated linearly."""
    series = points.reshape(len(points), -1, 3).copy()
    is_missing, frames = np.isnan(series[..., 0]), np.arange(len(points))[:, None]
    before = np.maximum.accumulate(np.where(is_missing, -max_gap - 2, frames))
    after = np.minimum.accumulate(np.where(is_missing, len(points) + max_gap + 1, frames)[::-1])[::-1]
    rows, columns = np.nonzero(is_missing & (after - before <= max_gap + 1))
    before, after = before[rows, columns], after[rows, columns]
    weights = ((rows - before) / (after - before))[:, None]
    series[rows, columns] = (1 - weights) * series[before, columns] + weights * series[after, columns]
    return series.reshape(points.shape)


def differentiate_frames(values: np.ndarray, radius: int, frame_duration: float) -> np.ndarray:
    """Return the central difference over ±`radius` frames, which is one-sided at both ends."""
    frames = np.arange(len(values))
    after, before = np.minimum(frames + radius, len(values) - 1), np.maximum(frames - radius, 0)
    durations = np.maximum(after - before, 1).astype(values.dtype) * frame_duration
    return (values[after] - values[before]) / durations.reshape(-1, *[1] * (values.ndim - 1))


def locate_bodies(points: Points, skeleton: Skeleton, radius: int, frame_duration: float) -> Bodies:
    front, rear = (compute_finite_mean(points[:, :, indices], axis=2) for indices in skeleton[:2])
    velocity = differentiate_frames(points, radius, frame_duration)
    return Bodies(
        points, compute_finite_mean(points, axis=2), front, _normalize_vectors(front - rear), velocity
    )


def describe_posture(
    bodies: Bodies, skeleton: Skeleton, confidences: Float[np.ndarray, "frame animal part"]
) -> Descriptors:
    """Return distances between body parts, their coordinates in the body's frame, and their confidences."""
    first, second = (bodies.points[:, :, indices] for indices in skeleton.pairs)
    distances = np.log(_compute_norm(first - second) + _MIN_LENGTH)
    return _join_descriptors(distances, *map(np.arcsinh, _compute_body_coordinates(bodies)), confidences)


def describe_motion(bodies: Bodies, radius: int, frame_duration: float) -> Descriptors:
    """Return each part's speed, also within the body's frame, and the body's locomotion and turning."""
    velocity = compute_finite_mean(bodies.velocity, axis=2)
    forward, lateral = _project_vectors(velocity, bodies.heading)
    _, turning = _project_vectors(
        differentiate_frames(bodies.heading, radius, frame_duration), bodies.heading
    )
    coordinates = np.stack(_compute_body_coordinates(bodies), axis=-1)
    limb_speeds = _compute_norm(differentiate_frames(coordinates, 1, frame_duration))
    locomotion = _join_descriptors(forward, lateral, np.abs(lateral), turning, np.abs(turning))
    return np.arcsinh(_join_descriptors(_compute_norm(bodies.velocity), limb_speeds, locomotion))


def describe_interaction(bodies: Bodies) -> Descriptors:
    """Return each animal's contact with its nearest neighbour, and its orientation and approach to it."""
    distances = _compute_norm(bodies.centre[:, :, None] - bodies.centre[:, None])
    distances = np.where(np.isnan(distances) | np.eye(distances.shape[1], dtype=bool), np.inf, distances)
    rows, nearest = np.arange(len(distances))[:, None], distances.argmin(axis=2)
    other = Bodies(*(values[rows, nearest] for values in bodies))
    part_distances = _compute_norm(bodies.points[:, :, :, None] - other.points[:, :, None])
    part_distances = np.fmin.reduce(part_distances, axis=3)
    gap = np.fmin.reduce(part_distances, axis=2)
    direction = _normalize_vectors(other.centre - bodies.centre)
    orientation = _join_descriptors(
        np.vecdot(bodies.heading, direction),
        np.vecdot(bodies.heading, other.heading),
        np.arcsinh(np.vecdot(compute_finite_mean(bodies.velocity, axis=2), direction)),
    )
    descriptors = _join_descriptors(
        _compute_proximity(part_distances),
        _compute_proximity(_compute_norm(other.points - bodies.front[:, :, None])),
        np.log(gap + _MIN_LENGTH),
        orientation,
        orientation * _compute_proximity(gap / 2)[..., None],
    )
    return np.where(np.isfinite(distances).any(axis=2)[..., None], descriptors, np.nan)


def describe_landmarks(bodies: Bodies, landmarks: Float[np.ndarray, "frame landmark 3"]) -> Descriptors:
    """Return each animal's contact with each landmark, and its distance and orientation to it."""
    offsets = landmarks[:, None] - bodies.centre[:, :, None]
    return _join_descriptors(
        _compute_proximity(_compute_norm(landmarks[:, None] - bodies.front[:, :, None])),
        np.log(_compute_norm(offsets) + _MIN_LENGTH),
        np.vecdot(_normalize_vectors(offsets), bodies.heading[:, :, None]),
    )


def _compute_body_coordinates(bodies: Bodies) -> tuple[np.ndarray, np.ndarray]:
    return _project_vectors(bodies.points - bodies.centre[:, :, None], bodies.heading[:, :, None])


def _project_vectors(vectors: np.ndarray, heading: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the component along `heading`, and the signed one across it in the plane of x and y."""
    return (vectors * heading).sum(-1), heading[..., 0] * vectors[..., 1] - heading[..., 1] * vectors[..., 0]


def _compute_norm(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("...i,...i->...", vectors, vectors))


def _normalize_vectors(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.hypot(_compute_norm(vectors), _MIN_LENGTH)[..., None]


def _compute_proximity(distances: np.ndarray) -> np.ndarray:
    """Return 1 at contact, falling to 0 within a few body radii."""
    return 1 / (1 + distances**2)


def _join_descriptors(*descriptors: np.ndarray) -> Descriptors:
    return np.concatenate([np.atleast_3d(values) for values in descriptors], axis=2)
