import jax
import numpy as np
import pytest

from deformstruct_jax.config import ModelConfig
from deformstruct_jax.model.arithmetic import count_multiply_adds
from deformstruct_jax.model.initialisation import initialise_params
from deformstruct_jax.model.layers import FeedForward


def test_feed_forward_counts_two_products_and_gradient_six():
    block, x = FeedForward(ModelConfig()), np.zeros((3000, 256), "f4")
    params = {"params": initialise_params(block, 0, x)}
    gradient = jax.grad(lambda *args: block.apply(*args).sum(), (0, 1))
    counts = [count_multiply_adds(jax.make_jaxpr(f)(params, x)) for f in (block.apply, gradient)]
    assert counts == pytest.approx([2 * 3000 * 256 * 2048, 6 * 3000 * 256 * 2048], rel=0.002)


def test_loop_body_counts_per_iteration():
    loop_jaxpr = jax.make_jaxpr(lambda x: jax.lax.map(lambda row: row @ row.T, x))(np.zeros((5, 3, 7)))
    assert count_multiply_adds(loop_jaxpr) == 5 * 3 * 3 * 7
