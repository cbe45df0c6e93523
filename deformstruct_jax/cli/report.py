"""Write one offline HTML page about a training run."""

import argparse
from pathlib import Path

from deformstruct_jax.cli.output_options import add_overwrite_argument


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("workdir", type=Path, metavar="WORKDIR", help="the work directory of a run")
    parser.add_argument("--out", type=Path, metavar="FILE.html", help="default: WORKDIR/report.html")
    parser.add_argument(
        "--data", type=Path, metavar="DIR", help="the directory of the recordings, if it has moved"
    )
    add_overwrite_argument(parser)


def run(arguments: argparse.Namespace) -> None:
    from deformstruct_jax.plots.report import write_report

    path = write_report(arguments.workdir, arguments.out, arguments.overwrite, data=arguments.data)
    print(f"Wrote {path}")
