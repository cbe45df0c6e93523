import jax.numpy as jnp
import numpy as np
import pytest

from deformstruct_jax.core import segments


@pytest.mark.parametrize("array", [np.array, jnp.array])
def test_tiou_and_distance_iou_match_known_values(array):
    a, b = array([[0.0, 4.0], [0.0, 1.0]]), array([[2.0, 8.0], [3.0, 4.0]])
    np.testing.assert_allclose(segments.compute_tiou(a, b), [2 / 8, 0])
    np.testing.assert_allclose(segments.compute_distance_iou(a, b), [2 / 8 - (3 / 8) ** 2, -((3 / 4) ** 2)])


@pytest.mark.parametrize("seed", range(10))
def test_soft_nms_matches_sequential_algorithm(seed):
    random = np.random.default_rng(seed)
    spans = segments.make_spans(random.uniform(0, 30, 60), random.uniform(0.5, 12, 60))
    scores, labels = random.random(60), random.integers(3, size=60)
    expected, remaining = scores.copy(), list(range(60))
    while remaining:
        best = max(remaining, key=lambda index: expected[index])
        remaining.remove(best)
        for other in remaining:
            if labels[other] == labels[best]:
                expected[other] *= np.exp(-(segments.compute_tiou(spans[best], spans[other]) ** 2) / 0.4)
    np.testing.assert_allclose(segments.apply_soft_nms(spans, scores, labels, 0.4), expected)
