import jax
import numpy as np
import pytest
from scipy.optimize import linprog

from deformstruct_jax.config import LabelConfig
from deformstruct_jax.pseudo_labels.evidence import Evidence
from deformstruct_jax.pseudo_labels.seeds import find_background_seeds
from deformstruct_jax.pseudo_labels.transport import (
    build_transport_problem,
    generate_by_transport,
    solve_transport,
)

FIRST, LENGTH = np.repeat([0, 20, -1], [20, 12, 4]), np.repeat([20, 12, 0], [20, 12, 4])
ROWS, LABELS = np.array([4, 13, 13, 21, -1]), np.array([0, 1, 0, 1, 0])


def make_evidence(probabilities):
    return Evidence(*map(jax.numpy.asarray, (probabilities, FIRST, LENGTH, ROWS, LABELS)))


def make_random_evidence(seed):
    return make_evidence(np.random.default_rng(seed).dirichlet([0.5] * 3, 36).astype("f4"))


@jax.jit
def build_and_solve_problem(evidence):
    seeds = find_background_seeds(evidence, 0.9)
    problem, _ = build_transport_problem(evidence, seeds, 0.5)
    return seeds, problem, solve_transport(problem, epsilon=0.005, iterations=20_000, tolerance=1e-3)


@pytest.mark.parametrize("seed", range(6))
def test_transport_problem_matches_reference_loops(seed):
    evidence = make_random_evidence(seed)
    p, (seeds, problem, _) = (
        np.asarray(evidence.probabilities),
        jax.device_get(build_and_solve_problem(evidence)),
    )
    label = {4: 0, 13: 1, 21: 1}
    for gap in (range(4), range(5, 13), range(14, 20), range(20, 21), range(22, 32)):
        confident_rows = [t for t in gap if p[t, 2] >= 0.9] or [max(gap, key=lambda t: p[t, 2])]
        label |= dict.fromkeys(range(confident_rows[0], confident_rows[-1] + 1), 2)
    assert np.flatnonzero(seeds).tolist() == sorted(t for t in label if label[t] == 2)

    def compute_costs(j, get_position):
        video_suppliers = [i for i in label if FIRST[i] == FIRST[j]]
        adjacent_suppliers = {
            max((i for i in video_suppliers if i <= j), default=None),
            min((i for i in video_suppliers if i >= j), default=None),
        }
        return {
            i: abs(p[i, label[i]] - p[j, label[i]]) + 0.5 * abs(get_position(i) - j) / LENGTH[j]
            for i in adjacent_suppliers - {None}
        }

    def assign_suppliers(get_position):
        return np.array(
            [min(compute_costs(j, get_position).items(), key=lambda item: item[1])[0] for j in range(32)]
        )

    assignment = assign_suppliers(float)
    refined = assign_suppliers(lambda i: np.flatnonzero(assignment == i).mean())
    assert problem.capacities[:32].tolist() == np.bincount(refined, minlength=32).tolist()
    for j in range(32):
        actual = {i: c for i, c in zip(problem.suppliers[j], problem.costs[j], strict=True) if c < np.inf}
        assert actual == pytest.approx(compute_costs(j, float), abs=1e-6)


@pytest.mark.parametrize("seed", range(6))
def test_sinkhorn_matches_linear_program(seed):
    _, problem, plan = jax.device_get(build_and_solve_problem(make_random_evidence(seed)))
    consumer, choice = np.nonzero(problem.costs < np.inf)
    supplier, cost, rows = (
        problem.suppliers[consumer, choice],
        problem.costs[consumer, choice],
        np.arange(36)[:, None],
    )
    constraints, totals = (
        np.vstack([supplier == rows, consumer == rows]),
        np.append(problem.capacities, np.ones(36)),
    )
    exact, shares = linprog(cost, A_eq=constraints, b_eq=totals), plan.shares[consumer, choice]
    assert plan.converged and exact.success
    np.testing.assert_allclose(constraints @ shares, totals, atol=0.05)
    assert shares @ cost == pytest.approx(exact.fun, abs=0.03)


def generate_transport_labels(evidence, config):
    return jax.jit(lambda e: generate_by_transport(e, find_background_seeds(e, 0.95), config))(evidence)


def test_transport_recovers_spans_from_confident_scores():
    truth = np.full(36, 2)
    truth[2:8], truth[11:17], truth[21:26] = 0, 1, 1
    labels = generate_transport_labels(
        make_evidence(0.005 + 0.985 * np.eye(3, dtype="f4")[truth]), LabelConfig()
    )
    assert labels.is_valid and labels.spans[:4].tolist() == [[2, 8], [11, 17], [11, 17], [1, 6]]


def test_unconverged_transport_returns_spans_containing_points():
    labels = generate_transport_labels(
        make_random_evidence(1), LabelConfig(epsilon=1e-4, iterations=10, distance_weight=8)
    )
    times = (ROWS - FIRST[ROWS])[:4]
    assert not labels.is_valid and ((labels.spans[:4, 0] <= times) & (times < labels.spans[:4, 1])).all()
