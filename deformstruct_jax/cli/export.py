"""Write the training videos' pseudo-segments, one for each click, in any output format."""

import argparse
from pathlib import Path

from deformstruct_jax.cli.output_options import add_segment_output_arguments, print_written_segments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("workdir", type=Path, metavar="WORKDIR", help="the work directory of a finished run")
    add_segment_output_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    from deformstruct_jax.workdir.export import export_pseudo_labels

    print_written_segments(*export_pseudo_labels(arguments.workdir, arguments.out, arguments.overwrite))
