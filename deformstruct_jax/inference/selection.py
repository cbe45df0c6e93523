"""Selecting a non-overlapping set of a video's candidates, with a prior on the order of classes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float, Int

from deformstruct_jax.core.segments import get_width

_MIN_SCORE_RATIO = 0.05
"""A candidate whose score is below this fraction of the threshold is never selected."""
_CONFIDENT_SCORE, _CONFIDENT_WEIGHT = 0.6, 100.0
"""From this score on, a candidate outweighs any transition, so an unusual order cannot remove it."""
_MARGIN = 0.125
"""The fraction of a candidate's length, at each end, that may be trimmed in favour of a neighbour."""
_TRANSITION_PRIOR_COUNT = 20


class RankedCandidates(NamedTuple):
    """One video's candidates by descending score. Times are in seconds."""

    spans: Float[np.ndarray, "candidate 2"]
    scores: Float[np.ndarray, " candidate"]
    labels: Int[np.ndarray, " candidate"]


@dataclass(frozen=True)
class Selector:
    group_indices: Int[np.ndarray, " class"]
    """Only classes of different groups may overlap."""
    transitions: Sequence[Float[np.ndarray, "group_class+1 group_class+1"]]
    """For each group, the weighted result of `estimate_transitions`."""

    @classmethod
    def from_orders(
        cls, orders: Sequence[Sequence[int]], group_indices: Int[np.ndarray, " class"], order_weight: float
    ) -> Self:
        """`orders` has the class indices of each training sequence's actions, in order of time."""
        arrays, transitions = [np.array(order, int) for order in orders], []
        for group in range(group_indices.max() + 1):
            classes = np.flatnonzero(group_indices == group)
            group_orders = [np.searchsorted(classes, item[group_indices[item] == group]) for item in arrays]
            transitions.append(order_weight * estimate_transitions(group_orders, len(classes)))
        return cls(group_indices, transitions)

    def select_candidates(
        self, candidates: RankedCandidates, threshold: float
    ) -> tuple[Int[np.ndarray, " selected"], Float[np.ndarray, "selected 2"]]:
        """Return the indices and trimmed spans of the subset that maximises Σ log(score / `threshold`).

        The sum includes the transitions between consecutive selected candidates of a group.
        """
        spans, scores, labels = candidates
        is_confident = scores >= max(_CONFIDENT_SCORE, threshold)
        weights = np.log(scores / threshold) + _CONFIDENT_WEIGHT * scores * is_confident
        cores = spans + np.outer(get_width(spans), [_MARGIN, -_MARGIN])
        groups = np.where(scores >= _MIN_SCORE_RATIO * threshold, self.group_indices[labels], -1)
        indices, trimmed_spans = [], []
        for group, transitions in enumerate(self.transitions):
            rows = np.flatnonzero(groups == group)
            group_labels = np.searchsorted(np.flatnonzero(self.group_indices == group), labels[rows])
            rows = rows[find_best_path(cores[rows], weights[rows], group_labels, transitions)]
            indices.append(rows)
            trimmed_spans.append(_trim_overlaps(spans[rows], cores[rows]))
        return np.concatenate(indices), np.concatenate(trimmed_spans)

    def rescore_candidates(self, candidates: RankedCandidates, threshold: float) -> RankedCandidates:
        """Map the scores of the selected candidates into (`threshold`, 1], and all others below that."""
        indices, trimmed_spans = self.select_candidates(candidates, threshold)
        spans, scores = candidates.spans.copy(), 0.99 * threshold * candidates.scores
        spans[indices] = trimmed_spans
        scores[indices] = threshold + (1 - threshold) * candidates.scores[indices]
        order = np.argsort(-scores, kind="stable")
        return RankedCandidates(spans[order], scores[order], candidates.labels[order])


def estimate_transitions(
    orders: Sequence[Int[np.ndarray, " action"]], class_count: int
) -> Float[np.ndarray, "class+1 class+1"]:
    """Return log P(next | previous) / P(next). The last index stands for a sequence's start and end.

    Bigram counts are smoothed towards the classes that share a sequence with the previous class.
    """
    size = class_count + 1
    bigrams, cooccurrences = np.zeros((2, size, size))
    for order in orders:
        states = np.append(order, class_count)
        np.add.at(bigrams, (np.roll(states, 1), states), 1)
        present, counts = np.unique(states, return_counts=True)
        pair_counts = np.outer(counts, counts) - np.diag(counts)
        cooccurrences[np.ix_(present, present)] += pair_counts / max(len(order), 1)
    frequencies = bigrams.sum(axis=0).clip(1)
    frequencies /= frequencies.sum()
    backoff = (cooccurrences + frequencies) / (cooccurrences.sum(axis=1, keepdims=True) + 1)
    smoothed = bigrams + _TRANSITION_PRIOR_COUNT * backoff
    return np.log(smoothed / smoothed.sum(axis=1, keepdims=True) / frequencies)


def find_best_path(
    spans: Float[np.ndarray, "candidate 2"],
    weights: Float[np.ndarray, " candidate"],
    labels: Int[np.ndarray, " candidate"],
    transitions: Float[np.ndarray, "class+1 class+1"],
) -> Int[np.ndarray, " selected"]:
    """Return the disjoint `spans` with the largest sum of `weights` and `transitions`, in order of time.

    This is weighted interval scheduling with one state per class. The empty path has a sum of 0.
    """
    best_sums, best_indices = np.append(np.full(len(transitions) - 1, -np.inf), 0), [-1] * len(transitions)
    sums, predecessors = np.zeros(len(spans)), [-1] * len(spans)
    incoming, label_list = transitions.T.copy(), labels.tolist()
    # All ends precede the starts at the same time, so that touching spans are compatible.
    for event in np.argsort(spans[:, ::-1].T.ravel(), kind="stable").tolist():
        is_start, index = divmod(event, len(spans))
        label = label_list[index]
        if is_start:
            totals = best_sums + incoming[label]
            previous_label = totals.argmax()
            sums[index], predecessors[index] = (
                totals[previous_label] + weights[index],
                best_indices[previous_label],
            )
        elif sums[index] > best_sums[label]:
            best_sums[label], best_indices[label] = sums[index], index
    path, index = [], best_indices[np.append((best_sums + incoming[-1])[:-1], 0).argmax()]
    while index >= 0:
        path.append(index)
        index = predecessors[index]
    return np.array(path[::-1], int)


def _trim_overlaps(
    spans: Float[np.ndarray, "selected 2"], cores: Float[np.ndarray, "selected 2"]
) -> Float[np.ndarray, "selected 2"]:
    """Cut consecutive `spans` in the middle of their overlap, but outside their disjoint `cores`."""
    cuts = ((spans[:-1, 1] + spans[1:, 0]) / 2).clip(cores[:-1, 1], cores[1:, 0]).round(6)
    return spans.clip(np.append(-np.inf, cuts)[:, None], np.append(cuts, np.inf)[:, None])
