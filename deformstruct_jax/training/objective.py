"""The training objective of one pack: all loss terms, and the pseudo-labels that they need."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from deformstruct_jax.batching.packs import Pack
from deformstruct_jax.batching.shapes import PackShape
from deformstruct_jax.config import Config
from deformstruct_jax.core.segments import get_width
from deformstruct_jax.matching import solve_assignments
from deformstruct_jax.model.detector import Detector
from deformstruct_jax.model.layers import compute_masked_mean
from deformstruct_jax.model.prototypes import Prototypes
from deformstruct_jax.pseudo_labels.evidence import Evidence
from deformstruct_jax.pseudo_labels.generators import generate_labels, is_offline
from deformstruct_jax.pseudo_labels.seeds import find_background_seeds
from deformstruct_jax.structure.branch import StructureBranch, compute_structure_losses
from deformstruct_jax.structure.intervals import Instances
from deformstruct_jax.training.losses.action import compute_action_loss
from deformstruct_jax.training.losses.dense import (
    compute_coverage,
    compute_proposal_losses,
    compute_snippet_loss,
)
from deformstruct_jax.training.losses.set_prediction import (
    Targets,
    build_matching_problem,
    compute_set_losses,
)

type Scalars = dict[str, Float[Array, ""]]


class ObjectiveOutput(NamedTuple):
    terms: Scalars
    """The unweighted loss terms, and statistics of the pseudo-labels."""
    point_features: Float[Array, "point width"]


class Objective(nn.Module):
    """Its parameters are the detector's, under "detector", and the structure branch's, under "structure"."""

    config: Config
    class_count: int
    shape: PackShape

    @nn.compact
    def __call__(self, pack: Pack, prototypes: Prototypes) -> tuple[Float[Array, ""], ObjectiveOutput]:
        config, (features, layout, points, loss_weights) = self.config, pack
        detector = Detector(config.model, self.class_count, name="detector")
        outputs = detector(features, layout, prototypes, config.model.queries)
        targets, action_loss, label_statistics = self._make_targets(outputs.snippet_logits, pack)
        agnostic_targets = targets._replace(labels=jnp.zeros_like(targets.labels))

        problems, max_targets = {}, self.shape.max_crop_points
        if not config.model.dense:
            problems["proposals"] = build_matching_problem(
                outputs.proposals, agnostic_targets, config, max_targets
            )
        if config.model.decoder_layers:
            problems["detections"] = build_matching_problem(outputs.detections, targets, config, max_targets)
        if config.structure.enabled:
            branch = StructureBranch(config, self.shape.max_interval_length, name="structure")
            first, length = layout.first[: layout.rows], layout.length[: layout.rows]
            candidates = branch.score_candidates(
                outputs.encoded, Instances(points.row, targets.spans, first, length)
            )
            problems["parts"] = candidates.build_problem()
        matches = solve_assignments(problems)

        terms = {"action": action_loss}
        if config.model.dense:
            terms |= compute_proposal_losses(outputs.proposals, layout, targets, loss_weights, config.model)
        else:
            losses = compute_set_losses(outputs.proposals, agnostic_targets, matches["proposals"], config)
            terms["proposal"] = losses["classification"]
        if config.model.decoder_layers:
            terms |= compute_set_losses(outputs.detections, targets, matches["detections"], config)
        if config.structure.enabled:
            structure = branch.relate_parts(outputs.encoded, points.row, candidates, matches["parts"])
            terms |= compute_structure_losses(structure, config)

        loss = jnp.array([getattr(config.loss, name) * value for name, value in terms.items()]).sum()
        return loss, ObjectiveOutput({"loss": loss, **terms, **label_statistics}, outputs.encoded[points.row])

    def _make_targets(
        self, logits: Float[Array, "row class+1"], pack: Pack
    ) -> tuple[Targets, Float[Array, ""], Scalars]:
        """Return the pseudo-segments, the snippet classifier's loss and statistics for the log."""
        config, (_, layout, points, loss_weights) = self.config.labels, pack
        first, length, is_point = layout.first[: layout.rows], layout.length[: layout.rows], points.row >= 0
        targets = Targets(points.span, points.label, jnp.where(is_point, first[points.row], -1))
        probabilities = jax.nn.softmax(jax.lax.stop_gradient(logits))
        evidence = Evidence(probabilities, first, length, points.row, points.label)
        if is_offline(config) and self.config.model.dense:
            return targets, compute_snippet_loss(logits, layout, targets, loss_weights), {}
        if is_offline(config):
            seeds = (first >= 0) & (loss_weights > 0.5) & ~compute_coverage(layout, targets).any(axis=1)
            return targets, compute_action_loss(logits, evidence, seeds), {}
        seeds = find_background_seeds(evidence, config.seed_threshold)
        labels = generate_labels(evidence, seeds, config)
        statistics = {
            "label_length": compute_masked_mean(get_width(labels.spans), is_point),
            "label_fallbacks": 1.0 - labels.is_valid,
        }
        spans = jnp.where(get_width(points.span)[:, None] > 0, points.span, labels.spans)
        return targets._replace(spans=spans), compute_action_loss(logits, evidence, seeds), statistics
