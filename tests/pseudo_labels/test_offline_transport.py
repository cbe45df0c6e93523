from dataclasses import replace

import jax
import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import rel_entr, softmax, xlogy

from deformstruct_jax.config import RECIPES
from deformstruct_jax.core.segments import compute_tiou
from deformstruct_jax.pseudo_labels.generators import GENERATORS
from deformstruct_jax.pseudo_labels.transport import Problem, solve_transport
from tests.pseudo_labels.generated_sequences import generate_rare_actions


def generate_spans(sequences):
    return GENERATORS["offline_transport"].generate_spans(sequences, 3, RECIPES["paper"].labels, 0)


def test_unbalanced_plan_minimises_its_objective():
    random, epsilon, relaxation = np.random.default_rng(0), 0.2, 0.5
    suppliers = np.array([random.choice(4, 3, replace=False) for _ in range(8)])
    costs, capacities = random.random((8, 3)), np.array([0.5, 1, 4, 3])
    problem = Problem(suppliers, costs.astype("f4"), capacities.astype("f4"))
    plan = jax.jit(lambda problem: solve_transport(problem, epsilon, 200, 1e-7, relaxation))(problem)

    def compute_objective(logits):
        """OTT's τ is ρ / (ρ + ε), and its entropy is relative to the counting measure."""
        shares = softmax(logits.reshape(8, 3), axis=1)
        supply = np.bincount(suppliers.ravel(), shares.ravel(), 4)
        penalty = epsilon * relaxation / (1 - relaxation) * rel_entr(supply, capacities).sum()
        return (shares * costs + epsilon * xlogy(shares, shares)).sum() + penalty

    expected = softmax(minimize(compute_objective, np.zeros(24)).x.reshape(8, 3), axis=1)
    np.testing.assert_allclose(plan.shares, expected, atol=2e-3)


@pytest.mark.parametrize(
    ("length", "action_lengths"), [(600, [10, 20, 6] * 8), (28_800, [4, 4, 4]), (200_000, [20, 30, 14])]
)
def test_spans_recover_generated_actions_at_any_gap_length(tmp_path, length, action_lengths):
    labels = [0, 1, 2] if len(action_lengths) > 3 else 0
    sequence, expected = generate_rare_actions(tmp_path / "a.npy", length, action_lengths, labels)
    assert compute_tiou(generate_spans([sequence])[0], expected).mean() > 0.75


def test_coincident_points_share_span_and_sequence_without_points_has_none(tmp_path):
    sequence, expected = generate_rare_actions(tmp_path / "a.npy", 400, [12] * 10)
    duplicated_sequence = replace(sequence, times=np.repeat(sequence.times, 2), labels=np.tile([0, 1], 10))
    empty, _ = generate_rare_actions(tmp_path / "b.npy", 100, np.zeros(0, int), seed=1)
    no_spans, spans = generate_spans([empty, duplicated_sequence])
    assert no_spans.shape == (0, 2) and (spans[::2] == spans[1::2]).all()
    assert compute_tiou(spans[::2], expected).mean() > 0.75
