"""Segment arithmetic. A segment is (start, end) on the last axis; NumPy and JAX arrays both work."""

from typing import Any, TypeVar

import numpy as np
from jaxtyping import Float, Int

Spans = TypeVar("Spans", bound=Any)

_EPSILON = 1e-9


def compute_tiou[Spans: Any](a: Spans, b: Spans) -> Spans:
    """Temporal intersection over union, broadcast over the leading axes."""
    xp = a.__array_namespace__()
    intersection = xp.maximum(xp.minimum(a[..., 1], b[..., 1]) - xp.maximum(a[..., 0], b[..., 0]), 0)
    union = (a[..., 1] - a[..., 0]) + (b[..., 1] - b[..., 0]) - intersection
    return intersection / xp.maximum(union, _EPSILON)


def compute_distance_iou[Spans: Any](a: Spans, b: Spans) -> Spans:
    """tIoU − (distance between centres / enclosing length)², which has a gradient for disjoint segments."""
    xp = a.__array_namespace__()
    hull = xp.maximum(a[..., 1], b[..., 1]) - xp.minimum(a[..., 0], b[..., 0])
    return compute_tiou(a, b) - ((get_centre(a) - get_centre(b)) / xp.maximum(hull, _EPSILON)) ** 2


def get_centre[Spans: Any](spans: Spans) -> Spans:
    return (spans[..., 0] + spans[..., 1]) / 2


def get_width[Spans: Any](spans: Spans) -> Spans:
    return spans[..., 1] - spans[..., 0]


def make_spans[Spans: Any](centres: Spans, widths: Spans) -> Spans:
    return centres.__array_namespace__().stack([centres - widths / 2, centres + widths / 2], axis=-1)


def find_overlapping_segments(
    spans: Float[np.ndarray, "segment 2"], groups: Int[np.ndarray, " segment"]
) -> tuple[Int[np.ndarray, " pair"], Int[np.ndarray, " pair"]]:
    """Return each pair of overlapping segments with equal `groups` once, using a sweep line."""
    separated = spans + groups[:, None] * (np.ptp(spans) + 1)
    order = np.argsort(separated[:, 0], kind="stable")
    overlap_counts = np.maximum(
        np.searchsorted(separated[order, 0], separated[order, 1]) - np.arange(len(order)) - 1, 0
    )
    left = np.repeat(np.arange(len(order)), overlap_counts)
    right = (
        left
        + 1
        + np.arange(len(left))
        - np.repeat(np.cumsum(overlap_counts) - overlap_counts, overlap_counts)
    )
    return order[left], order[right]


def apply_soft_nms(
    spans: Float[np.ndarray, "segment 2"],
    scores: Float[np.ndarray, " segment"],
    labels: Int[np.ndarray, " segment"],
    sigma: float,
) -> Float[np.ndarray, " segment"]:
    """Gaussian soft-NMS within each class: the best remaining segment scales others by exp(−tIoU² / σ)."""
    a, b = find_overlapping_segments(spans, labels)
    a, b = np.concatenate([a, b]), np.concatenate([b, a])
    decay, scores = np.exp(-(compute_tiou(spans[a], spans[b]) ** 2) / sigma), scores.astype(float)
    # A segment that outscores all pending overlaps is final, so one iteration finalises many.
    while len(a):
        is_dominated = np.zeros(len(scores), bool)
        is_dominated[b[(scores[a] > scores[b]) | ((scores[a] == scores[b]) & (a < b))]] = True
        np.multiply.at(scores, b[~is_dominated[a]], decay[~is_dominated[a]])
        is_pending = is_dominated[a] & is_dominated[b]
        a, b, decay = a[is_pending], b[is_pending], decay[is_pending]
    return scores
