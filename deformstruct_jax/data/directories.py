"""A dataset directory: its recordings, and their subsets, durations and frame rates."""

import math
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeGuard

import numpy as np
from jaxtyping import Float

from deformstruct_jax.core.diagnostics import Diagnostics, format_names, quote_text
from deformstruct_jax.core.discovery import make_absolute
from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.names import NameIndex, get_stem, match_video_names
from deformstruct_jax.core.options import DataOptions
from deformstruct_jax.core.text import normalize_text, read_text
from deformstruct_jax.data.media import get_extractor_type, select_media
from deformstruct_jax.data.recordings import RecordingSource, scan_recordings
from deformstruct_jax.features.extractors import SourceMetadata, add_stored_options
from deformstruct_jax.formats import activitynet

TRUTH_FILES = ("gt_full.json", "gt.json", "truth.json")
FPS_FILE = "fps_dict.json"
POINT_FILES = ("point_labels/point_gaussian.csv", "point_gaussian/point_labels.csv")
SPLITS = ("train", "test")


class DatasetDirectory:
    """The recordings of a directory and their timing, looked up by any spelling of their names."""

    def __init__(
        self,
        path: Path,
        sources: Sequence[RecordingSource],
        truth: str | Path | None = None,
        options: DataOptions | None = None,
    ) -> None:
        """`truth` replaces the directory's own truth file. `options` gives `source` and `sample_rate`."""
        self.path = path
        stored = next((source.metadata.extractor for source in sources if source.metadata), None)
        self.options = add_stored_options(options or DataOptions(), stored)
        self.sources = {source.name: source for source in sources}
        self.paths = {source.name: _get_lookup_path(source) for source in sources}
        self.index = NameIndex(self.paths)
        self.default_truth_file = find_first_file(path, TRUTH_FILES)
        self.truth_file = resolve_source_path(truth, path) if truth else self.default_truth_file
        self.fps_file = find_first_file(path, [FPS_FILE])
        self.entries = activitynet.read_database(self.truth_file) if is_json(self.truth_file) else {}
        """The entries of a JSON truth file, keyed as in that file."""
        frame_rates = _read_frame_rates(self.fps_file) if self.fps_file else {}
        keys = [*self.entries, *frame_rates]
        self.names = {key: key for key in keys} | match_video_names(keys, self.paths)
        """The recording that each key of those files refers to, or the key itself."""
        self.durations = {
            self.names[key]: item.duration for key, item in self.entries.items() if item.duration
        }
        self._fps = {self.names[key]: item.fps for key, item in self.entries.items() if item.fps}
        self._fps |= {self.names[key]: fps for key, fps in frame_rates.items()}
        self._key_index = NameIndex({key: key for key in keys})
        self._probes: dict[str, SourceMetadata] = {}
        self._frame_times: dict[str, Float[np.ndarray, " frame"] | None] = {}

    def resolve_name(self, query: str) -> str:
        """Return the recording that `query` refers to, else its key in the truth file, else `query`."""
        return self.index.find(query) or self._key_index.find(query) or query

    def is_described(self, query: str) -> bool:
        """Return whether the truth file or the frame rate file mentions `query`."""
        return bool(self._key_index.find_candidates(query))

    def probe_media(self, name: str) -> SourceMetadata:
        """Return the timing of the media file of recording `name`, or raise `InputError`."""
        if name not in self._probes:
            media = self._get_media(name)
            if media is None:
                raise InputError(f"{quote_text(name)} has no media file in {self.path}")
            extractor_type = get_extractor_type([media], self.options)
            self._probes[name] = extractor_type.probe_source(media, self.options.sample_rate)
        return self._probes[name]

    def get_duration(self, query: str) -> float | None:
        """Return the duration of a recording in seconds, if it is known."""
        name = self.resolve_name(query)
        if source := self.sources.get(name):
            if source.files and source.metadata:
                return source.metadata.duration
            if not source.files:
                with suppress(InputError):
                    return self.probe_media(name).duration
        return self.durations.get(name)

    def get_fps(self, query: str) -> float | None:
        """Return the frame rate of a recording, if it is known."""
        name = self.resolve_name(query)
        with suppress(InputError):
            return self.probe_media(name).fps or self._fps.get(name)
        return self._fps.get(name)

    def get_frame_times(self, query: str) -> Float[np.ndarray, " frame"] | None:
        """Return the timestamps of a recording's stored frames, if its media file is available."""
        name = self.resolve_name(query)
        if name not in self._frame_times:
            self._frame_times[name] = None
            if media := self._get_media(name):
                with suppress(InputError):
                    self._frame_times[name] = get_extractor_type([media], self.options).read_frame_times(
                        media
                    )
        return self._frame_times[name]

    def _get_media(self, name: str) -> Path | None:
        source = self.sources.get(name)
        return source.find_media() if source else None


def scan_directory(
    path: Path, truth: str | Path | None, diagnostics: Diagnostics, options: DataOptions | None = None
) -> DatasetDirectory:
    """Find the recordings below `path` and read the files that describe them."""
    if not path.is_dir():
        raise InputError(f"{path} is not a directory" if path.exists() else f"{path}: no such directory")
    return DatasetDirectory(path, scan_recordings([path], diagnostics, options), truth, options)


def infer_directory(parent: Path) -> DatasetDirectory:
    """Return the dataset directory of an annotation file in `parent`, without searching recursively.

    The user did not name these files, so unreadable ones are ignored.
    """
    parents = (parent, parent.parent)
    path = next((item for item in parents if find_first_file(item, (*TRUTH_FILES, FPS_FILE))), parents[0])
    with suppress(InputError, OSError):
        files = [file for file in path.iterdir() if file.is_file()]
        media = select_media(files, [], DataOptions(), Diagnostics())
        return DatasetDirectory(path, scan_recordings(media, Diagnostics()))
    return DatasetDirectory(Path(os.devnull), [])


def is_json(path: Path | None) -> TypeGuard[Path]:
    return path is not None and path.suffix.lower() == ".json"


def find_first_file(directory: Path, names: Iterable[str]) -> Path | None:
    """Return the first of `names` that is a file in `directory`."""
    return next((directory / name for name in names if (directory / name).is_file()), None)


def resolve_source_path(source: str | Path, directory: Path) -> Path:
    """Return `source` if it exists, else the first existing path of that name in the dataset `directory`."""
    candidates = (Path(source).expanduser(), directory / "point_labels" / source, directory / source)
    return next((path for path in candidates if path.exists()), candidates[0])


def find_split_file(directory: Path, split: str) -> Path | None:
    return find_first_file(directory, [f"split_{split}.txt"])


def read_split(directory: Path, split: str) -> list[str]:
    """Return the distinct names in the file `split_{split}.txt`, which has one name per line."""
    path = directory / f"split_{split}.txt"
    lines = (normalize_text(line).rstrip(",;\t").strip('"').strip() for line in read_text(path).splitlines())
    names = list(dict.fromkeys(filter(None, lines)))
    if not names:
        other_splits = [other for other in SPLITS if other != split and find_split_file(directory, other)]
        raise InputError(
            f"{path} lists no video, so the subset {split!r} is empty;"
            f" the other subsets are {format_names(other_splits)}"
        )
    return names


def _get_lookup_path(source: RecordingSource) -> str:
    """Return the path that names in annotation files are matched against. It has no stream suffix."""
    return make_absolute(source.media or source.path.parent / get_stem(source.name)).as_posix()


def _read_frame_rates(path: Path) -> dict[str, float]:
    frame_rates = activitynet.read_json(path, dict[str, float])
    for name, fps in frame_rates.items():
        if not 0 < fps < math.inf:
            raise InputError(f"{path}: the fps of {quote_text(name)} must be positive, not {fps}")
    return frame_rates
