"""Optimal transport under out-of-fold class probabilities, with distances in units of action length."""

from functools import partial
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int
from scipy.special import softmax

from deformstruct_jax.core.segments import get_width
from deformstruct_jax.model.compilation import INFERENCE_OPTIONS
from deformstruct_jax.model.layout import pad_to_bucket
from deformstruct_jax.pseudo_labels.offline.labeller import (
    Labeller,
    Spans,
    accumulate_boundaries,
    compute_class_means,
    exclude_negatives,
    measure_point_distances,
)
from deformstruct_jax.pseudo_labels.transport import Plan, Problem, solve_transport

_NOVELTY_WEIGHT = 0.4
_BACKGROUND_OFFSET = -0.3
_CAPACITY_RELAXATION = 0.5
"""OTT's τ for the suppliers: 1 would enforce the capacities, and 0 would ignore them."""
_MIN_CAPACITY, _MIN_EXTENT = 0.5, 0.25


class TransportLabeller(Labeller):
    """Each snippet has three suppliers: the previous point, the next point and its gap's background.

    Suppliers are numbered over all sequences, points first and then gaps.
    """

    frequency_exponent, ratio_floor = 1.0, 0.6

    def initialise_estimates(self, max_initial_lengths: Float[np.ndarray, " class"]) -> None:
        distances = np.minimum(measure_point_distances(self.sequences), max_initial_lengths[self.labels])
        self.class_lengths = self._compute_geometric_means(distances)
        for index in range(len(self.sequences)):
            self.add_point_targets(index, self.class_lengths)
        self._point_offsets = np.cumsum([0, *(len(sequence.times) for sequence in self.sequences)])
        self._row_offsets = np.cumsum([0, *(sequence.length for sequence in self.sequences)])
        novelty = np.concatenate([embedding.novelty[:-1] for embedding in self.embeddings])
        steps = np.exp(_NOVELTY_WEIGHT * novelty)
        self._path_lengths = np.cumsum(steps / steps.mean())
        """A time axis on which feature changes are long, so that boundaries tend to fall on them."""

    def run_round(self) -> Spans:
        self.classifier.fit()
        bias = self.estimate_background_bias() + _BACKGROUND_OFFSET
        problems = [self._build_problem(index, bias) for index in range(len(self.sequences))]
        self.suppliers, costs = map(np.concatenate, zip(*problems, strict=True))
        self.plan = self._solve_problem(costs)
        after, before = (self._sum_supply(self.plan.shares * is_side) for is_side in np.eye(3)[:2])
        spans = []
        for index, sequence in enumerate(self.sequences):
            points, edges = slice(*self._point_offsets[index : index + 2]), np.ceil(sequence.times - 0.5)
            starts = np.minimum(edges - before[points], sequence.times - _MIN_EXTENT)
            ends = np.maximum(edges + after[points], sequence.times + _MIN_EXTENT)
            spans.append(sequence.apply_intervals(np.stack([starts, ends], axis=1).clip(0, sequence.length)))
            shape = (sequence.length, self.class_count + 1)
            coverage = accumulate_boundaries(np.array([[1, -1]]), spans[-1], sequence.labels, shape)
            coverage[:, -1] = np.maximum(1 - coverage.sum(axis=1), 0)
            self.classifier.add_targets(index, coverage)
        self.class_lengths = self._compute_geometric_means(get_width(np.concatenate(spans)))
        return [distinct[indices] for distinct, indices in zip(spans, self.span_indices, strict=True)]

    def get_sequence_plan(self, index: int) -> "SequencePlan":
        """Return the last round's plan for sequence `index`."""
        rows = slice(*self._row_offsets[index : index + 2])
        given_points = np.searchsorted(
            self.span_indices[index], self.suppliers[rows] - self._point_offsets[index]
        )
        suppliers = np.where(self.suppliers[rows] < len(self.labels), given_points, -1)
        background = self.classifier.predict_sequence(index)[:, -1]
        return SequencePlan(suppliers, self.plan.shares[rows], background, bool(self.plan.converged))

    def _build_problem(
        self, index: int, background_bias: float
    ) -> tuple[Int[np.ndarray, "time 3"], Float[np.ndarray, "time 3"]]:
        """Return the suppliers of sequence `index`, and C = 1 − p(supplier's class) + λ_OT·d.

        p is normalised over the three suppliers. d is the path length from the point, in halves of its
        class's length, and 1 for the background.
        """
        sequence, rows = self.sequences[index], np.arange(self.sequences[index].length)
        gaps = np.searchsorted(sequence.times, rows + 0.5)
        points = np.stack([gaps - 1, gaps, np.full_like(gaps, -1)], axis=1)
        is_point = (points >= 0) & (points < len(sequence.times))
        is_valid, points = is_point | [False, False, True], np.where(is_point, points, -1)
        labels = np.r_[sequence.labels, -1][points]

        log_ratios = self.predict_log_ratios(index, background_bias)
        exclude_negatives(log_ratios, sequence)
        probabilities = softmax(np.where(is_valid, log_ratios[rows[:, None], labels], -np.inf), axis=1)
        path = self._path_lengths[self._row_offsets[index] + rows]
        origins = path[np.append(sequence.times.astype(int), 0)[points]]
        distances = np.where(is_point, 2 * np.abs(path[:, None] - origins) / self.class_lengths[labels], 1)
        costs = np.where(is_valid, 1 - probabilities + self.config.distance_weight * distances, np.inf)

        background = len(self.labels) + self._point_offsets[index] + index + gaps
        return np.where(is_point, self._point_offsets[index] + points, background[:, None]), costs

    def _solve_problem(self, costs: Float[np.ndarray, "row 3"]) -> Plan:
        """A supplier's capacity is the mass that prefers it; for points, averaged over their class."""
        capacities = self._sum_supply(softmax(-costs / self.config.epsilon, axis=1)).clip(_MIN_CAPACITY)
        point_count = len(self.labels)
        capacities[:point_count] = self._compute_geometric_means(capacities[:point_count])[self.labels]
        # Padding rows are served by one extra supplier, so they do not affect the others.
        suppliers = pad_to_bucket(self.suppliers.astype("i4"), 1024, len(capacities))
        capacities = np.append(capacities, len(suppliers) - len(costs)).astype("f4")
        problem = Problem(
            suppliers, pad_to_bucket(costs.astype("f4"), 1024, 0), pad_to_bucket(capacities, 1024, 0)
        )
        plan = _solve_unbalanced(problem, self.config.epsilon, self.config.iterations)
        return Plan(np.asarray(plan.shares)[: len(costs)], plan.converged)

    def _sum_supply(self, shares: Float[np.ndarray, "row 3"]) -> Float[np.ndarray, " supplier"]:
        supplier_count = 2 * len(self.labels) + len(self.sequences)
        return np.bincount(self.suppliers.ravel(), shares.ravel(), supplier_count)

    def _compute_geometric_means(self, lengths: Float[np.ndarray, " point"]) -> Float[np.ndarray, " class"]:
        return np.exp(compute_class_means(np.log(lengths), self.labels, self.class_count, prior_count=1))


class SequencePlan(NamedTuple):
    suppliers: Int[np.ndarray, "time choice"]
    """Indices into the sequence's points; −1 is the background."""
    shares: Float[np.ndarray, "time choice"]
    background: Float[np.ndarray, " time"]
    """The classifier's probability of background."""
    converged: bool


@partial(jax.jit, static_argnames=("epsilon", "iterations"), compiler_options=INFERENCE_OPTIONS)
def _solve_unbalanced(problem: Problem, epsilon: float, iterations: int) -> Plan:
    return solve_transport(problem, epsilon, iterations, relaxation=_CAPACITY_RELAXATION)
