"""The whole detector, from a pack of standardised features to scored segments."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from deformstruct_jax.config import ModelConfig
from deformstruct_jax.core import segments
from deformstruct_jax.model.decoder import Decoder, Detections, refine_spans
from deformstruct_jax.model.encoder import Encoder
from deformstruct_jax.model.initialisation import ZEROS, declare_param, make_normal
from deformstruct_jax.model.layers import MLP, PRIOR_BIAS, Dense, LayerNorm
from deformstruct_jax.model.layout import Layout
from deformstruct_jax.model.precision import multiply_matrices
from deformstruct_jax.model.prototypes import Prototypes
from deformstruct_jax.model.pyramid import Pyramid
from deformstruct_jax.model.queries import compute_prototype_weights, select_queries


class DetectorOutput(NamedTuple):
    encoded: Float[Array, "row width"]
    """Level 0 of the encoder's output, the paper's X_E."""
    snippet_logits: Float[Array, "row class+1"]
    """The last class is background."""
    proposals: Detections
    """One for each token."""
    detections: Detections


def standardise_features(
    features: Float[Array, "row channel"], statistics: Float[Array, "statistic channel"]
) -> Float[Array, "row channel"]:
    """Return z-scores, clipped so that a channel that was nearly constant in training cannot dominate."""
    return jnp.clip((features - statistics[0]) / statistics[1], -8, 8)


def weight_channels(
    features: Float[Array, "row channel"], statistics: Float[Array, "statistic channel"]
) -> Float[Array, "row channel"]:
    """Multiply by the weights of the feature groups, which follow the mean and deviation in `statistics`."""
    return features * statistics[2] if len(statistics) > 2 else features


class Detector(nn.Module):
    config: ModelConfig
    class_count: int

    @nn.compact
    def __call__(
        self, features: Float[Array, "row channel"], layout: Layout, prototypes: Prototypes, query_count: int
    ) -> DetectorOutput:
        config = self.config
        tokens = Encoder(config, name="encoder")(Pyramid(config, name="pyramid")(features, layout), layout)
        encoded = tokens[: layout.rows]
        snippet_logits = MLP(config, self.class_count + 1, 2, name="snippet_classifier")(encoded)

        hidden = LayerNorm()(Dense(config.width, dtype=config.dtype)(tokens))
        spans = segments.make_spans(
            jnp.asarray(layout.centre), config.anchor_width * jnp.asarray(layout.stride)
        )
        if config.dense:
            logits = MLP(config, self.class_count, 2, last_bias=PRIOR_BIAS, name="propose")(hidden)
            spans = refine_spans(spans, MLP(config, 2, 2, ZEROS, name="fit")(hidden))
        else:
            logits = MLP(config, 1, 1, last_bias=PRIOR_BIAS, name="propose")(hidden)
        proposals = Detections(logits[None], spans[None], layout.first)

        selected = select_queries(logits.max(axis=-1), layout, query_count)
        if not config.decoder_layers:
            first = jnp.where(selected >= 0, jnp.asarray(layout.first)[selected], -1)
            return DetectorOutput(
                encoded,
                snippet_logits,
                proposals,
                Detections(logits[None, selected], spans[None, selected], first),
            )
        initial = declare_param(self, "content", make_normal(0.1), (config.width,))
        content = initial + hidden[selected] if config.dense else jnp.tile(initial, (len(selected), 1))
        if config.prototypes:
            rows = (layout.first + jnp.floor(layout.centre).astype(jnp.int32))[selected]
            weights = compute_prototype_weights(jax.lax.stop_gradient(encoded)[rows], prototypes)
            content += multiply_matrices(weights, Dense(config.width, name="reform")(prototypes.centres))
        decoder = Decoder(config, self.class_count, name="decoder")
        return DetectorOutput(
            encoded, snippet_logits, proposals, decoder(content, spans[selected], selected, encoded, layout)
        )
