"""File discovery, shared by every command that accepts directories."""

import os
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from pathlib import Path

import msgspec

from deformstruct_jax.core.errors import InputError

_WORKDIR_KEYS = {"config", "data", "version"}


def find_files(directory: Path, suffixes: Collection[str]) -> list[Path]:
    """Return the sorted files below `directory` with one of `suffixes`, following symbolic links.

    Hidden files, hidden directories and the lock files of office programs are skipped.
    """
    paths, visited = [], set()
    for parent, subdirectories, names in os.walk(directory, followlinks=True):
        if (real_path := os.path.realpath(parent)) in visited:
            subdirectories.clear()
            continue
        visited.add(real_path)
        subdirectories[:] = sorted(name for name in subdirectories if not name.startswith((".", "__MACOSX")))
        paths += [
            Path(parent, name)
            for name in names
            if os.path.splitext(name)[1].lower() in suffixes and not name.startswith((".", "~$"))
        ]
    return sorted(paths)


def expand_path(path: Path, suffixes: Collection[str]) -> list[Path]:
    """Return `path` if it is a file, else the files below it. Raise `InputError` if there are none."""
    if not path.exists():
        raise InputError(f"{path}: no such file or directory")
    if files := find_files(path, suffixes) if path.is_dir() else [path]:
        return files
    raise InputError(f"{path} contains no recordings ({' '.join(sorted(suffixes))})")


def make_absolute(path: Path) -> Path:
    """Return the absolute path without resolving symbolic links, so that a link keeps its own name."""
    return Path(os.path.abspath(path))


def find_common_directory(paths: Sequence[Path]) -> Path:
    """Return the deepest directory that equals or contains each of `paths`."""
    return Path(os.path.commonpath([make_absolute(path if path.is_dir() else path.parent) for path in paths]))


def name_files(paths: Sequence[Path], suffixes: Collection[str]) -> dict[str, Path]:
    """Expand `paths`, and key each file by its path relative to their common directory.

    A key has no suffix, unless two files differ only in theirs.
    """
    files = [make_absolute(file) for path in paths for file in expand_path(path, suffixes)]
    root = find_common_directory(paths)
    return name_relative_paths({file: file.relative_to(root) for file in files})


def name_relative_paths(relative_paths: Mapping[Path, Path]) -> dict[str, Path]:
    """Key each file of `relative_paths` by its value, without the suffix unless two differ only in theirs."""
    counts = Counter(name for path in relative_paths.values() for name in {path, path.with_suffix("")})
    return {
        (path if counts[path.with_suffix("")] > 1 else path.with_suffix("")).as_posix(): file
        for file, path in relative_paths.items()
    }


def exclude_workdirs(files: Sequence[Path], root: Path) -> list[Path]:
    """Return the `files` that are not in a work directory below `root`."""

    @cache
    def is_in_workdir(directory: Path) -> bool:
        is_below_root = len(directory.parts) > len(root.parts)
        return is_below_root and (_is_workdir(directory) or is_in_workdir(directory.parent))

    return [file for file in files if not is_in_workdir(file.parent)]


def _is_workdir(directory: Path) -> bool:
    try:
        fields = msgspec.json.decode((directory / "config.json").read_bytes(), type=dict[str, msgspec.Raw])
    except (OSError, ValueError, RecursionError):
        return False
    return fields.keys() >= _WORKDIR_KEYS
