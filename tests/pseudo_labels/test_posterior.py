from itertools import product

import numpy as np
import pytest
from scipy import stats

from deformstruct_jax.batching.sequences import TrainingSequence
from deformstruct_jax.config import RECIPES
from deformstruct_jax.core.segments import compute_tiou
from deformstruct_jax.core.types import Clock
from deformstruct_jax.features.arrays import open_video
from deformstruct_jax.pseudo_labels.offline.classifier import CrossFittedClassifier
from deformstruct_jax.pseudo_labels.offline.embedding import embed_sequences, pool_embeddings
from deformstruct_jax.pseudo_labels.offline.rounds import run_labeller, select_stride
from deformstruct_jax.pseudo_labels.posterior.chain import compute_marginals
from deformstruct_jax.pseudo_labels.posterior.grid import CELL_COUNT, BoundaryGrid
from deformstruct_jax.pseudo_labels.posterior.labeller import PosteriorLabeller
from deformstruct_jax.pseudo_labels.posterior.priors import (
    SPREADS,
    compute_click_log_density,
    compute_student_log_density,
)
from tests.pseudo_labels.generated_sequences import generate_sequences

LABEL_CONFIG = RECIPES["default"].labels


def test_marginals_match_path_enumeration():
    rng = np.random.default_rng(0)
    initial, links, final = rng.normal(size=3), rng.normal(size=(3, 3, 3)), rng.normal(size=3)
    expected = np.zeros_like(links)
    for path in product(range(3), repeat=4):
        steps = np.arange(3), path[:-1], path[1:]
        expected[steps] += np.exp(initial[path[0]] + links[steps].sum() + final[path[-1]])
    joint, log_total = compute_marginals(initial, links, final)
    np.testing.assert_allclose(joint, expected / expected[0].sum())
    assert log_total == pytest.approx(np.log(expected[0].sum()))


@pytest.mark.parametrize("refinement_count", [0, 3])
def test_grid_cells_tile_each_gap(refinement_count):
    grid, rng = BoundaryGrid.from_points(np.array([0.5, 900.0]), 1000), np.random.default_rng(0)
    for _ in range(refinement_count):
        grid = grid.refine(rng.dirichlet([0.1] * CELL_COUNT, 3))
    centres, sizes = grid.compute_cells()
    assert (sizes > 0).all()
    np.testing.assert_allclose(sizes.sum(axis=1), [0.5, 899.5, 100], rtol=1e-5)
    np.testing.assert_allclose(
        np.diff(centres.ravel()), (sizes.ravel()[1:] + sizes.ravel()[:-1]) / 2, rtol=1e-4
    )


@pytest.mark.parametrize(("gap_length", "distance"), [(200, 90), (10**6, 2), (10**6, 700)])
def test_grid_refinement_resolves_boundary_to_one_snippet(gap_length, distance):
    grid = BoundaryGrid.from_points(np.array([1.0, 2.0]) * gap_length, 3 * gap_length)
    boundaries = gap_length * np.array([[1], [1], [2]]) + [[-distance], [distance], [distance]]
    for _ in range(5):
        centres, sizes = grid.compute_cells()
        is_boundary_cell = np.abs(centres - boundaries) <= sizes / 2
        grid = grid.refine(is_boundary_cell.astype(float))
    assert sizes[is_boundary_cell].max() < 1


def test_priors_are_normalised_densities():
    x = np.linspace(-0.5, 0.5, 2001)
    np.testing.assert_allclose(
        compute_student_log_density(x, 0.2, 0.7), stats.t.logpdf(x, 4, 0.2, 0.7), atol=1e-6
    )
    for spread in SPREADS:
        assert np.exp(compute_click_log_density(x, 0, spread)).mean() == pytest.approx(1, abs=2e-3)


def test_classifier_scores_are_independent_of_own_targets():
    rng = np.random.default_rng(0)
    values, targets, scores = rng.normal(size=(12, 30, 4)), np.eye(3)[rng.integers(3, size=(12, 30))], []
    classifier = CrossFittedClassifier(list(values), [np.array([3])] * 12, class_count=2, seed=0)
    for _ in range(2):
        for index, sequence_targets in enumerate(targets):
            classifier.add_targets(index, sequence_targets)
        classifier.fit()
        scores.append([classifier.predict_sequence(index) for index in (4, 5)])
        targets[4] = targets[4, :, ::-1]
    np.testing.assert_allclose(scores[0][0], scores[1][0], atol=1e-5)
    assert np.abs(scores[0][1] - scores[1][1]).max() > 0.01


def test_results_are_independent_of_block_length(tmp_path, monkeypatch):
    (sequence,), _ = generate_sequences(tmp_path, 12, 12, video_count=1)
    values, rows, results = sequence.read_features(), sequence.times.astype(int), []
    for block_length in (4096, 7):
        for module in ("classifier", "embedding"):
            monkeypatch.setattr(
                f"deformstruct_jax.pseudo_labels.offline.{module}._BLOCK_LENGTH", block_length
            )
        novelty = embed_sequences([sequence])[0].novelty
        classifier = CrossFittedClassifier([values], [rows], class_count=1, seed=0)
        classifier.add_targets(0, np.eye(2)[(values[:, -1] > 0).astype(int)])
        classifier.fit()
        np.testing.assert_allclose(
            classifier.predict_points(), classifier.predict_sequence(0)[rows], atol=1e-5
        )
        results.append(np.append(novelty, classifier.predict_sequence(0)))
    np.testing.assert_allclose(*results, atol=1e-4)


@pytest.mark.parametrize(
    ("action_length", "gap", "video_count"),
    [(12, 0, 8), (12, 30, 8), (2, 6, 8), (200, 100, 4), (12, 12, 1)],
    ids=["adjacent", "sparse", "two snippets", "two hundred", "one video"],
)
def test_labeller_recovers_generated_actions(tmp_path, action_length, gap, video_count):
    sequences, truth = generate_sequences(tmp_path, action_length, gap, video_count)
    assert (
        compute_tiou(
            np.concatenate(run_labeller(PosteriorLabeller, sequences, 3, LABEL_CONFIG, 0)[-1]), truth
        ).mean()
        > 0.75
    )


def test_pool_embeddings_returns_normalised_means(tmp_path):
    embeddings = embed_sequences(generate_sequences(tmp_path, 12, 12, video_count=2)[0])
    means = [
        values[start : start + 7].astype(float).mean(axis=0)
        for values, _ in embeddings
        for start in range(0, len(values), 7)
    ]
    actual = np.concatenate([values for values, _ in pool_embeddings(embeddings, 7)])
    np.testing.assert_allclose(actual, means / np.sqrt(np.mean(np.sum(np.square(means), axis=1))), atol=2e-3)


@pytest.mark.parametrize(
    ("common_length", "rare_length", "stride"), [(15, 15, 1), (200, 200, 25), (200, 13, 4), (200, 2, 1)]
)
def test_select_stride_preserves_shortest_class(common_length, rare_length, stride):
    labels = np.arange(100) == 0
    assert select_stride(np.where(labels, rare_length, common_length), labels.astype(int)) == stride


@pytest.mark.parametrize("centred", [True, False])
def test_labeller_selects_narrow_spread_only_for_centred_points(tmp_path, centred):
    sequences, _ = generate_sequences(tmp_path, 12, 12, centred=centred)
    labeller = PosteriorLabeller(sequences, embed_sequences(sequences), np.full(3, np.inf), LABEL_CONFIG, 0)
    for _ in range(3):
        labeller.run_round()
    assert labeller.priors.spread == SPREADS[0 if centred else -1]


def test_labeller_handles_coincident_points_and_empty_sequences(tmp_path):
    (a, b, *rest), _ = generate_sequences(tmp_path, 12, 12)
    duplicated_sequence = TrainingSequence(
        a.video, 0, a.length, np.repeat(a.times, 2), np.repeat(a.labels, 2), 0
    )
    empty = TrainingSequence(b.video, 0, b.length, b.times[:0], b.labels[:0], 20)
    spans = run_labeller(PosteriorLabeller, [duplicated_sequence, empty, *rest], 3, LABEL_CONFIG, 0)[-1]
    assert np.array_equal(spans[0][::2], spans[0][1::2]) and spans[1].shape == (0, 2)


@pytest.mark.parametrize(("length", "gap", "has_distinct_end"), [(3, 0, True), (1, 9, False)])
def test_labeller_returns_single_snippets_only_for_single_snippet_actions(
    tmp_path, length, gap, has_distinct_end
):
    rng, sequences, period = np.random.default_rng(0), [], length + gap
    phase, labels = np.arange(20 * period) % period, np.arange(20, dtype="i4") % 2
    appearance = rng.normal(size=(2, 16))[labels.repeat(period)] * (phase < length)[:, None]
    motion = np.tile(3.0 * has_distinct_end * (phase == length - 1)[:, None], 16)
    for index, name in enumerate(("a.npy", "b.npy")):
        np.save(tmp_path / name, np.hstack([appearance, motion]) + rng.normal(0, 0.1, (len(phase), 32)))
        video, times = open_video(tmp_path / name, Clock(1)), np.arange(20) * period + length / 2
        sequences.append(TrainingSequence(video, 0, len(phase), times, labels, 20 * index))
    widths = np.diff(np.concatenate(run_labeller(PosteriorLabeller, sequences, 2, LABEL_CONFIG, 0)[-1]))
    assert np.median(widths) == pytest.approx(length, abs=0.5)
