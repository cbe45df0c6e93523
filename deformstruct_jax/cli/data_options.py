"""The command-line options for `DataOptions`, shared by `train`, `check` and `points`."""

import argparse
from dataclasses import fields
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Any

from deformstruct_jax.core.options import COLUMN_ROLES, DataOptions

if TYPE_CHECKING:
    from deformstruct_jax.core.types import Dataset
    from deformstruct_jax.data.datasets import Inspection

_MULTIPLE: dict[str, Any] = {"nargs": "+", "action": "extend"}


def parse_number(text: str) -> float:
    """Parse a decimal, or a fraction such as 25/16."""
    try:
        return float(Fraction(text)) if "/" in text else float(text)
    except (ZeroDivisionError, OverflowError):
        raise ValueError(text) from None


def parse_column(text: str) -> tuple[str, str]:
    """Parse ROLE=HEADER."""
    role, equals, header = text.partition("=")
    if not equals or not header:
        raise argparse.ArgumentTypeError(f"{text!r} is not ROLE=HEADER, such as time=When")
    return role.strip().lower(), header


def add_annotation_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options that select classes, and those of `add_reading_arguments`."""
    add = parser.add_argument_group("choosing classes").add_argument
    add("--classes", **_MULTIPLE, metavar="LABEL", help="keep only these labels")
    add("--ignore", **_MULTIPLE, metavar="LABEL", help="exclude these labels, such as 'start of trial'")
    add_reading_arguments(parser)


def add_reading_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options that control how annotation files are parsed."""
    add = parser.add_argument_group("reading annotations").add_argument
    add(
        "--tier",
        dest="tiers",
        action="append",
        metavar="NAME",
        help="an ELAN tier to read; repeat it, or pass '*'",
    )
    add(
        "--columns",
        **_MULTIPLE,
        type=parse_column,
        metavar="ROLE=HEADER",
        help=f"name the column of a role: {', '.join(COLUMN_ROLES)}",
    )
    add(
        "--ignore-subjects", action="store_true", help="merge the actions of all subjects into shared classes"
    )
    add("--frames", action="store_true", help="times are frame numbers, though the header does not say so")
    add(
        "--fps", type=parse_number, help="frames per second of every video (default: each video's own timing)"
    )


def add_source_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options that control how raw recordings are found and timed."""
    add = parser.add_argument_group("raw recordings").add_argument
    add(
        "--sample-rate",
        type=parse_number,
        metavar="HZ",
        help="of sensor tables and pose tracks without timing; makes .npy files raw signals",
    )
    add(
        "--source",
        metavar="KIND",
        help="video, pose, sensor, audio, video+pose (the default for videos with pose files), "
        "video+audio (with their sound tracks) or video+pose+audio",
    )


def add_data_arguments(parser: argparse.ArgumentParser) -> None:
    """Add all options that describe a dataset, except its directory."""
    add = parser.add_argument_group("data").add_argument
    add(
        "--points",
        nargs="+",
        action="extend",
        metavar="FILE",
        help="annotation files, or directories of them (default: the layout's own point file)",
    )
    add(
        "--rate",
        type=parse_number,
        help="snippets per second, such as 4 or 25/16 (default: from the durations)",
    )
    add(
        "--window",
        type=parse_number,
        metavar="FRAMES",
        help="frames per snippet (default: the stride)",
    )
    add("--stride", type=parse_number, metavar="FRAMES", help="frames between snippets, instead of --rate")
    add("--backbone", metavar="NAME", help="for video files: a Hugging Face model or a local directory")
    add(
        "--allow-truncated",
        action="store_true",
        help="accept recordings that end before their annotations, and skip the points after the end",
    )
    add("--truth", metavar="FILE", help="true segments to score against (default: the layout's own, if any)")
    add("--subsets", nargs=2, metavar=("TRAIN", "TEST"), help="split by these subsets of the truth file")
    add(
        "--intervals-as-points",
        action="store_true",
        help="keep only the midpoint of each interval, to simulate point supervision",
    )
    add(
        "--overlap",
        action="append",
        metavar="LABEL[,LABEL]",
        help="labels that may overlap all others in time, but not each other; may be repeated",
    )
    add(
        "--coded",
        action="append",
        metavar="[VIDEO=]START-END",
        help="a stretch that was annotated, or a table of video, start, end; may be repeated",
    )
    add("--coded-from", metavar="LABEL", help="the label that marks where annotation began in each video")
    add("--coded-until", metavar="LABEL", help="the label that marks where annotation ended")
    add_source_arguments(parser)
    add_annotation_arguments(parser)


def get_data_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """Return the fields of `DataOptions` that the command line sets."""
    values = {field.name: getattr(arguments, field.name, None) for field in fields(DataOptions)}
    values["columns"] = dict(values["columns"] or ())
    return {name: value for name, value in values.items() if value is not None}


def inspect_dataset_from_arguments(arguments: argparse.Namespace, directory: str | Path) -> "Inspection":
    """Inspect the dataset `directory` without writing files, and raise its errors."""
    from deformstruct_jax.data.datasets import inspect_dataset

    inspection = inspect_dataset(directory, arguments.points, DataOptions(**get_data_options(arguments)))
    inspection.raise_errors()
    return inspection


def load_dataset_from_arguments(
    arguments: argparse.Namespace, directory: str | Path, cache_directory: Path
) -> "Dataset":
    """Load the dataset `directory`. Raw recordings' features are extracted into `cache_directory`."""
    from deformstruct_jax.data.datasets import extract_dataset

    return extract_dataset(inspect_dataset_from_arguments(arguments, directory), cache_directory)
