"""Figures of a whole video: segment timelines, and the transport plan. Each draws on `ax` and returns it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from deformstruct_jax.core.types import Segment
from deformstruct_jax.evaluation.structure_records import TransportPlan
from deformstruct_jax.plots.drawing import FOREGROUND, GREY, add_legend, assign_class_colours, prepare_axes

_BAR_HEIGHT = 0.13
"""The height of a row of segments below the plan, relative to the plan's height."""


def plot_timelines(rows: Mapping[str, Sequence[Segment]], ax: Axes | None = None, *, title: str = "") -> Axes:
    """Figure 7: a row of segments per key of `rows`, coloured by class. Overlapping segments are stacked."""
    ax = prepare_axes(ax, (9, max(0.9 + 0.45 * len(rows), 1.8)), title)
    colours = assign_class_colours(segment.label for segments in rows.values() for segment in segments)
    for row, segments in enumerate(rows.values()):
        ax.axhspan(row - 0.35, row + 0.35, color="#f4f4f4", lw=0, zorder=0)
        _draw_segment_bars(ax, segments, row - 0.35, 0.7, colours)
    ax.set_yticks(range(len(rows)), list(rows), parse_math=False)
    ax.set(xlim=(0, None), ylim=(len(rows) - 0.5, -0.5), xlabel="time (s)")
    ax.spines["left"].set_visible(False)
    ax.tick_params(axis="y", length=0)
    add_legend(ax, {label: Patch(color=colour) for label, colour in colours.items()})
    return ax


def plot_transport(plan: TransportPlan, ax: Axes | None = None) -> Axes:
    """Plot each point's share of each snippet, above the seeds, the pseudo-segments and the truth."""
    warning = "" if plan.converged else " (Sinkhorn did not converge)"
    ax = prepare_axes(ax, (9, 3), f"Transport plan of {plan.points[0].video}{warning}")
    colours = assign_class_colours(segment.label for segment in [*plan.segments, *plan.truth])
    baseline = np.zeros(len(plan.seeds))
    for index, point in enumerate(plan.points):
        share, colour = plan.share_of(index), colours[point.label]
        if share.any():
            first_index, last_index = np.flatnonzero(share)[[0, -1]]
            support, edges = slice(first_index, last_index + 1), plan.edges[first_index : last_index + 2]
            top = (baseline + share)[support]
            ax.stairs(top, edges, baseline=baseline[support], fill=True, facecolor=colour, alpha=0.6)
            baseline = baseline + share
        ax.plot(point.time, 1.07, "v", color=colour)
    ax.stairs(plan.background, plan.edges, baseline=None, color=FOREGROUND, lw=0.9, label="P(background)")

    seed_intervals = plan.edges[np.flatnonzero(np.diff(np.r_[0, plan.seeds, 0]))].reshape(-1, 2)
    ax.broken_barh(
        [(start, end - start) for start, end in seed_intervals], (-0.2, _BAR_HEIGHT), color=GREY, lw=0
    )
    rows = {"pseudo-segments": plan.segments} | ({"truth": plan.truth} if plan.truth else {})
    row_centres = -0.2 * np.arange(1, len(rows) + 2) + _BAR_HEIGHT / 2
    for centre, segments in zip(row_centres[1:], rows.values(), strict=True):
        _draw_segment_bars(ax, segments, centre - _BAR_HEIGHT / 2, _BAR_HEIGHT, colours)
    ax.set_yticks([1, 0.5, 0, *row_centres], ["1", "share  0.5", "0", "background seeds", *rows])
    ax.set(xlim=plan.edges[[0, -1]], ylim=(row_centres[-1] - _BAR_HEIGHT, 1.15), xlabel="time (s)")
    ax.spines["left"].set_bounds(0, 1)
    ax.tick_params(axis="y", length=0)
    marker = {"point": Line2D([], [], color=FOREGROUND, marker="v", ls="")}
    add_legend(ax, marker | {label: Patch(color=colour) for label, colour in colours.items()})
    return ax


def _draw_segment_bars(
    ax: Axes, segments: Sequence[Segment], bottom: float, height: float, colours: Mapping[str, Any]
) -> None:
    """Draw `segments` from y=`bottom`, packing overlaps first-fit into lanes that share `height`."""
    groups: list[list[list[Segment]]] = []
    for segment in sorted(segments):
        if not groups or all(lane[-1].end <= segment.start for lane in groups[-1]):
            groups.append([])
        free_lane = next((lane for lane in groups[-1] if lane[-1].end <= segment.start), None)
        if free_lane is None:
            groups[-1].append(free_lane := [])
        free_lane.append(segment)
    for lanes in groups:
        for lane_index, lane in enumerate(lanes):
            ax.broken_barh(
                [(segment.start, segment.end - segment.start) for segment in lane],
                (bottom + height * lane_index / len(lanes), height / len(lanes)),
                facecolors=[colours[segment.label] for segment in lane],
                edgecolor="white",
                lw=0.6,
            )
