"""Finds and names video files."""

from collections.abc import Sequence
from pathlib import Path

from deformstruct_jax.core.discovery import name_files
from deformstruct_jax.core.names import VIDEO_SUFFIXES


def name_videos(paths: Sequence[Path]) -> dict[str, Path]:
    """Return the videos in `paths` (files or directories), keyed by their path from the common directory.

    A name omits the suffix, unless two videos differ only by it.
    """
    return name_files(paths, VIDEO_SUFFIXES)
