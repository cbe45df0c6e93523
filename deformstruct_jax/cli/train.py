"""Train on a directory of recordings or features, from one point per action."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from deformstruct_jax.cli.data_options import add_data_arguments, inspect_dataset_from_arguments

if TYPE_CHECKING:
    from deformstruct_jax.config import Config
    from deformstruct_jax.training.run import Result


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", type=Path, metavar="DATA", help="a directory of recordings or of features")
    add_train_arguments(parser, recipe="default")


def add_run_arguments(parser: argparse.ArgumentParser, recipe: str) -> None:
    """Add the arguments that `build_config` and `inspect_dataset_from_arguments` read."""
    add = parser.add_argument
    add("--workdir", type=Path, required=True, metavar="DIR", help="work directory; reuse it to resume")
    add("--recipe", choices=("default", "paper"), default=recipe, help="default: %(default)s")
    add("--seed", metavar="N", help="default: 0")
    add("--steps", metavar="N", help="rescale the whole schedule (default: from the amount of data)")
    add("--set", nargs="+", action="extend", default=[], metavar="KEY=VALUE", help="change any setting")
    add(
        "--exhaustive",
        action="store_const",
        const=True,
        help="every action has a click, so all other time is background (default: estimate the share)",
    )
    add_data_arguments(parser)


def add_train_arguments(parser: argparse.ArgumentParser, recipe: str) -> None:
    """Add the arguments that `train_from_arguments` reads."""
    add_run_arguments(parser, recipe)
    add = parser.add_argument
    add("--update", action="store_true", help="retrain the run in DIR from its model, if the data changed")
    add(
        "--holdout",
        metavar="SHARE",
        help="hold out this fraction of the videos, such as 0.2, and score them on their points",
    )
    add(
        "--distributed",
        nargs="*",
        metavar="HOST:PORT COUNT INDEX",
        help="run as one of COUNT processes; on Slurm, MPI and Cloud TPU give no values",
    )


def build_config(arguments: argparse.Namespace) -> "Config":
    from deformstruct_jax.config import RECIPES

    shorthands = {f"train.{name}": getattr(arguments, name, None) for name in ("seed", "steps", "holdout")}
    shorthands["labels.exhaustive"] = arguments.exhaustive
    overrides = {key: value for key, value in shorthands.items() if value is not None}
    return RECIPES[arguments.recipe].set(arguments.set).set(overrides)


def train_from_arguments(arguments: argparse.Namespace, tious: Sequence[float] | None = None) -> "Result":
    from deformstruct_jax.evaluation.mean_ap import DEFAULT_TIOUS
    from deformstruct_jax.runtime import initialise_distributed, pause_garbage_collection, tune_process

    config = build_config(arguments)
    tune_process()
    if arguments.distributed is not None:
        initialise_distributed(arguments.distributed)
    inspection = inspect_dataset_from_arguments(arguments, arguments.data)

    with pause_garbage_collection():
        from deformstruct_jax.training.run import extract_and_train

    return extract_and_train(
        inspection, arguments.workdir, config, tious or DEFAULT_TIOUS, update=arguments.update
    )


def print_result(result: "Result", workdir: Path) -> None:
    if result.validation:
        print(f"Held-out videos, scored on their points:\n{result.validation.table()}\n")
    else:
        print(f"{result.class_scores.format_table()}\n")
    if result.metrics:
        print(f"Test videos:\n{result.metrics.table()}\n")
    print(f"The model and its results are in {workdir}")


def run(arguments: argparse.Namespace) -> None:
    print_result(train_from_arguments(arguments), arguments.workdir)
