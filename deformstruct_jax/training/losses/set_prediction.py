"""The set loss: in every layer, each pseudo-segment trains the one query that it is matched to."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int

from deformstruct_jax.config import Config
from deformstruct_jax.core import segments
from deformstruct_jax.matching import AssignmentProblem, build_problem, prune_problem
from deformstruct_jax.model.decoder import Detections


class Targets(NamedTuple):
    spans: Float[Array, "point 2"]
    labels: Int[Array, " point"]
    first: Int[Array, " point"]
    """The first row of the target's video; −1 for padding."""

    @property
    def normaliser(self) -> Int[Array, ""]:
        """The number of targets, or 1 if there are none."""
        return jnp.maximum(jnp.sum(self.first >= 0), 1)


def build_matching_problem(
    detections: Detections, targets: Targets, config: Config, max_video_targets: int
) -> AssignmentProblem:
    """Return the cost of each target and query of one video: the weighted loss that the pair would add."""
    logits, spans, first = jax.lax.stop_gradient(detections)
    iou, l1 = _compute_span_losses(spans[:, None], targets.spans[:, None], config)
    class_costs = _compute_positive_cost(logits).swapaxes(1, 2)[:, targets.labels]
    costs = config.loss.classification * class_costs + config.loss.iou * iou + config.loss.l1 * l1
    problem = build_problem(costs, (targets.first[:, None] == first) & (first >= 0))
    return prune_problem(problem, targets.first, max_video_targets)


def compute_set_losses(
    detections: Detections, targets: Targets, queries: Int[Array, "layer point"], config: Config
) -> dict[str, Float[Array, ""]]:
    """Return the classification, IoU and L1 losses per target, summed over layers.

    `queries` is the solution of `build_matching_problem`.
    """
    logits, spans, first = detections
    layers, is_matched = jnp.arange(len(logits))[:, None], queries >= 0
    iou, l1 = _compute_span_losses(spans[layers, queries], targets.spans, config)
    negatives = jnp.sum(_compute_focal_loss(logits, 0.0), where=first[:, None] >= 0)
    positives = jnp.sum(_compute_positive_cost(logits[layers, queries, targets.labels]), where=is_matched)
    return {
        "classification": (negatives + positives) / targets.normaliser,
        "iou": jnp.sum(iou, where=is_matched) / targets.normaliser,
        "l1": jnp.sum(l1, where=is_matched) / targets.normaliser,
    }


def _compute_focal_loss(logits: Array, label: float) -> Array:
    return optax.sigmoid_focal_loss(logits, jnp.full_like(logits, label), alpha=0.25, gamma=2.0)


def _compute_positive_cost(logits: Array) -> Array:
    """Return the change in the focal loss when a logit's label becomes 1."""
    return _compute_focal_loss(logits, 1.0) - _compute_focal_loss(logits, 0.0)


def _compute_span_losses(a: Array, b: Array, config: Config) -> tuple[Array, Array]:
    """Return 1 − DIoU, and the L1 distance of the boundaries in units of `model.sector`."""
    return 1 - segments.compute_distance_iou(a, b), jnp.abs(a - b).sum(axis=-1) / config.model.sector
