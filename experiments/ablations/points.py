"""Points simulated from true segments. This runs before training, which sees only the points."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import product

import numpy as np
from jaxtyping import Float

from deformstruct_jax.batching.sequences import compute_feature_statistics, make_sequences
from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.types import Dataset, Point, Segment, Video
from deformstruct_jax.features.arrays import read_features

Actions = list[tuple[Video, Segment]]
RelativePositions = Float[np.ndarray, " action"]
"""The position of each action's point, from 0 at its start to 1 at its end."""


def _sample_uniform(actions: Actions, dataset: Dataset, rng: np.random.Generator) -> RelativePositions:
    return rng.uniform(size=len(actions))


def _sample_centred(actions: Actions, dataset: Dataset, rng: np.random.Generator) -> RelativePositions:
    return rng.normal(0.5, 1 / 6, len(actions)).clip(0, 1)


def _select_discriminative(actions: Actions, dataset: Dataset, rng: np.random.Generator) -> RelativePositions:
    """Select the snippet with the largest projection on its class's mean standardized feature."""
    mean, deviation = compute_feature_statistics(make_sequences(dataset.train, dataset.train.classes))

    def read_actions() -> Iterator[tuple[Video, Segment, int, Float[np.ndarray, "time channel"]]]:
        for video, action in actions:
            start, stop = video.clock.to_snippets(np.array(action[:2])).round().astype(int)
            start = min(max(start, 0), video.length - 1)
            yield video, action, start, (read_features(video, start, max(stop, start + 1)) - mean) / deviation

    directions = {action.label: np.zeros_like(mean) for _, action in actions}
    for _, action, _, features in read_actions():
        directions[action.label] += features.mean(axis=0)
    positions = []
    for video, action, start, features in read_actions():
        time = video.clock.to_seconds(start + 0.5 + int(np.argmax(features @ directions[action.label])))
        positions.append((time - action.start) / (action.end - action.start))
    return np.clip(positions, 0, 1)


DISTRIBUTIONS: dict[str, Callable[[Actions, Dataset, np.random.Generator], RelativePositions]] = {
    "random": _sample_uniform,
    "centre": _sample_centred,
    "discriminative": _select_discriminative,
}


def simulate_points(dataset: Dataset, distribution: str, seed: int) -> Dataset:
    """Return `dataset` with one simulated point per true segment in its training videos' coded spans."""
    actions = []
    for video in dataset.train.videos:
        for action, (coded_start, coded_end) in product(
            dataset.truth.get(video.name, []), video.coded_stretches
        ):
            if (start := max(action.start, coded_start)) < (end := min(action.end, coded_end)):
                actions.append((video, action._replace(start=start, end=end)))
    if not actions:
        raise InputError("simulating points needs true segments for the training videos, and there are none")
    positions = DISTRIBUTIONS[distribution](actions, dataset, np.random.default_rng(seed))
    points = tuple(
        Point(video.name, action.start + position * (action.end - action.start), action.label)
        for (video, action), position in zip(actions, positions.tolist(), strict=True)
    )
    return replace(dataset, train=replace(dataset.train, points=points, intervals=(), negatives=()))
