"""Count and total-duration errors of finished runs on their test videos, at each model's own threshold."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from deformstruct_jax.cli.main import run_command
from deformstruct_jax.core.errors import InputError
from deformstruct_jax.evaluation.mean_ap import evaluate
from deformstruct_jax.evaluation.tables import format_table
from deformstruct_jax.workdir.results import read_run_results

HEADER = ("run", "mAP", "per action", "count", "count by video", "duration", "duration by video")


def measure_run(workdir: Path) -> list[float]:
    """Return the numeric columns of `HEADER`. The errors are percentages, averaged over the classes."""
    run = read_run_results(workdir)
    names = [video.name for video in run.videos if video.split == "test" and video.name in run.truth]
    if not any(run.truth[name] for name in names):
        raise InputError(f"{workdir}: has no test videos with true segments")
    truth, detections = ({name: item[name] for name in names} for item in (run.truth, run.detections))
    metrics = evaluate(truth, detections, threshold=run.threshold)
    totals = metrics.totals
    assert totals
    predicted_count, true_count = np.sum([(item.predicted, item.true) for item in totals.count.values()], 0)
    return [
        *(metrics.average_map, predicted_count / true_count),
        *(totals.count_pooled, totals.count_per_video, totals.duration_pooled, totals.duration_per_video),
    ]


def print_errors(arguments: argparse.Namespace) -> None:
    values = [measure_run(workdir) for workdir in arguments.workdirs]
    rows = [[workdir.name, *row] for workdir, row in zip(arguments.workdirs, values, strict=True)]
    print(format_table(HEADER, [*rows, ["mean", *np.mean(values, axis=0)]]))


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.total_errors", description=__doc__)
    parser.add_argument("workdirs", type=Path, nargs="+", metavar="WORKDIR", help="of any format version")
    return run_command(print_errors, parser.parse_args(argv))


if __name__ == "__main__":
    sys.exit(main())
