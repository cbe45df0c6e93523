"""Offline labelling from start to end: each group of classes on its own, with or without missing clicks."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from jaxtyping import Int

from deformstruct_jax.batching.sequences import Candidates, TrainingSequence
from deformstruct_jax.config import LabelConfig
from deformstruct_jax.pseudo_labels.generators import get_offline_generator
from deformstruct_jax.pseudo_labels.unclicked.search import find_unclicked_actions


def compute_labels(
    sequences: Sequence[TrainingSequence],
    group_indices: Int[np.ndarray, " class"],
    config: LabelConfig,
    seed: int,
) -> list[TrainingSequence]:
    """Return `sequences` with `spans`, and unless `config.exhaustive`, with `candidates` and `disputes`.

    Classes with equal `group_indices` exclude each other in time. The others may overlap.
    """
    results = [replace(sequence, spans=np.zeros((len(sequence.times), 2))) for sequence in sequences]
    for group_index in np.unique(group_indices):
        classes = np.flatnonzero(group_indices == group_index)
        group_sequences = [sequence.select_classes(classes) for sequence in sequences]
        if not any(len(sequence.times) for sequence in group_sequences):
            continue
        for index, labelled in enumerate(_label_group(group_sequences, len(classes), config, seed)):
            result = results[index]
            assert result.spans is not None
            result.spans[np.isin(result.labels, classes)] = labelled.spans
            results[index] = replace(
                result,
                candidates=_append_candidates(result.candidates, labelled.candidates, classes),
                disputes=_append_candidates(result.disputes, labelled.disputes, classes),
            )
    return results


def _label_group(
    sequences: Sequence[TrainingSequence], class_count: int, config: LabelConfig, seed: int
) -> list[TrainingSequence]:
    generator = get_offline_generator(config)
    assert generator is not None
    spans = [sequence.given_spans for sequence in sequences]
    if any(np.isnan(given_spans).any() for given_spans in spans):
        spans = generator.generate_spans(sequences, class_count, config, seed)
    labelled = [
        replace(sequence, spans=sequence.apply_intervals(sequence_spans))
        for sequence, sequence_spans in zip(sequences, spans, strict=True)
    ]
    return labelled if config.exhaustive else find_unclicked_actions(labelled, class_count, config, seed)


def _append_candidates(
    total: Candidates, added: Candidates, classes: Int[np.ndarray, " class"]
) -> Candidates:
    """`added.labels` are indices into `classes`."""
    added = added._replace(labels=classes[added.labels])
    return Candidates.from_array(np.concatenate([total.to_array(), added.to_array()]))
