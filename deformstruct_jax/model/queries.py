"""Query initialisation: sector-wise selection of tokens, and Query Reformation."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from deformstruct_jax.model.layers import normalize_vectors
from deformstruct_jax.model.layout import Layout
from deformstruct_jax.model.precision import multiply_matrices
from deformstruct_jax.model.prototypes import Prototypes

_TEMPERATURE = 0.1


def select_queries(scores: Float[Array, " token"], layout: Layout, count: int) -> Int[Array, " query"]:
    """Return the `count` highest-scoring tokens of each sector; −1 where a sector has too few."""
    member = layout.sector == jnp.arange(len(layout.window))[:, None]
    best, tokens = jax.lax.top_k(jnp.where(member, scores, -jnp.inf), min(count, len(scores)))
    return jnp.where(best > -jnp.inf, tokens, -1).reshape(-1)


def compute_prototype_weights(
    features: Float[Array, "query width"], prototypes: Prototypes
) -> Float[Array, "query prototype"]:
    """Softmax over the used prototypes of their cosine similarity with each query's feature."""
    similarity = multiply_matrices(normalize_vectors(features), normalize_vectors(prototypes.centres).T)
    return jax.nn.softmax(jnp.where(prototypes.used, similarity / _TEMPERATURE, -1e9)) * prototypes.used
