"""The chain's learned priors: action lengths, gap lengths, and the position of a click in its action."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from deformstruct_jax.batching.sequences import TrainingSequence
from deformstruct_jax.pseudo_labels.offline.labeller import compute_class_means, measure_point_distances

SPREADS = (0.03, 0.1, 0.23)
"""Candidate standard deviations of a click around the action's centre, as fractions of its length."""
_OUTLIER_PROBABILITY = 0.03


class Priors(NamedTuple):
    log_length: Float[np.ndarray, "2 class"]
    """Location and scale of each class's log length."""
    log_gap: tuple[float, float]
    """Location and scale of log(1 + length) of the background between two actions."""
    adjacency: float
    """The probability that an action starts where the previous one ends."""
    spread: float
    """One of `SPREADS`."""


class Moments(NamedTuple):
    """The sufficient statistics of one sequence's posterior, for `update_priors`."""

    labels: Int[np.ndarray, " point"]
    log_length: Float[np.ndarray, "2 point"]
    """The expectations of the log length and of its square."""
    gaps: Float[np.ndarray, " 4"]
    """The count of consecutive pairs; of non-adjacent pairs; their sums of log(1 + gap) and of its square."""


def initialize_priors(
    sequences: Sequence[TrainingSequence], max_lengths: Float[np.ndarray, " class"]
) -> Priors:
    """Take an action's length to be the distance to the nearest other point, up to `max_lengths`."""
    labels = np.concatenate([sequence.labels for sequence in sequences])
    log_distances = np.log(measure_point_distances(sequences))
    log_lengths = np.minimum(log_distances, np.log(max_lengths)[labels])
    location = compute_class_means(log_lengths, labels, len(max_lengths), prior_count=0.1)
    log_length = np.stack([location, np.full_like(location, 0.8)])
    return Priors(log_length, log_gap=(np.median(log_distances), 1.5), adjacency=0.4, spread=SPREADS[-1])


def update_priors(priors: Priors, moments: Sequence[Moments]) -> Priors:
    """Re-estimate all of `priors` but `spread` from `moments`."""
    labels = np.concatenate([sequence.labels for sequence in moments])
    log_length = np.concatenate([sequence.log_length for sequence in moments], axis=1)
    priors = priors._replace(log_length=estimate_log_lengths(labels, log_length, priors.log_length.shape[1]))
    pair_count, gap_count, gap_sum, gap_square_sum = np.sum([sequence.gaps for sequence in moments], axis=0)
    if gap_count < 1:
        return priors
    gap_mean = gap_sum / gap_count
    log_gap = gap_mean, math.sqrt(max(gap_square_sum / gap_count - gap_mean**2, 0.3))
    # Weak features do not separate adjacent actions from short gaps, so an unbounded estimate tends to 1.
    return priors._replace(log_gap=log_gap, adjacency=float(np.clip(1 - gap_count / pair_count, 0.05, 0.4)))


def estimate_log_lengths(
    labels: Int[np.ndarray, " point"], moments: Float[np.ndarray, "2 point"], class_count: int
) -> Float[np.ndarray, "2 class"]:
    """Return each class's location and scale from the expected log length of each point, and its square."""
    mean, mean_square = moments
    location = compute_class_means(mean, labels, class_count, prior_count=1)
    squared_errors = mean_square - 2 * mean * location[labels] + location[labels] ** 2
    variance = compute_class_means(squared_errors, labels, class_count, prior_count=5)
    return np.stack([location, np.sqrt(variance.clip(0.03))])


def compute_student_log_density(
    x: np.ndarray, location: np.ndarray | float, scale: np.ndarray | float
) -> np.ndarray:
    """Return the log density of Student's t with 4 degrees of freedom; its tails allow outlying lengths."""
    location, scale = np.asarray(location, "f4"), np.asarray(scale, "f4")
    return -2.5 * np.log1p(((x - location) / scale) ** 2 / 4) - np.log(scale * 8 / 3)


def compute_click_log_density(offset: np.ndarray, cell_variance: np.ndarray, spread: float) -> np.ndarray:
    """Return the log density of `offset` in [−0.5, 0.5]: a truncated Gaussian mixed with a uniform.

    `cell_variance` is the discretisation variance of the action's centre, added to `spread`².
    """
    variance, truncated_mass = spread**2 + cell_variance, math.erf(0.5 / spread / math.sqrt(2))
    gaussian = np.exp(-(offset**2) / (2 * variance)) / np.sqrt(2 * math.pi * variance)
    return np.log(_OUTLIER_PROBABILITY + (1 - _OUTLIER_PROBABILITY) / truncated_mass * gaussian)
