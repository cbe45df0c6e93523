from itertools import permutations, product
from math import nan, sqrt
from types import SimpleNamespace

import numpy as np
import pytest
from pytest import approx

from deformstruct_jax.core.types import Point, Segment
from deformstruct_jax.evaluation import structure_statistics as statistics
from deformstruct_jax.evaluation.structure_records import VideoStructure

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def test_relation_statistics_match_manual_calculation():
    p = np.array([[0.0, 0.25, 1.0], [0.5, 0.5, nan]])
    q = np.array([[0.5, 0.25, 1.0], [0.5, 0.625, nan]])
    # Δp = −1/4, −1, −3/4, 0 and Δq = 1/4, −1/2, −3/4, −1/8. Order accuracy excludes Δp = 0.
    observed_ranks, predicted_ranks = np.array([-1.5, -3.5, -2.5, 0]), np.array([1.5, -2.5, -3.5, -0.5])
    rho = observed_ranks @ predicted_ranks / sqrt((observed_ranks**2).sum() * (predicted_ranks**2).sum())
    expected = {"relation_mae": (0.5 + 0.5 + 0 + 0.125) / 4, "order_accuracy": 200 / 3, "spearman": rho}
    assert statistics.relation_statistics(p, q[:, :, None] - q[:, None]) == approx(expected)
    p, q = p[:, [1, 2, 0]], q[:, [1, 2, 0]]
    assert statistics.relation_statistics(p, q[:, :, None] - q[:, None]) == approx(expected)


def test_constant_coordinate_has_zero_order_accuracy():
    actual = statistics.relation_statistics(np.array([[0, 0.5, 1]]), np.zeros((1, 3, 3)))
    assert actual == approx({"relation_mae": 2 / 3, "order_accuracy": 0, "spearman": nan}, nan_ok=True)


def test_part_similarities_match_pairwise_loop():
    features, classes = np.random.default_rng(0).normal(size=(7, 3, 5)), np.array(list("aabacbb"))
    features[1, 2] = features[5, 0] = nan
    cosines = {True: [], False: []}
    for (a, b), i, j in product(permutations(range(7), 2), range(3), range(3)):
        x, y = features[a, i], features[b, j]
        if classes[a] == classes[b] and not np.isnan(x @ y):
            cosines[i == j].append(x @ y / sqrt((x @ x) * (y @ y)))
    assert statistics.part_similarities(features, classes) == approx(
        {"same_part_similarity": np.mean(cosines[True]), "different_part_similarity": np.mean(cosines[False])}
    )
    assert np.isnan(list(statistics.part_similarities(features[:2], np.array(["a", "b"])).values())).all()


def test_diversity_statistics_match_manual_calculation():
    p = np.array([[0.3, 0.3, 0.9], [0.5, nan, 0.55]], "f4").astype(float)
    assert statistics.diversity_statistics(p) == approx(
        {"collapse_rate": 25, "near_collapse_rate": 50, "mean_distance": (0 + 0.6 + 0.6 + 0.05) / 4}
    )


def test_own_instance_selects_nearest_same_class_segment():
    truth = [Segment(0, 10, "a"), Segment(6, 9, "a"), Segment(7, 9, "b"), Segment(12, 12, "a")]
    instances = [statistics.own_instance(Point("v", time, "a"), truth) for time in (2, 8, 11, 12)]
    assert instances == [truth[0], truth[1], None, None]


def test_anchor_shares_use_first_matching_region():
    truth = [Segment(0, 4, "a"), Segment(3, 7, "b"), Segment(6, 9, "a")]
    anchors = [np.array([1, 3.5, 5, 6.5, 8, 10, 11, 12]), np.array([3.5, 8])]
    assert statistics.anchor_shares(anchors, truth[:2], [truth, truth]) == approx(
        {"anchors_own": 30, "anchors_same_class": 20, "anchors_other_class": 20, "anchors_background": 30}
    )


def test_consistency_statistics_match_manual_calculation():
    instances = [Segment(0, 10, "a"), Segment(20, 40, "a"), Segment(0, 1, "alone"), Segment(0, 1, "a")]
    positions = np.array([[1, 5, 9], [26, 30, 90], [0, 0.5, 1], [0.5, nan, nan]])
    # Scaled, the complete instances are 0.1, 0.5, 0.9 and 0.3, 0.5, 1. The sd of two values is |x − y| / √2.
    assert statistics.consistency_statistics(positions, instances) == approx(
        {
            "inside_rate": 90,
            "mean_span": (0.8 + 0.7 + 1) / 3,
            "position_dispersion": (0.2 + 0 + 0.1) / 3 / sqrt(2),
            "gap_dispersion": (0.2 + 0.1 + 0.1) / 3 / sqrt(2),
            "span_dispersion": 0.1 / sqrt(2),
        }
    )


def test_progress_correlation_averages_instances_of_at_least_three_snippets():
    truth = [
        Segment(0, 4, "rising"),
        Segment(4, 7, "swapped"),
        Segment(7, 9, "short"),
        Segment(9, 12, "flat"),
    ]
    q = np.array([0.1, 0.2, 0.7, 0.8, 0.2, 0.9, 0.5, 0.9, 0.1, 0.4, 0.4, 0.4])
    video = VideoStructure("v", (SimpleNamespace(truth=truth),), np.arange(12) + 0.5, q)
    assert statistics.compute_progress_correlation([video]) == approx((1 + 0.5 + 0) / 3)


def test_analysis_table_includes_paper_values():
    rows = [line.split() for line in statistics.Analysis(3, 0, order_accuracy=80).table().splitlines()]
    assert ["order", "accuracy,", "%", "80.0", "69.5"] in rows
    assert ["inside", "rate,", "%", "-", "90.8"] in rows
