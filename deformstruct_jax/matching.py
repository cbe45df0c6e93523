"""Assignment problems. The device enumerates small ones, and one callback to SciPy solves all the others."""

import math
from collections.abc import Mapping
from itertools import pairwise, permutations
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Bool, Float, Int

from deformstruct_jax.core.vectors import split_vector

_FORBIDDEN_COST = 1e7
_MAX_COST = 1e4
_MAX_ENUMERATED_COUNT = 512


class AssignmentProblem(NamedTuple):
    """A batch of cost matrices. Each is dense, or lists only the cheapest columns of every row."""

    costs: Float[Any, "batch row candidate"]
    columns: Int[Any, "batch row candidate"] | None = None
    """The column of each cost; None if `costs` is dense."""
    groups: Int[Any, " row"] | None = None
    """With `columns`: only adjacent rows with equal values compete for a column. −1 marks padding."""


def build_problem(
    costs: Float[Array, "batch row column"], allowed: Bool[Array, "#batch #row #column"]
) -> AssignmentProblem:
    """Mask `costs` by `allowed`.

    Non-finite costs become 0, so that a diverged step reaches the training loop's check and does not
    raise inside the solver.
    """
    finite = jnp.nan_to_num(jax.lax.stop_gradient(costs), nan=0.0, posinf=0.0, neginf=0.0)
    return AssignmentProblem(jnp.where(allowed, jnp.clip(finite, -_MAX_COST, _MAX_COST), _FORBIDDEN_COST))


def prune_problem(
    problem: AssignmentProblem, groups: Int[Array, " row"], max_group_size: int
) -> AssignmentProblem:
    """Keep each row's `max_group_size` cheapest columns, which shrinks the transfer to the host.

    The optimum is unchanged, because a row's competitors can occupy at most `max_group_size` − 1 of them.
    """
    negated, columns = jax.lax.top_k(-problem.costs, min(max_group_size, problem.costs.shape[-1]))
    return AssignmentProblem(-negated, columns, groups)


def solve_assignments(problems: Mapping[str, AssignmentProblem]) -> dict[str, Int[Array, "batch row"]]:
    """Return each row's column in the cheapest maximum-cardinality matching, or −1 if it is unmatched."""
    if all(map(_is_enumerable, problems.values())):
        return {name: _enumerate_assignments(problem.costs) for name, problem in problems.items()}
    # Each operand of a callback is a separate device-to-host copy, so all are packed in one float32 vector.
    leaves, tree = jax.tree.flatten(list(problems.values()))
    leaf_shapes = [leaf.shape for leaf in leaves]
    result_shapes = [problem.costs.shape[:2] for problem in problems.values()]

    def solve_on_host(operand: Float[Array, " value"]) -> Int[np.ndarray, " result"]:
        on_host = jax.tree.unflatten(tree, split_vector(np.asarray(operand), leaf_shapes))
        return np.concatenate([_solve_problem(problem).ravel() for problem in on_host])

    result = jax.ShapeDtypeStruct((sum(batch * rows for batch, rows in result_shapes),), jnp.int32)
    columns = jax.pure_callback(solve_on_host, result, ravel_pytree(leaves)[0], vmap_method="sequential")
    return dict(zip(problems, split_vector(columns, result_shapes), strict=True))


def _is_enumerable(problem: AssignmentProblem) -> bool:
    _, row_count, column_count = problem.costs.shape
    return problem.columns is None and 0 < math.perm(column_count, row_count) <= _MAX_ENUMERATED_COUNT


def _enumerate_assignments(costs: Float[Array, "batch row column"]) -> Int[Array, "batch row"]:
    """Compare all assignments, first by their number of forbidden pairs and then by their cost."""
    batch_size, row_count, column_count = costs.shape
    assignments = np.array(list(permutations(range(column_count), row_count)), "i4")
    indicators = np.eye(column_count, dtype="f4")[assignments].reshape(len(assignments), -1).T
    is_forbidden = costs >= _FORBIDDEN_COST
    terms = jnp.stack([is_forbidden, jnp.where(is_forbidden, 0, costs)]).reshape(2 * batch_size, -1)
    forbidden_counts, totals = jnp.split(jnp.matmul(terms, indicators, precision="highest"), 2)
    is_maximal = forbidden_counts == forbidden_counts.min(axis=1, keepdims=True)
    columns = jnp.asarray(assignments)[jnp.where(is_maximal, totals, jnp.inf).argmin(axis=1)]
    return jnp.where(jnp.take_along_axis(is_forbidden, columns[..., None], axis=2)[..., 0], -1, columns)


def _solve_problem(problem: AssignmentProblem) -> Int[np.ndarray, "batch row"]:
    from scipy.optimize import linear_sum_assignment

    costs, columns, groups = problem
    matched = np.full(costs.shape[:2], -1, np.int32)
    if columns is None or groups is None:
        for index in np.flatnonzero(costs.min(axis=(1, 2)) < _FORBIDDEN_COST).tolist():
            rows, assigned_columns = linear_sum_assignment(costs[index])
            matched[index, rows] = assigned_columns
        is_allowed = np.take_along_axis(costs, matched[..., None], axis=2)[..., 0] < _FORBIDDEN_COST
        return np.where(is_allowed, matched, -1)
    for start, stop in pairwise([0, *(np.flatnonzero(np.diff(groups)) + 1), len(groups)]):
        if groups[start] >= 0:
            # The matrices of a batch share their candidate columns, so one dense block serves them all.
            distinct, inverse = np.unique(columns[:, start:stop], return_inverse=True)
            block = np.full((len(costs), stop - start, len(distinct)), _FORBIDDEN_COST)
            np.put_along_axis(block, inverse, costs[:, start:stop], axis=2)
            matched[:, start:stop] = np.r_[distinct, -1][_solve_problem(AssignmentProblem(block))]
    return matched
