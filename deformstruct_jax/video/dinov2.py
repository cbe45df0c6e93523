"""DINOv2's forward pass (Oquab et al., 2023) as pure functions. `weights.py` loads the parameters."""

from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt8

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
FLOAT32_PRECISION = jax.lax.Precision.HIGHEST
"""By default, GPUs multiply float32 matrices in TF32 and TPUs in bfloat16."""


class Affine(NamedTuple):
    """A dense layer's matrix [in, out] or a norm's scale [out], and the bias [out]."""

    weight: Float[Array, "..."]
    bias: Float[Array, " out"]


class Block(NamedTuple):
    """One transformer layer. Its layer scales are folded into `attention_out` and `mlp_out`."""

    attention_norm: Affine
    query: Affine
    key: Affine
    value: Affine
    attention_out: Affine
    mlp_norm: Affine
    mlp_in: Affine
    mlp_out: Affine


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Dinov2:
    patch_embedding: Affine
    class_token: Float[Array, " width"]
    """Includes its position embedding."""
    positions: Float[Array, "side side width"]
    blocks: tuple[Block, ...]
    norm: Affine
    patch_size: int = field(metadata={"static": True})
    head_count: int = field(metadata={"static": True})
    epsilon: float = field(metadata={"static": True})
    uses_swiglu: bool = field(metadata={"static": True})
    """Whether the MLP uses SwiGLU instead of GELU, as in the giant model."""


def apply_dense(layer: Affine, x: Float[Array, "token in"]) -> Float[Array, "token out"]:
    """Return `x @ weight + bias`, multiplied in the dtype of `weight` and accumulated in float32."""
    dtype = layer.weight.dtype
    precision = FLOAT32_PRECISION if dtype == jnp.float32 else None
    return (
        jnp.dot(x.astype(dtype), layer.weight, precision=precision, preferred_element_type=jnp.float32)
        + layer.bias
    )


def apply_layer_norm(
    layer: Affine, x: Float[Array, "token width"], epsilon: float
) -> Float[Array, "token width"]:
    centred = x - x.mean(-1, keepdims=True)
    return centred * jax.lax.rsqrt((centred**2).mean(-1, keepdims=True) + epsilon) * layer.weight + layer.bias


def apply_attention(
    model: Dinov2, block: Block, x: Float[Array, "token width"], image_count: int
) -> Float[Array, "token width"]:
    """Apply self-attention per image. On a CPU this is 10 % faster than `jax.nn.dot_product_attention`."""
    head_size = x.shape[-1] // model.head_count
    query, key, value = (
        apply_dense(layer, x).reshape(image_count, -1, model.head_count, head_size).swapaxes(1, 2)
        for layer in (block.query, block.key, block.value)
    )
    logits = jnp.matmul(query * head_size**-0.5, key.swapaxes(2, 3), precision=FLOAT32_PRECISION)
    weights = jnp.exp(logits - logits.max(-1, keepdims=True))
    attended = jnp.matmul(weights, value, precision=FLOAT32_PRECISION) / weights.sum(-1, keepdims=True)
    return apply_dense(block.attention_out, attended.swapaxes(1, 2).reshape(x.shape))


def apply_mlp(model: Dinov2, block: Block, x: Float[Array, "token width"]) -> Float[Array, "token width"]:
    hidden = apply_dense(block.mlp_in, x)
    if model.uses_swiglu:
        gate, value = jnp.split(hidden, 2, axis=-1)
        return apply_dense(block.mlp_out, jax.nn.silu(gate) * value)
    # Exact GELU. `jax.nn.gelu` uses erfc, which is slower.
    return apply_dense(block.mlp_out, hidden * (1 + jax.lax.erf(hidden * 0.5**0.5)) / 2)


def compute_bicubic_matrix(input_size: int, output_size: int) -> Float[np.ndarray, "output input"]:
    """Return the resampling matrix of Keys' kernel with DINOv2's a = −0.75. `jax.image.resize` has −0.5."""
    centres = (np.arange(output_size)[:, None] + 0.5) * input_size / output_size - 0.5
    taps = np.floor(centres).astype(int) + np.arange(-1, 3)
    distance = np.abs(taps - centres)
    kernel = np.where(
        distance <= 1,
        (1.25 * distance - 2.25) * distance**2 + 1,
        -0.75 * (distance - 1) * (distance - 2) ** 2,
    )
    return np.einsum("nt,nto->no", kernel, np.eye(input_size)[taps.clip(0, input_size - 1)]).astype(
        np.float32
    )


def encode_images(
    model: Dinov2, images: UInt8[Array, "image y x 3"]
) -> tuple[Float[Array, "image width"], Float[Array, "image row column width"]]:
    """Return the class and patch tokens of RGB images whose sides are multiples of the patch size."""
    image_count, patch_size, grid_size = len(images), model.patch_size, len(model.positions)
    row_count, column_count = images.shape[1] // patch_size, images.shape[2] // patch_size
    pixels = (images / 255 - jnp.array(IMAGENET_MEAN)) / jnp.array(IMAGENET_STD)
    patches = (
        pixels.reshape(image_count, row_count, patch_size, column_count, patch_size * 3)
        .swapaxes(2, 3)
        .reshape(-1, patch_size**2 * 3)
    )
    positions = jnp.einsum(
        "ri,cj,ijw->rcw",
        compute_bicubic_matrix(grid_size, row_count),
        compute_bicubic_matrix(grid_size, column_count),
        model.positions,
        precision=FLOAT32_PRECISION,
    )
    x = apply_dense(model.patch_embedding, patches).reshape(
        image_count, row_count * column_count, -1
    ) + positions.reshape(row_count * column_count, -1)
    x = jnp.concatenate([jnp.tile(model.class_token, (image_count, 1, 1)), x], axis=1)
    x = x.reshape(-1, x.shape[-1])  # Dense layers are faster on rank-2 arrays.
    for block in model.blocks:
        x += apply_attention(
            model, block, apply_layer_norm(block.attention_norm, x, model.epsilon), image_count
        )
        x += apply_mlp(model, block, apply_layer_norm(block.mlp_norm, x, model.epsilon))
    x = apply_layer_norm(model.norm, x, model.epsilon).reshape(image_count, -1, x.shape[-1])
    return x[:, 0], x[:, 1:].reshape(image_count, row_count, column_count, -1)
