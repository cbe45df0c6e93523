"""Runs any feature extractor over source files, with caching, locking, resuming and progress."""

import hashlib
import math
import os
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from filelock import FileLock, Timeout

from deformstruct_jax.core import limits
from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.files import write_json
from deformstruct_jax.core.outputs import OutputGuard, is_run_feature_cache
from deformstruct_jax.core.types import Video
from deformstruct_jax.features.cache import (
    FeatureMetadata,
    FeatureWriter,
    get_feature_path,
    get_metadata_path,
    read_feature_metadata,
)
from deformstruct_jax.features.cache_entry import CacheEntry
from deformstruct_jax.features.extractors import FeatureExtractor
from deformstruct_jax.features.progress import ExtractionProgress

_LOCK_DIRECTORY = ".locks"


def extract_recordings(
    sources: Mapping[str, Path],
    extractor: FeatureExtractor,
    cache_directory: Path,
    overwrite: bool = False,
    protected_paths: Iterable[Path] = (),
) -> tuple[Video, ...]:
    """Return the features of `sources` in their order, extracting those that `cache_directory` lacks.

    Nothing is written if a source exceeds the snippet limit or a protected file would be replaced. Sources
    and `protected_paths` are always protected. Unless `overwrite` is true, so are foreign files, edited
    features and the features of another source. Unreadable sources raise one `InputError`, after the other
    sources have been extracted. Concurrent processes share the sources, and each returns when all are done.
    """
    errors: list[str] = []
    snippet_counts = _count_snippets(sources, extractor, errors)
    if not snippet_counts:
        _raise_errors(errors, len(sources))
        return ()
    extractor = extractor.from_dict(extractor.to_dict())  # Resolves the weights once for all sources.
    guard = OutputGuard([*sources.values(), *protected_paths], overwrite)
    is_run_cache = is_run_feature_cache(cache_directory)
    entries = [
        CacheEntry(name, source.absolute(), get_feature_path(cache_directory, name), extractor, is_run_cache)
        for name, source in sources.items()
        if name in snippet_counts
    ]
    # Validate before creating the directory and its lock file, so that an error creates no file.
    commit_lock = FileLock(cache_directory / ".lock")
    metadata = {
        entry.name: found
        for entry in entries
        if (found := _find_reusable_metadata(entry, guard, commit_lock))
    }
    if missing := [entry for entry in entries if entry.name not in metadata]:
        extractor.load_weights()
    for entry in entries:
        if entry.name in metadata and _needs_update(entry, metadata[entry.name]):
            with commit_lock:
                if current := entry.find_reusable_metadata(guard):
                    write_json(get_metadata_path(entry.feature_path), current)
    if missing:
        (cache_directory / _LOCK_DIRECTORY).mkdir(parents=True, exist_ok=True)
        with ExtractionProgress(
            {entry.name: snippet_counts[entry.name] for entry in missing}, extractor.rate
        ) as progress:
            for entry in _lock_entries(missing, cache_directory / _LOCK_DIRECTORY):
                try:
                    # Another process may have extracted it since the validation.
                    found = _find_reusable_metadata(entry, guard, commit_lock)
                    metadata[entry.name] = found or _extract_entry(entry, commit_lock, progress)
                except InputError as error:
                    errors.append(str(error))
                progress.finish_recording(entry.name)
    _raise_errors(errors, len(sources))
    return tuple(metadata[entry.name].to_video(entry.feature_path) for entry in entries)


def _count_snippets(
    sources: Mapping[str, Path], extractor: FeatureExtractor, errors: list[str]
) -> dict[str, int]:
    """Return the expected snippet count of each readable source, and append the failures to `errors`."""
    snippet_counts = {}
    for name, source in sources.items():
        try:
            duration = extractor.probe_source(source, extractor.get_sample_rate()).duration
            extractor.check_source(source)
        except InputError as error:
            errors.append(str(error))
            continue
        limits.check_snippet_count(source, duration * extractor.rate)
        snippet_counts[name] = math.ceil(duration * extractor.rate)
    return snippet_counts


def _find_reusable_metadata(
    entry: CacheEntry, guard: OutputGuard, commit_lock: FileLock
) -> FeatureMetadata | None:
    """Validate without the lock, which needs write access, unless another process's commit may interfere."""
    try:
        return entry.find_reusable_metadata(guard)
    except (InputError, FileNotFoundError):
        if not os.access(commit_lock.lock_file, os.W_OK):
            raise
    with commit_lock:
        return entry.find_reusable_metadata(guard)


def _lock_entries(entries: Sequence[CacheEntry], lock_directory: Path) -> Iterator[CacheEntry]:
    """Yield each entry while holding its lock. Those that other processes hold come last."""
    queue = deque((entry, False) for entry in entries)
    while queue:
        entry, is_blocking = queue.popleft()
        lock_name = hashlib.sha256(entry.name.encode(errors="replace")).hexdigest()[:16]
        try:
            lock = FileLock(lock_directory / lock_name, blocking=is_blocking).acquire()
        except Timeout:
            queue.append((entry, True))
            continue
        with lock:
            yield entry


def _needs_update(entry: CacheEntry, metadata: FeatureMetadata) -> bool:
    """Return whether to store `metadata`, which differs after a move or if the stored one has no hashes."""
    if entry.is_run_cache and not entry.is_verified_by_recomputation:
        return False  # A run's cache stays unchanged, since validation against the run may still fail.
    return metadata != read_feature_metadata(entry.feature_path)


def _extract_entry(entry: CacheEntry, commit_lock: FileLock, progress: ExtractionProgress) -> FeatureMetadata:
    writer = FeatureWriter(entry.feature_path, entry.stamp)
    progress.set_row_count(entry.name, writer.row_count)
    batches = entry.extractor.extract_features(entry.source, writer.row_count)
    while True:
        try:
            batch = next(batches)
        except StopIteration as stop:
            metadata = entry.create_metadata(writer.row_count, writer.width, stop.value)
            metadata = replace(metadata, group_widths=entry.extractor.get_group_widths())
            with commit_lock:
                return writer.commit_files(metadata)
        writer.append_rows(batch)
        progress.set_row_count(entry.name, writer.row_count)


def _raise_errors(errors: Sequence[str], source_count: int) -> None:
    if errors:
        summary = f"extraction failed for {len(errors)} of {source_count} recordings:"
        raise InputError(errors[0] if source_count == 1 else "\n  ".join([summary, *errors]))
