"""Deformable Part Alignment: each latent part is assigned one anchor, with a penalised displacement."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from deformstruct_jax.model.indexing import take_rows


class Alignment(NamedTuple):
    scores: Float[Array, "point part anchor"]
    """The paper's V."""
    assignment: Int[Array, "point part"]
    """Each part's anchor; −1 where the interval has too few."""
    indices: Int[Array, "point part"]
    """Each part's t*, as an index into the interval."""


def compute_deformation_cost(
    distance: Float[Array, "point #part anchor time"], stiffness: Float[Array, "part 2"]
) -> Float[Array, "point part anchor time"]:
    """Return γ₁·d + γ₂·d², where d is `distance` and (γ₁, γ₂) = softplus(`stiffness`)."""
    linear, quadratic = jax.nn.softplus(stiffness).T[..., None, None]
    return linear * distance + quadratic * distance**2


def score_placements(
    responses: Float[Array, "point part time"],
    inside: Bool[Array, "point time"],
    anchors: Int[Array, "point anchor"],
    distance_unit: Float[Array, " point"],
    stiffness: Float[Array, "part 2"],
    weight: float,
    deformable: bool = True,
) -> tuple[Float[Array, "point part anchor"], Int[Array, "point part anchor"]]:
    """Return V[i, k] = max_t s_i(t) − `weight`·Ψ_i(|t − t_k| / `distance_unit`), and the maximising t.

    The masked argmax runs without gradient and V is evaluated again at its result, which gives the
    gradient of the maximum without storing the four-dimensional array. Unless `deformable`, t = t_k.
    """

    def compute_score(response: Array, indices: Array) -> Array:
        distance = jnp.abs(indices - anchors[:, None, :, None]) / distance_unit[:, None, None, None]
        return response - weight * compute_deformation_cost(distance, stiffness)

    point_count, part_count, length = responses.shape
    masked = jnp.where(inside[:, None], responses, -jnp.inf)[:, :, None]
    best = jax.lax.stop_gradient(compute_score(masked, jnp.arange(length))).argmax(axis=-1)
    if not deformable:
        best = jnp.broadcast_to(jnp.maximum(anchors, 0)[:, None], best.shape)
    offsets = length * jnp.arange(point_count * part_count).reshape(point_count, part_count, 1)
    best_responses = take_rows(responses.ravel(), offsets + best)
    return compute_score(best_responses[..., None], best[..., None])[..., 0], best


def compute_part_losses(alignment: Alignment, temperature: float) -> Float[Array, "point part"]:
    """Return −log softmax over parts of V[·, π(i)] / `temperature`, at part i."""
    log_probabilities = jax.nn.log_softmax(alignment.scores / temperature, axis=1)
    return -jnp.take_along_axis(log_probabilities, alignment.assignment[..., None], axis=2)[..., 0]
