"""Forward-backward for a hidden semi-Markov model, batched over sequences.

A segment [a, b) of state s scores starts[a, s] + ends[b, s] + durations[k, s] + segments[a, k],
where `lengths[k]` is b − a. Other lengths are impossible, so a sparse set of long ones bounds the cost.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

_LOG_ZERO = -1e9
_MIN_PROBABILITY = 2e-4


class SemiMarkovModel(NamedTuple):
    lengths: Int[np.ndarray, " length"]
    """Ascending, from 1."""
    durations: Float[np.ndarray, "length state"]
    """Log probabilities."""
    transitions: Float[np.ndarray, "state state"]
    initial: Float[np.ndarray, " state"]
    """Probabilities, like `transitions`."""


class Potentials(NamedTuple):
    starts: Float[np.ndarray, "time+1 state"]
    ends: Float[np.ndarray, "time+1 state"]
    segments: Float[np.ndarray, "time length"]
    """The score that all states share, by first row and length."""


class SegmentPosterior(NamedTuple):
    """The segments whose posterior probability is at least `_MIN_PROBABILITY`."""

    spans: Int[np.ndarray, "segment 2"]
    states: Int[np.ndarray, " segment"]
    probabilities: Float[np.ndarray, " segment"]
    transition_counts: Float[np.ndarray, "state state"]


def infer_segments(
    model: SemiMarkovModel, sequences: Sequence[Potentials], state_count: int
) -> list[SegmentPosterior]:
    """Return the posterior of each sequence. Only the first `state_count` states' segments are listed."""

    def index_by_last_row(segments: Float[np.ndarray, "time length"]) -> Float[np.ndarray, "time length"]:
        first_rows = np.arange(1, len(segments) + 1)[:, None] - model.lengths
        return np.take_along_axis(segments, first_rows.clip(0), axis=0)

    forward = _run_recursion(
        model, [item._replace(segments=index_by_last_row(item.segments)) for item in sequences]
    )
    backward = _run_recursion(
        model._replace(transitions=model.transitions.T, initial=np.ones_like(model.initial)),
        [Potentials(ends[::-1], starts[::-1], segments[::-1]) for starts, ends, segments in sequences],
    )
    return [
        _compute_posterior(model, potentials.segments, left, right[:, ::-1], state_count)
        for potentials, left, right in zip(sequences, forward, backward, strict=True)
    ]


def _compute_posterior(
    model: SemiMarkovModel,
    segments: Float[np.ndarray, "time length"],
    forward: Float[np.ndarray, "3 time+1 state"],
    backward: Float[np.ndarray, "3 time+1 state"],
    state_count: int,
) -> SegmentPosterior:
    (before, entered, ended), (_, left, started) = forward, backward
    log_normaliser = np.logaddexp.reduce(ended[-1])
    maxima = ended[1:-1].max(axis=1, keepdims=True)
    following = np.exp((started[1:-1] + maxima - log_normaliser).clip(max=80))
    transition_counts = model.transitions * (np.exp(ended[1:-1] - maxima).T @ following)

    log_starts = (before + started)[:-1, :state_count] - log_normaliser
    starts, states = np.nonzero(log_starts >= np.log(_MIN_PROBABILITY))
    ends = starts[:, None] + model.lengths
    scores = entered[starts, states, None] + left[ends.clip(max=len(segments)), states[:, None]]
    scores += model.durations.T[states] + segments[starts] - log_normaliser
    rows, columns = np.nonzero((ends <= len(segments)) & (scores >= np.log(_MIN_PROBABILITY)))
    spans = np.stack([starts[rows], ends[rows, columns]], axis=1)
    return SegmentPosterior(spans, states[rows], np.exp(scores[rows, columns]), transition_counts)


def _run_recursion(
    model: SemiMarkovModel, sequences: Sequence[Potentials]
) -> list[Float[np.ndarray, "3 time+1 state"]]:
    """Return, at each edge, the log mass that enters a state, that plus `starts`, and the mass that ends it.

    Here `segments` is indexed by a segment's last row.
    """
    sizes = np.array([len(item.segments) for item in sequences])
    order, margin = np.argsort(-sizes), model.lengths[-1]
    shape = (sizes.max() + 1, len(sizes), len(model.initial))
    starts, ended = np.zeros((2, *shape), "f4")
    segments = np.zeros((shape[0], len(model.lengths), shape[1], 1), "f4")
    for column, index in enumerate(order.tolist()):
        starts[: sizes[index] + 1, column], ended[: sizes[index] + 1, column], _ = sequences[index]
        segments[1 : sizes[index] + 1, :, column, 0] = sequences[index].segments
    entered = np.full((margin + shape[0], *shape[1:]), _LOG_ZERO, "f4")
    entered[margin], ended[0] = np.log(model.initial + 1e-30) + starts[0], _LOG_ZERO
    durations, transitions = model.durations[:, None].astype("f4"), model.transitions.astype("f4")
    active_counts = np.searchsorted(-sizes[order], -np.arange(1, shape[0]), side="right").tolist()
    # The exponents are bounded below, because subnormal results are slow.
    for edge, count in enumerate(active_counts, 1):
        scores = entered[margin + edge - model.lengths, :count]
        scores += durations
        scores += segments[edge, :, :count]
        maxima = scores.max(axis=0)
        scores -= maxima
        total = np.exp(np.maximum(scores, -80, out=scores), out=scores).sum(axis=0)
        ended[edge, :count] += np.log(total) + maxima
        maxima = ended[edge, :count].max(axis=1, keepdims=True)
        mass = np.exp(np.maximum(ended[edge, :count] - maxima, -70)) @ transitions
        entered[margin + edge, :count] = np.log(mass + 1e-37) + maxima + starts[edge, :count]
    results = np.stack([entered[margin:] - starts, entered[margin:], ended])
    return [
        results[:, : size + 1, column].astype(float)
        for size, column in zip(sizes, np.argsort(order), strict=True)
    ]
