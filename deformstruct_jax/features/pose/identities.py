"""Assigns instances to a fixed number of animals, since a tracker may split one animal into many tracks."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from jaxtyping import Float, Int

from deformstruct_jax.features.pose.instances import UNTRACKED

_MIN_FRAME_FRACTION, _MIN_FRAGMENT_FRACTION = 0.02, 0.25
"""Further instances in fewer frames are false detections. The second applies if tracks are not animals."""
_UNSEEN_DISTANCE = 1e12


def count_animals(frames: Int[np.ndarray, " instance"], track_count: int) -> int:
    """Return the number of simultaneous instances, ignoring rare extra ones."""
    counts = np.unique(frames, return_counts=True)[1]
    quantiles = np.quantile(counts, [1 - _MIN_FRAME_FRACTION, 1 - _MIN_FRAGMENT_FRACTION], method="higher")
    return int(quantiles[0] if quantiles[0] == track_count else quantiles[1])


def assign_animals(
    frames: Int[np.ndarray, " instance"],
    tracks: Int[np.ndarray, " instance"],
    centres: Float[np.ndarray, "instance 2"],
    track_names: Sequence[str],
    individuals: Sequence[str],
    frame_count: int,
) -> Int[np.ndarray, "frame animal"]:
    """Return the instance of each animal in each frame, or -1.

    There is one animal for each of `individuals`, or else `count_animals`. A track that has an animal's name,
    or else one of the longest tracks that overlap in time, defines it. Other instances continue the nearest
    animal that their frame lacks.
    """
    from scipy.optimize import linear_sum_assignment

    animal_count = len(individuals) or count_animals(frames, len(track_names))
    main_tracks = _select_main_tracks(frames, tracks, track_names, individuals, animal_count)
    index = np.full((frame_count, animal_count), -1, "i4")
    for animal, track in enumerate(main_tracks):
        if track != UNTRACKED:
            instances = np.flatnonzero(tracks == track)
            index[frames[instances], animal] = instances
    is_pending = np.ones(len(frames), bool)
    is_pending[index[index >= 0]] = False
    pending = np.flatnonzero(is_pending & (index < 0).any(axis=1)[frames])
    pending = pending[np.argsort(frames[pending], kind="stable")]
    edges = np.flatnonzero(np.diff(frames[pending], prepend=-1, append=frame_count))
    last_instances, previous_frame = np.full(animal_count, -1), 0
    for instances in (pending[start:stop] for start, stop in pairwise(edges)):
        frame = frames[instances[0]]
        if frame > previous_frame:
            recent = index[previous_frame:frame][::-1]
            latest = recent[(recent >= 0).argmax(axis=0), np.arange(animal_count)]
            last_instances, previous_frame = np.where(latest >= 0, latest, last_instances), frame
        animals = np.flatnonzero(index[frame] < 0)
        last = last_instances[animals]
        costs = np.linalg.norm(centres[instances, None] - centres[last], axis=-1).astype(float)
        costs[(tracks[instances, None] == tracks[last]) & (tracks[last] != UNTRACKED)] = -_UNSEEN_DISTANCE
        costs[:, last < 0] = _UNSEEN_DISTANCE
        rows, columns = linear_sum_assignment(costs)
        index[frame, animals[columns]] = instances[rows]
    return index


def _select_main_tracks(
    frames: Int[np.ndarray, " instance"],
    tracks: Int[np.ndarray, " instance"],
    track_names: Sequence[str],
    individuals: Sequence[str],
    animal_count: int,
) -> list[int]:
    """Return one track for each animal, or `UNTRACKED`."""
    named = [track_names.index(name) if name in track_names else UNTRACKED for name in individuals]
    main_tracks = named or [UNTRACKED] * animal_count
    if len(track_names) <= animal_count:
        others = list(range(len(track_names)))
    else:
        # Tracks that never share a frame may be one animal, so all come from the frames that have the most.
        is_tracked = tracks != UNTRACKED
        lengths = np.bincount(tracks[is_tracked], minlength=len(track_names))
        totals = np.bincount(frames[is_tracked], lengths[tracks[is_tracked]], minlength=1)
        visible = np.unique(tracks[is_tracked & (frames == totals.argmax())])
        others = sorted(visible[np.argsort(-lengths[visible], kind="stable")][:animal_count].tolist())
    remaining = (track for track in others if track not in named)
    return [next(remaining, UNTRACKED) if track == UNTRACKED else track for track in main_tracks]
