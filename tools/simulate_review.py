"""Compares reviewing the queue with clicking, at equal numbers of user actions, with a simulated user.

`review` trains on a random 25 % of the clicks. It then answers as many queue items from the truth, in three
rounds that each end with training. `random` trains on a random 50 %, which includes those 25 %.
"""

import argparse
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from deformstruct_jax.app.outputs import ModelOutputs
from deformstruct_jax.app.prediction import compute_outputs
from deformstruct_jax.app.review import ReviewItem, rank_review_items
from deformstruct_jax.app.sheet import Annotation, SheetContent
from deformstruct_jax.cli.main import run_command
from deformstruct_jax.config import RECIPES
from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.types import Segment
from deformstruct_jax.data.datasets import load_dataset
from deformstruct_jax.runtime import tune_process
from deformstruct_jax.training.run import train

ROUND_COUNT = 3
INITIAL_SHARE = 0.25


def choose_answer(item: ReviewItem, truth: Sequence[Segment]) -> str | None:
    """Return the true label at the item's time, else that of an action that covers half of it, else None."""
    matches = [action for action in truth if action.start <= item.time <= action.end] or [
        action
        for action in truth
        if min(action.end, item.end) - max(action.start, item.start) >= (item.end - item.start) / 2
    ]
    labels = [action.label for action in matches]
    return item.label if item.label in labels else next(iter(labels), None)


def build_changes(item: ReviewItem, label: str | None) -> tuple[list[Annotation], list[Annotation]]:
    """Return the annotations that the page adds and removes for the answer `label` (see review.js)."""
    removed = [item.click] if item.click else []
    if label is None:
        return [] if item.click else [
            Annotation(item.video, item.start, item.end, item.label, "negative")
        ], removed
    is_kept = label == item.label
    is_suggested = label == item.rival if item.click else is_kept
    origin = "model" if is_suggested else "confirmed" if is_kept else "person"
    added = [Annotation(item.video, item.time, item.time, label, "action", origin)]
    if not (item.click or is_kept):
        added.append(Annotation(item.video, item.time, item.time, item.label, "negative"))
    return added, removed


def simulate_user(arguments: argparse.Namespace) -> dict[str, Any]:
    """Return the test split's average mAP for each arm, and the counts of the answers."""
    dataset = load_dataset(arguments.data, arguments.points)
    if not any(dataset.truth.get(video.name) for video in dataset.test):
        raise InputError(f"{arguments.data}: has no test videos with true segments")
    config = RECIPES["default"].set(arguments.set).set({"train.seed": arguments.seed})
    order = np.random.default_rng(arguments.seed).permutation(len(dataset.train.points))
    clicks = [
        Annotation(video, time, time, label)
        for video, time, label in (dataset.train.points[index] for index in order)
    ]
    click_count, names = round(INITIAL_SHARE * len(clicks)), [video.name for video in dataset.train.videos]
    directory = arguments.workdir / f"{arguments.data.name}_{arguments.seed}"
    directory.mkdir(parents=True, exist_ok=True)

    def train_model(name: str, sheet: SheetContent) -> tuple[float, ModelOutputs]:
        sheet_path, workdir = directory / f"{name}.csv", directory / name
        sheet_path.write_bytes(sheet.serialize_records())
        data = load_dataset(arguments.data, sheet_path)
        # Classes without a click stay in the truth, and score 0.
        result = train(replace(data, truth=dataset.truth), workdir, config)
        assert result.metrics
        return round(result.metrics.average_map, 2), compute_outputs(
            result.model, dataset.train.videos, names, workdir
        )

    report: dict[str, Any] = {"data": arguments.data.name, "seed": arguments.seed, "clicks": click_count}
    if "random" in arguments.arms:
        sheet = SheetContent()
        sheet.apply_changes(clicks[: 2 * click_count], [])
        report["random"] = train_model("random", sheet)[0]
    if "review" in arguments.arms:
        sheet, answers = SheetContent(), Counter[str]()
        sheet.apply_changes(clicks[:click_count], [])
        score, outputs = train_model("round_0", sheet)
        scores = [score]
        for index, decisions in enumerate(np.array_split(range(click_count), ROUND_COUNT), 1):
            for item in rank_review_items(outputs, sheet.list_annotations(), len(decisions)):
                label = choose_answer(item, dataset.truth.get(item.video, []))
                sheet.apply_changes(*build_changes(item, label))
                answer = "rejected" if label is None else "accepted" if label == item.label else "relabelled"
                answers[f"{item.reason} {answer}"] += 1
            score, outputs = train_model(f"round_{index}", sheet)
            scores.append(score)
        report |= {"review": score, "rounds": scores, "answers": dict(sorted(answers.items()))}
    return report


def print_simulation(arguments: argparse.Namespace) -> None:
    tune_process()
    print(msgspec.json.encode(simulate_user(arguments)).decode())


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.simulate_review", description=__doc__)
    add = parser.add_argument
    add(
        "--data", type=Path, required=True, metavar="DIR", help="features with true segments and a test split"
    )
    add("--points", default="clicks.csv", metavar="FILE", help="all clicks (default: %(default)s)")
    add("--workdir", type=Path, required=True, metavar="DIR", help="parent of the runs' work directories")
    add("--seed", type=int, default=0, metavar="N", help="selects the clicks, and seeds training")
    add("--arms", nargs="+", choices=("random", "review"), default=("random", "review"))
    add("--set", nargs="+", default=[], metavar="KEY=VALUE", help="change a setting of the default recipe")
    return run_command(print_simulation, parser.parse_args(argv))


if __name__ == "__main__":
    sys.exit(main())
