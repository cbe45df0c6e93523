"""The command line, missing-data error and results table of the four benchmark experiments."""

import argparse
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from deformstruct_jax.cli.main import run_command
from deformstruct_jax.cli.train import add_train_arguments, train_from_arguments
from deformstruct_jax.core.errors import InputError

HR_PRO_INSTRUCTIONS = (
    "Download the I3D features linked in the README of https://github.com/pipixin321/HR-Pro, and copy the "
    "label files from that repository's dataset/{} directory."
)

EXTRACTED_FEATURES_NOTE = "The features are not I3D, so the figures do not compare with the paper's."


@dataclass(frozen=True)
class Benchmark:
    name: str
    rate: float
    """Snippets per second of the published I3D features."""
    protocol: str
    """The tIoU thresholds of `average_map`."""
    paper_results: Mapping[str, float]
    """The paper's mAP by tIoU threshold or range."""
    download_instructions: str
    ambiguous_file: str | None = None
    """A file of ambiguous segments, for a second row scored as HR-Pro does."""
    has_truncated_videos: bool = False
    """Whether some published features are shorter than their annotated duration."""

    def main(self, argv: Sequence[str] | None = None) -> int:
        parser = argparse.ArgumentParser(description=f"Train and score the paper's {self.name} experiment.")
        directory = Path("data", self.name.lower())
        parser.add_argument(
            "--data",
            type=Path,
            default=directory,
            metavar="DIR",
            help="the labels, with I3D features or raw videos (default: %(default)s)",
        )
        add_train_arguments(parser, recipe="paper")
        return run_command(self.run_experiment, parser.parse_args(argv))

    def run_experiment(self, arguments: argparse.Namespace) -> None:
        from deformstruct_jax.data.datasets import read_results
        from deformstruct_jax.evaluation.ambiguous import drop_ambiguous_detections, read_ambiguous_segments
        from deformstruct_jax.evaluation.mean_ap import evaluate, parse_tious
        from deformstruct_jax.evaluation.tables import format_table
        from deformstruct_jax.workdir.paths import TRUTH_FILE

        self.set_data_defaults(arguments)
        result = train_from_arguments(arguments, parse_tious(self.protocol))
        if result.metrics is None:
            print(f"There are no true segments to score against. The predictions are in {arguments.workdir}")
            return
        predictions_by_row = {"this run": result.predictions}
        if self.ambiguous_file and (arguments.data / self.ambiguous_file).is_file():
            ambiguous = read_ambiguous_segments(arguments.data / self.ambiguous_file)
            predictions_by_row["this run, without ambiguous"] = drop_ambiguous_detections(
                result.predictions, ambiguous
            )
        run_truth = read_results(arguments.workdir / TRUTH_FILE)
        truth = {name: run_truth[name] for name in result.predictions if name in run_truth}
        column_tious = [parse_tious(column) for column in self.paper_results]
        rows: list[list[str | float]] = [
            [name, *(evaluate(truth, predictions, tious).average_map for tious in column_tious)]
            for name, predictions in predictions_by_row.items()
        ]
        rows.append(["paper, I3D features", *self.paper_results.values()])
        print(format_table([self.name, *self.paper_results], rows))
        if result.model.metadata.extractor:
            print(EXTRACTED_FEATURES_NOTE)

    def set_data_defaults(self, arguments: argparse.Namespace) -> None:
        """Apply the benchmark's options to `arguments`. `self.rate` is the default for I3D features only."""
        from deformstruct_jax.core.diagnostics import Diagnostics
        from deformstruct_jax.data.recordings import scan_recordings

        try:
            sources = scan_recordings([arguments.data], Diagnostics())
        except InputError as error:
            raise InputError(f"{error}\n{self.format_missing_data_error(arguments.data)}") from None
        arguments.allow_truncated |= self.has_truncated_videos
        if any(source.metadata or not source.files for source in sources):
            print(EXTRACTED_FEATURES_NOTE)
        elif arguments.rate is None and arguments.stride is None:
            arguments.rate = self.rate

    def format_missing_data_error(self, directory: Path) -> str:
        return (
            f"{directory} contains no {self.name} features or videos. {self.download_instructions} "
            f"Use this layout, or pass another directory as --data:\n\n{directory}/\n"
            "  gt_full.json\n  split_train.txt\n  split_test.txt\n  point_labels/point_gaussian.csv\n"
            "  features/train/VIDEO.npy    [snippets, 2048]\n  features/test/VIDEO.npy\n\n"
            "videos/VIDEO.mp4 can replace features/, but the figures then do not compare with the paper's."
        )
