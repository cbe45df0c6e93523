"""Exporting a run's pseudo-segments."""

from pathlib import Path

from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.types import Timelines
from deformstruct_jax.data.datasets import read_results
from deformstruct_jax.formats.writing import write_segments
from deformstruct_jax.workdir.manifest import read_manifest
from deformstruct_jax.workdir.paths import PSEUDO_LABELS_FILE
from deformstruct_jax.workdir.protection import list_protected_paths


def export_pseudo_labels(workdir: Path, output_path: Path, overwrite: bool) -> tuple[Timelines, list[Path]]:
    """Write the pseudo-segments to `output_path`, and return them with the paths of the files."""
    if not (workdir / PSEUDO_LABELS_FILE).is_file():
        raise InputError(f"{workdir}: has no {PSEUDO_LABELS_FILE}; pass the work directory of a finished run")
    timelines = read_results(workdir / PSEUDO_LABELS_FILE)
    media = {video.name: Path(video.media) for video in read_manifest(workdir) if video.media}
    inputs = list_protected_paths(workdir) + list_protected_paths(output_path.parent)
    return timelines, write_segments(output_path, timelines, media, overwrite=overwrite, inputs=inputs)
