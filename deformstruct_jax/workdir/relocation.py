"""Paths that stay valid when a project, or only its work directory, is moved."""

import os
from collections.abc import Iterable
from pathlib import Path

from deformstruct_jax.core.discovery import make_absolute


def make_relative(path: Path, directory: Path) -> str:
    """Return the POSIX path to `path` from the resolved `directory`; absolute if on another Windows drive.

    A symbolic link is kept unless resolving it needs fewer `..` components, because it moves with a project.
    """
    resolved_path, literal_path = path.resolve(), make_absolute(path)
    candidates = [literal_path, resolved_path] if literal_path.resolve() == resolved_path else [resolved_path]
    relative_paths = [
        candidate.relative_to(directory, walk_up=True)
        for candidate in candidates
        if candidate.anchor == directory.anchor
    ]
    return min(relative_paths, key=lambda path: path.parts.count(".."), default=resolved_path).as_posix()


def join_path(directory: Path, path: str) -> Path:
    """Invert `make_relative`."""
    return Path(os.path.normpath(directory / path))


def find_moved_file(file: Path, directories: Iterable[Path], min_part_count: int = 1) -> Path | None:
    """Return the file, in the first of `directories` that has one, that matches the longest suffix of `file`.

    The suffix has at least `min_part_count` components.
    """
    candidates = (
        directory.joinpath(*file.parts[start:])
        for directory in directories
        for start in range(1, len(file.parts) - min_part_count + 1)
    )
    return next(filter(os.path.isfile, candidates), None)
