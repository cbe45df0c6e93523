"""The snippet classifier's loss on points and background seeds."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from deformstruct_jax.model.layers import compute_masked_mean
from deformstruct_jax.pseudo_labels.evidence import Evidence


def compute_action_loss(
    logits: Float[Array, "row class+1"], evidence: Evidence, seeds: Bool[Array, " row"]
) -> Float[Array, ""]:
    """Return −(1 − p)²·log p of the labelled class, averaged separately over points and `seeds`."""
    log_p = jax.nn.log_softmax(logits)
    focal = -((1 - jnp.exp(log_p)) ** 2) * log_p
    point_loss = compute_masked_mean(
        focal[evidence.point_rows, evidence.point_labels], evidence.point_rows >= 0
    )
    return point_loss + compute_masked_mean(focal[:, -1], seeds)
