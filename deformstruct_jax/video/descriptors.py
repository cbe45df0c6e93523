"""Computes the feature vector of an image and its motion map."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt8

from deformstruct_jax.video.dinov2 import FLOAT32_PRECISION, Dinov2, encode_images

MOTION_GRID_SIZE = 4
MOTION_EPSILON = 1e-3
"""Added to the motion map, so that its logarithm is finite and a static image has uniform patch weights."""


def compute_cell_means(maps: Float[Array, "map side side"], grid_size: int) -> Float[Array, "map grid grid"]:
    """Return the area-weighted means of `maps` over a grid of `grid_size` × `grid_size` equal cells."""
    side = maps.shape[-1]
    indicators = np.eye(grid_size, dtype=np.float32).repeat(side, axis=1)
    weights = indicators.reshape(grid_size, side, grid_size).sum(-1) / side
    row_means = jnp.matmul(weights, maps, precision=FLOAT32_PRECISION)
    return jnp.matmul(row_means, weights.T, precision=FLOAT32_PRECISION)


def get_feature_width(model: Dinov2) -> int:
    return 2 * len(model.class_token) + MOTION_GRID_SIZE**2


@jax.jit
def compute_features(
    model: Dinov2, images: UInt8[Array, "snippet size size 3"], motion: Float[Array, "snippet side side"]
) -> Float[Array, "snippet feature"]:
    """Concatenate the class token, the patch tokens averaged by squared motion, and a grid of log motion."""
    class_tokens, patch_tokens = encode_images(model, images)
    weights = (compute_cell_means(motion, patch_tokens.shape[1]) + MOTION_EPSILON) ** 2
    weights /= weights.sum((1, 2), keepdims=True)
    pooled_tokens = jnp.einsum("src,srcw->sw", weights, patch_tokens, precision=FLOAT32_PRECISION)
    log_motion = jnp.log(compute_cell_means(motion, MOTION_GRID_SIZE) + MOTION_EPSILON)
    return jnp.concatenate([class_tokens, pooled_tokens, log_motion.reshape(len(motion), -1)], axis=-1)
