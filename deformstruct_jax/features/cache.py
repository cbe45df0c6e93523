"""The cache's file format: NAME.npy, a plain [snippet, feature] array, and its metadata NAME.npy.json.

The metadata is written before the array, so an array never has missing or outdated metadata.
"""

import hashlib
import os
import re
import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from jaxtyping import Float

from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.files import hash_file, replace_file_atomically, write_json
from deformstruct_jax.core.types import Clock, Video
from deformstruct_jax.features.extractors import restore_extractor

FORMAT_VERSION = 1
FEATURE_DTYPE = np.dtype("<f2")
MAX_NAME_BYTES = 180
"""Leaves room for a prefix, a hash and suffixes within the usual file name limit of 255 bytes."""


@dataclass(frozen=True)
class FeatureMetadata:
    """The content of NAME.npy.json. Release 0.1 did not write the fields that default to None."""

    name: str
    media: str
    """Absolute path of the source file."""
    stamp: str
    """Digest of the source file and the extractor's cache key."""
    length: int
    width: int
    rate: float
    duration: float
    extractor: dict[str, Any]
    format: int = FORMAT_VERSION
    relative_media: str | None = None
    """Path of the source file from the array's directory, which stays valid when both move together."""
    media_hash: str | None = None
    features_hash: str | None = None
    group_widths: tuple[int, ...] = ()

    def list_source_paths(self, feature_path: Path) -> list[Path]:
        """Return the recorded locations of the source file, the relative one first. They may not exist."""
        relative_paths = [feature_path.parent.resolve() / self.relative_media] if self.relative_media else []
        return [*(Path(os.path.normpath(path)) for path in relative_paths), Path(self.media)]

    def find_source(self, feature_path: Path) -> Path | None:
        """Return the first recorded location of the source file that exists."""
        existing_paths = [path for path in self.list_source_paths(feature_path) if path.is_file()]
        if len(existing_paths) == 2 and os.path.samefile(*existing_paths):
            return existing_paths[1]  # As the user spelled it, with symbolic links unresolved.
        return next(iter(existing_paths), None)

    def to_video(self, feature_path: Path) -> Video:
        return Video(
            self.name,
            (feature_path,),
            self.length,
            self.width,
            Clock(self.rate),
            self.duration,
            media=self.find_source(feature_path),
            group_widths=self.group_widths,
        )

    def matches_source(self, source: Path, source_hash: str) -> bool:
        """Return whether `source`, whose `hash_source` is `source_hash`, is known to have been extracted."""
        if self.media_hash:
            return source_hash == self.media_hash
        original = Path(self.media)
        return self._matches_legacy_stamp(source) or (
            original.is_file() and self._matches_legacy_stamp(original) and hash_file(original) == source_hash
        )

    def _matches_legacy_stamp(self, source: Path) -> bool:
        """Release 0.1 hashed the video extractor's settings, the size, the mtime and the middle 64 KiB."""
        version, size, digest = map(self.extractor.get, ("version", "size", "digest"))
        status = source.stat()
        prefix = repr(((version, float(self.rate), size, digest), status.st_size, status.st_mtime_ns))
        with source.open("rb") as file:
            file.seek(status.st_size // 2)
            return self.stamp == hashlib.sha256(prefix.encode() + file.read(1 << 16)).hexdigest()


def get_feature_path(cache_directory: Path, name: str) -> Path:
    """Return a non-hidden path below `cache_directory` for `name`. A sanitized name gets a hash suffix."""
    parts = [
        re.sub(r'^\.|^$|[\x00-\x1f<>:"\\|?*]', "_", part).encode()[:MAX_NAME_BYTES].decode(errors="ignore")
        for part in name.split("/")
    ]
    sanitized_name = "/".join(parts)
    if sanitized_name != name:
        sanitized_name += "-" + hashlib.sha256(name.encode()).hexdigest()[:12]
    return cache_directory / f"{sanitized_name}.npy"


def get_metadata_path(feature_path: Path) -> Path:
    return feature_path.with_name(f"{feature_path.name}.json")


def get_relative_source(source: Path, feature_path: Path) -> str | None:
    """Return the value of `FeatureMetadata.relative_media`, which is None across Windows drives."""
    source, directory = source.parent.resolve() / source.name, feature_path.parent.resolve()
    return source.relative_to(directory, walk_up=True).as_posix() if source.drive == directory.drive else None


def read_feature_metadata(feature_path: Path) -> FeatureMetadata | None:
    """Return the metadata of `feature_path`, if it has any, validated against the array if that exists."""
    metadata_path = get_metadata_path(feature_path)
    if not metadata_path.is_file():
        return None
    try:
        fields = msgspec.json.decode(metadata_path.read_bytes(), type=dict)
        if fields.get("format", FORMAT_VERSION) != FORMAT_VERSION:
            raise InputError(
                f"{metadata_path}: has format {fields['format']}, "
                f"but this release reads only format {FORMAT_VERSION}"
            )
        metadata = msgspec.convert(fields, FeatureMetadata)
        expected_shape = (metadata.length, metadata.width)
        shape = (
            np.lib.format.open_memmap(feature_path, "r").shape if feature_path.exists() else expected_shape
        )
        if shape != expected_shape:
            raise ValueError(f"shape {shape}, but {metadata_path.name} declares {expected_shape}")
        if (widths := metadata.group_widths) and (min(widths) < 1 or sum(widths) != metadata.width):
            raise ValueError(
                f"group_widths={widths} in {metadata_path.name} must be positive and sum to width"
            )
        if not (metadata.rate > 0 and metadata.duration > 0):
            raise ValueError(f"rate and duration in {metadata_path.name} must be positive")
    except (msgspec.DecodeError, ValueError) as error:
        raise InputError(
            f"{feature_path}: damaged features ({error}); delete it and its metadata, and extract again"
        ) from error
    return metadata


def is_stale(feature_path: Path, source: Path) -> bool:
    """Return whether `feature_path` was extracted from other content than `source` has now.

    A plain array is never stale. Metadata of release 0.1 has no content hash, so it is stale if the mtime of
    `source` has changed and the original file is not there to compare.
    """
    metadata = read_feature_metadata(feature_path)
    if metadata is None:
        return False
    has_kind = "kind" in metadata.extractor
    source_hash = restore_extractor(metadata.extractor).hash_source(source) if has_kind else hash_file(source)
    return not metadata.matches_source(source, source_hash)


class FeatureWriter:
    """Appends rows to a hidden file, from which an interrupted extraction with the same `stamp` resumes.

    The file contains the stamp, the row width in `_WIDTH_BYTES` bytes, and the rows.
    """

    _WIDTH_BYTES = 4

    def __init__(self, feature_path: Path, stamp: str) -> None:
        self.feature_path, self.stamp = feature_path, stamp.encode()
        self.rows_path = feature_path.with_name(f".{feature_path.stem}.rows")
        self.header_size = len(self.stamp) + self._WIDTH_BYTES
        self.row_count = self.width = 0
        if self.rows_path.is_file():
            with self.rows_path.open("rb+") as file:
                header = file.read(self.header_size)
                if len(header) == self.header_size and header.startswith(self.stamp):
                    self.width = int.from_bytes(header[len(self.stamp) :])
                    row_size = max(self.width, 1) * FEATURE_DTYPE.itemsize
                    self.row_count = (file.seek(0, os.SEEK_END) - self.header_size) // row_size
                    file.truncate(self.header_size + self.row_count * row_size)  # Drop an incomplete row.

    def append_rows(self, features: Float[np.ndarray, "snippet feature"]) -> None:
        if not self.row_count:
            self.width = features.shape[1]
            self.rows_path.parent.mkdir(parents=True, exist_ok=True)
            self.rows_path.write_bytes(self.stamp + self.width.to_bytes(self._WIDTH_BYTES))
        with self.rows_path.open("ab") as file:
            file.write(features.astype(FEATURE_DTYPE).tobytes())
        self.row_count += len(features)

    def commit_files(self, metadata: FeatureMetadata) -> FeatureMetadata:
        """Write the array and its metadata, and return `metadata` with its `features_hash`."""
        header = {"descr": FEATURE_DTYPE.str, "fortran_order": False, "shape": (self.row_count, self.width)}
        with replace_file_atomically(self.feature_path) as temporary_path:
            with temporary_path.open("wb") as array_file, self.rows_path.open("rb") as rows_file:
                np.lib.format.write_array_header_1_0(array_file, header)
                rows_file.seek(self.header_size)
                shutil.copyfileobj(rows_file, array_file)
            metadata = replace(metadata, features_hash=hash_file(temporary_path))
            self.feature_path.unlink(missing_ok=True)
            write_json(get_metadata_path(self.feature_path), metadata)
        self.rows_path.unlink()
        return metadata
