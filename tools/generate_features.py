"""Create a dataset with generated features from a directory of a benchmark's label files."""

import argparse
import math
import shutil
import sys
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from deformstruct_jax.cli.main import run_command
from deformstruct_jax.core.annotations import convert_frames_to_seconds
from deformstruct_jax.core.diagnostics import Diagnostics, format_count, format_names
from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.files import write_text
from deformstruct_jax.core.options import DataOptions
from deformstruct_jax.core.types import Segment
from deformstruct_jax.data import directories
from deformstruct_jax.data.generated import FPS, RecordingSpec, write_recordings
from deformstruct_jax.formats import activitynet
from deformstruct_jax.formats.reading import read_annotation_rows


def read_recording_specs(truth_file: Path, splits: Mapping[str, str]) -> dict[str, RecordingSpec]:
    entries = activitynet.read_database(truth_file)
    actions = activitynet.get_true_segments(truth_file, entries)
    recordings = {}
    for name, split in splits.items():
        entry = entries.get(name)
        if not (entry and entry.duration and entry.fps):
            raise InputError(f"{truth_file} gives no duration and fps for {name!r}")
        recordings[name] = RecordingSpec(split, entry.duration, entry.fps, actions[name])
    return recordings


def sample_segments(points: Sequence[tuple[float, str]], rng: np.random.Generator) -> list[Segment]:
    """Return a segment centred on each (time, label), bounded by 0 and the midpoints to its neighbours."""
    times = np.array([time for time, _ in points])
    gaps = np.diff([-times[0], *times, np.inf]) / 2
    half_widths = np.maximum(np.minimum(gaps[:-1], gaps[1:]) * rng.uniform(0.5, 1, len(times)), 1 / FPS)
    return [
        Segment(round(max(time - half_width, 0), 3), round(time + half_width, 3), label)
        for (time, label), half_width in zip(points, half_widths.tolist(), strict=True)
    ]


def generate_recording_specs(
    points_file: Path, splits: Mapping[str, str], rng: np.random.Generator
) -> dict[str, RecordingSpec]:
    """Generate durations and truth from the points. Each test video reuses a training video's points."""
    diagnostics = Diagnostics()
    rows = convert_frames_to_seconds(
        read_annotation_rows([points_file], DataOptions(), diagnostics), lambda _: FPS, diagnostics
    )
    diagnostics.raise_errors()
    points: dict[str, list[tuple[float, str]]] = {}
    for row in rows:
        if splits.get(row.video) == "train":
            points.setdefault(row.video, []).append((row.midpoint, row.label))
    if not points:
        raise InputError(f"{points_file} has no point in the training videos")
    annotated_videos = list(points)
    recordings = {}
    for name, split in splits.items():
        source = name if split == "train" else annotated_videos[rng.integers(len(annotated_videos))]
        actions = sample_segments(sorted(points[source]), rng) if source in points else []
        duration = max((action.end for action in actions), default=60) * rng.uniform(1, 1.2) + 1
        recordings[name] = RecordingSpec(split, round(duration, 3), FPS, actions)
    return recordings


def copy_labels(labels: Path, out: Path, videos: Collection[str]) -> None:
    """Copy every .csv and .txt file, keeping only the rows of `videos` in the default point file."""
    for path in labels.rglob("*"):
        destination = out / path.relative_to(labels)
        if path == labels / directories.POINT_FILES[0]:
            try:
                points = pd.read_csv(path, dtype=str, keep_default_na=False)
                write_text(destination, points[points["video_id"].isin(videos)].to_csv(index=False))
            except (ValueError, KeyError):
                raise InputError(f"{path} is not a UTF-8 CSV table with a video_id column") from None
        elif path.suffix in (".csv", ".txt"):
            destination.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, destination)


def generate_dataset(
    labels: Path, out: Path, rate: float, width: int = 2048, videos: int | None = None, seed: int = 0
) -> Path:
    """Write a dataset in HR-Pro's layout from the first `videos` of each split. Returns `out`."""
    if not (0 < rate < math.inf and width > 0 and (videos is None or videos > 0) and seed >= 0):
        raise InputError("--rate, --width and --videos must be positive, and --seed not negative")
    if (out.exists() and any(out.iterdir())) or out.resolve().is_relative_to(labels.resolve()):
        raise InputError(f"{out} must be a new or empty directory outside {labels}")
    splits = {
        name: split for split in directories.SPLITS for name in directories.read_split(labels, split)[:videos]
    }
    if paths := [name for name in splits if Path(name).name != name]:
        raise InputError(f"{labels}: the split files contain paths, not names: {format_names(paths)}")
    rng = np.random.default_rng(seed)
    if truth_file := directories.find_first_file(labels, directories.TRUTH_FILES):
        recordings = read_recording_specs(truth_file, splits)
    else:
        recordings = generate_recording_specs(labels / directories.POINT_FILES[0], splits, rng)
    copy_labels(labels, out, splits)
    write_recordings(out, recordings, rate, width, rng)
    print(f"Wrote generated features for {format_count(len(recordings), 'video')} to {out}")
    return out


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.generate_features", description=__doc__)
    add_argument = parser.add_argument
    add_argument(
        "labels", type=Path, metavar="LABELS", help="split files, point_labels/ and any gt_full.json"
    )
    add_argument("out", type=Path, metavar="OUT", help="a new or empty directory")
    add_argument("--rate", type=float, required=True, help="snippets per second")
    add_argument("--width", type=int, default=2048, help="features per snippet (default: %(default)s)")
    add_argument("--videos", type=int, metavar="N", help="keep the first N videos of each split")
    add_argument("--seed", type=int, default=0)

    def run_generation(arguments: argparse.Namespace) -> None:
        generate_dataset(**vars(arguments))

    return run_command(run_generation, parser.parse_args(argv))


if __name__ == "__main__":
    sys.exit(main())
