"""Find the actions in new recordings or feature files."""

import argparse
from pathlib import Path

from deformstruct_jax.cli.data_options import get_data_options, parse_number
from deformstruct_jax.cli.output_options import add_segment_output_arguments, print_written_segments
from deformstruct_jax.core.options import DataOptions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("workdir", type=Path, metavar="WORKDIR", help="the work directory of a finished run")
    add(
        "inputs",
        type=Path,
        nargs="+",
        metavar="INPUT",
        help="recordings, feature files, or directories of them",
    )
    add_segment_output_arguments(parser)
    add("--threshold", type=float, metavar="SCORE", help="minimum score (default: the model's; 0 keeps all)")
    add("--parts", action="store_true", help="also write the time of each detection's parts")
    add("--rate", type=parse_number, help="snippets per second in feature files (default: as in training)")
    add("--stride", type=parse_number, metavar="FRAMES", help="frames between snippets, instead of --rate")
    add("--window", type=parse_number, metavar="FRAMES", help="frames per snippet (default: the stride)")
    add("--fps", type=parse_number, help="frames per second, required by --stride")
    add("--sample-rate", type=parse_number, metavar="HZ", help="of raw signals (default: as in training)")
    add("--backbone", metavar="DIR", help="the new location of the backbone, if it has moved")
    add("--set", nargs="+", action="extend", default=[], metavar="KEY=VALUE", help="override inference.*")


def run(arguments: argparse.Namespace) -> None:
    from deformstruct_jax.runtime import pause_garbage_collection, tune_process

    with pause_garbage_collection():
        from deformstruct_jax.inference.export import export_predictions

    tune_process()
    timelines, files = export_predictions(
        arguments.workdir,
        arguments.inputs,
        arguments.out,
        options=DataOptions(**get_data_options(arguments)),
        settings=arguments.set,
        threshold=arguments.threshold,
        parts=arguments.parts,
        overwrite=arguments.overwrite,
    )
    print_written_segments(timelines, files)
