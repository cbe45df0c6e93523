"""The semi-Markov chain of one sequence: start₁ < point₁ < end₁ ≤ start₂ < point₂ < end₂ …

A boundary's state is a cell of a `BoundaryGrid`, so the cost of inference is linear in the number of points.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from deformstruct_jax.config import LabelConfig
from deformstruct_jax.pseudo_labels.offline.embedding import Embedding, compute_prefix_sums
from deformstruct_jax.pseudo_labels.offline.labeller import (
    EXCLUSION_PENALTY,
    accumulate_boundaries,
    split_positions,
)
from deformstruct_jax.pseudo_labels.posterior.grid import CELL_COUNT, BoundaryGrid
from deformstruct_jax.pseudo_labels.posterior.priors import (
    Moments,
    Priors,
    compute_click_log_density,
    compute_student_log_density,
)

_LOG_ZERO = -1e30

type Transitions = Float[np.ndarray, "link cell cell"]


class Posterior(NamedTuple):
    spans: Float[np.ndarray, "point 2"]
    """The median start and end."""
    coverage: Float[np.ndarray, "time class+1"]
    """The expected fraction of each snippet that each class covers. The last class is background."""
    boundary_mass: Float[np.ndarray, "gap cell"]
    """The expected number of starts and ends in each cell."""
    moments: Moments
    log_evidence: float


def compute_marginals(
    initial: Float[np.ndarray, " cell"], links: Transitions, final: Float[np.ndarray, " cell"]
) -> tuple[Transitions, float]:
    """Run forward-backward on log potentials; return each link's joint posterior and the log normaliser."""
    forward, backward = np.empty((2, len(links) + 1, len(initial)))
    forward[0], backward[-1] = initial, final
    for link in range(len(links)):
        forward[link + 1] = _compute_logsumexp(forward[link, :, None] + links[link], axis=0)
        backward[-link - 2] = _compute_logsumexp(links[-link - 1] + backward[-link - 1], axis=1)
    log_normaliser = float(_compute_logsumexp(forward[-1] + final, axis=0))
    return np.exp(forward[:-1, :, None] - log_normaliser + links + backward[1:, None]), log_normaliser


def infer_posterior(
    grid: BoundaryGrid,
    labels: Int[np.ndarray, " point"],
    emission: Float[np.ndarray, "time class+1"],
    embedding: Embedding,
    priors: Priors,
    config: LabelConfig,
    given_spans: Float[np.ndarray, "point 2"] | None = None,
) -> Posterior:
    """`emission` is each snippet's log-likelihood under each class; the last class is background.

    A row of `given_spans` that is not NaN confines that action's boundaries to the nearest cells.
    """
    given_spans = np.full((len(labels), 2), np.nan) if given_spans is None else given_spans
    length, times, (centres, sizes) = len(emission), grid.gap_edges[1:-1], grid.compute_cells()
    starts, ends, cells = centres[:-1], centres[1:], np.arange(CELL_COUNT)
    action_length = (ends[:, None] - starts[:, :, None]).astype("f4").clip(1e-2)
    gap_length = (ends[:-1, None] - ends[:-1, :, None]).astype("f4").clip(0)
    log_length, log_gap = np.log(action_length), np.log1p(gap_length)
    change = config.change_weight * np.interp(centres, np.arange(length + 1), embedding.novelty)
    boundary = change + np.log(sizes)
    score_sums = compute_prefix_sums(emission - emission[:, -1:])
    centred_values = embedding.values - embedding.values.mean(axis=0, dtype="f4")
    feature_sums = _interpolate_sums(compute_prefix_sums(centred_values), centres)

    offset = (times[:, None] - starts).astype("f4")[..., None] / action_length - 0.5
    cell_variance = (sizes[:-1, :, None] ** 2 + sizes[1:, None] ** 2) / (4 * action_length) ** 2
    action = compute_student_log_density(log_length, *priors.log_length[:, labels, None, None]) - log_length
    is_click = np.isnan(given_spans[:, :1, None])
    action += is_click * (compute_click_log_density(offset, cell_variance, priors.spread) - log_length)
    action += config.homogeneity * _compute_homogeneity(feature_sums[:-1], feature_sums[1:], action_length)
    start_scores = boundary[:-1] - _interpolate_sums(score_sums, starts, labels)
    end_scores = boundary[1:] + _interpolate_sums(score_sums, ends, labels)
    for scores, positions, given in (
        (start_scores, starts, given_spans[:, :1]),
        (end_scores, ends, given_spans[:, 1:]),
    ):
        distances = np.nan_to_num(np.abs(positions - given))
        scores -= EXCLUSION_PENALTY * (distances - distances.min(axis=1, keepdims=True)).clip(max=50)

    gap = np.log1p(-priors.adjacency) + compute_student_log_density(log_gap, *priors.log_gap) - log_gap
    gap += config.homogeneity * _compute_homogeneity(feature_sums[1:-1], feature_sums[1:-1], gap_length)
    gap[:, cells[:, None] > cells] = _LOG_ZERO
    # Adjacent actions share one boundary: count its cell size once, and its change score 1.5 times.
    gap[:, cells, cells] = np.log(priors.adjacency) - boundary[1:-1] + change[1:-1] / 2

    links = np.empty((2 * len(times) - 1, CELL_COUNT, CELL_COUNT))
    links[::2], links[1::2] = action + start_scores[:, :, None] + end_scores[:, None], gap
    outer_lengths = np.stack([starts[0], length - ends[-1]])
    initial, final = config.homogeneity * np.sum(feature_sums[[0, -1]] ** 2, axis=-1) / (outer_lengths + 2)
    joint, log_evidence = compute_marginals(initial, links, final)

    action_mass, gap_mass = joint[::2], joint[1::2] * (cells[:, None] < cells)
    start_mass, end_mass = action_mass.sum(axis=2), action_mass.sum(axis=1)
    moments = Moments(
        labels,
        np.stack([np.sum(action_mass * log_length**power, axis=(1, 2)) for power in (1, 2)]),
        np.array([len(gap_mass), *(np.sum(gap_mass * log_gap**power) for power in (0, 1, 2))]),
    )
    coverage = accumulate_boundaries(
        np.hstack([start_mass, -end_mass]), np.hstack([starts, ends]), labels, emission.shape
    )
    coverage[:, -1] = 1 - coverage.sum(axis=1)
    spans = np.stack(
        [_compute_median(start_mass, starts, sizes[:-1]), _compute_median(end_mass, ends, sizes[1:])], axis=1
    )
    boundary_mass = np.zeros(centres.shape)
    boundary_mass[:-1] += start_mass
    boundary_mass[1:] += end_mass
    return Posterior(spans.clip(0, length), coverage.clip(0, 1), boundary_mass, moments, log_evidence)


def _compute_logsumexp(x: np.ndarray, axis: int) -> np.ndarray:
    """SciPy's logsumexp takes ten times as long on arrays this small."""
    maximum = x.max(axis=axis, keepdims=True)
    return np.log(np.exp(x - maximum).sum(axis=axis)) + maximum.squeeze(axis)


def _interpolate_sums(
    sums: Float[np.ndarray, "time+1 channel"],
    positions: Float[np.ndarray, "gap cell"],
    channels: Int[np.ndarray, " gap"] | None = None,
) -> np.ndarray:
    """Interpolate prefix `sums` at `positions`: all channels, or one of `channels` per gap."""
    indices, fractions = split_positions(positions, len(sums) - 1)
    if channels is None:
        lower = sums[indices]
        return lower + fractions[..., None] * (sums[indices + 1] - lower)
    return (1 - fractions) * sums[indices, channels[:, None]] + fractions * sums[
        indices + 1, channels[:, None]
    ]


def _compute_homogeneity(
    start_sums: Float[np.ndarray, "link cell component"],
    end_sums: Float[np.ndarray, "link cell component"],
    length: Transitions,
) -> Transitions:
    """Return |Σx|² / (`length` + 2) for each (start, end): the variance explained by the interval's mean."""
    a, b = start_sums - end_sums[:, :1], end_sums - end_sums[:, :1]
    # In float32 this expansion cancels catastrophically for a short interval inside a long gap.
    squared_norms = np.vecdot(a, a)[:, :, None] + np.vecdot(b, b)[:, None] - 2 * (a @ b.mT)
    return squared_norms.astype("f4") / (length + 2)


def _compute_median(
    mass: Float[np.ndarray, "point cell"],
    centres: Float[np.ndarray, "point cell"],
    sizes: Float[np.ndarray, "point cell"],
) -> Float[np.ndarray, " point"]:
    """Return the median position, with each cell's `mass` uniform over the cell."""
    cumulative = np.cumsum(mass, axis=1)
    index = np.arange(len(mass)), np.argmax(cumulative >= 0.5, axis=1)
    return centres[index] + sizes[index] * (0.5 - (cumulative[index] - 0.5) / mass[index])
