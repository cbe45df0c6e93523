"""Pseudo-labels by optimal transport: points and background seeds supply labels to the other snippets."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from deformstruct_jax.config import LabelConfig
from deformstruct_jax.model.indexing import sum_rows
from deformstruct_jax.model.layout import AnyArray
from deformstruct_jax.pseudo_labels.evidence import (
    Evidence,
    Labels,
    marked_after,
    marked_before,
    runs_around_points,
)

_MAX_VIDEO_ERROR = 0.05
"""The fraction of a video's mass that may miss the capacities."""


class Problem(NamedTuple):
    suppliers: Int[AnyArray, "row choice"]
    """Each row's candidate suppliers. Supplier rows and padding rows have only themselves."""
    costs: Float[AnyArray, "row choice"]
    """Infinite for invalid candidates."""
    capacities: Float[AnyArray, " supplier"]


class Plan(NamedTuple):
    shares: Float[AnyArray, "row choice"]
    """The fraction of each row's unit mass that each candidate supplies."""
    converged: Bool[Array, ""]


def build_transport_problem(
    evidence: Evidence, seeds: Bool[Array, " row"], distance_weight: float, confined: bool = True
) -> tuple[Problem, Int[Array, " row"]]:
    """Build the costs C[i, j] = |p_i(y_i) − p_j(y_i)| + λ·|t_i − t_j| / T, with λ = `distance_weight`.

    If `confined`, a row's candidates are the adjacent supplier on each side. A supplier's capacity is the
    number of rows for which it has the minimum cost, with t_i moved to the centroid of its initial rows.
    The second result is that minimum-cost supplier of each row.
    """
    rows, first, clicked = evidence.rows, evidence.first, evidence.clicked
    is_supplier = seeds | (clicked >= 0) | (first < 0)
    if confined:
        candidates = jnp.stack([marked_before(is_supplier), marked_after(is_supplier)], axis=1)
        is_candidate, is_own_row = jnp.array(True), jnp.array([True, False])
    else:
        candidates, is_candidate, is_own_row = rows, is_supplier, jnp.eye(len(rows), dtype=bool)
    is_valid = (
        is_candidate & (candidates >= first[:, None]) & (candidates < (first + evidence.length)[:, None])
    )
    is_valid = jnp.where(is_supplier[:, None], is_own_row, is_valid)
    suppliers = jnp.where(is_valid, candidates, rows[:, None])
    label = clicked[suppliers]  # −1 indexes the background class
    semantic_costs = jnp.abs(
        evidence.probabilities[suppliers, label] - evidence.probabilities[rows[:, None], label]
    )

    def compute_costs(positions: Float[Array, " row"]) -> Float[Array, "row choice"]:
        distance = jnp.abs(positions[suppliers] - rows[:, None]) / jnp.maximum(evidence.length, 1)[:, None]
        return jnp.where(is_valid, semantic_costs + distance_weight * distance, jnp.inf)

    costs = compute_costs(rows)
    assignment = suppliers[rows, costs.argmin(axis=1)]
    centroids = sum_rows(1.0 * rows, assignment, len(rows)) / jnp.maximum(
        jnp.bincount(assignment, length=len(rows)), 1
    )
    nearest = suppliers[rows, compute_costs(centroids).argmin(axis=1)]
    return Problem(suppliers, costs, 1.0 * jnp.bincount(nearest, length=len(rows))), nearest


def solve_transport(
    problem: Problem, epsilon: float, iterations: int, tolerance: float = 5e-3, relaxation: float = 1.0
) -> Plan:
    """Run Sinkhorn until the marginal error is at most `tolerance`, or for `iterations` iterations.

    A `relaxation` below 1 penalises deviations from the capacities and does not enforce them.
    """
    # OTT takes seconds to import, and only this generator needs it.
    from ott.geometry.geometry import Geometry
    from ott.problems.linear.linear_problem import LinearProblem
    from ott.solvers.linear.sinkhorn import Sinkhorn

    from deformstruct_jax.pseudo_labels.banded import BandedGeometry

    costs, suppliers = problem.costs, problem.suppliers
    row_count, is_banded = len(costs), costs.shape[1] < len(costs)
    # An unconfined problem is dense, where products with the kernel are much faster than the log domain.
    geometry = (
        BandedGeometry(costs, suppliers, len(problem.capacities), epsilon)
        if is_banded
        else Geometry(costs.T, epsilon=epsilon)
    )
    solver = Sinkhorn(lse_mode=is_banded, threshold=tolerance, max_iterations=iterations)
    result = solver(
        LinearProblem(
            geometry, problem.capacities / row_count, jnp.full(row_count, 1 / row_count), tau_a=relaxation
        )
    )
    return Plan(jax.nn.softmax((result.f[suppliers] - costs) / epsilon), jnp.asarray(result.converged))


def generate_by_transport(
    evidence: Evidence, seeds: Bool[Array, " row"], config: LabelConfig, confined: bool = True
) -> Labels:
    """Assign each snippet to its largest supplier, or to its cheapest if its video has not converged."""
    problem, nearest = build_transport_problem(evidence, seeds, config.distance_weight, confined)
    plan = solve_transport(problem, config.epsilon, config.iterations)
    assignment = problem.suppliers[evidence.rows, plan.shares.argmax(axis=1)]
    supply = sum_rows(plan.shares.ravel(), problem.suppliers.ravel(), len(assignment))
    errors = evidence.sum_by_video(jnp.abs(supply - problem.capacities), evidence.rows)
    is_converged = (errors <= _MAX_VIDEO_ERROR * evidence.length) | (evidence.first < 0)
    assignment = jnp.where(is_converged, assignment, nearest)
    return evidence.labels(*runs_around_points(assignment, evidence), is_converged.all())
