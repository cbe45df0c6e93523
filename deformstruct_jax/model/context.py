"""Temporal context for level 0: residual convolutions whose dilation doubles with each layer."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from deformstruct_jax.config import ModelConfig
from deformstruct_jax.model.initialisation import ZEROS
from deformstruct_jax.model.layers import Dense, LayerNorm
from deformstruct_jax.model.layout import Layout


class Context(nn.Module):
    config: ModelConfig

    @nn.compact
    def __call__(self, x: Float[Array, "row width"], layout: Layout) -> Float[Array, "row width"]:
        width, dtype = self.config.width, self.config.dtype
        time, length = layout.centre[: layout.rows, None], layout.length[: layout.rows, None]
        for layer in range(self.config.context_layers):
            dilation = 2**layer
            padded = jnp.pad(x, ((dilation, dilation), (0, 0)))
            before = jnp.where(time > dilation, padded[: len(x)], 0)
            after = jnp.where(time + dilation < length, padded[-len(x) :], 0)
            mixed = nn.relu(Dense(width, dtype=dtype)(jnp.concatenate([before, x, after], axis=1)))
            x += Dense(width, kernel_init=ZEROS, dtype=dtype)(mixed)
        return LayerNorm()(x)
