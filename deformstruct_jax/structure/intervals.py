"""The rows around each point that the structure branch searches, and the unit of its distances."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from deformstruct_jax.config import StructureConfig
from deformstruct_jax.model.layout import AnyArray
from deformstruct_jax.pseudo_labels.evidence import marked_around


class Instances(NamedTuple):
    """The actions of a pack: a point and an estimated segment each."""

    rows: Int[AnyArray, " point"]
    """The point's row; −1 for padding."""
    spans: Float[AnyArray, "point 2"]
    """The pseudo-segment or detection, in snippets of the point's video."""
    first: Int[AnyArray, " row"]
    """The first row of each row's video; −1 for padding."""
    length: Int[AnyArray, " row"]


class Intervals(NamedTuple):
    """Each point's search interval, as a window of fixed size."""

    start: Int[Array, " point"]
    """The row of the window's first index."""
    size: Int[Array, " point"]
    """The number of indices in the interval; 0 for padding."""
    rows: Int[Array, "point time"]
    inside: Bool[Array, "point time"]
    """The indices that anchors and parts may take."""
    positions: Float[Array, "point time"]
    """The paper's p at each index, in [0, 1]."""
    suppression_unit: Float[Array, " point"]
    """The number of indices that δ = 1 corresponds to."""
    distance_unit: Float[Array, " point"]
    """The number of indices that d = 1 corresponds to."""


def find_search_intervals(instances: Instances, config: StructureConfig, window: int) -> Intervals:
    """Return the intervals of `config.search`, with the units of `config.unit`.

    A segment longer than `window` is subsampled. A longer interval between two neighbouring points is
    cropped to the `window` rows nearest to its own point.
    """
    point_rows, spans, first, length = map(jnp.asarray, instances)
    video_start, video_stop = first[point_rows], (first + length)[point_rows]
    span_start, span_stop = spans.T + video_start
    if config.search == "segment":
        start = jnp.clip(jnp.round(span_start).astype(int), video_start, video_stop - 1)
        row_count = jnp.clip(jnp.round(span_stop).astype(int), start + 1, video_stop) - start
        size = jnp.minimum(row_count, window)
    else:
        before, after = marked_around(
            jnp.zeros(len(first), bool).at[point_rows].max(point_rows >= 0), point_rows
        )
        low, high = jnp.maximum(before, video_start), jnp.minimum(after + 1, video_stop)
        row_count = size = jnp.minimum(high - low, window)
        start = jnp.clip(point_rows - window // 2, low, high - size)
    indices, size = jnp.arange(window), jnp.where(point_rows >= 0, size, 0)
    stride = jnp.maximum(row_count, 1) / jnp.maximum(size, 1)
    rows = jnp.clip(start[:, None] + ((indices + 0.5) * stride[:, None]).astype(int), 0, len(first) - 1)
    if config.unit == "segment":
        width = jnp.maximum(span_stop - span_start, 1)
        positions = jnp.clip((rows + 0.5 - span_start[:, None]) / width[:, None], 0, 1)
        units = width / stride, width / stride
    else:
        positions = indices / jnp.maximum(size - 1, 1)[:, None]
        units = 1.0 * size, jnp.maximum(length[point_rows], 1) / stride
    inside = indices < size[:, None]
    if config.search == "segment":
        inside &= jnp.abs((indices + 0.5) / jnp.maximum(size, 1)[:, None] - 0.5) <= 0.5 - config.margin
    return Intervals(start, size, rows, inside, positions, *units)
