"""Measure the anchors, parts and coordinates that a run has learned, beside the paper's figures."""

import argparse
from pathlib import Path

from deformstruct_jax.cli.output_options import add_overwrite_argument


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("workdir", type=Path, metavar="WORKDIR", help="the work directory of a finished run")
    add(
        "--split",
        choices=("train", "validation"),
        default="train",
        help="the points to measure; validation needs train.holdout (default: %(default)s)",
    )
    add("--data", type=Path, metavar="DIR", help="the dataset directory, if it has moved since training")
    add("--out", type=Path, metavar="FILE.json", help="also write the statistics here")
    add_overwrite_argument(parser)


def run(arguments: argparse.Namespace) -> None:
    from deformstruct_jax.core.files import write_json
    from deformstruct_jax.core.outputs import OutputGuard
    from deformstruct_jax.inspection.structure import analyse
    from deformstruct_jax.runtime import tune_process
    from deformstruct_jax.workdir.protection import list_protected_paths

    if arguments.out:
        run_paths = list_protected_paths(arguments.workdir) + list_protected_paths(arguments.out.parent)
        guard = OutputGuard([arguments.data, *run_paths], arguments.overwrite)
        guard.check_file(arguments.out, [".json"])
    tune_process()
    analysis = analyse(arguments.workdir, arguments.split, data=arguments.data)
    print(analysis.table())
    print(f"\nPoints: {analysis.points}. In a true segment of their class: {analysis.points_in_truth}.")
    print("The paper gives no formulas for these, so its figures may be defined differently.")
    if arguments.out:
        with guard.replace_file(arguments.out) as temporary_path:
            write_json(temporary_path, analysis)
