"""Gather and scatter-add with results that do not depend on the order of execution.

A GPU implements scatter-add, and so the gradient of a gather, with atomic additions in arbitrary order.
Floating-point addition is not associative, so accelerators accumulate in fixed point.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int


def sum_rows(
    values: Float[Array, "item *channel"], indices: Int[Array, " item"], row_count: int
) -> Float[Array, "row *channel"]:
    """Add each item of `values` to the row that `indices` names. Out-of-range indices are dropped."""
    return jax.lax.platform_dependent(
        values,
        indices,
        cpu=partial(jax.ops.segment_sum, num_segments=row_count),
        default=partial(sum_rows_in_fixed_point, row_count=row_count),
    )


def sum_rows_in_fixed_point(
    values: Float[Array, "item *channel"], indices: Int[Array, " item"], row_count: int
) -> Float[Array, "row *channel"]:
    """`sum_rows` with two int32 limbs, scaled by each channel's Σ|values| so that neither overflows."""
    high_unit = jnp.maximum(jnp.abs(values).sum(axis=0), 2.0**-80) * 2.0**-30
    low_scale = 2.0 ** (31 - len(values).bit_length())
    scaled = values / high_unit
    high = jnp.round(scaled)
    limbs = jnp.stack([high, jnp.round((scaled - high) * low_scale)], axis=1).astype(jnp.int32)
    totals = jax.ops.segment_sum(limbs, indices, row_count)
    return (totals[:, 0] + totals[:, 1] / low_scale) * high_unit


def take_rows(values: Float[Array, "row *channel"], indices: Int[Array, "..."]) -> Float[Array, "..."]:
    """Return `values[indices]`, with `indices` clipped to the valid range. The gradient uses `sum_rows`."""
    return _take_rows(values, jnp.clip(indices, 0, len(values) - 1), len(values))


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def _take_rows(values: Array, indices: Array, row_count: int) -> Array:
    return jnp.take(values, indices, axis=0, mode="clip")


def _compute_cotangent(row_count: int, indices: Array, cotangent: Array) -> tuple[Array, None]:
    items = cotangent.reshape(indices.size, *cotangent.shape[indices.ndim :])
    return sum_rows(items, indices.ravel(), row_count), None


_take_rows.defvjp(
    lambda values, indices, row_count: (_take_rows(values, indices, row_count), indices), _compute_cotangent
)
