"""Dense targets: each pseudo-segment trains every snippet inside it, and every token of about its size."""

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float

from deformstruct_jax.config import ModelConfig
from deformstruct_jax.core import segments
from deformstruct_jax.model.decoder import Detections
from deformstruct_jax.model.layers import compute_masked_mean
from deformstruct_jax.model.layout import Layout
from deformstruct_jax.model.precision import multiply_matrices
from deformstruct_jax.training.losses.set_prediction import Targets


def find_positive_tokens(layout: Layout, targets: Targets, config: ModelConfig) -> Bool[Array, "token point"]:
    """A target's tokens lie in its middle three quarters, on the two levels nearest to it in size."""
    width, stride = segments.get_width(targets.spans), layout.stride[:, None]
    level = jnp.clip(jnp.log2(jnp.maximum(width, 1e-3) / config.anchor_width), -0.5, config.levels - 0.5)
    is_central = jnp.abs(layout.centre[:, None] - segments.get_centre(targets.spans)) <= jnp.maximum(
        0.375 * width, stride / 2
    )
    same_video = (layout.first[:, None] == targets.first) & (targets.first >= 0)
    return same_video & is_central & (jnp.abs(level - jnp.log2(stride)) <= 1)


def compute_proposal_losses(
    proposals: Detections,
    layout: Layout,
    targets: Targets,
    loss_weights: Float[Array, " row"],
    config: ModelConfig,
) -> dict[str, Float[Array, ""]]:
    """A token's class score learns its segment's tIoU (quality focal loss), and its segment 1 − DIoU."""
    logits, spans = proposals.logits[0], proposals.spans[0]
    positive = find_positive_tokens(layout, targets, config)
    overlap = positive * segments.compute_tiou(jax.lax.stop_gradient(spans)[:, None], targets.spans)
    quality = jnp.minimum(multiply_matrices(overlap, jax.nn.one_hot(targets.labels, logits.shape[1])), 1)
    # The second factor is the binary cross-entropy, with one logarithm instead of two.
    focal = (jax.nn.sigmoid(logits) - quality) ** 2 * (jax.nn.softplus(logits) - quality * logits)
    centre_rows = layout.first + jnp.floor(layout.centre).astype(jnp.int32)
    focal *= jnp.maximum(jnp.take(loss_weights, centre_rows, mode="clip"), positive.any(axis=1))[:, None]

    target = (positive + overlap).argmax(axis=1)
    weight = positive.any(axis=1) / jnp.maximum(positive.sum(axis=0), 1)[target]
    iou_losses = 1 - segments.compute_distance_iou(spans, targets.spans[target])
    return {
        "proposal": jnp.sum(focal, where=layout.first[:, None] >= 0) / jnp.maximum(positive.sum(), 1),
        "proposal_iou": jnp.sum(weight * iou_losses) / targets.normaliser,
    }


def compute_coverage(layout: Layout, targets: Targets) -> Float[Array, "row point"]:
    """Return the fraction of each snippet that each target covers."""
    centre, first = layout.centre[: layout.rows, None], layout.first[: layout.rows, None]
    covered = jnp.minimum(centre + 0.5, targets.spans[:, 1]) - jnp.maximum(centre - 0.5, targets.spans[:, 0])
    return jnp.maximum(covered, 0) * (first == targets.first)


def compute_snippet_loss(
    logits: Float[Array, "row class+1"], layout: Layout, targets: Targets, loss_weights: Float[Array, " row"]
) -> Float[Array, ""]:
    """Cross-entropy with the fraction of each snippet that each class's pseudo-segments cover."""
    first = layout.first[: layout.rows]
    action = multiply_matrices(
        compute_coverage(layout, targets), jax.nn.one_hot(targets.labels, logits.shape[1] - 1)
    )
    total = action.sum(axis=1, keepdims=True)
    background = jnp.maximum(1 - total, 0) * loss_weights[:, None]
    fractions = jnp.concatenate([action / jnp.maximum(total, 1), background], axis=1)
    return compute_masked_mean(optax.softmax_cross_entropy(logits, fractions), first >= 0)
