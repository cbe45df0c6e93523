"""Opens the inputs of `predict`: feature files, recordings, directories, arrays or loaded videos."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

import jax
import numpy as np

from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.options import DataOptions
from deformstruct_jax.core.types import Clock, Video
from deformstruct_jax.data.media import get_extractor_type
from deformstruct_jax.data.recordings import RecordingSource, open_recording, scan_recordings
from deformstruct_jax.features.arrays import check_finite
from deformstruct_jax.features.extractors import FeatureExtractor, add_stored_options, restore_extractor
from deformstruct_jax.features.shared_cache import extract_to_shared_cache

Input: TypeAlias = str | Path | Video | RecordingSource | np.ndarray | jax.Array  # noqa: UP040 (isinstance needs it)


@contextmanager
def open_inputs(
    inputs: Input | Sequence[Input],
    clock: Clock,
    stored_extractor: dict[str, Any] | None,
    options: DataOptions | None = None,
    cache: str | Path | None = None,
) -> Iterator[list[Video]]:
    """Yield a `Video` for each recording. Extracted features are kept in `cache`, or else for the block.

    `clock` times precomputed features. `stored_extractor` is the model's. `options` may change its
    `backbone` location and `sample_rate`.
    """
    with tempfile.TemporaryDirectory() as directory:
        if isinstance(inputs, Input):
            items = [_save_array(inputs, Path(directory, "array.npy"))]
        else:
            items = [
                _save_array(item, Path(directory, f"array_{index}.npy")) for index, item in enumerate(inputs)
            ]
        yield _open_items(items, clock, stored_extractor, options, Path(cache or Path(directory, "features")))


def _save_array(item: Input, path: Path) -> Input:
    """Return `path` after saving an array there, or any other `item` unchanged."""
    if isinstance(item, np.ndarray | jax.Array):
        if item.dtype.kind not in "fiub":
            raise InputError(f"{path.stem} has dtype {item.dtype}; expected real numbers, such as float32")
        np.save(path, item)
        return path
    if not isinstance(item, Input):
        raise InputError(f"cannot predict a {type(item).__name__}; pass paths or [snippet, feature] arrays")
    return item


def _open_items(
    items: Sequence[Input],
    clock: Clock,
    stored_extractor: dict[str, Any] | None,
    options: DataOptions | None,
    cache_directory: Path,
) -> list[Video]:
    sources = [item for item in items if isinstance(item, RecordingSource)]
    options = add_stored_options(options or DataOptions(), stored_extractor)
    sources += scan_recordings([item for item in items if isinstance(item, str | Path)], options=options)
    extractor = restore_extractor(stored_extractor) if stored_extractor else None
    videos = [item for item in items if isinstance(item, Video)]
    videos += [_open_features(source, clock, extractor) for source in sources if source.files]
    if not (pending := [source for source in sources if not source.files]):
        return videos
    if extractor is None:
        raise InputError(
            f"{pending[0].path}: this model was trained on precomputed features, so it takes "
            "feature files made in the same way, not videos or other raw recordings"
        )
    media = {source.name: source.path for source in pending}
    if (kind := get_extractor_type(media.values(), options).kind) != extractor.kind:
        raise InputError(f"{pending[0].path} is of kind {kind}, but the model takes {extractor.kind}")
    extractor = extractor.apply_options(options)
    return [*videos, *extract_to_shared_cache(media, extractor, cache_directory)]


def _open_features(source: RecordingSource, clock: Clock, extractor: FeatureExtractor | None) -> Video:
    video = open_recording(source, clock)
    stored = source.metadata and source.metadata.extractor
    if stored and extractor and restore_extractor(stored).get_cache_key() != extractor.get_cache_key():
        raise InputError(
            f"{source.files[0]} was extracted with another rate, size or backbone than the training features"
        )
    check_finite(video)
    return video
