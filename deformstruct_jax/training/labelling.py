"""Pseudo-segments of whole training sequences, from an offline generator or from the trained model."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from deformstruct_jax.batching.sequences import Candidates, TrainingSequence
from deformstruct_jax.config import Config, LabelConfig
from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.files import replace_file_atomically
from deformstruct_jax.core.types import Video
from deformstruct_jax.inference.model import Model
from deformstruct_jax.model.layout import pad_to_bucket
from deformstruct_jax.pseudo_labels.evidence import Evidence
from deformstruct_jax.pseudo_labels.generators import generate_labels, is_offline
from deformstruct_jax.pseudo_labels.offline.windows import split_by_sequence
from deformstruct_jax.pseudo_labels.pipeline import compute_labels
from deformstruct_jax.pseudo_labels.seeds import find_background_seeds
from deformstruct_jax.workdir import paths


def label_sequences(
    sequences: Sequence[TrainingSequence],
    group_indices: Int[np.ndarray, " class"],
    config: Config,
    directory: Path,
) -> list[TrainingSequence]:
    """Return `sequences` with the results of `compute_labels`, or unchanged under a per-step generator.

    The results are cached in `directory`, so that a resumed run trains on the same targets.
    """
    if not is_offline(config.labels):
        return list(sequences)
    spans_path, candidates_path = directory / paths.SPANS_FILE, directory / paths.CANDIDATES_FILE
    if not (spans_path.exists() and (config.labels.exhaustive or candidates_path.exists())):
        labelled = compute_labels(sequences, group_indices, config.labels, config.train.seed)
        if not config.labels.exhaustive:
            lists = [
                item.to_array() for sequence in labelled for item in (sequence.candidates, sequence.disputes)
            ]
            list_indices = np.repeat(np.arange(len(lists)), [len(rows) for rows in lists])
            _save_array(candidates_path, np.column_stack([list_indices, np.concatenate(lists)]))
        _save_array(spans_path, np.concatenate([item.spans for item in labelled if item.spans is not None]))
    spans = _load_array(spans_path, (sum(len(sequence.times) for sequence in sequences), 2))
    rows = np.zeros((0, 5)) if config.labels.exhaustive else _load_array(candidates_path, (-1, 5))
    lists = np.split(rows[:, 1:], np.searchsorted(rows[:, 0], np.arange(1, 2 * len(sequences))))
    return [
        replace(
            sequence,
            spans=sequence_spans,
            candidates=Candidates.from_array(candidates),
            disputes=Candidates.from_array(disputes),
        )
        for sequence, sequence_spans, candidates, disputes in zip(
            sequences, split_by_sequence(spans, sequences), lists[::2], lists[1::2], strict=True
        )
    ]


def _save_array(path: Path, array: np.ndarray) -> None:
    with replace_file_atomically(path) as temporary_path:
        np.save(temporary_path, array)


def _load_array(path: Path, shape: tuple[int, int]) -> np.ndarray:
    try:
        return np.load(path, allow_pickle=False).reshape(shape)
    except (ValueError, EOFError):
        raise InputError(f"{path}: is damaged; delete it and rerun the command to regenerate it") from None


def build_evidence(sequence: TrainingSequence, probabilities: Float[np.ndarray, "time class+1"]) -> Evidence:
    """Return `sequence` as a one-video pack, padded to a power of four to limit recompilation."""
    return Evidence(
        pad_to_bucket(probabilities[sequence.origin : sequence.origin + sequence.length], 1024, 0),
        pad_to_bucket(np.zeros(sequence.length, "i4"), 1024, -1),
        pad_to_bucket(np.full(sequence.length, sequence.length, "i4"), 1024, 0),
        pad_to_bucket(sequence.times.astype("i4"), 256, -1),
        pad_to_bucket(sequence.labels, 256, 0),
    )


@partial(jax.jit, static_argnames="config")
def generate_spans(evidence: Evidence, config: LabelConfig) -> Float[Array, "point 2"]:
    return generate_labels(evidence, find_background_seeds(evidence, config.seed_threshold), config).spans


def compute_final_spans(
    model: Model, sequences: Sequence[TrainingSequence]
) -> list[Float[np.ndarray, "point 2"]]:
    """Return the spans of each sequence: its own if set, else the per-step generator's under `model`."""
    spans = {index: sequence.spans for index, sequence in enumerate(sequences) if sequence.spans is not None}
    unlabelled: dict[Video, list[int]] = {}
    for index, sequence in enumerate(sequences):
        if sequence.spans is None:
            unlabelled.setdefault(sequence.video, []).append(index)
    for video, output in model.run_network(list(unlabelled)):
        for index in unlabelled[video]:
            evidence = build_evidence(sequences[index], output.probabilities)
            padded_spans = generate_spans(evidence, model.metadata.config.labels)
            spans[index] = np.asarray(padded_spans)[: len(sequences[index].times)]
    return [spans[index] for index in range(len(sequences))]
