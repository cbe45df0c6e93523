"""The structure at a point, as in the paper's figures 3 to 6. Each function draws on `ax` and returns it."""

from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, Rectangle

from deformstruct_jax.evaluation.structure_records import PointStructure
from deformstruct_jax.evaluation.structure_statistics import pair_differences
from deformstruct_jax.plots.drawing import (
    FOREGROUND,
    GREY,
    LIGHT_GREY,
    RED,
    add_legend,
    get_colour,
    prepare_axes,
)

_WIDE_SIZE = (7.5, 2.6)
_ANCHOR_STYLE: dict[str, Any] = {
    "marker": "o",
    "markersize": 9,
    "markerfacecolor": "white",
    "mew": 1.5,
    "ls": "",
}
_PART_STYLE: dict[str, Any] = {"marker": "o", "markersize": 5, "ls": ""}
_TRUTH_BAR_HEIGHT = 0.06
"""The height of the true segments' bars, as a fraction of the axes height."""


def plot_resonance(structure: PointStructure, ax: Axes | None = None) -> Axes:
    """Plot each snippet's resonance with the point, and the mined anchors."""
    ax = prepare_axes(ax, _WIDE_SIZE, _format_title(structure))
    heights = np.interp(structure.anchors, structure.times, structure.resonance)
    ax.plot(structure.times, structure.resonance, color=FOREGROUND, lw=1.2)
    ax.plot(
        structure.anchors,
        heights,
        "o",
        color=FOREGROUND,
        markerfacecolor="white",
        markersize=5,
        label="anchor",
    )
    ax.margins(y=0.22)
    ax.set_ylabel("resonance")
    add_legend(ax, _draw_time_axis(ax, structure))
    return ax


def plot_scores(structure: PointStructure, ax: Axes | None = None) -> Axes:
    """Figure 3: the score matrix V, with anchors sorted by time and the assignment outlined in red."""
    part_count, anchor_count = structure.scores.shape
    ax = prepare_axes(
        ax, (1.2 + 0.66 * max(anchor_count, 5), 0.9 + 0.5 * part_count), _format_title(structure)
    )
    order = np.argsort(structure.anchors)
    ax.imshow(structure.scores[:, order], cmap="Blues", aspect="auto")
    white_text_threshold = np.min(structure.scores) + 0.6 * np.ptp(structure.scores)
    for (part, column), score in np.ndenumerate(structure.scores[:, order]):
        colour = "white" if score > white_text_threshold else FOREGROUND
        text = f"{score:z.2f}".replace("-", "−")
        ax.text(column, part, text, ha="center", va="center", color=colour, fontsize="small")
        if structure.assignment[part] == order[column]:
            corner = (column - 0.5, part - 0.5)
            ax.add_patch(Rectangle(corner, 1, 1, fill=False, edgecolor=RED, lw=2.2, clip_on=False))
    ax.set_xticks(range(anchor_count), [f"{t:.2f}" for t in structure.anchors[order]], fontsize="small")
    ax.set_yticks(range(part_count), _get_part_names(structure))
    ax.set_xlabel("anchor (s)")
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    return ax


def plot_responses(structure: PointStructure, ax: Axes | None = None) -> Axes:
    """Figure 4: each part's response, with its anchor and its aligned position, over the true segments."""
    ax = prepare_axes(ax, _WIDE_SIZE, _format_title(structure))
    for part, (name, response) in enumerate(
        zip(_get_part_names(structure), structure.responses, strict=True)
    ):
        ax.plot(structure.times, response, color=get_colour(part), lw=1.4, label=name)
        for time, style in (
            (structure.matched[part], _ANCHOR_STYLE),
            (structure.positions[part], _PART_STYLE),
        ):
            ax.plot(
                time, np.interp(time, structure.times, response), color=get_colour(part), zorder=3, **style
            )
    ax.set(ylim=(-0.15, 1.08), yticks=[0, 0.5, 1], ylabel="part response")
    add_legend(ax, _build_marker_legend() | _draw_time_axis(ax, structure))
    return ax


def plot_shifts(structure: PointStructure, ax: Axes | None = None) -> Axes:
    """Figure 5: each part's displacement from its anchor, on a band whose width is its response."""
    part_count = len(structure.positions)
    ax = prepare_axes(ax, (_WIDE_SIZE[0], 1.1 + 0.45 * part_count), _format_title(structure))
    for part, (anchor, position) in enumerate(zip(structure.matched, structure.positions, strict=True)):
        half_width = 0.25 * structure.responses[part]
        ax.fill_between(
            structure.times, part - half_width, part + half_width, color=get_colour(part), alpha=0.2, lw=0
        )
        if np.isnan(anchor):
            continue
        ax.plot([anchor, position], [part, part], color=get_colour(part), lw=1.8)
        ax.plot(anchor, part, color=get_colour(part), **_ANCHOR_STYLE)
        ax.plot(position, part, color=get_colour(part), **_PART_STYLE)
        shift = f"{position - anchor:+.3g} s".replace("-", "−") if position != anchor else "0 s"
        ax.text((anchor + position) / 2, part - 0.25, shift, ha="center", va="bottom", fontsize="small")
    ax.set_yticks(range(part_count), _get_part_names(structure))
    ax.set_ylim(1.1 * part_count - 0.5, -0.7)
    add_legend(ax, _build_marker_legend() | _draw_time_axis(ax, structure))
    return ax


def plot_coordinates(structure: PointStructure, ax: Axes | None = None) -> Axes:
    """Figure 6: mean-centred p and q, since the loss depends only on their differences."""
    ax = prepare_axes(ax, (4.6, 2.3), _format_title(structure))
    centred = np.array([values - np.nanmean(values) for values in (structure.p, structure.q)])
    for row in (0, 1):
        ax.axhline(row, color=LIGHT_GREY, lw=1)
    for part, name in enumerate(_get_part_names(structure)):
        ax.plot(centred[:, part], [0, 1], "o-", color=get_colour(part), lw=1.4, label=name)
    axis_limit = max(1.2 * np.nanmax(abs(centred)), 0.05)
    ax.set_yticks([0, 1], ["observed $p$", "learned $q$"])
    ax.set(xlim=(-axis_limit, axis_limit), ylim=(1.3, -0.3), xlabel="mean-centred coordinate")
    ax.spines["left"].set_visible(False)
    ax.tick_params(axis="y", length=0)
    add_legend(ax)
    return ax


def plot_differences(structures: PointStructure | Sequence[PointStructure], ax: Axes | None = None) -> Axes:
    """Figure 6: q_i − q_j against p_i − p_j, at one point or many. Shaded quadrants: correct order."""
    points = [structures] if isinstance(structures, PointStructure) else structures
    ax = prepare_axes(
        ax, (4.8, 3.6), _format_title(points[0]) if len(points) == 1 else f"{len(points)} points"
    )
    observed = pair_differences(np.stack([point.p for point in points]))
    predicted = pair_differences(np.stack([point.q for point in points]))
    axis_limit = max(1.1 * np.nan_to_num(abs(np.stack([observed, predicted]))).max(), 0.05)
    for extent in (-axis_limit, axis_limit):
        ax.add_patch(Rectangle((0, 0), extent, extent, color=LIGHT_GREY, alpha=0.4, lw=0, zorder=0))
    ax.axline((0, 0), slope=1, color=GREY, lw=0.8, ls="--", zorder=1)
    pairs = np.transpose(np.triu_indices(len(points[0].p), 1)) + 1
    size, alpha = (36, 1.0) if len(points) < 10 else (12, 0.65)
    for pair_index, (i, j) in enumerate(pairs):
        # Up to 6 pairs use the palette entries after those of the parts; more pairs share one colour.
        style: dict[str, Any] = {"color": FOREGROUND}
        if len(pairs) <= 6:
            style = {"color": get_colour(len(points[0].p) + pair_index), "label": f"parts {i}, {j}"}
        ax.scatter(observed[:, pair_index], predicted[:, pair_index], size, alpha=alpha, lw=0, **style)
    ax.set(xlim=(-axis_limit, axis_limit), ylim=(-axis_limit, axis_limit), aspect="equal")
    ax.set(xlabel="observed $p_i - p_j$", ylabel="learned $q_i - q_j$")
    ax.locator_params(nbins=5)
    add_legend(ax)
    return ax


def plot_overview(structure: PointStructure, title: str | None = None) -> Figure:
    """Return a new figure with the resonance, responses, scores and coordinates at one point."""
    figure = plt.figure(figsize=(8.6, 6.2), layout="constrained")
    figure.suptitle(_format_title(structure) if title is None else title, parse_math=False)
    grid = figure.add_gridspec(2, 1, height_ratios=[2.3, 1])
    time_grid = grid[0].subgridspec(2, 1, height_ratios=[1, 1.35])
    resonance_ax, response_ax = time_grid.subplots(sharex=True, squeeze=False).flat
    score_ax, coordinate_ax = grid[1].subgridspec(1, 2, width_ratios=[2, 1]).subplots(squeeze=False).flat
    for plot, ax, heading in (
        (plot_resonance, resonance_ax, "Anchors: the snippets most similar to the point"),
        (plot_responses, response_ax, "Parts: each is assigned one anchor, and may shift from it"),
        (plot_scores, score_ax, "Scores, with the assignment in red"),
        (plot_coordinates, coordinate_ax, "Relations"),
    ):
        plot(structure, ax).set_title(heading, loc="left", fontsize="medium")
    resonance_ax.set_xlabel("")
    for ax in (resonance_ax, coordinate_ax):
        if legend := ax.get_legend():
            legend.remove()
    return figure


def _draw_time_axis(ax: Axes, structure: PointStructure) -> dict[str, Any]:
    """Set the x range to the interval, draw the point and the true segments, and return legend entries."""
    start, end = structure.interval
    entries: dict[str, Any] = {
        "point": ax.axvline(structure.point.time, color=FOREGROUND, lw=0.8, ls=":", zorder=1)
    }
    visible_segments = [segment for segment in structure.truth if segment.end > start and segment.start < end]
    for name, colour, is_same_class in (
        ("truth, this class", "#555555", True),
        ("truth, other class", LIGHT_GREY, False),
    ):
        for segment in (
            item for item in visible_segments if (item.label == structure.point.label) == is_same_class
        ):
            ax.axvspan(
                *segment[:2],
                0,
                _TRUTH_BAR_HEIGHT,
                facecolor=colour,
                edgecolor="white",
                zorder=1 + is_same_class,
            )
            entries[name] = Patch(color=colour)
    ax.set(xlim=(start, end), xlabel="time (s)")
    ax.ticklabel_format(axis="x", useOffset=False)
    return entries


def _build_marker_legend() -> dict[str, Any]:
    return {
        "anchor": Line2D([], [], color=FOREGROUND, **_ANCHOR_STYLE),
        "aligned position": Line2D([], [], color=FOREGROUND, **_PART_STYLE),
    }


def _get_part_names(structure: PointStructure) -> list[str]:
    return [f"part {part + 1}" for part in range(len(structure.positions))]


def _format_title(structure: PointStructure) -> str:
    video, time, label = structure.point
    return f"{label} at {time:.1f} s of {video}"
