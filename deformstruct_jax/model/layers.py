"""Basic layers. All take 2-D input, on which XLA's CPU matrix products are fastest."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from deformstruct_jax.config import ModelConfig
from deformstruct_jax.model.initialisation import (
    ONES,
    ZEROS,
    Initialiser,
    declare_param,
    make_constant,
    sample_xavier,
)
from deformstruct_jax.model.precision import multiply_matrices

_CACHE_VALUE_COUNT = 2**20

PRIOR_BIAS = make_constant(-math.log(99))
"""The bias at which a sigmoid outputs 0.01."""


def normalize_vectors(vectors: Float[Array, "*shape channel"]) -> Float[Array, "*shape channel"]:
    return vectors / jnp.sqrt(jnp.sum(vectors**2, axis=-1, keepdims=True) + 1e-6)


def compute_masked_mean(values: Float[Array, "*shape"], mask: Bool[Array, "*shape"]) -> Float[Array, ""]:
    return jnp.sum(values, where=mask) / jnp.maximum(mask.sum(), 1)


def _standardise_with_residuals(x: Float[Array, "item width"]) -> tuple[Array, tuple[Array, Array]]:
    centred = x - x.mean(axis=-1, keepdims=True)
    gain = jax.lax.rsqrt(jnp.mean(centred**2, axis=-1, keepdims=True) + 1e-5)
    return (y := centred * gain), (y, gain)


def _compute_standardisation_cotangent(residuals: tuple[Array, Array], cotangent: Array) -> tuple[Array]:
    """The closed form compiles to half as many kernels as automatic differentiation."""
    y, gain = residuals
    projection = jnp.mean(cotangent * y, axis=-1, keepdims=True)
    return (gain * (cotangent - cotangent.mean(axis=-1, keepdims=True) - y * projection),)


_standardise_rows = jax.custom_vjp(lambda x: _standardise_with_residuals(x)[0])
_standardise_rows.defvjp(_standardise_with_residuals, _compute_standardisation_cotangent)


class LayerNorm(nn.Module):
    @nn.compact
    def __call__(self, x: Float[Array, "item width"]) -> Float[Array, "item width"]:
        scale = declare_param(self, "scale", ONES, x.shape[-1:])
        return _standardise_rows(x) * scale + declare_param(self, "bias", ZEROS, x.shape[-1:])


class Dense(nn.Module):
    output_count: int
    dtype: str = "float32"
    kernel_init: Initialiser = sample_xavier
    bias_init: Initialiser | None = ZEROS
    """None omits the bias."""

    @nn.compact
    def __call__(self, x: Float[Array, "item channel"]) -> Float[Array, "item output"]:
        kernel = declare_param(self, "kernel", self.kernel_init, (x.shape[-1], self.output_count))
        y = multiply_matrices(x, kernel, self.dtype)
        return y + declare_param(self, "bias", self.bias_init, (self.output_count,)) if self.bias_init else y


class MLP(nn.Module):
    """`depth` layers with ReLU between them. The last outputs scores or times, so it is always float32."""

    config: ModelConfig
    output_count: int
    depth: int
    last_kernel: Initialiser = sample_xavier
    last_bias: Initialiser = ZEROS

    @nn.compact
    def __call__(self, x: Float[Array, "item channel"]) -> Float[Array, "item output"]:
        for _ in range(self.depth - 1):
            x = nn.relu(Dense(self.config.width, self.config.dtype)(x))
        return Dense(self.output_count, kernel_init=self.last_kernel, bias_init=self.last_bias)(x)


class FeedForward(nn.Module):
    """The post-norm residual block LayerNorm(x + W₂·ReLU(W₁·x))."""

    config: ModelConfig

    @nn.compact
    def __call__(self, x: Float[Array, "item width"]) -> Float[Array, "item width"]:
        (item_count, width), hidden, dtype = x.shape, self.config.hidden, self.config.dtype
        # Both matrices have the layout of their gradients from `multiply_matrices`, which saves a transpose.
        up, down = (declare_param(self, name, sample_xavier, (width, hidden)) for name in ("up", "down"))
        up_bias = declare_param(self, "up_bias", ZEROS, (hidden,))
        down_bias = declare_param(self, "down_bias", ZEROS, (width,))
        block_count = math.ceil(item_count * hidden / _CACHE_VALUE_COUNT)

        def apply_layers(x: Array) -> Array:
            return multiply_matrices(nn.relu(multiply_matrices(x, up, dtype) + up_bias), down.T, dtype)

        def apply_in_blocks(x: Array) -> Array:
            """On a CPU, recomputing the hidden layer in cache is faster than storing it in memory."""
            padded = jnp.pad(x, ((0, -item_count % block_count), (0, 0))).reshape(block_count, -1, width)
            return jax.lax.map(jax.checkpoint(apply_layers), padded).reshape(-1, width)[:item_count]

        if block_count > 4:
            y = jax.lax.platform_dependent(x, cpu=apply_in_blocks, default=apply_layers)
        else:
            y = apply_layers(x)
        return LayerNorm()(x + y + down_bias)
