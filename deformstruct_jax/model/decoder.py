"""The decoder: each layer attends to the video around a query's segment, then classifies and refines it."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from deformstruct_jax.config import ModelConfig
from deformstruct_jax.core import segments
from deformstruct_jax.model.attention import DeformableAttention, Reference, SectorAttention
from deformstruct_jax.model.initialisation import ZEROS
from deformstruct_jax.model.layers import MLP, PRIOR_BIAS, FeedForward, LayerNorm
from deformstruct_jax.model.layout import Layout


class Detections(NamedTuple):
    logits: Float[Array, "layer query class"]
    spans: Float[Array, "layer query 2"]
    first: Int[Array, " query"]
    """The first row of the query's video; −1 for padding."""


def refine_spans(spans: Float[Array, "query 2"], deltas: Float[Array, "query 2"]) -> Float[Array, "query 2"]:
    """centre += Δ₀ · width; log width += Δ₁."""
    width = segments.get_width(spans)
    scaled = jnp.clip(width * jnp.exp(jnp.clip(deltas[:, 1], -4, 4)), 1e-2, 1e6)
    return segments.make_spans(segments.get_centre(spans) + deltas[:, 0] * width, scaled)


def encode_spans(spans: Float[Array, "query 2"], size: int) -> Float[Array, "query 2*size"]:
    frequencies = (10_000.0 ** -np.linspace(0, 1, size // 2, endpoint=False)).astype("f4")
    angles = (
        jnp.stack([segments.get_centre(spans), segments.get_width(spans)], axis=1)[..., None] * frequencies
    )
    return jnp.concatenate([jnp.sin(angles), jnp.cos(angles)], axis=-1).reshape(len(spans), -1)


class Decoder(nn.Module):
    config: ModelConfig
    class_count: int

    @nn.compact
    def __call__(
        self,
        content: Float[Array, "query width"],
        spans: Float[Array, "query 2"],
        tokens: Int[Array, " query"],
        snippets: Float[Array, "row width"],
        layout: Layout,
    ) -> Detections:
        config = self.config
        first = jnp.where(tokens >= 0, jnp.asarray(layout.first)[tokens], -1)
        length = jnp.asarray(layout.length)[tokens]
        position_mlp = MLP(config, config.width, 2, name="place")
        gain_mlp = MLP(config, config.width, 2, name="gain")
        all_logits, all_spans = [], []
        for layer in range(config.decoder_layers):
            spans = jax.lax.stop_gradient(spans)
            position = gain_mlp(content) * position_mlp(encode_spans(spans + layout.shift, config.width))
            attended = SectorAttention(config)(content, position, tokens >= 0, layout.window)
            content = LayerNorm()(content + attended)
            reference = Reference(segments.get_centre(spans), segments.get_width(spans) / 8, first, length)
            sampled = DeformableAttention(config)(content + position, snippets, reference)
            content = FeedForward(config)(LayerNorm()(content + sampled))
            spans = refine_spans(spans, MLP(config, 2, 3, ZEROS, name=f"move_{layer}")(content))
            all_logits.append(
                MLP(config, self.class_count, 3, last_bias=PRIOR_BIAS, name=f"classify_{layer}")(content)
            )
            all_spans.append(spans)
        return Detections(jnp.stack(all_logits), jnp.stack(all_spans), first)
