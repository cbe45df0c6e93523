import chex
import jax
import numpy as np

from deformstruct_jax.model.indexing import sum_rows, sum_rows_in_fixed_point, take_rows

RANDOM = np.random.default_rng(0)
VALUES = (RANDOM.standard_cauchy((5000, 4)) * [1, 1e-12, 1e12, 0]).astype("f4")
INDICES = RANDOM.integers(7, size=5000)


class TestSumRows(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True)
    def test_sums_match_float64_at_any_scale(self):
        expected = np.zeros((6, 4))
        np.add.at(expected, INDICES[INDICES < 6], VALUES[INDICES < 6])
        for function in sum_rows, sum_rows_in_fixed_point:
            actual = self.variant(function, static_argnums=2)(VALUES, INDICES, 6)
            np.testing.assert_allclose(actual, expected, rtol=2e-4)

    @chex.variants(with_jit=True, without_jit=True)
    def test_take_rows_gradient_matches_plain_indexing(self):
        values, indices = RANDOM.normal(size=(7, 3)).astype("f4"), np.array([[0, 6, 6], [-1, 9, 2]])
        actual = self.variant(jax.grad(lambda x: (take_rows(x, indices) ** 3).sum()))(values)
        expected = jax.grad(lambda x: (x[indices.clip(0, 6)] ** 3).sum())(jax.numpy.asarray(values))
        chex.assert_trees_all_close(actual, expected, rtol=1e-5)


def test_fixed_point_sum_does_not_overflow_when_all_items_share_row():
    totals = sum_rows_in_fixed_point(np.full((2**17 - 1, 1), 0.3, "f4"), np.zeros(2**17 - 1, int), 1)
    np.testing.assert_allclose(totals, [[0.3 * (2**17 - 1)]], rtol=1e-6)


def test_fixed_point_sum_propagates_nan():
    assert np.isnan(sum_rows_in_fixed_point(np.array([1, np.nan], "f4"), np.array([0, 0]), 1)).all()
