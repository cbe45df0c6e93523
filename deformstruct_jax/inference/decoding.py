"""Decoding the network's output for a video into ranked segments, in seconds."""

import math
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int

from deformstruct_jax.config import InferenceConfig
from deformstruct_jax.core import segments
from deformstruct_jax.core.types import Clock, Segment, Video
from deformstruct_jax.inference.network import NetworkOutput
from deformstruct_jax.inference.selection import RankedCandidates

_MIN_SCORE = 1e-4
_MIN_EVIDENCE_RATIO = 0.25
_NMS_BLOCK_SIZE = 16_384
_NMS_CONTEXT_DEPTH = 3


def compute_mean_probabilities(output: NetworkOutput) -> Float[np.ndarray, " candidate"]:
    """The snippet classifier's mean probability of each candidate's class, inside its segment."""
    spans, means = output.spans.clip(0, len(output.probabilities)), np.zeros(len(output.spans))
    for label in np.unique(output.labels):
        total, is_label = (
            np.append(0, np.cumsum(output.probabilities[:, label], dtype=float)),
            output.labels == label,
        )
        means[is_label] = segments.get_width(np.interp(spans[is_label], np.arange(len(total)), total))
    return (means / segments.get_width(spans).clip(1e-6)).clip(0, 1)


def apply_blockwise_soft_nms(
    spans: Float[np.ndarray, "candidate 2"],
    scores: Float[np.ndarray, " candidate"],
    labels: Int[np.ndarray, " candidate"],
    sigma: float,
    block_size: int = _NMS_BLOCK_SIZE,
) -> Float[np.ndarray, " candidate"]:
    """Apply soft-NMS to `block_size` consecutive candidates at a time, which bounds the pairs in memory.

    Each block is suppressed together with the candidates within `_NMS_CONTEXT_DEPTH` overlaps of it.
    """
    order, suppressed = np.argsort(segments.get_centre(spans)), np.zeros(len(scores))
    for start in range(0, len(order), block_size):
        block = context = order[start : start + block_size]
        for _ in range(_NMS_CONTEXT_DEPTH):
            context = np.flatnonzero(
                (spans[:, 1] >= spans[context].min()) & (spans[:, 0] <= spans[context].max())
            )
        context_scores = segments.apply_soft_nms(spans[context], scores[context], labels[context], sigma)
        suppressed[block] = context_scores[np.searchsorted(context, block)]
    return suppressed


def rank_candidates(output: NetworkOutput, video: Video, config: InferenceConfig) -> RankedCandidates:
    spans = video.clock.to_seconds(output.spans).clip(0, video.duration).round(4)
    is_nonempty = segments.get_width(spans) > 0
    spans, scores, labels = (
        spans[is_nonempty],
        output.scores[is_nonempty].astype(float),
        output.labels[is_nonempty],
    )
    if config.snippet_weight:
        scores *= compute_mean_probabilities(output)[is_nonempty] ** config.snippet_weight
    # A candidate suppresses only lower scores, so dropping these first changes no result.
    is_retained = scores >= _MIN_SCORE
    spans, scores, labels = spans[is_retained], scores[is_retained], labels[is_retained]
    if config.nms_sigma:
        scores = apply_blockwise_soft_nms(spans, scores, labels, config.nms_sigma)
    order = np.argsort(-scores, kind="stable")[: np.count_nonzero(scores >= _MIN_SCORE)]
    return RankedCandidates(spans[order], scores[order], labels[order])


def trim_to_evidence(
    candidates: RankedCandidates,
    threshold: float,
    probabilities: Float[np.ndarray, "time class+1"],
    clock: Clock,
    group_indices: Int[np.ndarray, " class"],
) -> RankedCandidates:
    """Remove the leading and trailing snippets that contradict the class of a candidate above `threshold`.

    Probabilities are relative to the largest of the class's group and the background, because simultaneous
    actions share one softmax.
    """
    spans = candidates.spans.copy()
    for index in np.flatnonzero(candidates.scores >= threshold):
        start, end = clock.to_snippets(spans[index])
        rows = np.arange(max(math.floor(start), 0), min(math.ceil(end), len(probabilities)))
        label = candidates.labels[index]
        is_rival = np.append(group_indices == group_indices[label], True)
        evidence = probabilities[rows, label] / probabilities[rows][:, is_rival].max(axis=1).clip(1e-30)
        supported = rows[evidence >= _MIN_EVIDENCE_RATIO * evidence.max(initial=0)]
        if len(supported) < len(rows):
            trimmed = spans[index].clip(*clock.to_seconds(supported[[0, -1]] + [0.0, 1.0]).round(4))
            spans[index] = trimmed if trimmed[0] < trimmed[1] else spans[index]
    return candidates._replace(spans=spans)


def convert_to_segments(candidates: RankedCandidates, classes: Sequence[str]) -> list[Segment]:
    spans, scores, labels = candidates
    ranked = zip(spans.tolist(), labels.tolist(), scores.round(6).tolist(), strict=True)
    return [Segment(start, end, classes[label], score) for (start, end), label, score in ranked]
