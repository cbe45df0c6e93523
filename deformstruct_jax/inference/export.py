"""Predicting segments into an output file."""

from collections.abc import Sequence
from pathlib import Path

from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.options import DataOptions
from deformstruct_jax.core.outputs import OutputGuard
from deformstruct_jax.core.types import Clock, Timelines
from deformstruct_jax.data.recordings import scan_recordings
from deformstruct_jax.data.timing import make_window_clock
from deformstruct_jax.features.cache import get_metadata_path
from deformstruct_jax.features.extractors import add_stored_options
from deformstruct_jax.features.shared_cache import find_shared_cache
from deformstruct_jax.formats.segment_metadata import SegmentMetadata, write_segment_metadata
from deformstruct_jax.formats.writing import plan_output_files, write_segments
from deformstruct_jax.inference.inputs import open_inputs
from deformstruct_jax.inference.model import load_model
from deformstruct_jax.runtime import check_default_platform
from deformstruct_jax.workdir.protection import list_protected_paths


def export_predictions(
    workdir: Path,
    input_paths: Sequence[Path],
    output_path: Path,
    *,
    options: DataOptions,
    settings: Sequence[str],
    threshold: float | None,
    overwrite: bool,
    parts: bool = False,
) -> tuple[Timelines, list[Path]]:
    """Predict the recordings at `input_paths`, and return their segments with the files written.

    `options` gives the backbone and the timing of feature files. The output is checked before predicting.
    """
    if threshold is not None and not 0 <= threshold <= 1:
        raise InputError(f"--threshold {threshold:g}: expected a score from 0 to 1")
    if parts and output_path.suffix.lower() not in (".csv", ".json"):
        raise InputError(f"--parts: only .csv and .json store parts, not {output_path.name}")
    for setting in settings:
        if not setting.strip().startswith("inference."):
            raise InputError(f"--set {setting}: only the inference.* settings can change after training")
    clock = _make_clock(options)
    check_default_platform()
    model = load_model(workdir).set(settings)
    sources = scan_recordings(input_paths, options=add_stored_options(options, model.metadata.extractor))
    media = {source.name: source.find_media() for source in sources}
    protected_paths = [
        *filter(None, media.values()),
        *(path for source in sources for path in source.paths),
        *(get_metadata_path(file) for source in sources for file in source.files),
        *([Path(options.backbone)] if options.backbone else []),
        *list_protected_paths(workdir),
        *list_protected_paths(output_path.parent),
    ]
    plan_output_files(
        output_path, [source.name for source in sources], OutputGuard(protected_paths, overwrite)
    )
    metadata = model.metadata
    cache = find_shared_cache() if metadata.extractor else None
    with open_inputs(sources, clock or metadata.clock, metadata.extractor, options, cache) as videos:
        timelines = model.predict(videos, threshold=threshold, parts=parts)
    files = write_segments(output_path, timelines, media, overwrite=overwrite, inputs=protected_paths)
    if files == [output_path]:
        durations = {video.name: video.duration for video in videos}
        min_score = metadata.threshold if threshold == 0 else 0.0
        write_segment_metadata(output_path, SegmentMetadata(durations, metadata.classes, min_score))
    return timelines, files


def _make_clock(options: DataOptions) -> Clock | None:
    if options.stride and options.fps:
        return make_window_clock(options.window, options.stride, options.fps)
    if options.stride or options.fps:
        raise InputError("pass either --rate, or --stride with --fps")
    return Clock(options.rate) if options.rate else None
