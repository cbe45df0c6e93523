"""Generated datasets: three-stage actions over a piecewise-constant, noisy background."""

import filecmp
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float

from deformstruct_jax.core.files import replace_file_atomically, write_json, write_text
from deformstruct_jax.core.outputs import OutputGuard
from deformstruct_jax.core.types import Clock, Segment

STAGE_COUNT = 3
FPS = 30.0
DEMO_RATE = 2.0
DEMO_CLASSES = ("high jump", "pole vault", "long jump", "shot put", "javelin", "hurdles")

_LATENT_WIDTH = 24
_SCENE_COUNT = 6
_NOISE_ROW_COUNT = 1024


class RecordingSpec(NamedTuple):
    """One video as `gt_full.json` and the split files describe it."""

    split: str
    duration: float
    fps: float
    actions: Sequence[Segment]


@dataclass(frozen=True)
class LatentModel:
    """The latent vectors and the projection to features that all videos of a dataset share."""

    stages: dict[str, Float[np.ndarray, "stage latent"]]
    scenes: Float[np.ndarray, "scene latent"]
    projection: Float[np.ndarray, "latent width"]
    noise_rows: Float[np.ndarray, "row width"]
    """Rows of white noise, reused because sampling them per snippet would dominate the run time."""

    @classmethod
    def sample_model(cls, classes: Sequence[str], width: int, rng: np.random.Generator) -> "LatentModel":
        """Sample a model in which each stage vector sums a per-stage, a per-class and an independent term."""
        shared_term = rng.normal(size=(STAGE_COUNT, _LATENT_WIDTH))
        stages = {
            label: 0.5 * (shared_term + rng.normal(size=_LATENT_WIDTH))
            + 0.7 * rng.normal(size=(STAGE_COUNT, _LATENT_WIDTH))
            for label in classes
        }
        return cls(
            stages=stages,
            scenes=0.7 * rng.normal(size=(_SCENE_COUNT, _LATENT_WIDTH)),
            projection=rng.standard_normal((_LATENT_WIDTH, width), np.float32) / _LATENT_WIDTH**0.5,
            noise_rows=0.3 * rng.standard_normal((_NOISE_ROW_COUNT, width), np.float32),
        )


def _sample_background(
    model: LatentModel, length: int, rng: np.random.Generator
) -> Float[np.ndarray, "time latent"]:
    """Return scenes of 12 snippets on average, with isolated stages as distractors."""
    scene_indices = np.cumsum(rng.random(length) < 1 / 12)
    latent = model.scenes[rng.integers(_SCENE_COUNT, size=scene_indices[-1] + 1)[scene_indices]]
    labels = list(model.stages)
    for start in np.flatnonzero(rng.random(length) < 1 / 60):
        stages = model.stages[labels[rng.integers(len(labels))]]
        latent[start : start + rng.integers(2, 5)] = 0.8 * stages[rng.integers(STAGE_COUNT)]
    return latent


def synthesize_features(
    model: LatentModel, actions: Sequence[Segment], length: int, clock: Clock, rng: np.random.Generator
) -> tuple[Float[np.ndarray, "time width"], Float[np.ndarray, "action stage+1"]]:
    """Return float16 features of `length` snippets, and each action's stage boundaries in seconds."""
    snippet_indices = np.arange(length)
    foreground, coverage = np.zeros((length, _LATENT_WIDTH)), np.zeros((length, 1))
    edges = np.zeros((len(actions), STAGE_COUNT + 1))
    for times, action in zip(edges, actions, strict=True):
        fractions = np.cumsum([0, *rng.dirichlet([6] * STAGE_COUNT)])
        times[:] = action.start + fractions * (action.end - action.start)
        stage_coverage = np.diff(np.clip(clock.to_snippets(times) - snippet_indices[:, None], 0, 1))
        instance_offset = 0.4 * rng.normal(size=_LATENT_WIDTH)
        foreground += stage_coverage @ (model.stages[action.label] + instance_offset)
        coverage += stage_coverage.sum(axis=1, keepdims=True)
    latent = foreground + (1 - 0.6 * np.minimum(coverage, 1)) * _sample_background(model, length, rng)
    noise = rng.normal(size=(length + 1, _LATENT_WIDTH))
    latent += 0.5 * (noise[1:] + noise[:-1]) + 0.3 * rng.normal(size=_LATENT_WIDTH)
    features = (
        latent.astype(np.float32) @ model.projection
        + model.noise_rows[rng.integers(_NOISE_ROW_COUNT, size=length)]
    )
    return features.astype(np.float16), edges


def write_recordings(
    directory: Path,
    recordings: Mapping[str, RecordingSpec],
    rate: float,
    width: int,
    rng: np.random.Generator,
) -> None:
    """Write HR-Pro's layout except the points: features, split files and `gt_full.json`."""
    classes = sorted({action.label for recording in recordings.values() for action in recording.actions})
    model, clock = LatentModel.sample_model(classes, width, rng), Clock(rate)
    database = {}
    for name, (split, duration, fps, actions) in recordings.items():
        features, edges = synthesize_features(
            model, actions, max(1, round(clock.to_snippets(duration))), clock, rng
        )
        with replace_file_atomically(directory / "features" / split / f"{name}.npy") as temporary_path:
            np.save(temporary_path, features)
        annotations = [
            {"label": action.label, "segment": [action.start, action.end], "stages": list(pairwise(times))}
            for action, times in zip(actions, edges.round(3).tolist(), strict=True)
        ]
        database[name] = {"subset": split, "duration": duration, "fps": fps, "annotations": annotations}
    for split in ("train", "test"):
        names = [name for name, recording in recordings.items() if recording.split == split]
        write_text(directory / f"split_{split}.txt", "".join(f"{name}\n" for name in names))
    write_json(directory / "gt_full.json", {"generated": True, "database": database}, indent=0)


def _sample_actions(length: int, classes: Sequence[str], rng: np.random.Generator) -> list[Segment]:
    """Sample actions of 7 to 24 snippets, of which 20 % directly follow the previous one."""
    actions, start = [], rng.uniform(2, 12)
    while (end := start + np.exp(rng.uniform(np.log(7), np.log(24)))) < length:
        times = Clock(DEMO_RATE).to_seconds(np.array([start, end])).round(3).tolist()
        actions.append(Segment(times[0], times[1], str(rng.choice(classes))))
        start = end + (rng.uniform(4, 26) if rng.random() < 0.8 else 0)
    return actions


def write_demo(
    folder: Path,
    seed: int = 0,
    train_videos: int = 24,
    test_videos: int = 8,
    length: int = 128,
    width: int = 32,
    classes: int = 4,
    overwrite: bool = False,
) -> Path:
    """Write a small dataset in HR-Pro's layout, with midpoints and with clicks. Returns `folder`.

    Videos have between three quarters of `length` and `length` snippets, at `DEMO_RATE` per second. If
    `length` ≥ 48, each contains an action. Existing files with other content are replaced only if
    `overwrite` is true.
    """
    # The files are not recorded as outputs: they become inputs, which no later command may replace.
    guard = OutputGuard(overwrite=overwrite)
    with tempfile.TemporaryDirectory() as temporary_name:
        temporary_directory = Path(temporary_name)
        _generate_demo(temporary_directory, seed, train_videos, test_videos, length, width, classes)
        sources = {
            folder / path.relative_to(temporary_directory): path for path in temporary_directory.rglob("*.*")
        }
        for path, source in sources.items():
            guard.check_file(path, is_recognized=path.is_file() and filecmp.cmp(source, path, shallow=False))
        for path, source in sources.items():
            with replace_file_atomically(path) as temporary_path:
                shutil.copyfile(source, temporary_path)
    return folder


def _generate_demo(
    directory: Path, seed: int, train_count: int, test_count: int, length: int, width: int, class_count: int
) -> None:
    rng = np.random.default_rng(seed)
    labels = [
        DEMO_CLASSES[index] if index < len(DEMO_CLASSES) else f"event {index + 1}"
        for index in range(class_count)
    ]
    recordings = {}
    for split, video_count in (("train", train_count), ("test", test_count)):
        for index in range(video_count):
            snippet_count = int(rng.integers(length * 3 // 4, length + 1))
            duration = Clock(DEMO_RATE).to_seconds(float(snippet_count))
            recordings[f"{split}_{index:03d}"] = RecordingSpec(
                split, duration, FPS, _sample_actions(snippet_count, labels, rng)
            )
    write_recordings(directory, recordings, DEMO_RATE, width, rng)

    rows = [
        (name, *action[:3])
        for name, recording in recordings.items()
        if recording.split == "train"
        for action in recording.actions
    ]
    truth = pd.DataFrame(rows, columns=["video", "start", "end", "label"])

    def sample_times(deviation: float) -> pd.Series:
        return truth.start + (truth.end - truth.start) * rng.normal(0.5, deviation, len(truth)).clip(
            0.05, 0.95
        )

    midpoints = {
        "class": truth.label,
        "video_id": truth.video,
        "point": (sample_times(0.04) * FPS).round().astype(int),
    }
    clicks = {"video": truth.video, "seconds": sample_times(0.2).round(3), "label": truth.label}
    for name, columns in (("point_gaussian.csv", midpoints), ("clicks.csv", clicks)):
        write_text(directory / "point_labels" / name, pd.DataFrame(columns).to_csv(index=False))
