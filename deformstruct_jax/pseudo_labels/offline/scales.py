"""Unsupervised length estimates for rare actions, whose point spacing says nothing about their length."""

import math
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int

from deformstruct_jax.batching.sequences import TrainingSequence
from deformstruct_jax.pseudo_labels.offline.embedding import Embedding, compute_prefix_sums

_MIN_GAP_LENGTH = 64
_MAX_POINTS_PER_CLASS = 32
_SHIFT_COUNT = 4
"""Window positions per window width."""
_REFERENCE_COUNT, _MIN_REFERENCE_COUNT = 12, 4
"""Reference positions on each side of a point, one window width apart."""
_MIN_CLASS_Z_SCORE, _MIN_POOLED_Z_SCORE = 4.0, 3.0
"""The per-class threshold is higher because that test is repeated for each class."""
_MIN_LOG_RATIO, _LOG_RATIO_TOLERANCE, _MIN_DEVIATION = 0.3, 0.4, 0.1


def estimate_action_lengths(
    sequences: Sequence[TrainingSequence], embeddings: Sequence[Embedding], class_count: int
) -> Float[np.ndarray, " class"]:
    """Return the window width at which each class's points are outliers in centre-surround contrast.

    Only points next to a gap of more than `_MIN_GAP_LENGTH` snippets are used. Classes that are not
    significant alone are tested again together. The result is infinite where no width is significant.
    """
    sequence_indices = np.repeat(np.arange(len(sequences)), [len(sequence.times) for sequence in sequences])
    times = np.concatenate([sequence.times for sequence in sequences])
    labels = np.concatenate([sequence.labels for sequence in sequences])
    is_isolated = np.concatenate([_compute_max_gaps(sequence) > _MIN_GAP_LENGTH for sequence in sequences])
    lengths = np.full(class_count, np.inf)
    if not is_isolated.any():
        return lengths
    class_points = [
        np.flatnonzero(is_isolated & (labels == label)) for label in np.unique(labels[is_isolated])
    ]
    sample = np.concatenate(
        [points[:: math.ceil(len(points) / _MAX_POINTS_PER_CLASS)] for points in class_points]
    )
    sequence_indices, times, labels = sequence_indices[sample], times[sample], labels[sample]

    # A width above an eighth of the sequence leaves too few reference windows.
    widths = 2 ** np.arange(max(sequence.length // 8 for sequence in sequences).bit_length())
    log_contrasts = np.zeros((len(times), len(widths), 2 * _REFERENCE_COUNT + 1))
    for index in np.unique(sequence_indices).tolist():
        sums = compute_prefix_sums(embeddings[index].values)
        for point in np.flatnonzero(sequence_indices == index):
            log_contrasts[point] = _compute_log_contrasts(sums, int(times[point]), widths)
    for label in np.unique(labels):
        lengths[label] = _select_width(log_contrasts[labels == label], widths, _MIN_CLASS_Z_SCORE)
    if (is_unresolved := np.isinf(lengths[labels])).any():
        lengths[labels[is_unresolved]] = _select_width(
            log_contrasts[is_unresolved], widths, _MIN_POOLED_Z_SCORE
        )
    return lengths


def _compute_max_gaps(sequence: TrainingSequence) -> Float[np.ndarray, " point"]:
    """Return the longer of the two gaps next to each point."""
    gaps = np.diff(sequence.times, prepend=0, append=sequence.length)
    return np.maximum(gaps[:-1], gaps[1:])


def _compute_log_contrasts(
    sums: Float[np.ndarray, "time+1 component"], row: int, widths: Int[np.ndarray, " width"]
) -> Float[np.ndarray, "width position"]:
    """Return the highest contrast of a window that contains `row` + k·width, for |k| ≤ `_REFERENCE_COUNT`.

    Contrast is the squared distance from a window's mean to the mean of the two adjacent windows, divided
    by its expectation under white noise. It is NaN outside the sequence. `sums` are prefix sums.
    """
    shift, max_offset = _SHIFT_COUNT, (_REFERENCE_COUNT + 2) * _SHIFT_COUNT
    offsets = np.arange(1 - max_offset, max_offset + 1) * widths[:, None] / shift
    edges = np.ceil(row + offsets).astype(int).clip(0, len(sums) - 1)

    def sum_windows(cumulative: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        centre = cumulative[:, 2 * shift : -shift] - cumulative[:, shift : -2 * shift]
        surround = cumulative[:, 3 * shift :] - cumulative[:, : -3 * shift] - centre
        return centre.astype("f4"), surround.astype("f4")

    (centre, surround), (centre_count, surround_count) = sum_windows(sums[edges]), sum_windows(edges)
    with np.errstate(divide="ignore", invalid="ignore"):
        difference = centre / centre_count[..., None] - surround / surround_count[..., None]
        contrasts = np.vecdot(difference, difference) / (1 / centre_count + 1 / surround_count)
    return np.log(np.fmax.reduce(contrasts.reshape(len(widths), -1, shift), axis=2) + 1e-6)


def _select_width(
    log_contrasts: Float[np.ndarray, "point width position"],
    widths: Int[np.ndarray, " width"],
    min_z_score: float,
) -> float:
    """Return the largest significant width whose contrast is near the maximum, or infinity."""
    # The positions next to the point are excluded, since their surrounds contain the action.
    references = np.delete(log_contrasts, _REFERENCE_COUNT + np.array([-1, 0, 1]), axis=2)
    is_testable = np.isfinite(references).sum(axis=2) >= _MIN_REFERENCE_COUNT
    log_ratios = {}
    for index in np.flatnonzero(is_testable.any(axis=0)):
        points = np.flatnonzero(is_testable[:, index])
        baseline = np.nanmean(references[points, index], axis=1)
        log_ratio = np.mean(log_contrasts[points, index, _REFERENCE_COUNT] - baseline)
        deviation = np.nanstd(references[points, index] - baseline[:, None])
        z_score = log_ratio * math.sqrt(len(points)) / math.hypot(deviation, _MIN_DEVIATION)
        if z_score > min_z_score and log_ratio > _MIN_LOG_RATIO:
            log_ratios[widths[index]] = log_ratio
    threshold = max(log_ratios.values(), default=0) - _LOG_RATIO_TOLERANCE
    return max((width for width, log_ratio in log_ratios.items() if log_ratio > threshold), default=math.inf)
