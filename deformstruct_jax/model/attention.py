"""Deformable attention over a video's snippets, and self-attention among its queries."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from deformstruct_jax.config import ModelConfig
from deformstruct_jax.model.indexing import take_rows
from deformstruct_jax.model.initialisation import ZEROS
from deformstruct_jax.model.layers import Dense
from deformstruct_jax.model.precision import multiply_matrices


class Reference(NamedTuple):
    """A query samples at `centre` + offset · `scale`, in the video at rows `first` + [0, `length`)."""

    centre: Float[Array, " query"]
    scale: Float[Array, " query"]
    first: Int[Array, " query"]
    length: Int[Array, " query"]


def sample_values(
    values: Float[Array, "row channel"],
    times: Float[Array, "query sample"],
    weights: Float[Array, "query sample"],
    first: Int[Array, " query"],
    length: Int[Array, " query"],
) -> Float[Array, "query channel"]:
    """Σ weight · values(time), linear between snippet centres (i + ½) and zero outside the video."""
    lower_indices = jnp.floor(times - 0.5)
    fraction = times - 0.5 - lower_indices
    index = jnp.concatenate([lower_indices, lower_indices + 1], axis=1).astype(jnp.int32)
    weights = jnp.concatenate([weights * (1 - fraction), weights * fraction], axis=1)
    weights = jnp.where((index >= 0) & (index < length[:, None]), weights, 0)
    return jnp.sum(take_rows(values, first[:, None] + index) * weights[..., None], axis=1)


def _initialise_offsets(random: np.random.Generator, shape: tuple[int, ...]) -> Float[np.ndarray, " offset"]:
    return np.linspace(-4, 4, shape[0])


class DeformableAttention(nn.Module):
    config: ModelConfig

    @nn.compact
    def __call__(
        self, queries: Float[Array, "query width"], snippets: Float[Array, "row width"], reference: Reference
    ) -> Float[Array, "query width"]:
        heads, samples, dtype = self.config.heads, self.config.samples, self.config.dtype

        def split_heads(x: Array) -> Array:
            return x.reshape(len(x), heads, -1).swapaxes(0, 1)

        values = split_heads(Dense(self.config.width, dtype=dtype, name="values")(snippets))
        offsets = Dense(heads * samples, kernel_init=ZEROS, bias_init=_initialise_offsets, name="offsets")(
            queries
        )
        weights = nn.softmax(split_heads(Dense(heads * samples, kernel_init=ZEROS, name="weights")(queries)))
        times = reference.centre[:, None] + reference.scale[:, None] * split_heads(offsets)

        def sample_head(inputs: tuple[Array, Array, Array]) -> Array:
            return sample_values(*inputs, reference.first, reference.length)

        # On a CPU, one head's gathered rows stay in cache, and recomputing is faster than storing them.
        mixed = jax.lax.platform_dependent(
            (values, times, weights),
            cpu=lambda inputs: jax.lax.map(jax.checkpoint(sample_head), inputs),
            default=jax.vmap(sample_head),
        )
        return Dense(self.config.width, dtype=dtype, name="out")(
            mixed.swapaxes(0, 1).reshape(len(queries), -1)
        )


class SectorAttention(nn.Module):
    """Each sector's queries attend to the queries of the sectors in its window."""

    config: ModelConfig

    @nn.compact
    def __call__(
        self,
        content: Float[Array, "query width"],
        position: Float[Array, "query width"],
        valid: Bool[Array, " query"],
        window: Int[Array, "sector neighbour"],
    ) -> Float[Array, "query width"]:
        width, heads, dtype, sectors = self.config.width, self.config.heads, self.config.dtype, len(window)

        def project_heads(name: str, x: Array) -> Float[Array, "head sector slot channel"]:
            x = Dense(width, dtype=dtype, name=name)(x)
            return x.reshape(sectors, -1, heads, width // heads).transpose(2, 0, 1, 3)

        def gather_window(x: Array) -> Float[Array, "head sector key channel"]:
            return jax.vmap(take_rows, (0, None))(x, window).reshape(heads, sectors, -1, width // heads)

        queries = project_heads("queries", content + position) * (width // heads) ** -0.5
        mask = (valid.reshape(sectors, -1)[window] & (window >= 0)[..., None]).reshape(sectors, 1, -1)

        @jax.checkpoint
        def compute_attention(
            queries: Array, keys: Array, values: Array
        ) -> Float[Array, "head sector slot channel"]:
            weights = nn.softmax(
                jnp.where(mask, multiply_matrices(queries, gather_window(keys).mT, dtype), -1e9)
            )
            return multiply_matrices(weights, gather_window(values), dtype)

        mixed = compute_attention(
            queries, project_heads("keys", content + position), project_heads("values", content)
        )
        return Dense(width, dtype=dtype, name="out")(mixed.transpose(1, 2, 0, 3).reshape(-1, width))
