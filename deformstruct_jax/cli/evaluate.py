"""Score predicted segments against true ones: mAP, precision, recall, F1, and count and duration errors."""

import argparse
from dataclasses import asdict
from pathlib import Path

from deformstruct_jax.cli.data_options import add_reading_arguments, get_data_options
from deformstruct_jax.cli.output_options import add_overwrite_argument


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_argument = parser.add_argument
    add_argument(
        "truth",
        type=Path,
        metavar="TRUTH",
        help="a dataset directory (its test split is scored) or files of intervals",
    )
    add_argument(
        "predictions", type=Path, metavar="PREDICTIONS", help="segments with scores: ActivityNet JSON, or CSV"
    )
    add_argument("--subset", metavar="NAME", help="which videos of TRUTH to score")
    add_argument("--classes", nargs="+", action="extend", metavar="LABEL", help="score only these labels")
    add_argument(
        "--tiou", default="0.1:0.1:0.7", help="first:step:last, or a comma list (default: %(default)s)"
    )
    add_argument(
        "--ignore",
        dest="ambiguous",
        type=Path,
        metavar="FILE",
        help="lines of `video start end`, such as THUMOS14's Ambiguous_test.txt; "
        "adds a second mAP, without the detections that overlap them",
    )
    add_argument(
        "--errors", type=float, metavar="SCORE", help="count error categories at this score threshold"
    )
    add_argument(
        "--threshold",
        type=float,
        metavar="SCORE",
        help="minimum score for the count and duration errors (default: the model's, if known)",
    )
    add_argument("--out", type=Path, metavar="FILE.json", help="also write the metrics to this file")
    add_overwrite_argument(parser)
    add_reading_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    from deformstruct_jax.core.files import write_json
    from deformstruct_jax.core.outputs import OutputGuard
    from deformstruct_jax.data.datasets import load_truth, read_results
    from deformstruct_jax.evaluation.ambiguous import read_ambiguous_segments
    from deformstruct_jax.evaluation.breakdown import MATCH_TIOU
    from deformstruct_jax.evaluation.mean_ap import parse_tious
    from deformstruct_jax.evaluation.summary import summarize_evaluation
    from deformstruct_jax.workdir.protection import list_protected_paths
    from deformstruct_jax.workdir.segment_sources import find_metadata, select_threshold

    tious = parse_tious(arguments.tiou)
    if arguments.out:
        inputs = [arguments.truth, arguments.predictions, arguments.ambiguous]
        for directory in {path.parent for path in (arguments.truth, arguments.predictions, arguments.out)}:
            inputs += list_protected_paths(directory)
        guard = OutputGuard(inputs, arguments.overwrite)
        guard.check_file(arguments.out, [".json"])
    ambiguous = read_ambiguous_segments(arguments.ambiguous) if arguments.ambiguous else None
    options = get_data_options(arguments)
    predictions = read_results(arguments.predictions, columns=options["columns"], fps=arguments.fps)
    truth = load_truth(arguments.truth, arguments.subset, videos=predictions, keep_subjects=True, **options)
    summary = summarize_evaluation(
        truth,
        predictions,
        tious,
        truth_source=str(arguments.truth),
        prediction_source=str(arguments.predictions),
        is_class_subset=bool(arguments.classes),
        ambiguous=ambiguous,
        error_threshold=arguments.errors,
        threshold=select_threshold(arguments.threshold, find_metadata(arguments.predictions)),
    )

    suffix = " (lower bound)" if summary.metrics.is_lower_bound else ""
    print(summary.metrics.table(per_class=True))
    if not summary.metrics.totals:
        print("Pass --threshold for the count and duration errors of a full ranking.")
    print(f"\nAverage mAP: {summary.metrics.average_map:.2f}{suffix}")
    if summary.unambiguous_metrics:
        average_map = summary.unambiguous_metrics.average_map
        print(f"Without the detections that overlap {arguments.ambiguous.name}: {average_map:.2f}{suffix}")
    if summary.error_counts:
        counts = [f"{count} {name.replace('_', ' ')}" for name, count in asdict(summary.error_counts).items()]
        print(f"At score ≥ {arguments.errors:g} and tIoU {MATCH_TIOU}: {', '.join(counts)}")
    if arguments.out:
        with guard.replace_file(arguments.out) as temporary_path:
            write_json(temporary_path, summary.metrics)
