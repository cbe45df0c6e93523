"""The feature pyramid: convolutions of kernel 3 that never read across a video's ends."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from deformstruct_jax.config import ModelConfig
from deformstruct_jax.model.context import Context
from deformstruct_jax.model.layers import Dense, LayerNorm
from deformstruct_jax.model.layout import Layout


def _gather_taps(
    values: Float[Array, "item channel"], taps: Int[Array, "token 3"]
) -> Float[Array, "token 3 channel"]:
    """Return `values[taps]`, with zeros where a tap is −1.

    A row is gathered at most twice and addition commutes, so the gradient is deterministic on any device.
    """
    return jnp.where(taps[..., None] >= 0, jnp.take(values, taps, axis=0, mode="clip"), 0)


class Pyramid(nn.Module):
    config: ModelConfig

    @nn.compact
    def __call__(self, features: Float[Array, "row channel"], layout: Layout) -> Float[Array, "token width"]:
        width, dtype = self.config.width, self.config.dtype
        # Features are wide, so level 0 projects each row once per tap and gathers afterwards.
        projected = Dense(3 * width, bias_init=None, dtype=dtype)(features).reshape(-1, width)
        taps = layout.taps[0]
        levels = [
            LayerNorm()(_gather_taps(projected, jnp.where(taps < 0, -1, 3 * taps + jnp.arange(3))).sum(1))
        ]
        if self.config.context_layers:
            levels[0] = Context(self.config, name="context")(levels[0], layout)
        for taps in layout.taps[1:]:
            inputs = _gather_taps(levels[-1], taps).reshape(len(taps), -1)
            levels.append(LayerNorm()(Dense(width, dtype=dtype)(inputs)))
        return jnp.concatenate(levels)
