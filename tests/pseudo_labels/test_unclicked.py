from dataclasses import replace
from itertools import product

import numpy as np
import pytest

from deformstruct_jax.batching.sequences import Candidates, TrainingSequence
from deformstruct_jax.config import RECIPES
from deformstruct_jax.core.segments import compute_tiou
from deformstruct_jax.pseudo_labels.pipeline import compute_labels
from deformstruct_jax.pseudo_labels.unclicked.instances import cluster_segments
from deformstruct_jax.pseudo_labels.unclicked.priors import compute_class_penalties
from deformstruct_jax.pseudo_labels.unclicked.semi_markov import Potentials, SemiMarkovModel, infer_segments
from deformstruct_jax.pseudo_labels.unclicked.shares import add_unclicked_targets
from deformstruct_jax.training.unclicked import estimate_click_shares
from tests.pseudo_labels.generated_sequences import generate_rare_actions, generate_sequences

CONFIG = RECIPES["default"].labels


def enumerate_segmentations(model, potentials, start=0, previous=None):
    """Yield every segmentation with its unnormalised probability."""
    if start == len(potentials.segments):
        yield (), 1.0
    for (column, length), state in product(enumerate(model.lengths), range(len(model.initial))):
        if (end := start + length) <= len(potentials.segments):
            score = potentials.starts[start, state] + potentials.ends[end, state]
            score += model.durations[column, state] + potentials.segments[start, column]
            factor = model.initial[state] if previous is None else model.transitions[previous, state]
            for rest, probability in enumerate_segmentations(model, potentials, end, state):
                yield ((start, end, state), *rest), probability * factor * np.exp(score)


@pytest.mark.parametrize("seed", range(3))
def test_segment_posterior_matches_enumeration(seed):
    rng = np.random.default_rng(seed)
    model = SemiMarkovModel(np.array([1, 2, 4]), rng.normal(size=(3, 3)), rng.random((3, 3)), rng.random(3))
    sequences = [Potentials(*rng.normal(size=(2, n + 1, 3)), rng.normal(size=(n, 3))) for n in (3, 6, 1)]
    for potentials, posterior in zip(sequences, infer_segments(model, sequences, 2), strict=True):
        segmentations = list(enumerate_segmentations(model, potentials))
        total = sum(probability for _, probability in segmentations)
        expected, transitions = np.zeros((7, 7, 3)), np.zeros((3, 3))
        for segments, probability in segmentations:
            starts, ends, states = np.array(segments).T
            expected[starts, ends, states] += probability / total
            np.add.at(transitions, (states[:-1], states[1:]), probability / total)
        actual = np.zeros((7, 7, 2))
        actual[*posterior.spans.T, posterior.states] = posterior.probabilities
        np.testing.assert_allclose(actual, expected[..., :2], atol=3e-4)
        np.testing.assert_allclose(posterior.transition_counts, transitions, atol=1e-4)


def test_clustering_sums_the_segments_of_one_action():
    spans = np.array([[2, 6], [2, 7], [3, 6], [6, 9], [20, 22]])
    candidates = cluster_segments(spans, np.array([0, 0, 0, 1, 0]), np.array([0.5, 0.2, 0.1, 0.3, 0.01]))
    np.testing.assert_allclose(candidates.to_array(), [[2, 6, 0, 0.8], [6, 9, 1, 0.3]], atol=0.2)


def test_class_penalties_follow_co_occurrence_and_repetition():
    counts = np.array([[1, 1, 1, 0, 0, 0]] * 10 + [[0, 0, 0, 1, 1, 1]] * 10 + [[1, 1, 0, 0, 0, 0]], float)
    clicked, _, missing, foreign, *_ = compute_class_penalties(counts)[-1]
    assert missing == 0 and clicked < -2 and foreign < -2
    assert not compute_class_penalties(np.array([[3.0], [1.0], [0.0]])).any()


@pytest.fixture(scope="module")
def generated(tmp_path_factory):
    return generate_sequences(tmp_path_factory.mktemp("generated"), action_length=8, gap=10)


def label_subset(generated, is_clicked):
    masks = np.split(is_clicked, len(generated[0]))
    sequences = [sequence.select_points(mask) for sequence, mask in zip(generated[0], masks, strict=True)]
    return compute_labels(sequences, np.zeros(3), CONFIG, 0)


@pytest.mark.parametrize(
    "is_clicked",
    [
        np.ones(80, bool),
        np.random.default_rng(0).random(80) < 0.5,
        np.arange(80) % 10 < 4,
        np.arange(80) >= 10,
    ],
    ids=["complete", "random half", "only the start", "one video without clicks"],
)
def test_share_is_estimated_and_unclicked_actions_become_targets(generated, is_clicked):
    labelled = label_subset(generated, is_clicked)
    assert estimate_click_shares(labelled, "abc").share == pytest.approx(is_clicked.mean(), abs=0.05)
    targets = add_unclicked_targets(labelled)
    counts = [len(sequence.times) for sequence in targets]
    assert [sequence.first_point for sequence in targets] == np.cumsum([0, *counts[:-1]]).tolist()
    assert 77 <= sum(counts) <= 80
    for target, sequence, spans in zip(targets, generated[0], generated[1].reshape(8, 10, 2), strict=True):
        tious = compute_tiou(target.spans[:, None], spans) * (target.labels[:, None] == sequence.labels)
        assert tious.max(axis=1).min() > 0.6


def test_negative_removes_a_candidate(generated):
    (first, *others), truth = generated
    negatives = ((*truth[1], first.labels[1]), (truth[2].mean(), truth[2].mean(), first.labels[2]))
    sequences = [replace(first.select_points(np.array([0])), negatives=negatives), *others]
    target = add_unclicked_targets(compute_labels(sequences, np.zeros(3), CONFIG, 0))[0]
    for start, end, label in negatives:
        middle = (start + end) / 2
        assert not (
            (target.labels == label) & (target.spans[:, 0] < middle) & (middle < target.spans[:, 1])
        ).any()
    assert compute_tiou(target.spans[-7:], truth[3:10]).min() > 0.7


def test_dense_clicks_do_not_all_share_the_first_span(tmp_path):
    sequence, _ = generate_rare_actions(tmp_path / "a.npy", 200, np.array([1]))
    times = sequence.times[0] + 0.8 * np.arange(12)
    (labelled,) = compute_labels(
        [replace(sequence, times=times, labels=np.arange(12) % 3)], np.zeros(3), CONFIG, 0
    )
    assert np.abs(times - times.clip(*labelled.spans.T)).max() < 1


def test_mislabelled_click_is_disputed(generated):
    first, *others = generated[0]
    labels = np.where(np.arange(10) == 4, (first.labels + 1) % 3, first.labels)
    labelled = compute_labels([replace(first, labels=labels), *others], np.zeros(3), CONFIG, 0)
    assert [sequence.disputes.labels.tolist() for sequence in labelled] == [[first.labels[4]]] + [[]] * 7


def test_doubtful_candidates_lower_the_background_weight():
    candidates = Candidates.from_array(np.array([[2, 4, 0, 0.9], [6, 8, 1, 0.4], [12, 14, 0, 0.1]]))
    sequence = TrainingSequence(None, 0, 16, np.array([10.0]), np.array([1]), 0, np.array([[9.0, 11.0]]))
    (target,) = add_unclicked_targets([replace(sequence, candidates=candidates, negatives=((7, 8, 1),))])
    assert target.spans.tolist() == [[2, 4], [9, 11]] and target.labels.tolist() == [0, 1]
    assert target.loss_weights[[0, 6, 7]].tolist() == [1, 0, 1] and 0 < target.loss_weights[12] < 1


@pytest.mark.parametrize("generator", ["posterior", "offline_transport"])
def test_intervals_are_kept_and_inform_the_clicks(generated, generator):
    """The user's intervals cover only the middle half of what the features suggest."""
    sequences, truth = generated
    widths, is_interval = np.diff(truth).reshape(8, 10), np.arange(10) % 5 > 0
    annotated = [
        replace(sequence, times=spans.mean(axis=1), half_widths=np.where(is_interval, lengths / 4, np.nan))
        for sequence, spans, lengths in zip(sequences, truth.reshape(8, 10, 2), widths, strict=True)
    ]
    config = replace(CONFIG, generator=generator, exhaustive=True)
    ratios = np.array(
        [np.diff(item.spans)[:, 0] for item in compute_labels(annotated, np.zeros(3), config, 0)]
    )
    ratios /= widths
    np.testing.assert_allclose(ratios[:, is_interval], 0.5)
    assert ratios[:, ~is_interval].mean() < 0.95


def test_groups_are_labelled_independently(tmp_path):
    """Class 1 lasts 40 snippets, and each of its actions contains one of class 0."""
    rng, starts = np.random.default_rng(0), np.arange(20, 1000, 100)
    sequence, _ = generate_rare_actions(tmp_path / "a.npy", 1000, np.zeros(0, int))
    truth = np.stack([starts + 10, starts + 20, starts, starts + 40], axis=1).reshape(-1, 2)
    features = rng.normal(size=(1000, 8))
    for index, (start, end) in enumerate(truth):
        features[start:end, index % 2 :: 2] += 3
    np.save(tmp_path / "a.npy", features.astype("f4"))
    sequence = replace(sequence, times=truth.mean(axis=1), labels=np.arange(20) % 2)
    (labelled,) = compute_labels([sequence], np.arange(2), CONFIG, 0)
    assert compute_tiou(labelled.spans, truth).mean() > 0.85


@pytest.mark.parametrize(
    ("length", "action_lengths"), [(20_000, [4] * 3), (20_000, [20]), (8_000, [300] * 4)]
)
def test_long_background_has_no_unclicked_actions(tmp_path, length, action_lengths):
    sequence, expected = generate_rare_actions(tmp_path / "a.npy", length, action_lengths)
    (target,) = add_unclicked_targets(compute_labels([sequence], np.zeros(1), CONFIG, 0))
    assert len(target.spans) == len(expected) and compute_tiou(target.spans, expected).mean() > 0.85


def test_phases_of_a_clicked_action_are_not_unclicked_actions(tmp_path):
    """Each generated video has one action of three distinct phases, and a click anywhere in it."""
    rng, sequences, truth = np.random.default_rng(0), [], []
    means = rng.normal(size=(7, 16))
    for index in range(40):
        lengths = rng.integers([10, 10, 6, 6, 6, 10, 10], [20, 20, 10, 10, 10, 20, 20])
        sequence, _ = generate_rare_actions(
            tmp_path / f"{index}.npy", lengths.sum(), np.zeros(0, int), width=16
        )
        features = np.repeat(means, lengths, axis=0) + 0.3 * rng.normal(size=(lengths.sum(), 16))
        np.save(tmp_path / f"{index}.npy", features.astype("f4"))
        truth.append(np.cumsum(lengths)[[1, 4]])
        sequences.append(replace(sequence, times=rng.uniform(*truth[-1], 1), labels=np.zeros(1, int)))
    labelled = compute_labels(sequences, np.zeros(1), CONFIG, 0)
    assert estimate_click_shares(labelled, "a").share == 1
    assert compute_tiou(np.concatenate([item.spans for item in labelled]), np.array(truth)).mean() > 0.9
