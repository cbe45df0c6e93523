"""Turns the tracks of one file into one feature vector per snippet, a block of frames at a time."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Float

from deformstruct_jax.features.pose import geometry
from deformstruct_jax.features.pose.tracks import PoseTracks

HISTORY_LENGTH = 8
"""Snippets in the mean that accompanies each snippet. People who score a recording live react late."""
_MAX_GAP_SNIPPETS, _MAX_GAP_FRAMES = 10, 128
_TIME_UNIT_SNIPPETS = 10
_BLOCK_VALUE_COUNT = 2**20
_MEAN_BLOCK_COUNT = 8
_PART_BUDGET, _PAIR_BUDGET, _LANDMARK_BUDGET = 96, 128, 64
"""Each is divided among the views, which bounds the width."""


@dataclass(frozen=True)
class FeatureLayout:
    """Which descriptors form a feature vector. A view is one animal's descriptors, or a statistic of all."""

    parts: tuple[str, ...]
    landmarks: tuple[str, ...]
    individuals: tuple[str, ...]
    """The animals that have a view of their own."""
    is_pooled: bool
    """Whether the minimum and maximum over the animals are views, and without `individuals` the mean too."""

    @property
    def view_count(self) -> int:
        return max(len(self.individuals), 1) + 2 * self.is_pooled

    @cached_property
    def used_parts(self) -> list[str]:
        indices = geometry.select_evenly(len(self.parts), _PART_BUDGET // self.view_count)
        return [self.parts[index] for index in indices]

    @cached_property
    def used_landmarks(self) -> list[str]:
        indices = geometry.select_evenly(len(self.landmarks), _LANDMARK_BUDGET // self.view_count)
        return [self.landmarks[index] for index in indices]

    @cached_property
    def skeleton(self) -> geometry.Skeleton:
        return geometry.build_skeleton(self.used_parts, _PAIR_BUDGET // self.view_count)

    def compute_group_widths(self) -> tuple[int, ...]:
        """Return the widths of `describe_frames`, once for the snippet and once for its history."""
        points = np.zeros((1, len(self.individuals) or 1, len(self.used_parts), 4), "f4")
        groups = self.describe_frames(points, np.zeros((1, len(self.used_landmarks), 3), "f4"), 1, 1.0)
        return 2 * tuple(group.shape[1] for group in groups)

    def describe_frames(
        self,
        points: Float[np.ndarray, "frame animal part channel"],
        landmarks: Float[np.ndarray, "frame landmark 3"],
        radius: int,
        frame_duration: float,
    ) -> list[Float[np.ndarray, "frame feature"]]:
        """Return the groups posture, motion, and where they apply, interaction and landmarks."""
        bodies = geometry.locate_bodies(points[..., :3], self.skeleton, radius, frame_duration)
        groups = [
            geometry.describe_posture(bodies, self.skeleton, points[..., 3]),
            geometry.describe_motion(bodies, radius, frame_duration),
        ]
        if len(self.individuals) != 1:
            groups.append(geometry.describe_interaction(bodies))
        if self.landmarks:
            groups.append(geometry.describe_landmarks(bodies, landmarks))
        return list(map(self._join_views, groups))

    def _join_views(self, descriptors: geometry.Descriptors) -> Float[np.ndarray, "frame feature"]:
        views = descriptors if self.individuals else geometry.compute_finite_mean(descriptors, axis=1)
        extremes = [function.reduce(descriptors, axis=1) for function in (np.fmin, np.fmax) if self.is_pooled]
        return np.hstack([views.reshape(len(views), -1), *extremes])


def compute_pose_features(
    tracks: PoseTracks, layout: FeatureLayout, frame_edges: Float[np.ndarray, " frame+1"]
) -> Iterator[Float[np.ndarray, "snippet feature"]]:
    """Yield one row per snippet up to the last of `frame_edges`, which are the frames' bounds in snippets.

    Short gaps are interpolated. A descriptor that is still missing takes its mean over the recording.
    """
    summary, frame_count = tracks.summary, len(frame_edges) - 1
    index = tracks.index_instances(layout.individuals)[:frame_count]
    index = np.pad(index, ((0, frame_count - len(index)), (0, 0)), constant_values=-1)
    parts = [summary.parts.index(name) for name in layout.used_parts]
    landmarks = [len(summary.parts) + summary.landmarks.index(name) for name in layout.used_landmarks]
    body_radius = geometry.measure_body_radius(tracks.read_points(tracks.sample_instances())[:, parts, :3])
    frames_per_snippet = frame_count / float(frame_edges[-1] - frame_edges[0])
    max_gap = min(math.ceil(_MAX_GAP_SNIPPETS * frames_per_snippet - 0.1), _MAX_GAP_FRAMES)
    radius = min(max(round(2 / 3 * frames_per_snippet), 1), _MAX_GAP_FRAMES)
    frame_duration, margin = 1 / (frames_per_snippet * _TIME_UNIT_SNIPPETS), max_gap + radius + 1
    values_per_animal = len(parts) ** 2 + index.shape[1] + len(summary.parts) + len(summary.landmarks) + 64
    block_length = max(_BLOCK_VALUE_COUNT // (index.shape[1] * values_per_animal), margin)

    def describe_block(start: int) -> Float[np.ndarray, "frame feature"]:
        first = max(start - margin, 0)
        points = tracks.read_points(index[first : start + block_length + margin])
        points[..., :3] = geometry.interpolate_gaps(points[..., :3], max_gap) / body_radius
        positions = geometry.compute_finite_mean(points[:, :, landmarks, :3], axis=1)
        groups = layout.describe_frames(points[:, :, parts], positions, radius, frame_duration)
        return np.hstack(groups)[start - first : start - first + block_length]

    starts = range(0, frame_count, block_length)
    sampled_starts = [starts[number] for number in geometry.select_evenly(len(starts), _MEAN_BLOCK_COUNT)]
    sampled_blocks = {start: describe_block(start) for start in sampled_starts}
    means = np.nan_to_num(geometry.compute_finite_mean(np.vstack([*sampled_blocks.values()]), axis=0))
    blocks = (
        sampled_blocks.pop(start) if start in sampled_blocks else describe_block(start) for start in starts
    )
    yield from _append_history(average_frames((np.where(np.isnan(b), means, b) for b in blocks), frame_edges))


def average_frames(
    blocks: Iterable[Float[np.ndarray, "frame feature"]], frame_edges: Float[np.ndarray, " frame+1"]
) -> Iterator[Float[np.ndarray, "snippet feature"]]:
    """Yield each snippet's mean of the frames, weighted by their overlap. The first frame extends to 0."""
    frame_edges = np.maximum(frame_edges, 0)
    frame_edges[0] = 0
    snippet_edges = np.minimum(np.arange(math.ceil(round(frame_edges[-1], 6)) + 1), frame_edges[-1])
    first_frame, snippet, remainder = 0, 0, np.zeros(1)
    for block in blocks:
        edges = frame_edges[first_frame : first_frame + len(block) + 1]
        integrals = remainder + np.cumsum(np.diff(edges)[:, None] * block, axis=0)
        stop = int(np.searchsorted(snippet_edges, edges[-1], "right"))
        first_frame, remainder = first_frame + len(block), integrals[-1]
        previous = np.zeros((1, block.shape[1]))
        for start in range(snippet + 1, stop, len(block)):
            ends = snippet_edges[start : min(start + len(block), stop)]
            frames = (np.searchsorted(edges, ends) - 1).clip(min=0)
            totals = integrals[frames] - (edges[frames + 1] - ends)[:, None] * block[frames]
            lengths = np.diff(ends, prepend=snippet_edges[start - 1])
            yield (np.diff(totals, axis=0, prepend=previous) / lengths[:, None]).astype("f4")
            previous = totals[-1:]
        snippet, remainder = stop - 1, remainder - previous[0]


def _append_history(batches: Iterable[np.ndarray]) -> Iterator[Float[np.ndarray, "snippet feature"]]:
    history = None
    for batch in batches:
        rows = np.vstack(
            [np.repeat(batch[:1], HISTORY_LENGTH, axis=0) if history is None else history, batch]
        )
        past = sum(rows[offset : offset + len(batch)] for offset in range(HISTORY_LENGTH)) / HISTORY_LENGTH
        history = rows[-HISTORY_LENGTH:]
        yield np.hstack([batch, past])
