"""Runs a trained model on every recording, for the review queue and the results."""

from collections.abc import Collection, Sequence
from pathlib import Path

from deformstruct_jax.app.outputs import MIN_SCORE, Detection, ModelOutputs, hash_model
from deformstruct_jax.core.types import Timelines, Video, get_parts
from deformstruct_jax.data.datasets import read_results
from deformstruct_jax.inference.model import Model
from deformstruct_jax.workdir import paths


def compute_outputs(
    model: Model, videos: Sequence[Video], training_names: Collection[str], workdir: Path
) -> ModelOutputs:
    """Predict `videos` with `model`, and add the labeller's results from the run in `workdir`."""

    def read_timelines(name: str) -> Timelines:
        return read_results(workdir / name) if (workdir / name).is_file() else {}

    metadata = model.metadata
    min_score = min(MIN_SCORE, metadata.threshold)
    timelines = model.predict(videos, threshold=min_score, parts=metadata.config.structure.enabled)
    return ModelOutputs(
        threshold=metadata.threshold,
        classes=metadata.classes,
        durations={video.name: video.duration for video in videos},
        training_names=sorted(training_names),
        detections={
            name: [Detection(*segment, get_parts(segment)) for segment in timeline]
            for name, timeline in timelines.items()
        },
        pseudo_labels=read_timelines(paths.PSEUDO_LABELS_FILE),
        unclicked=read_timelines(paths.UNCLICKED_FILE),
        disputed=read_timelines(paths.DISPUTED_FILE),
        model_hash=hash_model(workdir),
    )
