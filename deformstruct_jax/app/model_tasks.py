"""Feature extraction, training and prediction, as the worker process runs them."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from deformstruct_jax.app.catalogue import Catalogue
from deformstruct_jax.app.outputs import OUTPUTS_FILE
from deformstruct_jax.app.sheet import SheetContent
from deformstruct_jax.app.tasks import ProjectSettings
from deformstruct_jax.core.diagnostics import Diagnostics
from deformstruct_jax.core.discovery import find_files
from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.files import write_json
from deformstruct_jax.core.progress import report_stage
from deformstruct_jax.core.types import Point
from deformstruct_jax.data.datasets import Inspection, inspect_dataset
from deformstruct_jax.data.extraction import create_extractor
from deformstruct_jax.data.recordings import RecordingSource, load_recordings, try_read_metadata
from deformstruct_jax.data.timing import get_stored_extractor, probe_durations
from deformstruct_jax.features.arrays import FEATURE_SUFFIXES
from deformstruct_jax.features.cache import get_feature_path, get_metadata_path, is_stale
from deformstruct_jax.features.extractors import FeatureExtractor, restore_extractor
from deformstruct_jax.workdir.paths import CONFIG_FILE, FEATURE_CACHE_DIRECTORY

logger = logging.getLogger(__name__)

_MAX_RATE_RATIO = 1.5
"""Cached features are extracted again only if the clicks require more than this multiple of their rate."""


def extract_features(settings: ProjectSettings) -> None:
    """Fill the feature cache, at its current rate or else at the one that the clicks imply."""
    catalogue, cache_directory = (
        Catalogue(settings.data, settings.options),
        settings.workdir / FEATURE_CACHE_DIRECTORY,
    )
    directory, sources = catalogue.directory, _list_readable_sources(catalogue)
    if not sources or (settings.workdir / CONFIG_FILE).exists():
        return  # Training and prediction complete the cache of a started run.
    names = [source.name for source in sources]
    stored = get_stored_extractor(list(directory.sources.values()), settings.options, Diagnostics())
    rows = SheetContent.read_file(settings.sheet, directory.resolve_name).list_annotations()
    points = [Point(row.video, (row.start + row.end) / 2, row.label) for row in rows if row.kind == "action"]
    directory.options = replace(
        directory.options, rate=settings.options.rate or _find_cached_rate(cache_directory)
    )
    extractor = create_extractor(
        directory, [name for name in names if name in catalogue.training_names] or names, stored, points
    )
    load_recordings(sources, extractor, cache_directory)


def train_model(settings: ProjectSettings) -> None:
    """Train on the recordings that have an annotation, and then run the model on all recordings."""
    from deformstruct_jax.runtime import tune_process
    from deformstruct_jax.training.planning import select_videos
    from deformstruct_jax.training.run import extract_and_train

    tune_process()
    inspection = _inspect_at_cached_rate(settings)
    data = inspection.dataset.train
    names = {point.video for point in data.points} | {negative.video for negative in data.negatives}
    names |= {video.name for video in data.videos if video.coded}
    inspection = replace(inspection, dataset=replace(inspection.dataset, train=select_videos(data, names)))
    if inspection.extractor:
        videos = (*data.videos, *inspection.dataset.test)
        sources = [RecordingSource(video.name, media=video.media) for video in videos if not video.files]
        _delete_stale_features(sources, inspection.extractor, settings.workdir / FEATURE_CACHE_DIRECTORY)
    extract_and_train(inspection, settings.workdir, settings.config, update=True)
    predict_recordings(settings)


def predict_recordings(settings: ProjectSettings) -> None:
    """Run the work directory's model on every readable recording, and store its outputs."""
    from deformstruct_jax.app.prediction import compute_outputs
    from deformstruct_jax.inference.model import load_model
    from deformstruct_jax.runtime import tune_process

    tune_process()
    catalogue, model = Catalogue(settings.data, settings.options), load_model(settings.workdir)
    videos, sources = list(catalogue.feature_videos.values()), _list_readable_sources(catalogue)
    if sources and model.metadata.extractor:
        extractor = restore_extractor(model.metadata.extractor).apply_options(catalogue.directory.options)
        _delete_stale_features(sources, extractor, settings.workdir / FEATURE_CACHE_DIRECTORY)
        videos += load_recordings(sources, extractor, settings.workdir / FEATURE_CACHE_DIRECTORY)
    elif sources:
        raise InputError(f"{settings.workdir}: the model takes precomputed features, not {sources[0].path}")
    report_stage("predicting")
    outputs = compute_outputs(model, videos, catalogue.training_names, settings.workdir)
    write_json(settings.workdir / OUTPUTS_FILE, outputs, indent=0)


TASK_FUNCTIONS = {"extract": extract_features, "train": train_model, "predict": predict_recordings}


def _list_readable_sources(catalogue: Catalogue) -> list[RecordingSource]:
    """Return the recordings without features of their own, and warn about unreadable ones."""
    diagnostics = Diagnostics()
    sources = [source for source in catalogue.directory.sources.values() if not source.files]
    durations = probe_durations(sources, catalogue.directory, diagnostics)
    for message in diagnostics.format_errors():
        logger.warning("warning: skipped %s", message)
    return [source for source in sources if source.name in durations]


def _find_cached_rate(cache_directory: Path) -> float | None:
    stored = filter(None, map(try_read_metadata, find_files(cache_directory, FEATURE_SUFFIXES)))
    return max((metadata.rate for metadata in stored), default=None)


def _inspect_at_cached_rate(settings: ProjectSettings) -> Inspection:
    inspection = inspect_dataset(settings.data, settings.sheet, settings.options)
    rate, extractor = _find_cached_rate(settings.workdir / FEATURE_CACHE_DIRECTORY), inspection.extractor
    is_rate_fixed = settings.options.rate or inspection.dataset.train.extractor
    if rate and extractor and not is_rate_fixed and rate != extractor.rate <= _MAX_RATE_RATIO * rate:
        inspection = inspect_dataset(settings.data, settings.sheet, replace(settings.options, rate=rate))
    inspection.diagnostics.discard_warnings("videos without points")  # `train_model` excludes them.
    inspection.raise_errors()
    return inspection


def _delete_stale_features(
    sources: Sequence[RecordingSource], extractor: FeatureExtractor, cache_directory: Path
) -> None:
    """Delete the cached features of another extractor or of a changed source, which extraction protects."""
    for source in sources:
        path = get_feature_path(cache_directory, source.name)
        if not (metadata := try_read_metadata(path)):
            continue
        if restore_extractor(metadata.extractor).get_cache_key() != extractor.get_cache_key() or is_stale(
            path, source.path
        ):
            path.unlink(missing_ok=True)
            get_metadata_path(path).unlink()
