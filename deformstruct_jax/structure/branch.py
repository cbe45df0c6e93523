"""The structure branch, SAM → DPA → RSO, and its three losses. It regularises the encoder."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from deformstruct_jax.config import Config
from deformstruct_jax.matching import AssignmentProblem, build_problem, solve_assignments
from deformstruct_jax.model.indexing import take_rows
from deformstruct_jax.model.initialisation import ZEROS, declare_param
from deformstruct_jax.model.layers import Dense, compute_masked_mean, normalize_vectors
from deformstruct_jax.structure.alignment import Alignment, compute_part_losses, score_placements
from deformstruct_jax.structure.anchors import ANCHORINGS, compute_resonance
from deformstruct_jax.structure.intervals import Instances, Intervals, find_search_intervals
from deformstruct_jax.structure.relations import (
    RELATIONS,
    Relations,
    apply_pairwise_head,
    compute_coordinates,
    compute_differences,
    mask_distinct_pairs,
)


class Candidates(NamedTuple):
    """The best placement of every part at every anchor, before parts are assigned to anchors."""

    intervals: Intervals
    resonance: Float[Array, "point time"]
    anchors: Int[Array, "point anchor"]
    responses: Float[Array, "point part time"]
    scores: Float[Array, "point part anchor"]
    indices: Int[Array, "point part anchor"]

    def build_problem(self) -> AssignmentProblem:
        """Return the problem whose solution maximises ΣV."""
        return build_problem(-self.scores, self.anchors[:, None] >= 0)


class Structure(NamedTuple):
    intervals: Intervals
    resonance: Float[Array, "point time"]
    anchors: Int[Array, "point anchor"]
    responses: Float[Array, "point part time"]
    alignment: Alignment
    anchor_distances: Float[Array, "point part"]
    """Cosine distance from each part's anchor to the point."""
    observed: Float[Array, "point part"]
    """The paper's p: each part's position as a fraction of `structure.unit`."""
    predicted: Relations
    relation_losses: Float[Array, "point part part"]
    coordinates: Float[Array, " row"] | None
    """q at every row; None without the shared head."""


class StructureBranch(nn.Module):
    """Training calls `score_candidates` and `relate_parts` separately, to batch the matching problems."""

    config: Config
    window: int

    def __call__(
        self,
        encoded: Float[Array, "row width"],
        instances: Instances,
    ) -> Structure:
        candidates = self.score_candidates(encoded, instances)
        assignment = solve_assignments({"parts": candidates.build_problem()})["parts"]
        return self.relate_parts(encoded, instances.rows, candidates, assignment)

    @nn.compact
    def score_candidates(
        self,
        encoded: Float[Array, "row width"],
        instances: Instances,
    ) -> Candidates:
        config = self.config.structure
        intervals = find_search_intervals(instances, config, self.window)
        resonance = compute_resonance(jax.lax.stop_gradient(encoded), instances.rows, intervals)
        anchors = ANCHORINGS[config.anchoring](resonance, intervals, config, self._make_key())
        row_responses = nn.sigmoid(Dense(config.parts, name="parts")(encoded))
        responses = take_rows(row_responses, intervals.rows).swapaxes(1, 2)
        scores, indices = score_placements(
            responses,
            intervals.inside,
            anchors,
            intervals.distance_unit,
            declare_param(self, "stiffness", ZEROS, (config.parts, 2)),
            config.deformation,
            config.deformable,
        )
        return Candidates(intervals, resonance, anchors, responses, scores, indices)

    @nn.compact
    def relate_parts(
        self,
        encoded: Float[Array, "row width"],
        point_rows: Int[Array, " point"],
        candidates: Candidates,
        assignment: Int[Array, "point part"],
    ) -> Structure:
        config, (intervals, resonance, anchors, responses, scores, _) = self.config.structure, candidates
        indices = jnp.take_along_axis(candidates.indices, assignment[..., None], axis=2)[..., 0]
        matched = jnp.take_along_axis(anchors, assignment, axis=1)
        rows = jnp.take_along_axis(intervals.rows, jnp.concatenate([indices, matched], axis=1), axis=1)
        part_features, anchor_features, point_features = jnp.split(
            take_rows(encoded, jnp.concatenate([rows, point_rows[:, None]], axis=1)),
            [config.parts, 2 * config.parts],
            axis=1,
        )
        cosines = jnp.sum(normalize_vectors(anchor_features) * normalize_vectors(point_features), axis=-1)

        coordinates = None
        if config.head == "pairwise":
            predicted = apply_pairwise_head(part_features, self.config.model)
        else:
            if config.head == "shared":
                coordinates = compute_coordinates(encoded, self.config.model)
            part_rows = rows[:, : config.parts]
            q = (
                jnp.full(part_rows.shape, jnp.nan)
                if coordinates is None
                else take_rows(coordinates, part_rows)
            )
            predicted = Relations(q, compute_differences(q))
        observed = jnp.take_along_axis(intervals.positions, indices, axis=1)
        losses = RELATIONS[config.relation](observed, predicted, self._make_key())
        alignment = Alignment(scores, assignment, indices)
        return Structure(
            intervals,
            resonance,
            anchors,
            responses,
            alignment,
            1 - cosines,
            observed,
            predicted,
            losses,
            coordinates,
        )

    def _make_key(self) -> Array:
        return self.make_rng("variants") if self.has_rng("variants") else jax.random.key(0)


def compute_structure_losses(structure: Structure, config: Config) -> dict[str, Float[Array, ""]]:
    alignment, intervals = structure.alignment, structure.intervals
    is_assigned = alignment.assignment >= 0
    losses = {
        "part": compute_masked_mean(
            compute_part_losses(alignment, config.structure.temperature), is_assigned
        ),
        "align": compute_masked_mean(structure.anchor_distances, is_assigned),
    }
    if config.structure.head != "none":
        losses["relation"] = compute_masked_mean(structure.relation_losses, mask_distinct_pairs(is_assigned))
    if config.loss.progress and structure.coordinates is not None:
        is_valid = jnp.arange(intervals.rows.shape[1]) < intervals.size[:, None]
        errors = jnp.sum(
            jnp.abs(take_rows(structure.coordinates, intervals.rows) - intervals.positions),
            axis=1,
            where=is_valid,
        )
        losses["progress"] = compute_masked_mean(errors / jnp.maximum(intervals.size, 1), intervals.size > 0)
    return losses
