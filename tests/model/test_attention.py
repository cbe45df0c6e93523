import jax
import numpy as np

from deformstruct_jax.model.attention import sample_values

VALUES = np.array([[100.0], [10.0], [20.0], [40.0], [200.0]], "f4")
"""The video is the three middle rows."""


def test_sampling_interpolates_and_is_zero_outside_video():
    times = np.array([0.5, 1.0, 1.75, 2.5, 3.0, 0.25, -0.5, 3.5, 1e6], "f4")[:, None]
    first, length = np.full(9, 1), np.full(9, 3)
    actual = jax.jit(sample_values)(VALUES, times, np.ones_like(times), first, length)
    np.testing.assert_allclose(actual[:, 0], [10, 15, 25, 40, 20, 7.5, 0, 0, 0])


def test_weights_mix_samples_and_time_gradient_equals_slope():
    def sample_at_times(times):
        return sample_values(VALUES, times, np.array([[0.25, 0.75]]), np.array([1]), np.array([3]))[0, 0]

    value, slope = jax.jit(jax.value_and_grad(sample_at_times))(np.array([[1.0, 2.0]], "f4"))
    np.testing.assert_allclose(value, 0.25 * 15 + 0.75 * 30)
    np.testing.assert_allclose(slope, [[0.25 * 10, 0.75 * 20]])
