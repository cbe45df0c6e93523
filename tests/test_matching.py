from itertools import permutations

import chex
import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment

from deformstruct_jax.matching import build_problem, prune_problem, solve_assignments


def solve_by_enumeration(costs, allowed):
    """Return (−matched row count, total cost) of the best matching."""
    row_count, column_count = costs.shape
    options = []
    for order in permutations(range(max(row_count, column_count)), row_count):
        pairs = [(r, c) for r, c in enumerate(order) if c < column_count and allowed[r, c]]
        options.append((-len(pairs), sum(costs[pair] for pair in pairs)))
    return min(options)


class TestSolveAssignments(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True)
    def test_dense_problems_match_enumeration(self):
        """The last shape has more rows than columns, which sends all three to the host."""
        self.check_dense_problems([(3, 6), (4, 4), (5, 3)])

    @chex.variants(with_jit=True)
    def test_problems_solved_on_device_match_enumeration(self):
        self.check_dense_problems([(3, 8), (4, 4)])

    def check_dense_problems(self, shapes):
        random = np.random.default_rng(0)
        inputs = {
            str(shape): (random.normal(size=(25, *shape)).astype("f4"), random.random((25, *shape)) < 0.6)
            for shape in shapes
        }
        inputs["(4, 4)"][1][0] = False
        problems = {name: build_problem(*arrays) for name, arrays in inputs.items()}
        for name, solutions in self.variant(solve_assignments)(problems).items():
            for costs, allowed, columns in zip(*inputs[name], np.asarray(solutions), strict=True):
                rows = np.flatnonzero(columns >= 0)
                assert len(set(columns[rows])) == len(rows) and allowed[rows, columns[rows]].all()
                actual = (-len(rows), costs[rows, columns[rows]].sum())
                assert actual == pytest.approx(solve_by_enumeration(costs, allowed), abs=1e-5)

    @chex.variants(with_jit=True, without_jit=True)
    def test_pruning_preserves_optimum_when_rows_prefer_same_columns(self):
        random = np.random.default_rng(0)
        groups, column_groups = np.repeat([0, 7, 9, -1], [5, 2, 4, 3]), np.repeat([0, 7, 9], [30, 20, 2])
        costs = (random.normal(size=(20, 1, 52)) + 0.1 * random.normal(size=(20, 14, 52))).astype("f4")
        allowed = groups[:, None] == column_groups
        problem = prune_problem(build_problem(costs, allowed), groups, max_group_size=5)
        solutions = self.variant(solve_assignments)({"pruned": problem})["pruned"]
        chex.assert_shape(problem.costs, (20, 14, 5))
        for matrix, columns in zip(costs, np.asarray(solutions), strict=True):
            pairs = zip(*linear_sum_assignment(np.where(allowed, matrix, 1e3)), strict=True)
            expected = {row: column for row, column in pairs if allowed[row, column]}
            assert columns.tolist() == [expected.get(row, -1) for row in range(14)]


def test_non_finite_costs_still_give_matching():
    problem = build_problem(np.array([[[np.nan, 1.0], [np.inf, -np.inf]]], "f4"), np.ones((1, 2, 2), bool))
    assert sorted(solve_assignments({"diverged": problem})["diverged"][0].tolist()) == [0, 1]
