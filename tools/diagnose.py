"""Attribute a recipe's error to its pseudo-labels or to its detector."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from deformstruct_jax.cli.data_options import load_dataset_from_arguments
from deformstruct_jax.cli.main import run_command
from deformstruct_jax.cli.train import add_run_arguments, build_config
from deformstruct_jax.core.outputs import mark_run_feature_cache
from deformstruct_jax.pseudo_labels.generators import get_offline_generator
from deformstruct_jax.pseudo_labels.offline.rounds import SelfTrainingGenerator
from deformstruct_jax.runtime import tune_process
from deformstruct_jax.workdir.paths import FEATURE_CACHE_DIRECTORY
from tools.validation import FOLD_COUNT, select_fold


def run_diagnosis(arguments: argparse.Namespace) -> None:
    config = build_config(arguments)
    tune_process()
    cache_directory = arguments.workdir / FEATURE_CACHE_DIRECTORY
    fold = select_fold(
        load_dataset_from_arguments(arguments, arguments.data, cache_directory), arguments.fold
    )
    mark_run_feature_cache(cache_directory)
    if isinstance(get_offline_generator(config.labels), SelfTrainingGenerator):
        for round_number, spans in enumerate(fold.compute_rounds(config), 1):
            print(f"pseudo-label tIoU after round {round_number}: {fold.compute_tiou(spans):.3f}")
    for name, use_true_segments in ("points", False), ("true segments", True):
        model, spans = fold.train_model(config, arguments.workdir / name.replace(" ", "_"), use_true_segments)
        tiou, average_map = fold.compute_tiou(spans), fold.compute_average_map(model)
        print(f"trained on {name}: label tIoU {tiou:.3f}, mAP {average_map:.1f}")


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.diagnose", description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA", help="a dataset directory with true segments")
    add_run_arguments(parser, recipe="default")
    parser.add_argument(
        "--fold", type=int, choices=range(FOLD_COUNT), default=0, help="index of the held-out fold"
    )
    return run_command(run_diagnosis, parser.parse_args(argv))


if __name__ == "__main__":
    sys.exit(main())
