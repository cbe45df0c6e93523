"""Accuracy under each kind of supervision: some or all clicks, intervals, and two subjects at once."""

import argparse
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import jax
import msgspec
import numpy as np
import pandas as pd

from deformstruct_jax.batching.sequences import convert_to_timelines, make_sequences
from deformstruct_jax.cli.main import run_command
from deformstruct_jax.core.subjects import join_class_name
from deformstruct_jax.core.types import Dataset, Interval, Point, Segment, Timelines, TrainingSet, Video
from deformstruct_jax.data.datasets import load_dataset
from deformstruct_jax.runtime import tune_process
from deformstruct_jax.training.run import train
from deformstruct_jax.workdir import paths
from experiments.accuracy import POINT_FILES, add_dataset_arguments
from tools.validation import FOLD_COUNT, find_true_spans, select_fold

_SUBJECTS = ("left", "right")
_GRID_RATE = 10


def sample_points(data: TrainingSet, share: float, seed: int) -> list[Point]:
    indices = np.random.default_rng(seed).permutation(len(data.points))[: round(share * len(data.points))]
    return [data.points[index] for index in np.sort(indices)]


def keep_clicks(share: float, dataset: Dataset, seed: int) -> Dataset:
    return replace(
        dataset, train=replace(dataset.train, points=tuple(sample_points(dataset.train, share, seed)))
    )


def give_intervals(share: float, dataset: Dataset, seed: int) -> Dataset:
    """Replace a random `share` of the clicks by their true segments, as a user's corrections would."""
    data = dataset.train
    sequences = make_sequences(data, data.classes)
    spans = [find_true_spans(sequence, dataset.truth, data.classes) for sequence in sequences]
    segments = convert_to_timelines(sequences, spans, data, data.classes)
    true_intervals = [Interval(name, *item[:3]) for name in sorted(segments) for item in segments[name]]
    selected = set(sample_points(data, share, seed))
    intervals = {
        item for point, item in zip(sorted(data.points), true_intervals, strict=True) if point in selected
    }
    points = set(data.points) - selected | {interval.point for interval in intervals}
    return replace(
        dataset, train=replace(data, points=tuple(sorted(points)), intervals=tuple(sorted(intervals)))
    )


def join_pairs(dataset: Dataset, seed: int) -> Dataset:
    """Join the features of random pairs of videos side by side, as if each pair were two subjects.

    Every video is used once on each side. A pair ends with its shorter video.
    """
    rng = np.random.default_rng(seed)
    points: list[Point] = []
    truth: Timelines = {}

    def join_videos(videos: Sequence[Video]) -> Iterator[Video]:
        shuffled = [videos[index] for index in rng.permutation(len(videos))]
        for pair in zip(shuffled, shuffled[1:] + shuffled[:1], strict=True):
            name, shorter = "+".join(video.name for video in pair), min(pair, key=lambda video: video.length)
            truth[name] = []
            for subject, video in zip(_SUBJECTS, pair, strict=True):
                points.extend(
                    Point(name, time, join_class_name(subject, label))
                    for source, time, label in dataset.train.points
                    if source == video.name and time < shorter.duration
                )
                truth[name] += [
                    Segment(start, min(end, shorter.duration), join_class_name(subject, label))
                    for start, end, label, _ in dataset.truth[video.name]
                    if start < shorter.duration
                ]
            yield replace(shorter, name=name, files=pair[0].files + pair[1].files, width=2 * shorter.width)

    videos, test = tuple(join_videos(dataset.train.videos)), tuple(join_videos(dataset.test))
    return Dataset(TrainingSet(videos, tuple(points)), test, truth)


CONDITIONS: dict[str, Callable[[Dataset, int], Dataset]] = {
    "all": partial(keep_clicks, 1.0),
    "half": partial(keep_clicks, 0.5),
    "quarter": partial(keep_clicks, 0.25),
    "fifth_intervals": partial(give_intervals, 0.2),
    "intervals": partial(give_intervals, 1.0),
    "pairs": join_pairs,
}


def score_overlap(truth: Timelines, detections: Timelines, videos: Sequence[Video]) -> dict[str, float]:
    """Return the precision and recall of the time in which both subjects act."""

    def find_overlap(timelines: Timelines) -> np.ndarray:
        masks = []
        for video in videos:
            is_active = np.zeros((len(_SUBJECTS), round(video.duration * _GRID_RATE)), bool)
            for segment in timelines[video.name]:
                rows = slice(round(segment.start * _GRID_RATE), round(segment.end * _GRID_RATE))
                is_active[_SUBJECTS.index(segment.subject), rows] = True
            masks.append(is_active.all(axis=0))
        return np.concatenate(masks)

    expected, found = find_overlap(truth), find_overlap(detections)
    return {"overlap precision": expected[found].mean(), "overlap recall": found[expected].mean()}


def measure_run(dataset: Dataset, workdir: Path, settings: Sequence[str]) -> dict[str, float]:
    result = train(dataset, workdir, settings=settings)
    assert result.metrics is not None
    detections = result.model.predict(dataset.test)
    true_count = sum(len(dataset.truth[name]) for name in detections)
    values = {
        "mAP": result.metrics.average_map,
        "per action": sum(map(len, detections.values())) / true_count,
    }
    if (path := workdir / paths.CLICK_SHARES_FILE).exists():
        values["share"] = msgspec.json.decode(path.read_bytes())["share"]
    if len(dataset.train.class_groups) == len(_SUBJECTS):
        values |= score_overlap(dataset.truth, detections, dataset.test)
    jax.clear_caches()
    return values


def print_table(arguments: argparse.Namespace) -> None:
    tune_process()
    rows: list[dict[str, Any]] = []
    for seed, data, condition in product(arguments.seeds, arguments.data, arguments.conditions):
        dataset = load_dataset(data, data / "point_labels" / POINT_FILES["clicks"])
        name = [data.name, condition, str(seed), *arguments.set]
        if arguments.fold is not None:
            fold = select_fold(dataset, arguments.fold)
            dataset = replace(dataset, train=fold.training, test=fold.held_out.videos)
            name.append(f"fold{arguments.fold}")
        settings = [f"train.seed={seed}", *arguments.set]
        values = measure_run(
            CONDITIONS[condition](dataset, seed), arguments.workdir / "_".join(name), settings
        )
        print(*name, *(f"{key}={value:.2f}" for key, value in values.items()), flush=True)
        rows.append({"condition": condition, "set": data.name} | values)
    print(pd.DataFrame(rows).groupby(["condition", "set"], sort=False).mean().to_markdown(floatfmt=".2f"))


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m experiments.supervision", description=__doc__)
    add_dataset_arguments(parser)
    add = parser.add_argument
    add("--conditions", choices=CONDITIONS, nargs="+", default=list(CONDITIONS))
    add("--seeds", type=int, nargs="+", default=[0, 1, 2], metavar="N")
    add(
        "--fold",
        type=int,
        choices=range(FOLD_COUNT),
        help="score this fold of the training videos, for tuning",
    )
    add("--set", nargs="+", default=[], metavar="KEY=VALUE", help="settings of every run")
    return run_command(print_table, parser.parse_args(argv))


if __name__ == "__main__":
    sys.exit(main())
