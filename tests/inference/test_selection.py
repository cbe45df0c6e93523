from itertools import combinations, pairwise

import numpy as np
import pytest

from deformstruct_jax.core.segments import make_spans
from deformstruct_jax.inference.selection import (
    RankedCandidates,
    Selector,
    estimate_transitions,
    find_best_path,
)


def select_rows(rows, orders=(), group_indices=(0, 0, 0), threshold=0.3):
    """Return the sorted (start, end, label) that reach `threshold`, from (start, end, label, score) rows."""
    values = np.array(sorted(rows, key=lambda row: -row[3]), float).reshape(-1, 4)
    candidates = RankedCandidates(values[:, :2], values[:, 3], values[:, 2].astype(int))
    selector = Selector.from_orders(orders, np.array(group_indices), 0.8)
    spans, scores, labels = selector.rescore_candidates(candidates, threshold)
    assert len(scores) == len(rows) and (np.diff(scores) <= 0).all()
    return sorted(map(tuple, np.column_stack([spans, labels])[scores >= threshold].tolist()))


@pytest.mark.parametrize("seed", range(20))
def test_best_path_equals_exhaustive_search(seed):
    rng = np.random.default_rng(seed)
    spans = rng.integers(12, size=(8, 1)) + np.outer(rng.integers(1, 5, 8), [0.0, 1.0])
    weights, labels, transitions = rng.normal(size=8), rng.integers(3, size=8), rng.normal(size=(4, 4))

    def compute_sum(path):
        states = [3, *labels[list(path)], 3] if path else []
        return weights[list(path)].sum() + sum(transitions[pair] for pair in pairwise(states))

    paths = [
        path
        for size in range(9)
        for path in combinations(np.argsort(spans[:, 0]).tolist(), size)
        if all(spans[a, 1] <= spans[b, 0] for a, b in pairwise(path))
    ]
    assert find_best_path(spans, weights, labels, transitions).tolist() == list(max(paths, key=compute_sum))


@pytest.mark.parametrize("seed", range(10))
def test_selected_segments_of_one_group_are_disjoint(seed):
    rng = np.random.default_rng(seed)
    spans = make_spans(rng.uniform(0, 300, 200), 2 ** rng.uniform(-1, 6, 200))
    selected = np.array(
        select_rows(np.column_stack([spans, rng.integers(3, size=200), rng.random(200)]).tolist())
    )
    assert len(selected) > 5
    assert (selected[:, 0] < selected[:, 1]).all() and (selected[:-1, 1] <= selected[1:, 0]).all()


def test_conflicts_are_resolved_within_groups_only():
    rows = [(0, 10, 0, 0.9), (4, 6, 0, 0.4), (0, 10, 1, 0.7), (9, 20, 0, 0.5), (30, 40, 0, 0.2)]
    assert select_rows(rows) == [(0, 9.5, 0), (9.5, 20, 0)]
    assert select_rows(rows, group_indices=(0, 1, 0)) == [(0, 9.5, 0), (0, 10, 1), (9.5, 20, 0)]
    assert select_rows([]) == []


def test_order_prior_decides_only_uncertain_candidates():
    orders, first = [[0, 1]] * 20 + [[2]] * 20, (0, 10, 0, 0.9)
    assert select_rows([first, (10, 20, 1, 0.3), (10, 20, 2, 0.4)])[1] == (10, 20, 2)
    assert select_rows([first, (10, 20, 1, 0.3), (10, 20, 2, 0.4)], orders)[1] == (10, 20, 1)
    assert select_rows([first, (10, 20, 1, 0.3), (10, 20, 2, 0.7)], orders)[1] == (10, 20, 2)
    assert select_rows([(0, 10, 0, 0.02)], orders) == []


def test_transitions_vanish_for_random_orders():
    rng = np.random.default_rng(0)
    orders = [rng.choice(3, 2000, p=[0.6, 0.3, 0.1]) for _ in range(10)]
    assert abs(estimate_transitions(orders, 3)[:3, :3]).max() < 0.15
