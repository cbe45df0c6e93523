"""Generate a small dataset, train on it and print the mAP. Needs no download."""

import argparse
from pathlib import Path

from deformstruct_jax.cli.output_options import add_overwrite_argument
from deformstruct_jax.cli.train import print_result


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--workdir", type=Path, default=Path("runs/demo"), metavar="DIR", help="default: %(default)s"
    )
    add_overwrite_argument(parser)


def run(arguments: argparse.Namespace) -> None:
    from deformstruct_jax.core.outputs import OutputGuard
    from deformstruct_jax.plots.report import write_report
    from deformstruct_jax.runtime import tune_process
    from deformstruct_jax.training.demo import train_demo
    from deformstruct_jax.workdir.paths import REPORT_FILE
    from deformstruct_jax.workdir.protection import is_version_1_report

    report_path = arguments.workdir / REPORT_FILE
    guard = OutputGuard(overwrite=arguments.overwrite)
    guard.check_file(report_path, is_recognized=is_version_1_report(report_path))
    tune_process()
    print_result(train_demo(arguments.workdir), arguments.workdir)
    write_report(arguments.workdir, overwrite=arguments.overwrite)
    print(f"The data is generated. Open {report_path} to see the segments.")
