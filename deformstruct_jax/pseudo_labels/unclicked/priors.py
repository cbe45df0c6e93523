"""The learned priors of the model that allows actions without a click.

Its states are the classes, then a background after each class, then the background at a sequence's start.
Remembering the class through a gap lets the model learn the order of the actions, and how often one repeats.
"""

from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float, Int
from scipy.special import log_softmax

from deformstruct_jax.pseudo_labels.posterior.priors import compute_student_log_density
from deformstruct_jax.pseudo_labels.unclicked.semi_markov import SemiMarkovModel

_DENSE_LENGTH_COUNT, _LENGTH_RATIO = 12, 1.1
_BACKGROUND_LOG_LENGTH_SCALE = 1.2
_REPETITION_FACTOR = 0.1
"""Scales the probability that an action is adjacent to another of its class, which would split it."""
_SUCCESSOR_PRIOR_COUNT, _CLASS_PRIOR_COUNT = 8, 3


class SequencePriors(NamedTuple):
    log_length: Float[np.ndarray, "2 class"]
    """Location and scale of each class's log length."""
    frequencies: Float[np.ndarray, " class"]
    successors: Float[np.ndarray, "class class"]
    """The distribution of the next action's class."""
    adjacency: float = 0.4
    """The probability that an action starts where the previous one ends."""
    continuation: float = 0.3
    """The probability that a background segment is followed by another."""

    @classmethod
    def from_labels(cls, labels: Int[np.ndarray, " point"], log_length: Float[np.ndarray, "2 class"]) -> Self:
        counts = np.bincount(labels, minlength=log_length.shape[1]) + 0.5
        return cls(log_length, counts / counts.sum(), np.tile(counts / counts.sum(), (len(counts), 1)))

    @property
    def typical_length(self) -> float:
        return float(np.exp(self.log_length[0] @ self.frequencies))

    def build_model(self, lengths: Int[np.ndarray, " length"]) -> SemiMarkovModel:
        count, identity = len(self.frequencies), np.eye(len(self.frequencies))
        background = np.tile([[np.log(self.typical_length)], [_BACKGROUND_LOG_LENGTH_SCALE]], count + 1)
        densities = compute_student_log_density(
            np.log(lengths)[:, None], *np.hstack([self.log_length, background])
        )
        spacing = np.diff(lengths, prepend=0)
        durations = log_softmax(densities + np.log(spacing / lengths)[:, None], axis=0)

        transitions = np.zeros((2 * count + 1, 2 * count + 1))
        transitions[:count, :count] = self.adjacency * self.successors * _REPETITION_FACTOR**identity
        transitions[:count, count:-1] = (1 - self.adjacency) * identity
        transitions[count:, :count] = (1 - self.continuation) * np.vstack([self.successors, self.frequencies])
        transitions[count:, count:] = self.continuation * np.eye(count + 1)
        initial = np.r_[0.3 * self.frequencies, np.zeros(count), 0.7]
        return SemiMarkovModel(lengths, durations, transitions, initial)

    def update_transitions(self, counts: Float[np.ndarray, "state state"]) -> Self:
        """Re-estimate `successors`, `adjacency` and `continuation` from expected transition `counts`."""
        count = len(self.frequencies)
        successors = counts[:count, :count] + counts[count:-1, :count]
        successors += _SUCCESSOR_PRIOR_COUNT * self.frequencies
        return self._replace(
            successors=successors / successors.sum(axis=1, keepdims=True),
            adjacency=float(np.clip(counts[:count, :count].sum() / (counts[:count].sum() + 1), 0.05, 0.4)),
            continuation=(counts[count:, count:].sum() + 1) / (counts[count:].sum() + 3),
        )


def list_lengths(max_length: int) -> Int[np.ndarray, " length"]:
    """Return every short length, and a geometric series of longer ones up to `max_length`."""
    series = _DENSE_LENGTH_COUNT * _LENGTH_RATIO ** np.arange(np.log(max_length) / np.log(_LENGTH_RATIO))
    lengths = np.union1d(np.arange(1, _DENSE_LENGTH_COUNT), series.round().astype(int))
    return lengths[lengths <= max_length]


def compute_class_penalties(
    counts: Float[np.ndarray, "sequence class"],
) -> Float[np.ndarray, "sequence class"]:
    """Return a log factor ≤ 0 for an unclicked action of each class, given each sequence's click `counts`.

    A class is unlikely if sequences with similar clicks lack it, or if it has a click and seldom repeats.
    """
    frequencies = (counts.sum(axis=0) + 0.5) / (counts.sum(axis=0) + 0.5).sum()
    profiles = counts / np.sqrt(frequencies)
    profiles /= np.linalg.norm(profiles, axis=1, keepdims=True).clip(1e-9)
    # The similarity is linear, so the sum over the other sequences needs no matrix of all pairs.
    expected = profiles @ (profiles.T @ counts) - counts + _CLASS_PRIOR_COUNT * frequencies
    expected /= expected.sum(axis=1, keepdims=True)
    other_counts = counts.sum(axis=1, keepdims=True) - 1
    repetition = (np.sum(counts * (counts - 1)) + 1) / (np.sum(counts * other_counts * expected) + 1)
    return np.log(expected / frequencies).clip(max=0) + (counts > 0) * min(np.log(repetition), 0)
