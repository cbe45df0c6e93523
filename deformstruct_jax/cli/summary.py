"""Tabulate the count, total duration, mean duration and latency of each class in each recording."""

import argparse
from pathlib import Path

from deformstruct_jax.cli.data_options import add_annotation_arguments, get_data_options, parse_number
from deformstruct_jax.cli.output_options import add_overwrite_argument


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("segments", type=Path, metavar="SEGMENTS", help="a segment file, a directory of them, or a WORKDIR")
    add("--out", type=Path, metavar="FILE", help=".csv or .xlsx (default: print the table)")
    add("--bin", type=parse_number, metavar="SECONDS", help="write a row for each time bin of this length")
    add("--threshold", type=float, metavar="SCORE", help="minimum score (default: the model's, if known)")
    add(
        "--data", type=Path, metavar="DATA", help="the recordings, for their names, durations and frame rates"
    )
    add_overwrite_argument(parser)
    add_annotation_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    from deformstruct_jax.core.diagnostics import format_count
    from deformstruct_jax.workdir.summary import summarize_segments, write_summary

    options = get_data_options(arguments)
    options |= {"bin_seconds": arguments.bin, "threshold": arguments.threshold, "data": arguments.data}
    if arguments.out is None:
        print(summarize_segments(arguments.segments, **options).to_string(index=False, na_rep="-"))
        return
    table = write_summary(arguments.out, arguments.segments, overwrite=arguments.overwrite, **options)
    counts = format_count(len(table), "row"), format_count(table["video"].nunique(), "recording")
    print(f"{counts[0]} for {counts[1]}, written to {arguments.out}")
