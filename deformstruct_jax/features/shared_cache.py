"""The per-user cache of the features that `predict` extracts, bounded by evicting the least recently used."""

import hashlib
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import platformdirs

from deformstruct_jax.core.types import Video
from deformstruct_jax.features.cache import get_metadata_path
from deformstruct_jax.features.extraction import extract_recordings
from deformstruct_jax.features.extractors import FeatureExtractor

MAX_CACHE_BYTES = 2**31
"""The size to which the cache is reduced before each use."""


def find_shared_cache() -> Path | None:
    """Return the cache directory, or None if it is not writable."""
    directory = platformdirs.user_cache_path("deformstruct") / "features"
    with suppress(OSError):
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    return directory if os.access(directory, os.W_OK) else None


def extract_to_shared_cache(
    sources: Mapping[str, Path], extractor: FeatureExtractor, directory: Path
) -> list[Video]:
    """Like `extract_recordings`, but file each result by its extractor and absolute path, not by name."""
    cache_key = extractor.get_cache_key()
    keys = {
        name: hashlib.sha256(ascii((cache_key, name, os.path.abspath(path))).encode()).hexdigest()[:32]
        for name, path in sources.items()
    }
    for key in keys.values():
        with suppress(FileNotFoundError):
            os.utime(directory / f"{key}.npy")
    _evict_features(directory, set(keys.values()))
    videos = extract_recordings({keys[name]: sources[name] for name in keys}, extractor, directory, True)
    return [replace(video, name=name) for name, video in zip(keys, videos, strict=True)]


def _evict_features(directory: Path, kept_keys: set[str]) -> None:
    total_bytes = 0
    with suppress(FileNotFoundError):  # Another process is evicting.
        paths = [*directory.glob("*.npy"), *directory.glob(".*.rows")]
        for path in sorted(paths, key=os.path.getmtime, reverse=True):
            total_bytes += path.stat().st_size
            if total_bytes > MAX_CACHE_BYTES and path.stem.lstrip(".") not in kept_keys:
                path.unlink()
                get_metadata_path(path).unlink(missing_ok=True)
