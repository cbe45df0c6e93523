"""The offline labellers' base class, which refits a cross-fitted classifier to each round's labels."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from jaxtyping import Bool, Float, Int

from deformstruct_jax.batching.sequences import TrainingSequence
from deformstruct_jax.config import LabelConfig
from deformstruct_jax.pseudo_labels.offline.classifier import CrossFittedClassifier
from deformstruct_jax.pseudo_labels.offline.embedding import Embedding

_MIN_BACKGROUND_BIAS = -0.6
EXCLUSION_PENALTY = 20.0
"""The log score that a contradiction of an annotation costs. It is finite, as annotations may conflict."""

type Spans = list[Float[np.ndarray, "point 2"]]
"""One (start, end) per point, for each sequence."""


class Labeller(ABC):
    """`max_initial_lengths` bounds each class's initial length estimate; it may be infinite."""

    frequency_exponent: ClassVar[float]
    ratio_floor: ClassVar[float]
    min_point_distance: ClassVar[float] = 0.25
    """Points closer than this many snippets mark one segment that has several classes."""

    def __init__(
        self,
        sequences: Sequence[TrainingSequence],
        embeddings: Sequence[Embedding],
        max_initial_lengths: Float[np.ndarray, " class"],
        config: LabelConfig,
        seed: int,
    ) -> None:
        masks = [find_distinct_points(item.times, self.min_point_distance) for item in sequences]
        self.sequences = [item.select_points(mask) for item, mask in zip(sequences, masks, strict=True)]
        self.span_indices = [np.cumsum(is_distinct) - 1 for is_distinct in masks]
        """For each given point, its index among the distinct points of `self.sequences`."""
        self.labels = np.concatenate([sequence.labels for sequence in self.sequences])
        self.class_count, self.config, self.embeddings = len(max_initial_lengths), config, embeddings
        self.classifier = CrossFittedClassifier(
            [embedding.values for embedding in embeddings],
            [sequence.times.astype(int) for sequence in self.sequences],
            self.class_count,
            seed,
        )
        self.initialise_estimates(max_initial_lengths)

    @abstractmethod
    def initialise_estimates(self, max_initial_lengths: Float[np.ndarray, " class"]) -> None:
        """Set the state that the first round starts from."""

    @abstractmethod
    def run_round(self) -> Spans:
        """Return the spans under the current estimates, and refit the estimates to them."""

    def compute_boundary_novelty(self, spans: Spans) -> float:
        """Return the median change score at the boundaries of `spans`."""
        pairs = zip(self.embeddings, spans, strict=True)
        return np.median(
            np.concatenate([novelty[bounds.round().astype(int)] for (_, novelty), bounds in pairs])
        )

    def add_point_targets(self, index: int, class_lengths: Float[np.ndarray, " class"]) -> None:
        """Add background targets for sequence `index`, with each point weighted by its class's length."""
        sequence = self.sequences[index]
        targets = np.zeros((sequence.length, self.class_count + 1))
        np.add.at(targets, (sequence.times.astype(int), sequence.labels), class_lengths[sequence.labels])
        targets[:, -1] = 1 - targets.sum(axis=1)
        self.classifier.add_targets(index, targets)

    def compute_log_ratios(
        self, probabilities: Float[np.ndarray, "row class+1"]
    ) -> Float[np.ndarray, "row class+1"]:
        """Return log-likelihood ratios, bounded below so that one snippet cannot exclude a segment."""
        frequencies = self.classifier.class_frequencies.clip(np.append(np.full(self.class_count, 1e-3), 0.15))
        return np.log(probabilities / frequencies**self.frequency_exponent + self.ratio_floor)

    def predict_log_ratios(self, index: int, background_bias: float) -> Float[np.ndarray, "time class+1"]:
        """Return the log-likelihood ratios of sequence `index`, with `background_bias` added."""
        log_ratios = self.compute_log_ratios(self.classifier.predict_sequence(index))
        log_ratios[:, -1] += background_bias
        return log_ratios

    def estimate_background_bias(self) -> float:
        """Return the bias at which background outscores the true class at `config.miss_rate` of the points.

        Points are the only certain samples of the actions, so this prevents the background frequency from
        drifting during self-training. The bias is at most half the median margin: for well-separated classes
        the quantile would cancel the whole margin, and the spans would shrink.
        """
        scores = self.compute_log_ratios(self.classifier.predict_points())
        margins = scores[np.arange(len(self.labels)), self.labels] - scores[:, -1]
        bias = min(np.quantile(margins, self.config.miss_rate), np.median(margins) / 2)
        return max(float(bias), _MIN_BACKGROUND_BIAS)


def find_distinct_points(
    times: Float[np.ndarray, " point"], min_distance: float
) -> Bool[np.ndarray, " point"]:
    """Return which of the ascending `times` are at least `min_distance` after the last distinct one."""
    is_distinct, last_time = np.zeros(len(times), bool), -np.inf
    for index, time in enumerate(times.tolist()):
        if time - last_time >= min_distance:
            is_distinct[index], last_time = True, time
    return is_distinct


def exclude_negatives(scores: Float[np.ndarray, "time class+1"], sequence: TrainingSequence) -> None:
    """Lower the log `scores` of each negative's class, in place, so that no action of it covers the span."""
    for label, rows in sequence.list_negative_rows():
        scores[rows, label] = scores[rows, -1] - EXCLUSION_PENALTY


def measure_point_distances(sequences: Sequence[TrainingSequence]) -> Float[np.ndarray, " point"]:
    """Return each point's distance to the nearest other point, between 0.5 and its sequence's length."""
    distances = []
    for sequence in sequences:
        intervals = np.diff(sequence.times, prepend=-np.inf, append=np.inf)
        distances.append(np.minimum(intervals[:-1], intervals[1:]).clip(0.5, sequence.length))
    return np.concatenate(distances)


def compute_class_means(
    values: Float[np.ndarray, " point"],
    labels: Int[np.ndarray, " point"],
    class_count: int,
    prior_count: float,
) -> Float[np.ndarray, " class"]:
    """Return each class's mean of `values`, shrunk to the global mean by `prior_count` observations."""
    sums, counts = np.bincount(labels, values, class_count), np.bincount(labels, minlength=class_count)
    return (sums + prior_count * values.mean()) / (counts + prior_count)


def accumulate_boundaries(
    mass: Float[np.ndarray, "point #cell"],
    positions: Float[np.ndarray, "point cell"],
    labels: Int[np.ndarray, " point"],
    shape: tuple[int, ...],
) -> Float[np.ndarray, "time class+1"]:
    """Return each class's cumulative `mass` over time, averaged within each snippet."""
    steps, (indices, fractions) = np.zeros((shape[0] + 1, shape[1])), split_positions(positions, shape[0])
    np.add.at(steps, (indices, labels[:, None]), mass * (1 - fractions))
    np.add.at(steps, (indices + 1, labels[:, None]), mass * fractions)
    return np.cumsum(steps, axis=0, out=steps)[:-1]


def split_positions(positions: Float[np.ndarray, "point cell"], length: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the snippet index and the fractional part of each of `positions`."""
    indices = positions.astype(int).clip(0, length - 1)
    return indices, positions - indices
