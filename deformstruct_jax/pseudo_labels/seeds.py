"""Background seeds: snippets between points that are labelled as background."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool

from deformstruct_jax.pseudo_labels.evidence import Evidence, marked_before


def find_background_seeds(evidence: Evidence, threshold: float) -> Bool[Array, " row"]:
    """Mask each gap between points from its first to its last snippet with p(background) ≥ `threshold`.

    If no snippet of a gap reaches `threshold`, the one with the highest p(background) is the seed.
    """
    rows, clicked = evidence.rows, evidence.clicked >= 0
    gap_ids = marked_before(clicked | (rows == evidence.first))
    is_candidate = ~clicked & (evidence.first >= 0)
    score = jnp.where(is_candidate, evidence.probabilities[:, -1], -1)

    def compute_gap_maximum(values: Array) -> Array:
        return jax.ops.segment_max(values, gap_ids, len(rows), indices_are_sorted=True)[gap_ids]

    is_confident = is_candidate & (score >= jnp.minimum(compute_gap_maximum(score), threshold))
    return (rows >= -compute_gap_maximum(jnp.where(is_confident, -rows, -len(rows)))) & (
        rows <= compute_gap_maximum(jnp.where(is_confident, rows, -1))
    )
