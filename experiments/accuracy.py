"""The accuracy table: average mAP over seeds for each dataset and point type, with other methods' results."""

import argparse
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from statistics import fmean, stdev
from typing import NamedTuple

import msgspec
from tabulate import tabulate

from deformstruct_jax.cli.main import run_command
from deformstruct_jax.cli.output_options import add_overwrite_argument
from deformstruct_jax.config import RECIPES
from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.files import write_json, write_text
from deformstruct_jax.core.outputs import OutputGuard
from deformstruct_jax.data.datasets import load_dataset
from deformstruct_jax.evaluation.mean_ap import evaluate
from deformstruct_jax.training.resuming import is_run_finished
from deformstruct_jax.workdir.results import read_run_results

POINT_FILES = {"midpoints": "point_gaussian.csv", "clicks": "clicks.csv"}
PEER_NAMES = ("HR-Pro", "LACP", "HR-Pro → ActionFormer", "ActionFormer, true segments")
PEER_RESULTS = {
    ("gtea", "midpoints"): (45.0, 37.7, 55.4, 60.7),
    ("gtea", "clicks"): (38.5, 44.2, 43.9, 60.7),
    ("captaincook", "midpoints"): (36.1, None, 38.8, 55.0),
    ("captaincook", "clicks"): (32.7, 33.4, 36.7, 55.0),
    ("hapt", "midpoints"): (63.7, 70.9, 93.2, 98.5),
    ("hapt", "clicks"): (67.5, 68.7, 88.1, 98.5),
    ("hapt_sparse", "midpoints"): (73.3, None, 96.7, 98.5),
    ("hapt_sparse", "clicks"): (69.0, 73.8, 90.1, 98.5),
}
"""Average mAP in the order of `PEER_NAMES`, from each method's own code. See docs/accuracy.md."""


class RunMeasurements(NamedTuple):
    average_map: float
    seconds: int
    """Wall time of the process without a compilation cache; 0 if the run was resumed."""
    segments_per_action: float
    """On the test split, at the model's own threshold."""


def measure_run(data: Path, points: str, recipe: str, seed: int, workdir: Path) -> RunMeasurements:
    """Train in a subdirectory of `workdir`, unless that run is finished, and return its measurements."""
    run_directory = workdir / f"{recipe}_{data.name}_{points}_{seed}"
    points_path, seconds_path = data / "point_labels" / POINT_FILES[points], run_directory / "seconds.json"
    config = RECIPES[recipe].set({"train.seed": seed})
    dataset = load_dataset(data, points_path)
    truth = {video.name: dataset.truth[video.name] for video in dataset.test if video.name in dataset.truth}
    if not any(truth.values()):
        raise InputError(f"{data}: has no test videos with true segments to score the runs on")
    if not (seconds_path.exists() and is_run_finished(dataset, run_directory, config)):
        command = [sys.executable, "-m", "deformstruct_jax", "train", str(data), "--points", str(points_path)]
        command += ["--workdir", str(run_directory), "--recipe", recipe, "--seed", str(seed)]
        environment = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
        start_time, is_resumed = time.monotonic(), run_directory.exists()
        if subprocess.run(command, stdout=sys.stderr, env=environment).returncode:
            raise InputError(f"{run_directory}: training failed")
        if not seconds_path.exists():
            with OutputGuard().replace_file(seconds_path) as temporary_path:
                write_json(temporary_path, 0 if is_resumed else round(time.monotonic() - start_time))
    run = read_run_results(run_directory)
    scores = [detection.score for name in truth for detection in run.detections[name]]
    segments_per_action = sum(score >= run.threshold for score in scores) / sum(map(len, truth.values()))
    seconds = msgspec.json.decode(seconds_path.read_bytes(), type=int)
    return RunMeasurements(evaluate(truth, run.detections).average_map, seconds, segments_per_action)


def format_cells(runs: Sequence[RunMeasurements]) -> list[str]:
    maps, seconds, segments_per_action = zip(*runs, strict=True)
    deviation = f" ± {stdev(maps):.1f}" if len(maps) > 1 else ""
    return [f"{fmean(maps):.1f}{deviation}", str(max(seconds) or ""), f"{fmean(segments_per_action):.2f}"]


def write_accuracy_table(arguments: argparse.Namespace) -> None:
    guard, table_path = OutputGuard(arguments.data, arguments.overwrite), arguments.workdir / "accuracy.md"
    guard.check_file(table_path)
    seed_counts = {"default": arguments.seeds, "paper": arguments.paper_seeds}
    maps: dict[str, list[float]] = {recipe: [] for recipe, count in seed_counts.items() if count}
    rows = []
    for data, points in product(arguments.data, arguments.points):
        row = [data.name, points]
        for recipe, recipe_maps in maps.items():
            runs = [
                measure_run(data, points, recipe, seed, arguments.workdir)
                for seed in range(seed_counts[recipe])
            ]
            recipe_maps += [run.average_map for run in runs]
            row += format_cells(runs)
        rows.append([*row, *PEER_RESULTS.get((data.name, points), [None] * len(PEER_NAMES))])
    mean_cells = [cell for recipe_maps in maps.values() for cell in (f"{fmean(recipe_maps):.1f}", "", "")]
    rows.append(["mean", "", *mean_cells])
    header = ["set", "points", *(name for recipe in maps for name in (recipe, "seconds", "per action"))]
    table = tabulate(rows, [*header, *PEER_NAMES], "github", disable_numparse=True)
    with guard.replace_file(table_path) as temporary_path:
        write_text(temporary_path, f"{table}\n")
    print(table)


def add_dataset_arguments(parser: argparse.ArgumentParser) -> None:
    add_argument = parser.add_argument
    add_argument(
        "--data",
        type=Path,
        nargs="+",
        required=True,
        metavar="DIR",
        help="dataset directories with true segments",
    )
    add_argument(
        "--workdir", type=Path, required=True, metavar="DIR", help="parent of the runs' work directories"
    )


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m experiments.accuracy", description=__doc__)
    add_dataset_arguments(parser)
    add_argument = parser.add_argument
    add_argument("--points", choices=POINT_FILES, nargs="+", default=list(POINT_FILES))
    add_argument(
        "--seeds", type=int, choices=range(21), default=3, metavar="N", help="runs of `default` (default: 3)"
    )
    add_argument(
        "--paper-seeds",
        type=int,
        choices=range(21),
        default=1,
        metavar="N",
        help="runs of `paper` (default: 1)",
    )
    add_overwrite_argument(parser)
    return run_command(write_accuracy_table, parser.parse_args(argv))


if __name__ == "__main__":
    sys.exit(main())
