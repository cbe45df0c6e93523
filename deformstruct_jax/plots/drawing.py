"""Colours, axes and legends shared by the figures. User-supplied text is never parsed as mathtext."""

from collections.abc import Iterable, Mapping
from typing import Any

import matplotlib.pyplot as plt
from matplotlib.axes import Axes

FOREGROUND, GREY, LIGHT_GREY, RED = "#222222", "#8c8c8c", "#d9d9d9", "#d7191c"
_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#7b3294", "#8c613c")
"""The first six are from the Okabe–Ito palette, which is colour-blind safe."""


def get_colour(index: int) -> str:
    return _COLOURS[index % len(_COLOURS)]


def assign_class_colours(labels: Iterable[str]) -> dict[str, Any]:
    names = sorted(set(labels))
    if len(names) <= len(_COLOURS):
        return dict(zip(names, _COLOURS, strict=False))
    return {name: plt.colormaps["turbo"]((index + 0.5) / len(names)) for index, name in enumerate(names)}


def prepare_axes(ax: Axes | None, size: tuple[float, float], title: str) -> Axes:
    """Style `ax`, or the axes of a new figure of `size` inches if it is None, and return it."""
    ax = ax or plt.subplots(figsize=size, layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    ax.set_title(title, loc="left", fontsize="medium", parse_math=False)
    return ax


def add_legend(ax: Axes, entries: Mapping[str, Any] | None = None) -> None:
    """Add a legend to the right of `ax`, with its labelled artists followed by `entries`."""
    handles, labels = ax.get_legend_handles_labels()
    handles, labels = [*handles, *(entries or {}).values()], [*labels, *(entries or {})]
    if not handles:
        return
    style: dict[str, Any] = {"frameon": False, "fontsize": "small", "handlelength": 1.4, "borderaxespad": 0}
    column_count = 1 + (len(handles) - 1) // 10
    legend = ax.legend(
        handles, labels, loc="upper left", bbox_to_anchor=(1.01, 1), ncols=column_count, **style
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
