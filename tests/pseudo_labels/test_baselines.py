from itertools import combinations

import jax
import numpy as np
import pytest
from scipy.optimize import linprog

from deformstruct_jax.config import LabelConfig
from deformstruct_jax.pseudo_labels.evidence import Evidence
from deformstruct_jax.pseudo_labels.generators import GENERATORS, generate_labels, is_offline
from deformstruct_jax.pseudo_labels.seeds import find_background_seeds
from deformstruct_jax.pseudo_labels.transport import build_transport_problem, solve_transport

FIRST, LENGTH = np.repeat([0, 40, -1], [40, 20, 4]), np.repeat([40, 20, 0], [40, 20, 4])
ROWS, LABELS = np.array([1, 12, 15, 33, 50, -1]), np.array([0, 1, 0, 1, 1, 0])
STEP_GENERATORS = [name for name in GENERATORS if not is_offline(LabelConfig(name))]
LIMITS = [(0, 12), (2, 15), (13, 33), (16, 40), (40, 60)]


def make_evidence(probabilities):
    return Evidence(*map(jax.numpy.asarray, (probabilities, FIRST, LENGTH, ROWS, LABELS)))


def make_smooth_evidence(seed):
    logits = np.cumsum(np.random.default_rng(seed).normal(0, 0.4, (64, 3)), axis=0)
    return make_evidence(jax.nn.softmax(logits))


@jax.jit(static_argnums=1)
def run_generator(evidence, generator):
    return generate_labels(evidence, find_background_seeds(evidence, 0.95), LabelConfig(generator))


def generate_row_spans(evidence, generator):
    return (np.asarray(run_generator(evidence, generator).spans) + FIRST[ROWS, None])[:5].tolist()


def test_window_generators_return_expected_spans():
    assert generate_row_spans(make_smooth_evidence(0), "none") == [[row, row + 1] for row in ROWS[:5]]
    assert generate_row_spans(make_smooth_evidence(0), "fixed") == [
        [0.5, 5.5],
        [8.5, 14],
        [14, 19.5],
        [29.5, 37],
        [46.5, 54.5],
    ]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("generator", "should_grow"),
    [
        ("growth", lambda ratio, d: ratio >= 0.9),
        ("gaussian", lambda ratio, d: ratio / 2 ** (d * d / 16) >= 0.5),
    ],
)
def test_growth_generators_match_reference_loop(seed, generator, should_grow):
    evidence, expected = make_smooth_evidence(seed), []
    for row, label, (low, high) in zip(ROWS, LABELS, LIMITS, strict=False):
        p, start, end = np.asarray(evidence.probabilities)[:, label], row, row + 1
        while start > low and should_grow(p[start - 1] / p[row], row - start + 1):
            start -= 1
        while end < high and should_grow(p[end] / p[row], end - row):
            end += 1
        expected.append([start, end])
    assert generate_row_spans(evidence, generator) == expected


@pytest.mark.parametrize("seed", range(4))
def test_contrast_generator_matches_exhaustive_search(seed):
    evidence = make_smooth_evidence(seed)
    blocked_rows = {*np.flatnonzero(find_background_seeds(evidence, 0.95)), *ROWS}
    for row, label, actual in zip(ROWS, LABELS, generate_row_spans(evidence, "contrast"), strict=False):
        p, video = np.asarray(evidence.probabilities)[:, label], range(FIRST[row], FIRST[row] + LENGTH[row])
        contrasts = {}
        for start, end in combinations([*video, video.stop], 2):
            if blocked_rows & set(range(start, end)) == {row}:
                margin = -((start - end) // 4)
                outer = [p[t] for t in video if start - margin <= t < start or end <= t < end + margin]
                contrasts[start, end] = p[start:end].mean() - np.mean(outer or [0])
        assert contrasts[tuple(actual)] == pytest.approx(max(contrasts.values()), abs=1e-5)


def test_unconfined_transport_matches_linear_program():
    evidence = make_smooth_evidence(1)
    seeds = find_background_seeds(evidence, 0.95)
    problem, _ = jax.jit(build_transport_problem, static_argnums=3)(evidence, seeds, 0.5, False)
    plan = jax.jit(lambda problem: solve_transport(problem, 0.02, 20_000, 1e-3))(problem)
    consumer, supplier = np.nonzero(np.isfinite(problem.costs))
    unlabelled_row = min(set(range(40)) - {*np.flatnonzero(seeds), *ROWS})
    assert set(supplier[consumer == unlabelled_row]) == {*np.flatnonzero(seeds[:40]), *ROWS[:4]}
    rows, cost = np.arange(64)[:, None], np.asarray(problem.costs)[consumer, supplier]
    constraints, totals = np.vstack([supplier == rows, consumer == rows]), np.r_[problem.capacities, [1] * 64]
    shares = np.asarray(plan.shares)[consumer, supplier]
    assert plan.converged
    np.testing.assert_allclose(constraints @ shares, totals, atol=0.1)
    assert shares @ cost == pytest.approx(linprog(cost, A_eq=constraints, b_eq=totals).fun, abs=0.4)


def test_step_generators_return_distinct_spans_containing_points():
    evidence = make_smooth_evidence(1)
    actual = [np.array(generate_row_spans(evidence, generator)) for generator in STEP_GENERATORS]
    assert all(((spans[:, 0] <= ROWS[:5]) & (ROWS[:5] < spans[:, 1])).all() for spans in actual)
    assert len({spans.tobytes() for spans in actual}) == len(STEP_GENERATORS)


def test_collapsed_spans_fall_back_to_fixed_windows_per_video():
    overfitted_labels = np.full(64, 2)
    overfitted_labels[ROWS[:5]] = LABELS[:5]
    evidence = make_evidence(0.005 + 0.985 * np.eye(3, dtype="f4")[overfitted_labels])
    assert not run_generator(evidence, "transport").is_valid
    spans = generate_row_spans(evidence, "transport")
    assert spans[:4] == generate_row_spans(evidence, "fixed")[:4]
    assert spans[4] == [50, 51], "the second video has too few points to count as collapsed"
    assert run_generator(evidence, "none").is_valid
