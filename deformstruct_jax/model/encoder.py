"""The deformable encoder: every token of the pyramid attends to level 0."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from deformstruct_jax.config import ModelConfig
from deformstruct_jax.model.attention import DeformableAttention, Reference
from deformstruct_jax.model.initialisation import declare_param, make_normal
from deformstruct_jax.model.layers import FeedForward, LayerNorm
from deformstruct_jax.model.layout import Layout


class Encoder(nn.Module):
    config: ModelConfig

    @nn.compact
    def __call__(self, tokens: Float[Array, "token width"], layout: Layout) -> Float[Array, "token width"]:
        config = self.config
        levels = declare_param(self, "levels", make_normal(1.0), (config.levels, config.width))
        position = jnp.concatenate(
            [jnp.tile(level, (len(taps), 1)) for level, taps in zip(levels, layout.taps, strict=True)]
        )
        scale = jnp.asarray(layout.stride) if config.dense else jnp.ones_like(layout.centre)
        reference = Reference(layout.centre, scale, layout.first, layout.length)
        for _ in range(config.encoder_layers):
            sampled = DeformableAttention(config)(tokens + position, tokens[: layout.rows], reference)
            tokens = FeedForward(config)(LayerNorm()(tokens + sampled))
        return tokens
