"""Figures of the coordinate q over time. Each draws on `ax` and returns it."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from deformstruct_jax.core.types import Segment
from deformstruct_jax.evaluation.structure_records import VideoStructure
from deformstruct_jax.plots.drawing import (
    FOREGROUND,
    GREY,
    add_legend,
    assign_class_colours,
    get_colour,
    prepare_axes,
)


def plot_video_progress(video: VideoStructure, ax: Axes | None = None) -> Axes:
    """Plot q at every snippet of `video`, with its instances and the aligned parts."""
    ax = prepare_axes(ax, (9, 2.4), f"Coordinate along {video.video}")
    instances = _get_instances(video)
    colours = assign_class_colours(instance.label for instance in instances)
    for instance in instances:
        ax.axvspan(*instance[:2], facecolor=colours[instance.label], edgecolor="white", alpha=0.25)
    ax.plot(video.times, video.coordinates, color=FOREGROUND, lw=1.1)
    positions, coordinates = np.stack([(point.positions, point.q) for point in video.points], axis=-1)
    for part, (times, q) in enumerate(zip(positions, coordinates, strict=True)):
        ax.plot(times, q, "o", color=get_colour(part), markersize=4, label=f"part {part + 1}")
    ax.set(xlim=video.times[[0, -1]], ylim=(-0.05, 1.05), xlabel="time (s)", ylabel="$q$")
    add_legend(ax, {label: Patch(color=colour, alpha=0.25) for label, colour in colours.items()})
    return ax


def plot_class_progress(videos: Sequence[VideoStructure], label: str, ax: Axes | None = None) -> Axes:
    """Plot q against relative time in every instance of class `label`, and the median over instances."""
    ax = prepare_axes(ax, (4.8, 3.2), f"Coordinate across instances of {label}")
    grid, curves = np.linspace(0, 1, 21), []
    for video in videos:
        for start, end, instance_label, _ in _get_instances(video):
            is_inside = (start <= video.times) & (video.times < end)
            if instance_label == label and is_inside.any():
                progress, q = (video.times[is_inside] - start) / (end - start), video.coordinates[is_inside]
                ax.plot(progress, q, color=GREY, lw=0.7, alpha=0.6)
                curves.append(np.interp(grid, progress, q))
    if curves:
        ax.plot(
            grid, np.median(curves, axis=0), color=get_colour(0), lw=2.2, label=f"median of {len(curves)}"
        )
    ax.set(xlim=(0, 1), ylim=(-0.05, 1.05), xlabel="fraction of the instance", ylabel="$q$")
    add_legend(ax)
    return ax


def _get_instances(video: VideoStructure) -> list[Segment]:
    """Return the true segments, or without truth the model's segment at each point."""
    return video.points[0].truth or [Segment(*point.segment, point.point.label) for point in video.points]
