"""The recordings of the data directory. A request names a recording, and never a path."""

import os
import secrets
from pathlib import Path
from typing import Any

from pathvalidate import is_valid_filename

from deformstruct_jax.app.displays import read_feature_display, serialize_display
from deformstruct_jax.app.proxies import is_playable_video
from deformstruct_jax.core.diagnostics import Diagnostics, quote_text
from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.options import DataOptions
from deformstruct_jax.data.directories import scan_directory
from deformstruct_jax.data.recordings import RecordingSource
from deformstruct_jax.data.splits import split_recordings
from deformstruct_jax.data.timing import open_features
from deformstruct_jax.features.arrays import FEATURE_SUFFIXES
from deformstruct_jax.features.display import read_display
from deformstruct_jax.features.extractors import find_extractor_type, get_source_suffixes

_DEFAULT_STEP_RATE = 100.0
"""Steps per second of the frame keys, in a recording without frames."""


class NotFoundError(InputError):
    """A request names something that does not exist."""


class Catalogue:
    def __init__(self, path: Path, options: DataOptions) -> None:
        """Scan the directory `path`. Media files are probed on first use."""
        diagnostics = Diagnostics()
        self.directory = directory = scan_directory(path, options.truth, diagnostics, options)
        split = split_recordings(directory, options.subsets, Diagnostics())
        self.training_names = set(split.train)
        feature_sources = [source for source in directory.sources.values() if source.files]
        self.feature_videos = open_features(feature_sources, split.train, directory, options, diagnostics)
        diagnostics.raise_errors()
        self.version = secrets.token_hex(8)

    def get_source(self, name: str) -> RecordingSource:
        if name not in self.directory.sources:
            raise NotFoundError(f"There is no recording named {quote_text(name)}.")
        return self.directory.sources[name]

    def get_media_path(self, name: str) -> Path:
        """Return the video or audio file of a recording."""
        media = self.get_source(name).find_media()
        if not media or self.get_kind(name) not in ("video", "audio") or not media.is_file():
            raise NotFoundError(f"{quote_text(name)} has no video or audio file.")
        return media

    def get_kind(self, name: str) -> str:
        """Return how the recording is displayed. A combined kind, such as `video+pose`, shows its video."""
        media = self.get_source(name).find_media()
        extractor_type = media and find_extractor_type(media, self.directory.options)
        return extractor_type.kind.partition("+")[0] if extractor_type else "features"

    def get_duration(self, name: str) -> float:
        video = self.feature_videos.get(self.get_source(name).name)
        return video.duration if video else self.directory.probe_media(name).duration

    def describe_recording(self, name: str) -> dict[str, Any]:
        """Return what the player needs. An unreadable recording has an `error`."""
        kind = self.get_kind(name)
        description = {"name": name, "kind": kind, "isTest": name not in self.training_names}
        try:
            fps = self.feature_videos[name].clock.rate if kind == "features" else self.directory.get_fps(name)
            return description | {
                "duration": self.get_duration(name),
                "fps": fps or _DEFAULT_STEP_RATE,
                "needsProxy": kind == "video" and not is_playable_video(self.get_media_path(name)),
            }
        except InputError as error:
            return description | {"duration": 1.0, "fps": 1.0, "error": str(error)}

    def read_display(self, name: str, start: float, end: float, bin_count: int) -> dict[str, Any]:
        if self.get_kind(name) == "features":
            return serialize_display(read_feature_display(self.feature_videos[name], start, end, bin_count))
        media = self.get_source(name).find_media()
        assert media
        return serialize_display(read_display(media, start, end, bin_count, self.directory.options))

    def get_upload_path(self, file_name: str) -> Path:
        """Return a free path for a new recording, in the deepest directory that contains all others."""
        if not is_valid_filename(file_name, platform="auto") or file_name.startswith("."):
            raise InputError(f"{quote_text(file_name)} is not a valid file name.")
        if Path(file_name).suffix.lower() not in {*get_source_suffixes(), *FEATURE_SUFFIXES}:
            raise InputError(f"{quote_text(file_name)} does not have the suffix of a recording.")
        parents = {source.path.parent for source in self.directory.sources.values()}
        path = Path(os.path.commonpath(parents), file_name)
        if os.path.lexists(path) or self.directory.index.find_candidates(file_name):
            raise InputError(f"A recording or file named {quote_text(file_name)} exists already.")
        return path
