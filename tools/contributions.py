"""Ablate each component of the default recipe, cross-validated on the training videos."""

import argparse
import hashlib
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import jax
import msgspec
import pandas as pd
from tabulate import tabulate

from deformstruct_jax.cli.main import run_command
from deformstruct_jax.config import RECIPES, Config
from deformstruct_jax.core.files import write_json
from deformstruct_jax.core.outputs import OutputGuard
from deformstruct_jax.data.datasets import load_dataset
from deformstruct_jax.runtime import tune_process
from deformstruct_jax.workdir.metadata import compute_fingerprint
from experiments.accuracy import POINT_FILES, add_dataset_arguments
from tools.validation import FOLD_COUNT, Fold, select_fold

BASE, TRUE_SEGMENTS = "none", "true_segments"
CHANGES = {
    BASE: "",
    TRUE_SEGMENTS: "",
    "transport": "labels.generator=transport",
    "offline_transport": "labels.generator=offline_transport",
    "no_change_points": "labels.change_weight=0 labels.homogeneity=0",
    "no_centre_prior": "labels.centre_prior=false",
    "no_centring": "model.centring=0",
    "no_context": "model.context_layers=0",
    "no_augmentation": "train.stretch=1 train.noise=0 train.channel_dropout=0 train.drift=0",
    "no_rescoring": "inference.snippet_weight=0",
    "no_structure": "structure.enabled=false",
    "decoder": "model.decoder_layers=2",
    "decoder_alone": "model.decoder_layers=2 model.dense=false",
}


class Scores(NamedTuple):
    tiou: float
    average_map: float


def measure_change(fold: Fold, base_config: Config, change: str, directory: Path) -> Scores:
    """Return the scores of `change`, cached in `directory` under a digest of the data and the settings."""
    inputs = [compute_fingerprint(fold.training), compute_fingerprint(fold.held_out), fold.truth, base_config]
    path = directory / f"{change}-{hashlib.sha256(msgspec.json.encode(inputs)).hexdigest()[:12]}.json"
    if not path.exists():
        settings = CHANGES[change].split()
        training_settings = [setting for setting in settings if not setting.startswith("inference.")]
        workdir = directory / (BASE if settings and not training_settings else change)
        model, spans = fold.train_model(base_config.set(training_settings), workdir, change == TRUE_SEGMENTS)
        scores = Scores(fold.compute_tiou(spans), fold.compute_average_map(model.set(settings)))
        with OutputGuard().replace_file(path) as temporary_path:
            write_json(temporary_path, scores)
        jax.clear_caches()
    return msgspec.json.decode(path.read_bytes(), type=Scores)


def format_results(runs: pd.DataFrame) -> str:
    """Format means over folds, and each change's paired difference from the base with its standard error."""
    maps = runs.pivot(index=["set", "fold"], columns="change", values="average_map")
    by_set, differences = maps.groupby("set", sort=False).mean(), maps.sub(maps[BASE], axis=0)
    rows = [
        [
            change,
            f"{change_runs.tiou.mean():.2f}",
            *(f"{value:.1f}" for value in [*by_set[change], maps[change].mean()]),
            f"{differences[change].mean():+.1f} ± {differences[change].sem():.1f}" if change != BASE else "",
        ]
        for change, change_runs in runs.groupby("change", sort=False)
    ]
    header = ["change", "label tIoU", *by_set.index, "mean", "difference"]
    return tabulate(rows, header, "github", disable_numparse=True)


def _measure_runs(arguments: argparse.Namespace) -> Iterator[tuple[str, int, str, float, float]]:
    for data in arguments.data:
        dataset = load_dataset(data, data / "point_labels" / POINT_FILES[arguments.points])
        for fold_index in arguments.folds:
            fold, base_config = select_fold(dataset, fold_index), RECIPES["default"].set(arguments.set)
            directory = arguments.workdir / "_".join(
                [data.name, arguments.points, *arguments.set, str(fold_index)]
            )
            for change in dict.fromkeys([BASE, *arguments.changes]):
                scores = measure_change(fold, base_config.set({"train.seed": fold_index}), change, directory)
                yield data.name, fold_index, change, *scores


def print_contributions(arguments: argparse.Namespace) -> None:
    tune_process()
    runs = pd.DataFrame(_measure_runs(arguments), columns=["set", "fold", "change", *Scores._fields])
    print(format_results(runs))


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.contributions", description=__doc__)
    add_dataset_arguments(parser)
    add_argument = parser.add_argument
    add_argument("--points", choices=POINT_FILES, default="clicks")
    add_argument(
        "--changes", choices=CHANGES, nargs="+", default=list(CHANGES), metavar="NAME", help="%(choices)s"
    )
    add_argument("--folds", type=int, choices=range(FOLD_COUNT), nargs="+", default=range(FOLD_COUNT))
    add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE", help="settings of every run")
    return run_command(print_contributions, parser.parse_args(argv))


if __name__ == "__main__":
    sys.exit(main())
