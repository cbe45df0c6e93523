"""Start-up maintenance of JAX's persistent compilation cache. File-system errors are ignored.

JAX writes each entry in place and never rewrites it, so an interrupted write would fail on every later read.
Its own limit, `jax_compilation_cache_max_size`, takes a lock for each read and scans all entries for each
write; one scan per process is cheaper.
"""

import os
import sys
import time
import zlib
from contextlib import suppress
from pathlib import Path

_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_MARKER_NAME = ".deformstruct-verified"
_TIMESTAMP_RESOLUTION_SECONDS = 2


def evict_entries(directory: Path, max_bytes: int) -> None:
    """Delete the least recently used entries until the others total at most `max_bytes`."""
    entries = _stat_entries(directory)
    total_bytes = sum(status.st_size for status in entries.values())
    for path in sorted(entries, key=lambda path: max(entries[path].st_atime, entries[path].st_mtime)):
        if total_bytes <= max_bytes:
            break
        with suppress(OSError):
            path.unlink()
        total_bytes -= entries[path].st_size


def delete_corrupt_entries(directory: Path) -> None:
    """Delete the entries that do not decompress. Only those changed since the previous call are read."""
    marker_path, start_time = directory / _MARKER_NAME, time.time() - _TIMESTAMP_RESOLUTION_SECONDS
    with suppress(OSError):
        verified_time = marker_path.stat().st_mtime if marker_path.exists() else 0
        for path, status in _stat_entries(directory).items():
            with suppress(OSError):
                if status.st_mtime >= verified_time and _is_corrupt(path.read_bytes()):
                    path.unlink()
        marker_path.touch()
        os.utime(marker_path, (start_time, start_time))


def _stat_entries(directory: Path) -> dict[Path, os.stat_result]:
    entries = {}
    for path in directory.glob("*-cache"):
        with suppress(OSError):
            entries[path] = path.stat()
    return entries


def _is_corrupt(content: bytes) -> bool:
    """JAX compresses with Zstandard where it is available, and otherwise with zlib."""
    if not content.startswith(_ZSTD_MAGIC):
        try:
            zlib.decompress(content)
        except zlib.error:
            return True
    elif sys.version_info >= (3, 14):
        from compression import zstd

        try:
            zstd.decompress(content)
        except zstd.ZstdError:
            return True
    return False
