"""The labeller's features: principal components, and an unsupervised change score."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.linalg import eigh
from scipy.ndimage import gaussian_filter1d

from deformstruct_jax.batching.sequences import TrainingSequence, compute_feature_statistics

_COMPONENT_COUNT = 96
_COVARIANCE_SAMPLE_COUNT = 30_000
_BLOCK_LENGTH = 4096
_MAX_Z_SCORE = 8


class Embedding(NamedTuple):
    values: Float[np.ndarray, "time component"]
    """Principal components, scaled to a mean squared norm of 1 over the set."""
    novelty: Float[np.ndarray, " time+1"]
    """The change score of each snippet edge, in standard deviations."""


def embed_sequences(sequences: Sequence[TrainingSequence]) -> list[Embedding]:
    mean, deviation = compute_feature_statistics(sequences)
    weights = sequences[0].channel_weights.labeller if sequences[0].channel_weights else 1

    def read_blocks(sequence: TrainingSequence) -> Iterator[Float[np.ndarray, "time channel"]]:
        for start in range(0, sequence.length, _BLOCK_LENGTH):
            features = sequence.read_features(start, min(start + _BLOCK_LENGTH, sequence.length))
            yield ((features - mean) / deviation).clip(-_MAX_Z_SCORE, _MAX_Z_SCORE) * weights

    covariance, sample_count = np.zeros((len(mean), len(mean))), 0
    stride = math.ceil(sum(sequence.length for sequence in sequences) / _COVARIANCE_SAMPLE_COUNT)
    for index, sequence in enumerate(sequences):
        for block in read_blocks(sequence):
            samples = block[index % stride :: stride]
            covariance += samples.T @ samples
            sample_count += len(samples)
    component_range = [max(len(mean) - _COMPONENT_COUNT, 0), len(mean) - 1]
    variances, axes = eigh(covariance / sample_count, subset_by_index=component_range)
    axes = (axes / math.sqrt(variances.sum() + 1e-9)).astype("f4")
    return _build_embeddings(
        np.concatenate([block @ axes for block in read_blocks(sequence)]) for sequence in sequences
    )


def pool_embeddings(embeddings: Sequence[Embedding], stride: int) -> list[Embedding]:
    """Average each `stride` consecutive snippets, and renormalise."""
    means = []
    for values, _ in embeddings:
        starts = np.arange(0, len(values), stride)
        counts = np.diff(starts, append=len(values))
        means.append(np.add.reduceat(values, starts, dtype="f4") / counts[:, None])
    norm = math.sqrt(sum(np.sum(values**2) for values in means) / sum(map(len, means)) + 1e-9)
    return _build_embeddings(values / norm for values in means)


def compute_prefix_sums(values: Float[np.ndarray, "time channel"]) -> Float[np.ndarray, "time+1 channel"]:
    sums = np.zeros((len(values) + 1, values.shape[1]))
    sums[1:] = values
    return np.cumsum(sums, axis=0, out=sums)


def _build_embeddings(sequences: Iterable[Float[np.ndarray, "time component"]]) -> list[Embedding]:
    embeddings = [Embedding(values.astype("f2"), _compute_novelty(values)) for values in sequences]
    deviation = np.concatenate([embedding.novelty for embedding in embeddings]).std() + 1e-6
    return [Embedding(values, novelty / deviation) for values, novelty in embeddings]


def _compute_novelty(values: Float[np.ndarray, "time component"]) -> Float[np.ndarray, " time+1"]:
    """Return the log distance across each edge, over one and two snippets, minus its local average."""
    log_distance = np.zeros(len(values) - 1)
    for start in range(0, len(log_distance), _BLOCK_LENGTH):
        block = values.take(
            np.arange(start - 1, min(start + _BLOCK_LENGTH + 1, len(values)) + 1), 0, mode="clip"
        )
        inner_step = block[2:-1] - block[1:-2]
        for step in inner_step, (inner_step + block[3:] - block[:-3]) / 2:
            log_distance[start : start + _BLOCK_LENGTH] += np.log(np.vecdot(step, step) + 1e-6) / 2
    return np.pad(log_distance - gaussian_filter1d(log_distance, 8), 1)
