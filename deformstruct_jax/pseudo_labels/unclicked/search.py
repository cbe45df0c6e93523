"""Runs `UnclickedLabeller` on sequences that already have a span for each click."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
from jaxtyping import Float

from deformstruct_jax.batching.sequences import Candidates, TrainingSequence
from deformstruct_jax.config import LabelConfig
from deformstruct_jax.core.progress import ProgressBar
from deformstruct_jax.core.segments import get_centre, get_width
from deformstruct_jax.pseudo_labels.offline.embedding import (
    Embedding,
    compute_prefix_sums,
    embed_sequences,
    pool_embeddings,
)
from deformstruct_jax.pseudo_labels.offline.labeller import compute_class_means
from deformstruct_jax.pseudo_labels.offline.rounds import select_stride
from deformstruct_jax.pseudo_labels.posterior.priors import SPREADS
from deformstruct_jax.pseudo_labels.unclicked.labeller import ROUND_COUNT, UnclickedLabeller
from deformstruct_jax.pseudo_labels.unclicked.shares import add_unclicked_targets, find_incomplete_sequences

_DEVIATION_FACTOR = 1.25
"""The standard deviation of a Gaussian per mean absolute deviation."""
_MAX_REPETITION_RATE = 0.15
_CHUNK_LENGTH, _LENGTHS_PER_CHUNK = 1024, 16


def find_unclicked_actions(
    sequences: Sequence[TrainingSequence], class_count: int, config: LabelConfig, seed: int
) -> list[TrainingSequence]:
    """Return `sequences` with `candidates` and `disputes`.

    The given spans assume that each gap between two actions is one homogeneous background. They set the time
    scale, and are replaced in sequences with unclicked actions. Elsewhere they are averaged with the new
    spans, whose weight is the share of background, because long gaps are seldom homogeneous. It is 0 if the
    points are midpoints: those show only an action's middle phase, to which the new spans would shrink.
    """
    results, initial_spans = _run_search(sequences, class_count, config, seed), _concatenate_spans(sequences)
    has_midpoints = _select_spread(sequences, initial_spans) == SPREADS[0]
    action_share = min(get_width(initial_spans).sum() / sum(sequence.length for sequence in sequences), 1)
    complete_weight = 0 if has_midpoints else 1 - action_share
    repetition_rate = _compute_repetition_rate(results)
    if repetition_rate > _MAX_REPETITION_RATE and find_incomplete_sequences(results).any():
        # The homogeneity term splits an action with distinct phases into repetitions of its class.
        unsplit = _run_search(sequences, class_count, replace(config, homogeneity=0), seed)
        if _compute_repetition_rate(unsplit) < repetition_rate / 2:
            results, complete_weight = unsplit, 0
    weights = np.where(find_incomplete_sequences(results), 1, complete_weight)
    return [
        replace(result, spans=weight * result.spans + (1 - weight) * sequence.spans)
        for sequence, result, weight in zip(sequences, results, weights, strict=True)
    ]


def _concatenate_spans(sequences: Sequence[TrainingSequence]) -> Float[np.ndarray, "point 2"]:
    return np.concatenate([sequence.spans for sequence in sequences if sequence.spans is not None])


def _compute_repetition_rate(sequences: Sequence[TrainingSequence]) -> float:
    """Return the fraction of the targets that follow one of their class within the longer one's length."""
    targets, repetition_count = add_unclicked_targets(sequences), 0
    for sequence in targets:
        spans = _concatenate_spans([sequence])
        widths, gaps = get_width(spans), spans[1:, 0] - spans[:-1, 1]
        repetition_count += np.sum(
            (np.diff(sequence.labels) == 0) & (gaps < np.maximum(widths[1:], widths[:-1]))
        )
    return repetition_count / len(_concatenate_spans(targets))


def _run_search(
    sequences: Sequence[TrainingSequence], class_count: int, config: LabelConfig, seed: int
) -> list[TrainingSequence]:
    """Return `sequences` with the labeller's own `spans`, `candidates` and `disputes`."""
    labels = np.concatenate([sequence.labels for sequence in sequences])
    widths = get_width(_concatenate_spans(sequences))
    stride, embeddings = select_stride(widths, labels), embed_sequences(sequences)
    if stride > 1:
        embeddings = pool_embeddings(embeddings, stride)
    class_lengths = np.exp(compute_class_means(np.log((widths / stride).clip(1)), labels, class_count, 0.1))
    chunk_length = max(_CHUNK_LENGTH, int(_LENGTHS_PER_CHUNK * class_lengths.max()))
    chunks: list[TrainingSequence] = []
    chunk_embeddings, chunk_starts = [], []
    for sequence, (values, novelty) in zip(sequences, embeddings, strict=True):
        pooled = sequence.pool_annotations(stride)
        edges = _select_chunk_edges(pooled, chunk_length)
        chunk_starts.append(dict(enumerate(edges[:-1], len(chunks))))
        chunks += pooled.crop_ranges(list(pairwise(edges)))
        for start, stop in pairwise(edges):
            chunk_embeddings.append(Embedding(values[start:stop], novelty[start : stop + 1]))

    labeller = UnclickedLabeller(chunks, chunk_embeddings, class_lengths, config, seed)
    with ProgressBar("unclicked actions", ROUND_COUNT, unit="round", mininterval=1) as progress:
        for round_index in range(ROUND_COUNT):
            spans = labeller.run_round()
            if round_index == ROUND_COUNT - 2 and config.centre_prior:
                labeller.spread = _select_spread(chunks, np.concatenate(spans))
            progress.update()
    disputes = [_find_disputes(labeller, index, chunk, spans[index]) for index, chunk in enumerate(chunks)]

    def join_chunks(arrays: Sequence[np.ndarray], index: int) -> np.ndarray:
        """Convert the first two columns from rows of a chunk to snippets of sequence `index`."""
        joined = np.concatenate([arrays[chunk] for chunk in chunk_starts[index]])
        starts = np.repeat(
            [*chunk_starts[index].values()], [len(arrays[chunk]) for chunk in chunk_starts[index]]
        )
        joined[:, :2] = ((joined[:, :2] + starts[:, None]) * stride).clip(0, sequences[index].length)
        return joined

    candidates = [item.to_array() for item in labeller.candidates]
    return [
        replace(
            sequence,
            spans=sequence.apply_intervals(join_chunks(spans, index)),
            candidates=Candidates.from_array(join_chunks(candidates, index)),
            disputes=Candidates.from_array(join_chunks(disputes, index)),
        )
        for index, sequence in enumerate(sequences)
    ]


def _select_spread(sequences: Sequence[TrainingSequence], spans: Float[np.ndarray, "point 2"]) -> float:
    """Return the one of `SPREADS` that is nearest to the clicks' spread around the centres of `spans`."""
    is_click = np.isnan(np.concatenate([sequence.given_spans[:, 0] for sequence in sequences]))
    offsets = (np.concatenate([item.times for item in sequences]) - get_centre(spans)) / get_width(
        spans
    ).clip(1)
    deviation = np.mean(np.abs(offsets[is_click])) * _DEVIATION_FACTOR if is_click.any() else 1
    return min(SPREADS, key=lambda spread: abs(spread - deviation))


def _select_chunk_edges(sequence: TrainingSequence, chunk_length: int) -> list[int]:
    """Split `sequence` into chunks, which are processed in parallel, in the widest gaps between points."""
    edges = [0]
    while sequence.length - edges[-1] > chunk_length:
        bounds = edges[-1] + chunk_length * np.array([0.5, 0.75])
        times = np.sort(np.r_[bounds, sequence.times[slice(*np.searchsorted(sequence.times, bounds))]])
        widest = np.diff(times).argmax()
        edges.append(round(times[widest : widest + 2].mean()))
    return [*edges, sequence.length]


def _find_disputes(
    labeller: UnclickedLabeller, index: int, chunk: TrainingSequence, spans: Float[np.ndarray, "point 2"]
) -> Float[np.ndarray, "dispute 4"]:
    """Return the spans in which the out-of-fold classifier prefers another class, with its relative mass."""
    sums = compute_prefix_sums(labeller.classifier.predict_sequence(index)[:, :-1])
    starts, stops = np.add(spans, [0, 1]).astype(int).clip(0, chunk.length).T
    totals, points = sums[stops] - sums[starts] + 1e-6, np.arange(len(spans))
    best_labels = totals.argmax(axis=1)
    scores = totals[points, best_labels] / (totals[points, best_labels] + totals[points, chunk.labels])
    return np.column_stack([spans, best_labels, scores])[scores > 0.5]
