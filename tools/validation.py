"""Cross-validation on the training videos, scored against their true segments.

This reads the true segments of training videos, which `train` never does. It never uses the test split, so
it can be used to tune settings.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from jaxtyping import Float

from deformstruct_jax.batching.groups import weight_groups
from deformstruct_jax.batching.sequences import TrainingSequence, convert_to_timelines, make_sequences
from deformstruct_jax.config import Config
from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.types import Dataset, Timelines, TrainingSet
from deformstruct_jax.evaluation.breakdown import pseudo_label_tiou
from deformstruct_jax.evaluation.mean_ap import evaluate
from deformstruct_jax.inference.model import Model
from deformstruct_jax.pseudo_labels.generators import get_offline_generator, is_offline
from deformstruct_jax.pseudo_labels.offline.labeller import Spans
from deformstruct_jax.pseudo_labels.offline.rounds import SelfTrainingGenerator, run_labeller
from deformstruct_jax.pseudo_labels.pipeline import compute_labels
from deformstruct_jax.training.labelling import compute_final_spans
from deformstruct_jax.training.planning import resolve_config, select_videos
from deformstruct_jax.training.run import fit_model
from deformstruct_jax.workdir.lock import lock_workdir
from deformstruct_jax.workdir.metadata import RunMetadata, compute_fingerprint

FOLD_COUNT = 4


def find_true_spans(
    sequence: TrainingSequence, truth: Timelines, classes: Sequence[str]
) -> Float[np.ndarray, "point 2"]:
    """Return each point's nearest true segment of its class in snippets, or one snippet if there is none."""
    spans = []
    for time, label in zip(sequence.times, sequence.labels, strict=True):
        segments = [
            segment[:2] for segment in truth.get(sequence.video.name, []) if segment.label == classes[label]
        ]
        candidates = (
            sequence.video.clock.to_snippets(np.array(segments)) - sequence.origin
            if segments
            else time + np.array([[-0.5, 0.5]])
        )
        spans.append(candidates[np.maximum(candidates[:, 0] - time, time - candidates[:, 1]).argmin()])
    return np.reshape(spans, (-1, 2))


@dataclass(frozen=True)
class Fold:
    training: TrainingSet
    held_out: TrainingSet
    truth: Timelines
    _labels_cache: dict[object, list[TrainingSequence]] = field(default_factory=dict)

    def build_sequences(self, config: Config) -> list[TrainingSequence]:
        if resolve_config(config, self.training).model.pooling != 1:
            raise InputError("cross-validation does not pool features; set model.pooling=1")
        centring = resolve_config(config, self.training).model.centring
        sequences = make_sequences(self.training, self.training.classes, centring)
        return weight_groups(sequences) if config.model.group_weighting else sequences

    def compute_rounds(self, config: Config) -> list[Spans]:
        """Return the offline labeller's spans after each round."""
        generator = get_offline_generator(config.labels)
        assert isinstance(generator, SelfTrainingGenerator)
        sequences, class_count = self.build_sequences(config), len(self.training.classes)
        return run_labeller(generator.labeller_type, sequences, class_count, config.labels, config.train.seed)

    def train_model(
        self, config: Config, workdir: Path, use_true_segments: bool = False
    ) -> tuple[Model, Spans]:
        """Return the trained model and its final training spans."""
        sequences, classes = self.build_sequences(config), self.training.classes
        if use_true_segments:
            # With an offline generator, training reads the spans stored in the sequences.
            config = config.set({"labels.generator": "posterior"})
            sequences = [
                replace(item, spans=find_true_spans(item, self.truth, classes)) for item in sequences
            ]
        elif is_offline(config.labels):
            key = config.labels, config.model.centring, config.model.group_weighting, config.train.seed
            if key not in self._labels_cache:
                self._labels_cache[key] = compute_labels(
                    sequences, self.training.group_indices, config.labels, config.train.seed
                )
            sequences = self._labels_cache[key]
        config = resolve_config(config, self.training)
        fingerprint = compute_fingerprint(self.training) | {
            "diagnostic": "true segments" if use_true_segments else "points"
        }
        with lock_workdir(workdir, RunMetadata(config, fingerprint)) as directory:
            model = fit_model(sequences, self.training, config, workdir, directory)
        return model, compute_final_spans(model, sequences)

    def compute_tiou(self, spans: Spans) -> float:
        classes = self.training.classes
        pseudo_labels = convert_to_timelines(
            make_sequences(self.training, classes), spans, self.training, classes
        )
        return pseudo_label_tiou(self.training.points, pseudo_labels, self.truth)

    def compute_average_map(self, model: Model) -> float:
        predictions = model.predict(self.held_out.videos, threshold=0)
        truth = {name: self.truth[name] for name in predictions if name in self.truth}
        return evaluate(truth, predictions).average_map


def select_fold(dataset: Dataset, fold_index: int) -> Fold:
    """Return one of `FOLD_COUNT` disjoint folds that together hold out every training video once.

    Videos with and without points are partitioned separately, so that every fold has points. The videos with
    points in fold 0 are those of `--holdout 0.25`.
    """
    data = dataset.train
    directory = data.videos[0].files[0].parent
    if not any(dataset.truth.get(video.name) for video in data.videos):
        raise InputError(f"{directory}: the training videos have no true segments")
    names, annotated_names = {video.name for video in data.videos}, {point.video for point in data.points}
    if len(annotated_names) < FOLD_COUNT:
        raise InputError(
            f"{directory}: {len(annotated_names)} videos with points are too few for {FOLD_COUNT} folds"
        )
    held_out_names = set()
    for group in sorted(annotated_names), sorted(names - annotated_names):
        folds = np.array_split(np.random.default_rng(0).permutation(len(group)), FOLD_COUNT)
        held_out_names |= {group[index] for index in folds[fold_index]}
    return Fold(
        select_videos(data, names - held_out_names), select_videos(data, held_out_names), dataset.truth
    )
