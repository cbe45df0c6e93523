"""What a model found in every recording. The worker writes it, and the server reads it without JAX."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from deformstruct_jax.core.files import hash_file
from deformstruct_jax.core.types import Segment, SegmentWithParts, Timelines
from deformstruct_jax.workdir import paths

APP_DIRECTORY = ".annotate"
"""In the work directory. Everything in it can be recomputed."""
OUTPUTS_FILE = f"{APP_DIRECTORY}/outputs.json"
MIN_SCORE = 0.01


class Detection(NamedTuple):
    start: float
    end: float
    label: str
    score: float
    parts: tuple[float | None, ...] = ()


class ModelOutputs(msgspec.Struct):
    threshold: float
    classes: tuple[str, ...]
    durations: dict[str, float]
    training_names: list[str]
    """The recordings whose annotations can train."""
    detections: dict[str, list[Detection]]
    """By descending score, down to `MIN_SCORE`."""
    pseudo_labels: Timelines = {}
    unclicked: Timelines = {}
    """The labeller's likely actions without a click, scored by probability."""
    disputed: Timelines = {}
    """The clicked spans for which the labeller prefers another class, labelled with that class."""
    model_hash: str | None = None

    def select_segments(self, name: str, threshold: float | None) -> list[Segment]:
        """Return the detections of recording `name` with a score of `threshold`, or the model's, or more."""
        min_score = self.threshold if threshold is None else threshold
        return [
            SegmentWithParts.from_segment(Segment(*detection[:4]), detection.parts)
            for detection in self.detections[name]
            if detection.score >= min_score
        ]


def hash_model(workdir: Path) -> str | None:
    with suppress(FileNotFoundError):
        return hash_file(workdir / paths.MODEL_WEIGHTS_FILE)
    return None


def read_outputs(workdir: Path) -> ModelOutputs | None:
    """Return the stored outputs, unless they are missing or damaged or belong to another model."""
    with suppress(FileNotFoundError, msgspec.DecodeError):
        outputs = msgspec.json.decode((workdir / OUTPUTS_FILE).read_bytes(), type=ModelOutputs)
        return outputs if outputs.model_hash == hash_model(workdir) else None
    return None
