"""Input and output types of per-step generators, and search helpers. Indices are rows of a pack."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from deformstruct_jax.model.indexing import sum_rows
from deformstruct_jax.model.layout import AnyArray


class Evidence(NamedTuple):
    probabilities: Float[AnyArray, "row class+1"]
    """The snippet classifier's output. The last class is background."""
    first: Int[AnyArray, " row"]
    """The first row of each row's video; −1 for padding."""
    length: Int[AnyArray, " row"]
    point_rows: Int[AnyArray, " point"]
    """Ascending; −1 for padding."""
    point_labels: Int[AnyArray, " point"]

    @property
    def rows(self) -> Int[Array, " row"]:
        return jnp.arange(len(self.first))

    @property
    def clicked(self) -> Int[Array, " row"]:
        """The class index of the point in each row (the maximum, if there are several), or −1."""
        labels = jnp.where(self.point_rows >= 0, self.point_labels, -1)
        return jnp.full(len(self.first), -1).at[self.point_rows].max(labels)

    def sum_by_video(self, values: Array, rows: Int[AnyArray, " item"]) -> Float[Array, " row"]:
        """Return at each row the sum of those `values` whose `rows` lie in its video."""
        return sum_rows(1.0 * values, self.first[rows], len(self.first))[self.first]

    def labels(self, starts: Array, ends: Array, is_valid: Bool[Array, ""] | bool = True) -> "Labels":
        """Return `Labels` with `starts` and `ends` converted from pack rows to each video's snippets."""
        spans = jnp.stack([starts, ends], axis=1) - self.first[self.point_rows, None]
        return Labels(spans.astype(jnp.float32), jnp.asarray(is_valid))


class Labels(NamedTuple):
    spans: Float[Array, "point 2"]
    """One (start, end) per point, in snippets of the point's video."""
    is_valid: Bool[Array, ""]
    """False if the generator fell back to a simpler rule."""


def marked_before(marked: Bool[Array, " row"]) -> Int[Array, " row"]:
    """Return the index of the nearest `marked` row at or before each row, or −1."""
    return jax.lax.cummax(jnp.where(marked, jnp.arange(len(marked)), -1))


def marked_after(marked: Bool[Array, " row"]) -> Int[Array, " row"]:
    """Return the index of the nearest `marked` row at or after each row, or `len(marked)`."""
    return jax.lax.cummin(jnp.where(marked, jnp.arange(len(marked)), len(marked)), reverse=True)


def marked_around(
    marked: Bool[Array, " row"], rows: Int[AnyArray, " point"]
) -> tuple[Int[Array, " point"], Int[Array, " point"]]:
    """Return the indices of the nearest `marked` rows strictly before and after each of `rows`."""
    before, after = jnp.append(-1, marked_before(marked)), jnp.append(marked_after(marked), len(marked))
    return before[rows], after[rows + 1]


def neighbours(
    marked: Bool[Array, " row"], evidence: Evidence
) -> tuple[Int[Array, " point"], Int[Array, " point"]]:
    """Return the nearest `marked` row on each side of each point, or the first row outside its video."""
    rows = evidence.point_rows
    (before, after), first = marked_around(marked, rows), evidence.first[rows]
    return jnp.maximum(before, first - 1), jnp.minimum(after, first + evidence.length[rows])


def runs_around_points(
    owner: Int[Array, " row"], evidence: Evidence
) -> tuple[Int[Array, " point"], Int[Array, " point"]]:
    """Return, for each point, the start and end of the contiguous rows with the same `owner`."""
    is_run_start = (owner != jnp.roll(owner, 1)) | (evidence.first != jnp.roll(evidence.first, 1))
    is_run_start = is_run_start.at[0].set(True)
    rows = evidence.point_rows
    return marked_before(is_run_start)[rows], marked_after(jnp.roll(is_run_start, -1))[rows] + 1
