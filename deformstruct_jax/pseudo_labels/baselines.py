"""The paper's baseline generators. It names them without definitions, so the details are inferred."""

from collections.abc import Callable

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from deformstruct_jax.config import LabelConfig
from deformstruct_jax.pseudo_labels.evidence import Evidence, Labels, marked_after, marked_before, neighbours

_CANDIDATE_COUNT = 32
_OUTER_FRACTION = 0.25


def generate_single_snippets(evidence: Evidence, seeds: Bool[Array, " row"], config: LabelConfig) -> Labels:
    """NPE: return the single snippet that contains each point."""
    return evidence.labels(evidence.point_rows, evidence.point_rows + 1)


def generate_fixed_windows(evidence: Evidence, seeds: Bool[Array, " row"], config: LabelConfig) -> Labels:
    """FW: return `config.window` snippets around each point, clipped midway to the adjacent points."""
    rows, (before, after) = evidence.point_rows, neighbours(evidence.clicked >= 0, evidence)
    start = jnp.maximum(rows - config.window / 2, (before + rows) / 2)
    return evidence.labels(start + 0.5, jnp.minimum(rows + config.window / 2, (after + rows) / 2) + 0.5)


def generate_gaussian_windows(evidence: Evidence, seeds: Bool[Array, " row"], config: LabelConfig) -> Labels:
    """GW: grow while the Gaussian-weighted class score is at least half the score at the point.

    The Gaussian's full width at half maximum is `config.window`.
    """
    return _grow_segments(
        evidence, lambda ratio, distance: ratio * 0.5 ** (2 * distance / config.window) ** 2 >= 0.5
    )


def generate_by_score_growth(evidence: Evidence, seeds: Bool[Array, " row"], config: LabelConfig) -> Labels:
    """SF-Net: grow while the class score is at least `config.growth` times the score at the point."""
    return _grow_segments(evidence, lambda ratio, distance: ratio >= config.growth)


def generate_by_contrast(evidence: Evidence, seeds: Bool[Array, " row"], config: LabelConfig) -> Labels:
    """GS: maximise the outer-inner contrast over the segments that contain no seed and no other point.

    LACP runs a beam search over the video. This evaluates `_CANDIDATE_COUNT` starts and ends per point.
    """
    rows, (before, after) = evidence.point_rows, neighbours(seeds | (evidence.clicked >= 0), evidence)
    fractions = jnp.linspace(0, 1, _CANDIDATE_COUNT)
    starts = jnp.round(rows[:, None] - fractions * (rows - before - 1)[:, None]).astype(int)[:, :, None]
    ends = jnp.round(rows[:, None] + 1 + fractions * (after - rows - 1)[:, None]).astype(int)[:, None]
    cumulative_scores = jnp.cumsum(jnp.pad(evidence.probabilities, ((1, 0), (0, 0))), axis=0)

    def sum_scores(lower: Int[Array, "point start end"], upper: Int[Array, "point start end"]) -> Array:
        labels = evidence.point_labels[:, None, None]
        return cumulative_scores[upper, labels] - cumulative_scores[lower, labels]

    margin = jnp.ceil(_OUTER_FRACTION * (ends - starts)).astype(int)
    outer_starts = jnp.maximum(starts - margin, evidence.first[rows, None, None])
    outer_ends = jnp.minimum(ends + margin, (evidence.first + evidence.length)[rows, None, None])
    outer_means = (sum_scores(outer_starts, starts) + sum_scores(ends, outer_ends)) / jnp.maximum(
        starts - outer_starts + outer_ends - ends, 1
    )
    best_indices = (
        (sum_scores(starts, ends) / (ends - starts) - outer_means).reshape(len(rows), -1).argmax(axis=1)
    )
    point_indices = jnp.arange(len(rows))
    return evidence.labels(
        starts[point_indices, best_indices // _CANDIDATE_COUNT, 0],
        ends[point_indices, 0, best_indices % _CANDIDATE_COUNT],
    )


def _grow_segments(
    evidence: Evidence, should_grow: Callable[[Float[Array, " row"], Int[Array, " row"]], Bool[Array, " row"]]
) -> Labels:
    """Grow from each point while `should_grow(ratio, distance)`, at most up to the adjacent points.

    `ratio` is a snippet's class score divided by the score at the point.
    """
    rows, clicked = evidence.rows, evidence.clicked

    def find_stop_rows(point_rows: Int[Array, " row"]) -> Bool[Array, " row"]:
        labels = clicked[point_rows]
        ratio = evidence.probabilities[rows, labels] / evidence.probabilities[point_rows, labels]
        return (clicked >= 0) | ~should_grow(ratio, jnp.abs(rows - point_rows))

    before = neighbours(find_stop_rows(marked_after(clicked >= 0)), evidence)[0]
    return evidence.labels(before + 1, neighbours(find_stop_rows(marked_before(clicked >= 0)), evidence)[1])
