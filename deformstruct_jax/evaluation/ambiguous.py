"""Segments that a benchmark labels as neither action nor background."""

import math
from pathlib import Path

from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.text import normalize_text, read_text
from deformstruct_jax.core.types import Segment, Timelines


def read_ambiguous_segments(path: Path) -> Timelines:
    """Read lines of `video start end` in seconds, as in THUMOS14's Ambiguous_test.txt."""
    ambiguous: Timelines = {}
    for line_number, line in enumerate(map(normalize_text, read_text(path).splitlines()), start=1):
        if not line:
            continue
        try:
            video, start, end = line.rsplit(maxsplit=2)
            if not 0 <= float(start) <= float(end) < math.inf:
                raise ValueError
        except ValueError:
            raise InputError(f"{path}, line {line_number}: expected `video start end`, in seconds") from None
        ambiguous.setdefault(video, []).append(Segment(float(start), float(end), "ambiguous"))
    return ambiguous


def drop_ambiguous_detections(predictions: Timelines, ambiguous: Timelines) -> Timelines:
    """Return `predictions` without the detections that overlap `ambiguous`, as HR-Pro scores THUMOS14.

    Overlap is tested in integer seconds: detection times are truncated, and ambiguous times are rounded.
    """

    def has_overlap(detection: Segment, segment: Segment) -> bool:
        return max(int(detection.start), round(segment.start)) < min(int(detection.end), round(segment.end))

    return {
        video: [
            detection
            for detection in detections
            if not any(has_overlap(detection, segment) for segment in ambiguous.get(video, ()))
        ]
        for video, detections in predictions.items()
    }
