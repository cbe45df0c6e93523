"""Relational Structural Organization: one shared coordinate whose differences match the parts' spacing."""

from collections.abc import Callable
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from deformstruct_jax.config import ModelConfig
from deformstruct_jax.model.layers import MLP

Coordinates = Float[Array, "point part"]
Pairs = Float[Array, "point part part"]


class Relations(NamedTuple):
    coordinates: Coordinates
    """The paper's q."""
    offsets: Pairs
    """The predicted p_i − p_j."""


def compute_differences(coordinates: Coordinates) -> Pairs:
    """Δ[i, j] = x_i − x_j, which is antisymmetric and transitive by construction."""
    return coordinates[:, :, None] - coordinates[:, None]


def mask_distinct_pairs(is_assigned: Bool[Array, "point part"]) -> Bool[Array, "point part part"]:
    return is_assigned[:, :, None] & is_assigned[:, None] & ~jnp.eye(is_assigned.shape[1], dtype=bool)


def compute_coordinates(features: Float[Array, "item width"], config: ModelConfig) -> Float[Array, " item"]:
    """Return q = σ(g(x)). Like `apply_pairwise_head`, this adds its parameters to the calling module."""
    return nn.sigmoid(MLP(config, 1, 2, name="coordinate")(features))[:, 0]


def apply_pairwise_head(parts: Float[Array, "point part width"], config: ModelConfig) -> Relations:
    """tanh(g([x_i, x_j, x_i − x_j])) for each pair independently. Its q is the least-squares fit to those."""
    a, b = jnp.broadcast_arrays(parts[:, :, None], parts[:, None])
    pairs = jnp.concatenate([a, b, a - b], axis=-1).reshape(-1, 3 * parts.shape[-1])
    offsets = jnp.tanh(MLP(config, 1, 2, name="pairwise")(pairs)).reshape(a.shape[:3])
    return Relations(0.5 + (offsets.mean(axis=2) - offsets.mean(axis=1)) / 2, offsets)


def compute_offset_losses(observed: Coordinates, predicted: Relations, key: Array) -> Pairs:
    """|(q_i − q_j) − (p_i − p_j)|, the paper's RSO."""
    return jnp.abs(predicted.offsets - compute_differences(observed))


def compute_position_losses(observed: Coordinates, predicted: Relations, key: Array) -> Pairs:
    """|q_i − p_i|."""
    return jnp.broadcast_to(jnp.abs(predicted.coordinates - observed)[..., None], predicted.offsets.shape)


def compute_distance_losses(observed: Coordinates, predicted: Relations, key: Array) -> Pairs:
    """||q_i − q_j| − |p_i − p_j||, which ignores order."""
    return jnp.abs(jnp.abs(predicted.offsets) - jnp.abs(compute_differences(observed)))


def compute_randomised_losses(observed: Coordinates, predicted: Relations, key: Array) -> Pairs:
    """RSO after shuffling each point's positions among its parts, independently in every step."""
    return compute_offset_losses(
        jax.random.permutation(key, observed, axis=1, independent=True), predicted, key
    )


RELATIONS: dict[str, Callable[[Coordinates, Relations, Array], Pairs]] = {
    "offset": compute_offset_losses,
    "position": compute_position_losses,
    "distance": compute_distance_losses,
    "randomised": compute_randomised_losses,
}
