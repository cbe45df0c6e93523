"""Options and messages shared by the commands that write files."""

import argparse
from collections.abc import Sequence
from os.path import commonpath
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from deformstruct_jax.core.types import Timelines


def add_overwrite_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--overwrite",
        action="store_true",
        help="replace an output file that deformstruct did not write or that was edited (never an input)",
    )


def add_segment_output_arguments(parser: argparse.ArgumentParser) -> None:
    formats = ".csv, .json, .vtt (subtitles), .eaf (ELAN), .txt (Audacity) or .xlsx (BORIS)"
    parser.add_argument("--out", type=Path, required=True, metavar="FILE", help=formats)
    add_overwrite_argument(parser)


def print_written_segments(timelines: "Timelines", files: Sequence[Path]) -> None:
    target = f"{len(files)} files in {commonpath(files)}" if len(files) > 1 else next(iter(files), "no file")
    print(f"{sum(map(len, timelines.values()))} segments in {len(timelines)} video(s), written to {target}")
