"""Weights of feature groups, such as appearance and motion, from their out-of-fold prediction of the points.

Standardisation gives each channel the same variance, so a wide group that says nothing about the actions
would dominate both the labeller's distances and the detector's input.
"""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.linalg import inv

from deformstruct_jax.batching.group_boundaries import detect_group_widths
from deformstruct_jax.batching.sequences import FeatureWeights, TrainingSequence, compute_feature_statistics
from deformstruct_jax.core.types import Video
from deformstruct_jax.features.arrays import read_feature_shape

logger = logging.getLogger(__name__)

_MAX_POINT_COUNT = 400
_MIN_RANDOM_SNIPPET_COUNT = 100
_FOLD_COUNT = 5
_RIDGE = 0.3
_MAX_Z_SCORE = 8
_CANDIDATE_WEIGHTS = (0.0, 0.125, 0.25, 0.5, 1.0)
_PASS_COUNT = 2
_MIN_Z_SCORE = 3
"""The significance that a change of weights needs. It is high because the search compares many candidates."""
_MIN_CHANGE = 1e-4
_MAX_OMITTED_WEIGHT = 0.25
"""The detector's largest weight for a group that the labeller omits."""
_SLOW_CHANGE_RATIO = 0.1
_MAX_ERROR_RATIO, _MAX_SLOW_ERROR_RATIO = 1.1, 1.3
"""The factors by which omitting an inferior or a slow group from the labeller may increase the error."""

type _Weights = tuple[float, ...]


class _Samples(NamedTuple):
    """Snippets in order of sequence and time."""

    features: Float[np.ndarray, "sample channel"]
    labels: Int[np.ndarray, " sample"]
    """−1 for a snippet that was drawn at random."""
    changes: Float[np.ndarray, " channel"]
    """The mean squared difference between consecutive snippets."""


def find_group_widths(video: Video) -> tuple[int, ...]:
    """Return the groups that the extractor declared, or else one group for each stream's file."""
    return video.group_widths or tuple(read_feature_shape([file])[1] for file in video.files)


def weight_groups(sequences: Sequence[TrainingSequence]) -> list[TrainingSequence]:
    """Return `sequences` with `channel_weights`, unless their features have only one group."""
    widths = find_group_widths(sequences[0].video)
    statistics = compute_feature_statistics(sequences)
    samples = _sample_snippets(sequences, statistics)
    if len(widths) == 1:
        widths = detect_group_widths(np.log(np.column_stack([statistics[1], samples.changes + _MIN_CHANGE])))
    if len(widths) == 1:
        return list(sequences)
    weights = estimate_group_weights(*samples, widths)
    logger.info(
        "The feature groups of widths %s have the weights %s in the labeller and %s in the detector.",
        *(list(widths), weights.labeller.tolist(), weights.detector.tolist()),
    )
    channel_weights = FeatureWeights(*(np.repeat(values, widths).astype("f4") for values in weights))
    return [replace(sequence, channel_weights=channel_weights) for sequence in sequences]


def estimate_group_weights(
    features: Float[np.ndarray, "sample channel"],
    labels: Int[np.ndarray, " sample"],
    changes: Float[np.ndarray, " channel"],
    widths: Sequence[int],
) -> FeatureWeights:
    """Return factors for each group's standardised `features`, of which the largest is 1.

    The detector's minimise the out-of-fold error of kernel ridge regression on `labels`, and are all 1 unless
    that is significantly worse. The labeller's also omit slowly changing groups that add little: such
    features outlast an action, and self-training then extends its span even if their weight is small.
    Compared with the best other group, an omitted one has lower `changes` and is significantly worse, or has
    far lower `changes` and is not significantly better.
    """
    groups = np.split(features, np.cumsum(widths)[:-1], axis=1)
    distances = np.stack([_compute_distances(group) for group in groups])
    targets = (labels[:, None] == np.unique(labels)).astype(float)

    @cache
    def get_errors(weights: _Weights) -> Float[np.ndarray, " sample"]:
        return _compute_errors(np.tensordot(np.square(weights), distances, 1), targets)

    def get_mean_error(weights: _Weights) -> float:
        return get_errors(weights).mean()

    def is_worse(weights: _Weights, reference: _Weights) -> bool:
        differences = get_errors(weights) - get_errors(reference)
        return differences.mean() > _MIN_Z_SCORE * differences.std() / math.sqrt(len(differences))

    detector = uniform = (1.0,) * len(widths)
    for index in [*range(len(widths))] * _PASS_COUNT:
        candidates = [_replace_weight(detector, index, weight) for weight in _CANDIDATE_WEIGHTS]
        detector = min([detector, *filter(any, candidates)], key=get_mean_error)
    labeller = detector = detector if is_worse(uniform, detector) else uniform

    alone = [tuple(row) for row in np.eye(len(widths))]
    group_changes = np.array([group.mean() for group in np.split(changes, np.cumsum(widths)[:-1])])
    for index in np.argsort(group_changes).tolist():
        reduced = _replace_weight(labeller, index, 0.0)
        if not any(reduced):
            continue
        rival = min(np.flatnonzero(reduced), key=lambda other: get_mean_error(alone[other]))
        is_inferior = group_changes[index] < group_changes[rival] and is_worse(alone[index], alone[rival])
        is_slow = group_changes[index] < _SLOW_CHANGE_RATIO * group_changes[rival]
        is_slow &= not is_worse(alone[rival], alone[index])
        max_ratio = _MAX_SLOW_ERROR_RATIO if is_slow else _MAX_ERROR_RATIO
        if (is_inferior or is_slow) and get_mean_error(reduced) <= max_ratio * get_mean_error(detector):
            labeller = reduced
    labeller_weights = np.array(labeller) / max(labeller)
    capped_weights = np.minimum(np.array(detector) / max(labeller), _MAX_OMITTED_WEIGHT)
    return FeatureWeights(labeller_weights, np.where(labeller_weights > 0, labeller_weights, capped_weights))


def _replace_weight(weights: _Weights, index: int, weight: float) -> _Weights:
    return *weights[:index], weight, *weights[index + 1 :]


def _compute_distances(features: Float[np.ndarray, "sample channel"]) -> Float[np.ndarray, "sample sample"]:
    """Return squared Euclidean distances."""
    products = features @ features.T
    return (np.diag(products)[:, None] + np.diag(products) - 2 * products).clip(0)


def _compute_errors(
    distances: Float[np.ndarray, "sample sample"], targets: Float[np.ndarray, "sample class"]
) -> Float[np.ndarray, " sample"]:
    """Return each sample's squared error under a Gaussian kernel, fitted without the sample's fold."""
    # The added constant is the intercept.
    kernel = np.exp(-distances / (distances.mean() + 1e-9)) + 1
    precision = inv(kernel + _RIDGE * np.eye(len(kernel)), assume_a="pos")
    coefficients = precision @ targets
    residuals = [
        np.linalg.solve(precision[np.ix_(fold, fold)], coefficients[fold])
        for fold in np.array_split(np.arange(len(kernel)), _FOLD_COUNT)
    ]
    return np.square(np.concatenate(residuals)).sum(axis=1)


def _sample_snippets(
    sequences: Sequence[TrainingSequence], statistics: Float[np.ndarray, "2 channel"]
) -> _Samples:
    """Return standardised snippets at the points, and as many at random times to stand for the background."""
    rng, starts = np.random.default_rng(0), np.cumsum([0, *(sequence.length for sequence in sequences)])
    point_rows = np.concatenate(
        [item.times.astype(int) + starts[index] for index, item in enumerate(sequences)]
    )
    selected = rng.permutation(len(point_rows))[:_MAX_POINT_COUNT]
    random_rows = rng.integers(starts[-1], size=max(len(selected), _MIN_RANDOM_SNIPPET_COUNT))
    rows = np.concatenate([point_rows[selected], random_rows])
    point_labels = np.concatenate([sequence.labels for sequence in sequences])[selected]
    labels, order = np.concatenate([point_labels, np.full(len(random_rows), -1)]), np.argsort(rows)
    # The last snippet of a sequence is its own successor.
    pairs = np.stack(
        [
            sequences[index].read_features(
                row - starts[index], min(row + 2, starts[index + 1]) - starts[index]
            )[[0, -1]]
            for row, index in zip(rows[order], np.searchsorted(starts, rows[order], "right") - 1, strict=True)
        ],
        axis=1,
    )
    mean, deviation = statistics
    features, successors = ((pairs - mean) / deviation).clip(-_MAX_Z_SCORE, _MAX_Z_SCORE)
    return _Samples(features, labels[order], np.square(successors - features).mean(axis=0))
