"""Extract features from raw recordings into a directory that `train` and `predict` accept."""

import argparse
from pathlib import Path

from deformstruct_jax.cli.data_options import (
    add_annotation_arguments,
    add_source_arguments,
    get_data_options,
    parse_number,
)
from deformstruct_jax.cli.output_options import add_overwrite_argument
from deformstruct_jax.video.backbones import DEFAULT_BACKBONE, DEFAULT_SIZE


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "videos",
        nargs="+",
        type=Path,
        metavar="VIDEOS",
        help="video, pose, sensor or audio files, or directories of them",
    )
    parser.add_argument(
        "--out", required=True, type=Path, metavar="DIR", help="output directory; subdirectories are kept"
    )
    parser.add_argument(
        "--rate",
        type=parse_number,
        help="snippets a second (default: from the videos' durations and the clicks)",
    )
    parser.add_argument(
        "--points", nargs="+", action="extend", metavar="FILE", help="clicks, for the default rate"
    )
    parser.add_argument(
        "--backbone",
        default=DEFAULT_BACKBONE,
        metavar="NAME",
        help="a DINOv2 model on Hugging Face or in a local directory (default: %(default)s)",
    )
    parser.add_argument(
        "--size",
        type=int,
        default=DEFAULT_SIZE,
        metavar="PIXELS",
        help="side of the backbone's square input, a multiple of 14 (default: %(default)s)",
    )
    add_overwrite_argument(parser)
    add_source_arguments(parser)
    add_annotation_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    from deformstruct_jax.core.diagnostics import format_count
    from deformstruct_jax.core.options import DataOptions
    from deformstruct_jax.data.extraction import extract_paths

    options = DataOptions(**get_data_options(arguments))
    videos = extract_paths(arguments.videos, arguments.points, options, arguments.out, arguments.overwrite)
    video_count = format_count(len(videos), "video")
    snippet_count = format_count(sum(video.length for video in videos), "snippet")
    print(f"{arguments.out}: {video_count}, {snippet_count} at {videos[0].clock.rate:g} a second")
