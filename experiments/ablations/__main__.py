"""Run tables of the paper on a dataset with true segments, and print them beside the paper's values."""

import argparse
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from deformstruct_jax.cli.data_options import load_dataset_from_arguments
from deformstruct_jax.cli.main import run_command
from deformstruct_jax.cli.output_options import add_overwrite_argument
from deformstruct_jax.cli.train import add_run_arguments, build_config
from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.outputs import OutputGuard, mark_run_feature_cache
from experiments.ablations.tables import BENCHMARKS, TABLES, build_main_table

FIGURES = "figures"


def run_ablations(arguments: argparse.Namespace) -> None:
    from deformstruct_jax.runtime import tune_process
    from deformstruct_jax.workdir.paths import FEATURE_CACHE_DIRECTORY
    from experiments.ablations.output import list_figure_paths, list_table_paths, write_figures, write_table
    from experiments.ablations.study import Study

    base_config, tables = build_config(arguments), TABLES
    if arguments.benchmark:
        tables = TABLES | {"main": build_main_table(arguments.benchmark)}
        BENCHMARKS[arguments.benchmark].set_data_defaults(arguments)
    inputs = [arguments.data, arguments.clicks, arguments.truth, *(arguments.points or ())]
    guard = OutputGuard(inputs, arguments.overwrite)
    for name in arguments.tables:
        stem = arguments.workdir / name
        for path in list_figure_paths(arguments.workdir) if name == FIGURES else list_table_paths(stem):
            guard.check_file(path)
    tune_process()
    cache_directory = arguments.workdir / FEATURE_CACHE_DIRECTORY
    load_dataset = partial(
        load_dataset_from_arguments, directory=arguments.data, cache_directory=cache_directory
    )
    dataset = load_dataset(arguments)
    if not any(dataset.truth.get(video.name) for video in dataset.test):
        raise InputError(f"{arguments.data}: has no test videos with true segments to score the runs on")
    mark_run_feature_cache(cache_directory)
    clicks_path = arguments.clicks or arguments.data / "point_labels" / "clicks.csv"
    load_human_dataset = partial(
        load_dataset, argparse.Namespace(**vars(arguments) | {"points": [clicks_path]})
    )
    study = Study(dataset, base_config, arguments.workdir, load_human_dataset)
    seeds = range(base_config.train.seed, base_config.train.seed + arguments.seeds)
    for name in arguments.tables:
        if name == FIGURES:
            runs = {row.name: study.train_row(row, seeds[0]) for row in tables["main"].rows}
            print(*write_figures(arguments.workdir, runs, guard), sep="\n")
            continue
        table, measurements = tables[name], []
        for row in table.rows:
            if row.points == "human" and not (arguments.clicks or clicks_path.exists()):
                print(f"Skipping {row.name!r}: {clicks_path} does not exist; see --clicks.", file=sys.stderr)
            else:
                measurements.append(
                    (row, [study.measure_run(study.train_row(row, seed), table.columns) for seed in seeds])
                )
        print(write_table(arguments.workdir / name, table, measurements, guard))


def main(argv: Sequence[str] | None = None) -> int:
    titles = {name: f"{table.title} ({len(table.rows)} rows)" for name, table in TABLES.items()}
    titles[FIGURES] = "Figures 3 to 7 and the transport plan"
    parser = argparse.ArgumentParser(
        prog="python -m experiments.ablations",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add_argument = parser.add_argument
    add_argument("tables", nargs="+", choices=titles, metavar="TABLE", help="one or more of --list")
    listing = "\n".join(f"{name:<13}{title}" for name, title in titles.items())
    add_argument("--list", action="version", version=listing, help="show the tables and exit")
    add_argument(
        "--data", type=Path, required=True, metavar="DIR", help="a dataset directory with true segments"
    )
    add_argument(
        "--seeds", type=int, choices=range(1, 101), default=3, metavar="N", help="default: %(default)s"
    )
    add_argument(
        "--benchmark", choices=BENCHMARKS, help="use its rate, and its protocol and values for `main`"
    )
    add_argument(
        "--clicks", type=Path, metavar="FILE", help="for `points` (default: point_labels/clicks.csv)"
    )
    add_run_arguments(parser, recipe="paper")
    add_overwrite_argument(parser)
    return run_command(run_ablations, parser.parse_args(argv))


if __name__ == "__main__":
    sys.exit(main())
