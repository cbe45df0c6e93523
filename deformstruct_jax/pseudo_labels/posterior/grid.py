"""The candidate boundary positions of the chain: a fixed number of cells in each gap between points.

Cells initially grow geometrically with the distance from the nearest point. Each round then subdivides the
cells that have posterior mass, so the resolution at a boundary does not depend on the length of its gap.
"""

from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float
from scipy.ndimage import maximum_filter1d

CELL_COUNT = 32
_MIN_GAP_LENGTH = 1e-2
_GROWTH_EXPONENT = 1.4
"""Largest cell / smallest cell ≈ (gap / `CELL_COUNT`) ** this, which keeps the smallest near one snippet."""
_POSTERIOR_WEIGHT = 1.5
_MAX_CELLS_PER_SNIPPET = 4


class BoundaryGrid(NamedTuple):
    gap_edges: Float[np.ndarray, " gap+1"]
    """0, the times of the points, and the sequence length."""
    knots: Float[np.ndarray, "gap cell+1"]
    """Cell edges in [0, 1], before the geometric warp of `compute_cells`."""

    @classmethod
    def from_points(cls, times: Float[np.ndarray, " point"], length: int) -> Self:
        knots = np.tile(np.linspace(0, 1, CELL_COUNT + 1), (len(times) + 1, 1))
        return cls(np.concatenate([[0], times, [length]]), knots)

    def compute_cells(self) -> tuple[Float[np.ndarray, "gap cell"], Float[np.ndarray, "gap cell"]]:
        """Return the cells' centres and sizes in snippets. Gaps of up to `CELL_COUNT` are not warped."""
        gap_lengths = np.diff(self.gap_edges).clip(_MIN_GAP_LENGTH)[:, None]
        rates = (_GROWTH_EXPONENT * np.log(gap_lengths / CELL_COUNT)).clip(1e-6)
        # The cells are largest at `apex`: the middle of an inner gap, or an end of the sequence.
        apex = np.full_like(gap_lengths, 0.5)
        apex[0], apex[-1] = 0, 1
        offsets, extent = self.knots - apex, np.maximum(apex, 1 - apex)
        warped = extent * np.expm1(-rates * np.abs(offsets) / extent) / np.expm1(-rates)
        edges = gap_lengths * (apex + np.sign(offsets) * warped)
        return self.gap_edges[:-1, None] + (edges[:, 1:] + edges[:, :-1]) / 2, np.diff(edges).astype("f4")

    def refine(self, boundary_mass: Float[np.ndarray, "gap cell"]) -> Self:
        """Return a grid with smaller cells at and next to the cells that have `boundary_mass`."""
        base_weights, sizes = np.diff(self.knots), self.compute_cells()[1]
        mass = maximum_filter1d(boundary_mass, 3, axis=1)
        weights = base_weights + _POSTERIOR_WEIGHT * mass / mass.sum(axis=1, keepdims=True)
        weights = np.maximum(np.minimum(weights, sizes * _MAX_CELLS_PER_SNIPPET / CELL_COUNT), base_weights)
        knots = self.knots.copy()
        for gap in np.flatnonzero(np.diff(self.gap_edges) * _MAX_CELLS_PER_SNIPPET > CELL_COUNT):
            cumulative = np.append(0, np.cumsum(weights[gap]))
            knots[gap] = np.interp(np.linspace(0, cumulative[-1], CELL_COUNT + 1), cumulative, knots[gap])
        return self._replace(knots=knots)
