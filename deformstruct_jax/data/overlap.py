"""Partitioning the classes so that only classes of different groups overlap in time."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

import numpy as np

from deformstruct_jax.core.segments import find_overlapping_segments
from deformstruct_jax.core.subjects import split_class_name
from deformstruct_jax.core.types import TrainingSet

_MIN_COVERED_FRACTION = 0.5
"""Two instances overlap if this fraction of the shorter one is inside the other."""
_MIN_OVERLAPPING_FRACTION = 0.1
"""Two classes overlap if this fraction of the instances of either does."""


def find_overlap_groups(
    data: TrainingSet, label_groups: Sequence[Collection[str]]
) -> tuple[tuple[str, ...], ...]:
    """Return `TrainingSet.overlap_groups`, from the user's `label_groups` and from `data.intervals`.

    The classes outside `label_groups` are coloured greedily, in order of frequency.
    """
    explicit = [
        [name for name in data.classes if split_class_name(name)[1] in labels] for labels in label_groups
    ]
    assigned = {name for group in explicit for name in group}
    counts = Counter(point.label for point in data.points)
    conflicts = _find_overlapping_classes(data, counts)
    groups: list[list[str]] = [[]]
    for name in sorted(counts.keys() - assigned, key=lambda name: (-counts[name], name)):
        if (group := next((group for group in groups if conflicts[name].isdisjoint(group)), None)) is None:
            groups.append(group := [])
        group.append(name)
    return tuple(tuple(sorted(group)) for group in explicit + groups[1:] if group)


def _find_overlapping_classes(data: TrainingSet, counts: Counter[str]) -> dict[str, set[str]]:
    """Return the classes of the same subject that each class overlaps. A click is an interval of length 0."""
    conflicts: dict[str, set[str]] = defaultdict(set)
    if not data.intervals:
        return conflicts
    intervals = {interval.point: (interval.start, interval.end) for interval in data.intervals}
    spans = np.array([intervals.get(point, (point.time, point.time)) for point in data.points])
    keys = [(point.video, split_class_name(point.label)[0]) for point in data.points]
    key_indices = {key: index for index, key in enumerate(dict.fromkeys(keys))}
    a, b = find_overlapping_segments(spans, np.array([key_indices[key] for key in keys]))
    widths = spans[:, 1] - spans[:, 0]
    intersections = np.minimum(spans[a, 1], spans[b, 1]) - np.maximum(spans[a, 0], spans[b, 0])
    is_covered = intersections >= _MIN_COVERED_FRACTION * np.minimum(widths[a], widths[b])
    pair_counts = Counter(
        frozenset([data.points[first].label, data.points[second].label])
        for first, second in zip(a[is_covered].tolist(), b[is_covered].tolist(), strict=True)
    )
    for pair, pair_count in pair_counts.items():
        if pair_count >= _MIN_OVERLAPPING_FRACTION * min(counts[name] for name in pair):
            for name in pair:
                conflicts[name] |= pair
    return conflicts
