"""Writes a measured table as Markdown, CSV and LaTeX, and the paper's figures as PNG files."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from tabulate import tabulate

from deformstruct_jax.core.files import write_text
from deformstruct_jax.core.outputs import OutputGuard
from deformstruct_jax.inspection.runs import open_run, run_timelines
from deformstruct_jax.inspection.structure import inspect
from deformstruct_jax.inspection.transport import transport_plan
from deformstruct_jax.plots import figures, timelines
from experiments.ablations.tables import COST_COLUMNS, Row, Table

Measurements = Sequence[tuple[Row, Sequence[Sequence[float]]]]
"""Each row, with a list of the columns' values for each seed."""

_LATEX_ESCAPES = str.maketrans(
    {"±": r"$\pm$", "λ": r"$\lambda$", "δ": r"$\delta$", "_": r"\_", "%": r"\%", "&": r"\&", "#": r"\#"}
)


_FIGURE_NAMES = (
    "3_scores",
    "4_responses",
    "5_shifts",
    "6_coordinates",
    "6_differences",
    "7_timelines",
    "transport",
)


def list_table_paths(stem: Path) -> list[Path]:
    return [stem.with_suffix(suffix) for suffix in (".md", ".csv", ".tex")]


def list_figure_paths(directory: Path) -> list[Path]:
    return [directory / f"figure_{name}.png" for name in _FIGURE_NAMES]


def write_table(stem: Path, table: Table, measurements: Measurements, guard: OutputGuard) -> str:
    """Write the files of `list_table_paths(stem)`, and return the Markdown."""
    records, lines = [], []
    for row, values in measurements:
        values_by_seed, paper_values, cells = pd.DataFrame(values), dict(enumerate(row.paper)), []
        for index, column in enumerate(table.columns):
            mean, deviation = values_by_seed[index].mean(), values_by_seed[index].std()
            records.append([row.name, column, mean, deviation, len(values), paper_values.get(index)])
            digits = 3 if column in COST_COLUMNS[:2] or (abs(mean) < 1 and not column[0].isdigit()) else 1
            deviation_text = "" if np.isnan(deviation) else f" ± {deviation:.{digits}f}"
            cells.append("-" if np.isnan(mean) else f"{mean:.{digits}f}{deviation_text}")
        lines.append([row.name, *cells, " / ".join(map(str, row.paper))])
    header = ["", *(f"mAP {name}" if name[0].isdigit() else name for name in table.columns), "paper"]

    markdown = f"{table.title}\n\n{tabulate(lines, header, 'github', disable_numparse=True)}\n"
    frame = pd.DataFrame(records, columns=["variant", "measure", "mean", "sd", "seeds", "paper"])
    escaped = [[cell.translate(_LATEX_ESCAPES) for cell in line] for line in (header, *lines)]
    latex = tabulate(escaped, "firstrow", "latex_raw", disable_numparse=True) + "\n"
    for path, text in zip(list_table_paths(stem), (markdown, frame.to_csv(index=False), latex), strict=True):
        with guard.replace_file(path) as temporary_path:
            write_text(temporary_path, text)
    return markdown


def write_figures(directory: Path, runs: Mapping[str, Path], guard: OutputGuard) -> list[Path]:
    """Write figures 3 to 6 for the last run's first training video, and 7 for its first test video."""
    workdir = [*runs.values()][-1]
    run = open_run(workdir)
    video = run.list_annotated_videos("train")[0]
    points = inspect(workdir, video).points
    point = points[len(points) // 2]
    test_video = next(name for name, entry in run.entries.items() if entry.split == "test")
    axes = [
        figures.plot_scores(point),
        figures.plot_responses(point),
        figures.plot_shifts(point),
        figures.plot_coordinates(point),
        figures.plot_differences(points),
        timelines.plot_timelines(run_timelines(runs, test_video), title=test_video),
        timelines.plot_transport(transport_plan(workdir, video)),
    ]
    for path, ax in zip(list_figure_paths(directory), axes, strict=True):
        assert isinstance(ax.figure, Figure)
        with guard.replace_file(path) as temporary_path:
            ax.figure.savefig(temporary_path, dpi=200)
    return list_figure_paths(directory)
