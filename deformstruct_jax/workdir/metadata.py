"""config.json: the settings and the data fingerprint that a run was started with."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec

from deformstruct_jax.config import Config, flatten_mapping
from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.files import hash_file, read_versioned_json, write_json
from deformstruct_jax.core.migrations import FORMAT_VERSION
from deformstruct_jax.core.types import TrainingSet, Video
from deformstruct_jax.features.arrays import read_features
from deformstruct_jax.workdir.paths import CONFIG_FILE

_MAX_LISTED_DIFFERENCES = 6


@dataclass(frozen=True)
class RunMetadata:
    config: Config
    data: dict[str, Any]
    """The result of `compute_fingerprint`."""
    initial_version: int = FORMAT_VERSION
    """The format version under which the run was started."""
    version: int = FORMAT_VERSION


def hash_features(video: Video) -> str:
    """Return a digest of the full content of the video's feature files."""
    return _hash_value([hash_file(file) for file in video.files])


def compute_fingerprint(data: TrainingSet) -> dict[str, Any]:
    """Return a summary that changes with any video, annotation or feature value, but not with paths."""
    middle_snippets = [
        read_features(video, video.length // 2, video.length // 2 + 1).tobytes() for video in data.videos
    ]
    # These keys are omitted if empty, so that the fingerprints of format version 1 still match.
    optional_values = {
        "intervals": sorted(data.intervals),
        "negatives": sorted(data.negatives),
        "overlap_groups": data.overlap_groups,
        "uncoded_gaps": {video.name: video.uncoded_gaps for video in data.videos if video.uncoded_gaps},
    }
    return {key: _hash_value(value) for key, value in optional_values.items() if value} | {
        "videos": len(data.videos),
        "points": len(data.points),
        "classes": list(data.classes),
        "width": data.videos[0].width,
        "video_names_and_timing": _hash_timing(data, float),
        "point_times_and_labels": _hash_value(sorted(data.points)),
        # Format version 1 hashed a rate that was passed from Python as an int in that form.
        "timing_with_integer_rate": _hash_timing(data, lambda rate: rate if rate % 1 else int(rate)),
        # Format version 1 has only this sample of the features.
        "feature_values": _hash_value(middle_snippets),
        "feature_hashes": {video.name: hash_features(video) for video in data.videos},
    }


def read_run_metadata(workdir: Path) -> RunMetadata | None:
    """Return None if no run has been started in `workdir`."""
    path = workdir / CONFIG_FILE
    return read_versioned_json(path, RunMetadata) if path.exists() else None


def check_run_metadata(workdir: Path, metadata: RunMetadata) -> None:
    """Raise `InputError` if a run was started in `workdir` with other settings or data."""
    if stored := read_run_metadata(workdir):
        data = dict(metadata.data)
        if stored.initial_version == 1 and "feature_hashes" not in stored.data:
            del data["feature_hashes"]
            if (timing := data.pop("timing_with_integer_rate")) == stored.data.get("video_names_and_timing"):
                data["video_names_and_timing"] = timing
        check_values_equal(
            workdir,
            msgspec.to_builtins(stored.config) | {"data": stored.data},
            msgspec.to_builtins(metadata.config) | {"data": data},
        )


def has_same_run(workdir: Path, metadata: RunMetadata) -> bool:
    """Return whether a run was started in `workdir`, with the settings and data of `metadata`."""
    try:
        check_run_metadata(workdir, metadata)
    except InputError:
        return False
    return (workdir / CONFIG_FILE).exists()


def write_run_metadata(workdir: Path, metadata: RunMetadata) -> None:
    """Write config.json for a new run, or add the feature hashes that a version-1 run lacks."""
    stored = read_run_metadata(workdir)
    if stored:
        metadata = replace(metadata, initial_version=stored.initial_version)
    if metadata != stored:
        write_json(workdir / CONFIG_FILE, metadata)


def check_values_equal(workdir: Path, stored: Mapping[str, Any], requested: Mapping[str, Any]) -> None:
    """Raise an `InputError` that lists the leaves in which two nested mappings differ."""
    old_values, new_values = dict(flatten_mapping(stored)), dict(flatten_mapping(requested))
    differences = [
        f"{key} was {old_values.get(key, 'absent')}, now {new_values.get(key, 'absent')}"
        for key in new_values | old_values
        if old_values.get(key) != new_values.get(key)
    ]
    if differences:
        omitted_count = len(differences) - _MAX_LISTED_DIFFERENCES
        summary = "; ".join(differences[:_MAX_LISTED_DIFFERENCES])
        raise InputError(
            f"{workdir}: was started with other settings or data "
            f"({summary}{f' and {omitted_count} more' if omitted_count > 0 else ''}). "
            "Repeat the original command to resume, add --update to retrain with the same settings on "
            "changed data, or choose another --workdir"
        )


def _hash_timing(data: TrainingSet, convert_rate: Callable[[float], float]) -> str:
    return _hash_value(
        [
            (video.name, video.length, replace(video.clock, rate=convert_rate(video.clock.rate)), video.coded)
            for video in data.videos
        ]
    )


def _hash_value(value: Any) -> str:
    return hashlib.sha256(msgspec.json.encode(value)).hexdigest()[:12]
