"""Relative links from the report to the recordings that a browser can play."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from deformstruct_jax.core.errors import InputError
from deformstruct_jax.features.extractors import get_extractor_types
from deformstruct_jax.workdir.manifest import ManifestEntry
from deformstruct_jax.workdir.relocation import find_moved_file, make_relative


class MediaLink(NamedTuple):
    kind: str
    """The HTML element that plays it: video or audio."""
    url: str | None
    """None if the file was not found."""


def build_media_links(
    videos: Sequence[ManifestEntry], report_directory: Path, data_directory: Path | None
) -> dict[str, MediaLink]:
    """Return a link for each video or audio recording, by name. `data_directory` is searched first."""
    if data_directory and not data_directory.is_dir():
        raise InputError(f"{data_directory}: not a directory; pass the directory of the recordings")
    kind_by_suffix = {
        suffix: extractor_type.kind
        for extractor_type in get_extractor_types().values()
        if extractor_type.kind in ("video", "audio")
        for suffix in extractor_type.suffixes
    }
    links, report_directory = {}, report_directory.resolve()
    for video in videos:
        if video.media and (kind := kind_by_suffix.get((path := Path(video.media)).suffix.lower())):
            path = (data_directory and find_moved_file(path, [data_directory])) or path
            links[video.name] = MediaLink(
                kind, _make_url(path, report_directory) if os.path.isfile(path) else None
            )
    return links


def _make_url(path: Path, directory: Path) -> str:
    relative_path = make_relative(path, directory)
    # No relative path exists between two Windows drives.
    return Path(relative_path).as_uri() if os.path.isabs(relative_path) else quote(os.fsencode(relative_path))
