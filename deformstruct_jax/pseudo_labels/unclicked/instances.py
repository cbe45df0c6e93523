"""Reduces a posterior over segments to one span for each action."""

import numpy as np
from jaxtyping import Float, Int

from deformstruct_jax.batching.sequences import Candidates

MIN_CANDIDATE_PROBABILITY = 0.05


def compute_median_span(
    spans: Int[np.ndarray, "segment 2"], probabilities: Float[np.ndarray, " segment"]
) -> Float[np.ndarray, " 2"]:
    """Return the median start and end, with the mass of each edge uniform over one row."""
    medians = []
    for edges in spans.T:
        cumulative = np.append(0, np.cumsum(np.bincount(edges - edges.min(), probabilities)))
        medians.append(edges.min() - 0.5 + np.interp(cumulative[-1] / 2, cumulative, range(len(cumulative))))
    return np.array(medians)


def cluster_segments(
    spans: Int[np.ndarray, "segment 2"],
    labels: Int[np.ndarray, " segment"],
    probabilities: Float[np.ndarray, " segment"],
) -> Candidates:
    """Merge the segments of a class that cover its most probable row, repeatedly.

    Such segments exclude each other, so the sum of their probabilities is that of the action.
    """
    rows = []
    for label in np.flatnonzero(np.bincount(labels, probabilities) >= MIN_CANDIDATE_PROBABILITY):
        remaining, mass = spans[labels == label], probabilities[labels == label]
        while len(mass):
            coverage = np.cumsum(np.bincount(remaining.ravel(), np.outer(mass, [1, -1]).ravel()))
            peak = coverage.argmax()
            if coverage[peak] < MIN_CANDIDATE_PROBABILITY:
                break
            covers = (remaining[:, 0] <= peak) & (peak < remaining[:, 1])
            rows.append(
                (*compute_median_span(remaining[covers], mass[covers]), label, min(coverage[peak], 1))
            )
            remaining, mass = remaining[~covers], mass[~covers]
    return Candidates.from_array(np.array(rows).reshape(-1, 4))
