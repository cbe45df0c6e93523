"""Structural Anchor Mining: distinct snippets near a point whose features are similar to the point's."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from deformstruct_jax.config import StructureConfig
from deformstruct_jax.model.precision import multiply_matrices
from deformstruct_jax.structure.intervals import Intervals

_MAX_DENSE_ROW_COUNT = 2**15
"""Up to this many rows, one product with all of them is faster than gathering each interval."""


def compute_resonance(
    encoded: Float[Array, "row width"], point_rows: Int[Array, " point"], intervals: Intervals
) -> Float[Array, "point time"]:
    """r(t) = ⟨X[t], X[t_g]⟩ in the interval, and −∞ past its end."""
    if len(encoded) > _MAX_DENSE_ROW_COUNT:
        similarity = jnp.sum(encoded[intervals.rows] * encoded[point_rows, None], axis=-1)
    else:
        similarity = jnp.take_along_axis(
            multiply_matrices(encoded[point_rows], encoded.T), intervals.rows, axis=1
        )
    return jnp.where(jnp.arange(similarity.shape[1]) < intervals.size[:, None], similarity, -jnp.inf)


def mine_anchors(
    response: Float[Array, "point time"], radius: Float[Array, " point"], count: int
) -> Int[Array, "point anchor"]:
    """Take the highest response and suppress |t − t_k| ≤ radius, `count` times; −1 if all are suppressed."""
    indices = jnp.arange(response.shape[1])

    def select_next_anchor(remaining: Array, _: None) -> tuple[Array, Array]:
        best = remaining.argmax(axis=1)
        is_suppressed = jnp.abs(indices - best[:, None]) <= radius[:, None]
        return jnp.where(is_suppressed, -jnp.inf, remaining), jnp.where(
            remaining.max(axis=1) > -jnp.inf, best, -1
        )

    return jax.lax.scan(select_next_anchor, response, length=count)[1].T


def space_anchors_uniformly(size: Int[Array, " point"], count: int) -> Int[Array, "point anchor"]:
    """Return the centres of `count` equal bins of the interval, or all of its indices if it has fewer."""
    bin_count, index = jnp.clip(size, 1, count)[:, None], jnp.arange(count)
    return jnp.where(index < size[:, None], (2 * index + 1) * size[:, None] // (2 * bin_count), -1)


def _select_mined_anchors(
    response: Array, intervals: Intervals, config: StructureConfig, key: Array
) -> Array:
    return mine_anchors(
        jnp.where(intervals.inside, response, -jnp.inf),
        config.suppression * intervals.suppression_unit,
        config.anchors,
    )


def _select_uniform_anchors(
    response: Array, intervals: Intervals, config: StructureConfig, key: Array
) -> Array:
    return space_anchors_uniformly(intervals.size, config.anchors)


def _select_random_anchors(
    response: Array, intervals: Intervals, config: StructureConfig, key: Array
) -> Array:
    return _select_mined_anchors(jax.random.uniform(key, response.shape), intervals, config, key)


Anchoring = Callable[
    [Float[Array, "point time"], Intervals, StructureConfig, Array], Int[Array, "point anchor"]
]
"""Maps the resonance, the intervals, the settings and a random key to indices into each interval, or −1."""

ANCHORINGS: dict[str, Anchoring] = {
    "mined": _select_mined_anchors,
    "uniform": _select_uniform_anchors,
    "random": _select_random_anchors,
}
