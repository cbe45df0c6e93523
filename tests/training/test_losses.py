from itertools import permutations

import chex
import jax
import numpy as np
import pytest
from scipy.cluster.vq import kmeans2
from scipy.special import log_softmax

from deformstruct_jax.config import Config, ModelConfig
from deformstruct_jax.core import segments
from deformstruct_jax.matching import solve_assignments
from deformstruct_jax.model.decoder import Detections
from deformstruct_jax.model.layout import Capacity, build_layout
from deformstruct_jax.pseudo_labels.evidence import Evidence
from deformstruct_jax.training.losses.action import compute_action_loss
from deformstruct_jax.training.losses.dense import (
    compute_proposal_losses,
    compute_snippet_loss,
    find_positive_tokens,
)
from deformstruct_jax.training.losses.set_prediction import (
    Targets,
    build_matching_problem,
    compute_set_losses,
)
from deformstruct_jax.training.prototypes import compute_prototypes, create_bank, update_bank


def compute_focal_loss(logits, truth):
    p = 1 / (1 + np.exp(-logits))
    return -np.where(truth, 0.25 * (1 - p) ** 2 * np.log(p), 0.75 * p**2 * np.log(1 - p))


@pytest.mark.parametrize("seed", range(4))
def test_set_loss_is_minimum_over_all_assignments(seed):
    random = np.random.default_rng(seed)

    def sample_spans(*shape):
        return segments.make_spans(random.uniform(0, 20, shape), random.uniform(2, 9, shape)).astype("f4")

    detections = Detections(
        random.normal(size=(2, 7, 3)).astype("f4"), sample_spans(2, 7), np.array([0, 0, 0, 0, 9, 9, -1])
    )
    targets = Targets(sample_spans(4), np.array([0, 2, 1, 0]), np.array([0, 0, 9, -1]))

    def compute_total(layer, queries):
        truth = np.zeros((6, 3), bool)
        truth[queries, targets.labels[:3]] = True
        predicted, expected = detections.spans[layer, queries], targets.spans[:3]
        span_loss = (
            2 * (1 - segments.compute_distance_iou(predicted, expected)).sum()
            + 5 * np.abs(predicted - expected).sum() / 128
        )
        return (2 * compute_focal_loss(detections.logits[layer, :6], truth).sum() + span_loss) / 3

    options = [[*pair, last] for pair in permutations(range(4), 2) for last in (4, 5)]
    problem = jax.jit(build_matching_problem, static_argnums=(2, 3))(detections, targets, Config(), 2)
    queries = solve_assignments({"queries": problem})["queries"]
    losses = jax.jit(compute_set_losses, static_argnums=3)(detections, targets, queries, Config())
    assert 2 * losses["classification"] + 2 * losses["iou"] + 5 * losses["l1"] == pytest.approx(
        sum(min(compute_total(layer, queries) for queries in options) for layer in range(2)), rel=1e-5
    )


def test_targets_of_any_width_have_positive_tokens_in_own_video():
    config, random = ModelConfig(), np.random.default_rng(0)
    layout = build_layout([1500, 30], Capacity(1600, 3, 16), config)
    widths = np.geomspace(0.2, 1400, 60)
    spans = segments.make_spans(random.uniform(widths / 2, 1500 - widths / 2), widths).astype("f4")
    positive = np.asarray(
        find_positive_tokens(layout, Targets(spans, np.zeros(60, int), np.zeros(60, int)), config)
    )
    assert positive.any(axis=0).all() and not positive[layout.first != 0].any()


def test_snippet_loss_targets_covered_fractions():
    layout = build_layout([4], Capacity(5, 1, 1), ModelConfig(levels=1))
    logits = np.random.default_rng(0).normal(size=(5, 3)).astype("f4")
    targets = Targets(np.array([[0.5, 2.25], [2.25, 3], [0, 4]]), np.array([0, 1, 1]), np.array([0, 0, -1]))
    fractions = [[0.5, 0, 0.5], [1, 0, 0], [0.25, 0.75, 0], [0, 0, 1]]
    assert compute_snippet_loss(logits, layout, targets, np.ones(layout.rows)) == pytest.approx(
        -np.sum(fractions * log_softmax(logits[:4], 1)) / 4
    )


class TestLossOracles(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True)
    def test_action_loss_matches_loop(self):
        logits = np.random.default_rng(0).normal(size=(9, 3)).astype("f4")
        evidence = Evidence(None, None, None, np.array([1, 1, 6, -1]), np.array([0, 1, 1, 0]))
        p = np.exp(log_softmax(logits, axis=1))
        expected = sum(
            np.mean([-((1 - p[pair]) ** 2) * np.log(p[pair]) for pair in pairs])
            for pairs in ([(1, 0), (1, 1), (6, 1)], [(3, 2), (4, 2)])
        )
        actual = self.variant(compute_action_loss)(logits, evidence, np.isin(np.arange(9), [3, 4]))
        assert actual == pytest.approx(expected, rel=1e-5)

    @chex.variants(with_jit=True, without_jit=True)
    def test_proposal_losses_match_loop(self):
        config, random = ModelConfig(levels=3), np.random.default_rng(0)
        layout = build_layout([24, 6], Capacity(32, 2, 2), config)
        target_spans = np.array([[1.2, 5.6], [3.9, 21.3], [0.4, 4.1], [0, 9]], "f4")
        targets = Targets(target_spans, np.array([0, 1, 1, 0]), np.array([0, 0, 24, -1]))
        logits = random.normal(size=(len(layout.first), 2)).astype("f4")
        spans = segments.make_spans(layout.centre, random.uniform(2, 12, len(logits)).astype("f4"))

        def is_positive(token, target):
            start, end = target_spans[target]
            level, stride = np.clip(np.log2((end - start) / 4), -0.5, 2.5), layout.stride[token]
            is_central = abs(layout.centre[token] - (start + end) / 2) <= max(
                0.375 * (end - start), stride / 2
            )
            return (
                layout.first[token] == targets.first[target]
                and is_central
                and abs(level - np.log2(stride)) <= 1
            )

        tokens = np.flatnonzero(layout.first >= 0)
        positives = [[token for token in tokens if is_positive(token, target)] for target in range(3)]
        focal_loss = iou_loss = 0
        for token in tokens:
            overlaps = {
                target: segments.compute_tiou(spans[token], target_spans[target])
                for target in range(3)
                if token in positives[target]
            }
            for label, p in enumerate(1 / (1 + np.exp(-logits[token]))):
                quality = min(sum(v for target, v in overlaps.items() if targets.labels[target] == label), 1)
                focal_loss -= (p - quality) ** 2 * (quality * np.log(p) + (1 - quality) * np.log(1 - p))
            if overlaps:
                best = max(overlaps, key=overlaps.get)
                iou_loss += (1 - segments.compute_distance_iou(spans[token], target_spans[best])) / len(
                    positives[best]
                )
        proposals = Detections(logits[None], spans[None], layout.first)
        actual = self.variant(compute_proposal_losses, static_argnums=4)(
            proposals, layout, targets, np.ones(layout.rows), config
        )
        expected = {"proposal": focal_loss / sum(map(len, positives)), "proposal_iou": iou_loss / 3}
        assert jax.device_get(actual) == pytest.approx(expected, rel=1e-4)


def test_prototypes_converge_to_k_means_within_each_class():
    labels = np.array([0] * 30 + [1])
    features = np.random.default_rng(0).normal(size=(31, 4)).astype("f4")
    bank, update = create_bank(labels, 3, 4), jax.jit(update_bank, static_argnums=2)
    indices = np.array([*range(31), 0, -1])
    for _ in range(20):
        bank = update(bank, compute_prototypes(bank, 6), 3, indices, features[indices])
    start = np.array([features[cluster:30:3].mean(axis=0) for cluster in range(3)])
    centres, used = compute_prototypes(bank, 6)
    assert used.tolist() == [True] * 4 + [False] * 2
    np.testing.assert_allclose(
        centres[:4], [*kmeans2(features[:30], start, 20, minit="matrix")[0], features[30]], atol=1e-5
    )
