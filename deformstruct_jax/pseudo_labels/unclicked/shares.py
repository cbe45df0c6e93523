"""The share of the actions that is clicked, and the training targets that follow from it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from jaxtyping import Bool, Float

from deformstruct_jax.batching.sequences import TrainingSequence
from deformstruct_jax.pseudo_labels.offline.labeller import accumulate_boundaries

_COMPLETE_SHARE = 0.85
"""Above this estimate, the candidates are about as likely to be errors of the classifier."""
_CERTAIN_PROBABILITY, _MAX_CERTAIN_RATIO = 0.8, 0.6
TARGET_PROBABILITY = 0.5
_UNCERTAINTY_FACTOR = 3.0


def find_incomplete_sequences(sequences: Sequence[TrainingSequence]) -> Bool[np.ndarray, " sequence"]:
    """Return which sequences have actions without a click.

    If the set's share is high, those are only the sequences with many nearly certain candidates per click.
    """
    click_counts = np.array([len(sequence.times) for sequence in sequences])
    probabilities = [sequence.candidates.probabilities for sequence in sequences]
    likely_counts, certain_counts = (
        np.array([np.sum(values >= threshold) for values in probabilities])
        for threshold in (TARGET_PROBABILITY, _CERTAIN_PROBABILITY)
    )
    if click_counts.sum() < _COMPLETE_SHARE * (click_counts + likely_counts).sum():
        return np.array([len(values) > 0 for values in probabilities])
    return certain_counts > _MAX_CERTAIN_RATIO * click_counts


def count_unclicked_actions(
    sequences: Sequence[TrainingSequence], class_count: int
) -> Float[np.ndarray, "sequence class"]:
    """Return the expected number of actions without a click; 0 in a sequence that is taken as complete."""
    counts = [np.bincount(*sequence.candidates[1:], minlength=class_count) for sequence in sequences]
    return np.array(counts, float) * find_incomplete_sequences(sequences)[:, None]


def add_unclicked_targets(sequences: Sequence[TrainingSequence]) -> list[TrainingSequence]:
    """Add the likely candidates as points with spans, and lower the loss weight under the others."""
    results, point_count = [], 0
    for sequence, is_incomplete in zip(sequences, find_incomplete_sequences(sequences), strict=True):
        results.append(
            replace(_add_targets(sequence) if is_incomplete else sequence, first_point=point_count)
        )
        point_count += len(results[-1].times)
    return results


def _add_targets(sequence: TrainingSequence) -> TrainingSequence:
    assert sequence.spans is not None
    spans, labels, probabilities = sequence.candidates
    is_target = probabilities >= TARGET_PROBABILITY
    mass = np.outer(probabilities * ~is_target, [1, -1])
    uncertainty = accumulate_boundaries(mass, spans, np.zeros_like(labels), (sequence.length, 1))[:, 0]
    weights = (1 - _UNCERTAINTY_FACTOR * uncertainty).clip(0, 1).astype("f4")
    for _, rows in sequence.list_negative_rows():
        weights[rows] = 1
    extended = replace(
        sequence,
        times=np.append(sequence.times, spans[is_target].mean(axis=1)),
        labels=np.append(sequence.labels, labels[is_target]),
        spans=np.concatenate([sequence.spans, spans[is_target]]),
        half_widths=None,
        loss_weights=weights,
    )
    return extended.select_points(np.argsort(extended.times, kind="stable"))
