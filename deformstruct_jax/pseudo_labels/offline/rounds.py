"""Runs the labeller: selects the windows, the pooling stride and the final round."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int

from deformstruct_jax.batching.sequences import TrainingSequence
from deformstruct_jax.config import LabelConfig
from deformstruct_jax.core.progress import ProgressBar
from deformstruct_jax.core.segments import get_width
from deformstruct_jax.pseudo_labels.offline.embedding import Embedding, embed_sequences, pool_embeddings
from deformstruct_jax.pseudo_labels.offline.labeller import Labeller, Spans
from deformstruct_jax.pseudo_labels.offline.scales import estimate_action_lengths
from deformstruct_jax.pseudo_labels.offline.windows import (
    MAX_WINDOW_FRACTION,
    select_windows,
    split_by_sequence,
)

log = logging.getLogger(__name__)

_COLLAPSED_LENGTH = 1.25
_MIN_POOLED_LENGTH, _MIN_POOLED_CLASS_LENGTH = 8, 3
_MAX_PASS_COUNT = 5
_INITIAL_LENGTH_FACTOR = 2


@dataclass(frozen=True)
class SelfTrainingGenerator:
    """An `OfflineGenerator` that runs `labels.rounds` rounds of a `Labeller`."""

    labeller_type: type[Labeller]

    def generate_spans(
        self, sequences: Sequence[TrainingSequence], class_count: int, config: LabelConfig, seed: int
    ) -> Spans:
        return run_labeller(self.labeller_type, sequences, class_count, config, seed)[-1]


def run_labeller(
    labeller_type: type[Labeller],
    sequences: Sequence[TrainingSequence],
    class_count: int,
    config: LabelConfig,
    seed: int,
) -> list[Spans]:
    """Return the spans after each round; the last element is the result.

    Where actions are rare, only windows around the points are labelled: the feature scaling, the class
    frequencies and the length priors would otherwise all depend on the amount of background. The radii follow
    from `estimate_action_lengths`, and then from the spans, until the windows fit the spans.
    """
    times = np.concatenate([sequence.times for sequence in sequences])
    labels = np.concatenate([sequence.labels for sequence in sequences])
    embeddings, class_lengths = embed_and_estimate_lengths(sequences, class_count)
    windows = select_windows(sequences, class_lengths[labels])
    for _ in range(_MAX_PASS_COUNT):
        window_embeddings = (
            embeddings if windows.sequences is sequences else embed_sequences(windows.sequences)
        )
        rounds = [
            np.concatenate(spans) + windows.offsets[:, None]
            for spans in _label_with_pooling(
                labeller_type, windows.sequences, window_embeddings, class_lengths, config, seed
            )
        ]
        lengths = get_width(rounds[-1])
        class_lengths[np.unique(labels)] = _compute_class_medians(lengths, labels)
        is_truncated = np.abs(rounds[-1] - times[:, None]).max(axis=1) > windows.radii / 2
        previous, windows = windows, select_windows(sequences, np.maximum(lengths, class_lengths[labels]))
        if not is_truncated.any() and windows.snippet_count > MAX_WINDOW_FRACTION * previous.snippet_count:
            break
    return [split_by_sequence(spans, sequences) for spans in rounds]


def embed_and_estimate_lengths(
    sequences: Sequence[TrainingSequence], class_count: int
) -> tuple[Sequence[Embedding], Float[np.ndarray, " class"]]:
    embeddings = embed_sequences(sequences)
    return embeddings, estimate_action_lengths(sequences, embeddings, class_count)


def fit_labeller[Kind: Labeller](
    labeller_type: type[Kind],
    sequences: Sequence[TrainingSequence],
    embeddings: Sequence[Embedding],
    class_lengths: Float[np.ndarray, " class"],
    config: LabelConfig,
    seed: int,
) -> tuple[Kind, list[Spans]]:
    """Return the labeller after `config.rounds` rounds on all of `sequences`, and the spans of each round."""
    labeller = labeller_type(sequences, embeddings, _INITIAL_LENGTH_FACTOR * class_lengths, config, seed)
    rounds = []
    with ProgressBar("pseudo-labels", config.rounds, unit="round", mininterval=1) as progress:
        for _ in range(config.rounds):
            rounds.append(labeller.run_round())
            progress.update()
    return labeller, rounds


def _compute_class_medians(
    lengths: Float[np.ndarray, " point"], labels: Int[np.ndarray, " point"]
) -> list[float]:
    """Return the median of `lengths` for each of `np.unique(labels)`."""
    return [np.median(lengths[labels == label]) for label in np.unique(labels)]


def _label_with_pooling(
    labeller_type: type[Labeller],
    sequences: Sequence[TrainingSequence],
    embeddings: Sequence[Embedding],
    class_lengths: Float[np.ndarray, " class"],
    config: LabelConfig,
    seed: int,
) -> list[Spans]:
    """Label at the full rate, and again on pooled snippets if even the short actions are long.

    The change score spans one or two snippets, which at a high rate measures mostly noise.
    """
    rounds = _discard_collapsed_rounds(
        *fit_labeller(labeller_type, sequences, embeddings, class_lengths, config, seed)
    )
    labels = np.concatenate([sequence.labels for sequence in sequences])
    stride = select_stride(get_width(np.concatenate(rounds[-1])), labels)
    if stride == 1:
        return rounds
    log.info("The actions are long, so they are labelled again on means of %d snippets.", stride)
    pooled_sequences = [sequence.pool_annotations(stride) for sequence in sequences]
    pooled_embeddings = pool_embeddings(embeddings, stride)
    labeller, rounds = fit_labeller(
        labeller_type, pooled_sequences, pooled_embeddings, class_lengths / stride, config, seed
    )
    return [
        [
            (bounds * stride).clip(0, sequence.length)
            for bounds, sequence in zip(spans, sequences, strict=True)
        ]
        for spans in _discard_collapsed_rounds(labeller, rounds)
    ]


def select_stride(lengths: Float[np.ndarray, " point"], labels: Int[np.ndarray, " point"]) -> int:
    """Return the largest stride that keeps the 10th percentile of `lengths` at 8, and class medians at 3."""
    min_class_length = min(_compute_class_medians(lengths, labels))
    stride = min(np.quantile(lengths, 0.1) / _MIN_POOLED_LENGTH, min_class_length / _MIN_POOLED_CLASS_LENGTH)
    return max(int(stride), 1)


def _discard_collapsed_rounds(labeller: Labeller, rounds: list[Spans]) -> list[Spans]:
    """Return `rounds`, or only the first if the later ones collapse.

    Spans of one snippet are either correct, or the classifier has learned the points' position within the
    actions. Only correct spans have a high change score at their boundaries.
    """
    first, last = rounds[0], rounds[-1]
    is_collapsed = np.median(get_width(np.concatenate(last))) < _COLLAPSED_LENGTH
    if is_collapsed and labeller.compute_boundary_novelty(last) < labeller.compute_boundary_novelty(first):
        log.warning("The pseudo-segments shrank to single snippets, so those of the first round are used.")
        return rounds[:1]
    return rounds
