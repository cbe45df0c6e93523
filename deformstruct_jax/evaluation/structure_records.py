"""Result types of run inspection, as NumPy arrays. Times are in seconds; a snippet's is its midpoint."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from deformstruct_jax.core.types import Point, Segment


@dataclass(frozen=True, eq=False)
class PointStructure:
    """The structure branch's output at one point. Parts without an assigned anchor hold NaN."""

    point: Point
    interval: tuple[float, float]
    """Start and end of the search interval."""
    segment: tuple[float, float]
    """Start and end of the model's detection at the point."""
    times: Float[np.ndarray, " time"]
    resonance: Float[np.ndarray, " time"]
    anchors: Float[np.ndarray, " anchor"]
    """Anchor times, in mining order."""
    responses: Float[np.ndarray, "part time"]
    scores: Float[np.ndarray, "part anchor"]
    """The paper's V."""
    assignment: Int[np.ndarray, " part"]
    """Each part's index into `anchors`, or −1."""
    positions: Float[np.ndarray, " part"]
    """The paper's t*."""
    stiffness: Float[np.ndarray, "part 2"]
    """γ₁ and γ₂, after the softplus. All points of a run share them."""
    p: Float[np.ndarray, " part"]
    q: Float[np.ndarray, " part"]
    offsets: Float[np.ndarray, "part part"]
    """The predicted p_i − p_j, which is q_i − q_j unless the head is pairwise."""
    features: Float[np.ndarray, "part width"]
    """The encoder's output at `positions`."""
    truth: list[Segment]
    """All true segments of the video; empty if the run has none."""

    @property
    def matched(self) -> Float[np.ndarray, " part"]:
        """The time of each part's anchor."""
        return np.append(self.anchors, np.nan)[self.assignment]

    def frame(self) -> pd.DataFrame:
        """Return one row per part. Part numbers are 1-based, as in the figures."""
        parts = np.arange(len(self.assignment))
        table = pd.DataFrame(
            {
                **self.point._asdict(),
                "part": parts + 1,
                "anchor": self.matched,
                "position": self.positions,
                "shift": self.positions - self.matched,
                "resonance": np.interp(self.matched, self.times, self.resonance),
                "response": self.responses[parts, abs(self.times - self.positions[:, None]).argmin(axis=1)],
                "score": self.scores[parts, self.assignment],
                "p": self.p,
                "q": self.q,
                "linear_stiffness": self.stiffness[:, 0],
                "quadratic_stiffness": self.stiffness[:, 1],
            }
        )
        table.loc[self.assignment < 0, "anchor":"q"] = np.nan
        return table


@dataclass(frozen=True, eq=False)
class VideoStructure:
    video: str
    points: tuple[PointStructure, ...]
    """Sorted by time."""
    times: Float[np.ndarray, " time"]
    coordinates: Float[np.ndarray, " time"]
    """q at every snippet; NaN unless `structure.head=shared`."""

    def frame(self) -> pd.DataFrame:
        """Return one row per part of each point. The column `point` indexes `points`."""
        tables = [point.frame() for point in self.points]
        stacked = pd.concat(tables, keys=range(len(tables)), names=["point", None])
        return stacked.reset_index("point").reset_index(drop=True)


@dataclass(frozen=True, eq=False)
class TransportPlan:
    """The mass that each snippet of a video receives from each of its candidate suppliers."""

    points: tuple[Point, ...]
    edges: Float[np.ndarray, " time+1"]
    """Snippet boundaries."""
    background: Float[np.ndarray, " time"]
    """The snippet classifier's probability of background."""
    seeds: Bool[np.ndarray, " time"]
    suppliers: Int[np.ndarray, "time choice"]
    """Indices into `points`; −1 denotes the background."""
    shares: Float[np.ndarray, "time choice"]
    """Each row sums to 1."""
    converged: bool
    segments: list[Segment]
    """The pseudo-segment of each point under this plan."""
    truth: list[Segment]

    def share_of(self, point: int) -> Float[np.ndarray, " time"]:
        """Return the fraction of each snippet supplied by `points[point]`, or by background if −1."""
        return (self.shares * (self.suppliers == point)).sum(axis=1)
