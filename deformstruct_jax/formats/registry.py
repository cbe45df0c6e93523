"""The registry of file formats. Each module of this package that defines a format calls `register_format`."""

import importlib
import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Literal

from deformstruct_jax.core.annotations import AnnotationRow
from deformstruct_jax.core.diagnostics import Diagnostics
from deformstruct_jax.core.options import DataOptions
from deformstruct_jax.core.text import normalize_label
from deformstruct_jax.core.types import Segment, Timelines

type Content = Literal["points", "truth", "results", "spans"]
"""What the caller reads: training points, true intervals, scored detections or unlabelled coded spans."""

type VideoLookup = Callable[[str], float | None]
"""Maps a video name, as a file spells it, to a duration or frame rate, or to None if that is unknown."""


@dataclass(frozen=True)
class ReadContext:
    """The inputs of a reader other than the file path."""

    options: DataOptions
    diagnostics: Diagnostics
    content: Content
    get_duration: VideoLookup
    get_fps: VideoLookup
    default_video: str = ""
    """The video of rows that name none: the file's relative path without its suffix."""


@dataclass(frozen=True)
class Writer:
    """Converts segments to the bytes of one file. It does no I/O."""

    suffix: str
    serialize: Callable[[Timelines, Mapping[str, Path | None]], bytes]
    """Takes the segments and the media file of each video."""
    is_per_video: bool = False
    """If True, a file holds one video, and `serialize` must receive exactly one."""


@dataclass(frozen=True)
class FileFormat:
    """A named format with readers, a writer, or both."""

    name: str
    readers: Mapping[str, Callable[[Path, ReadContext], list[AnnotationRow]]] = field(default_factory=dict)
    """By lower-case suffix."""
    writer: Writer | None = None


_FORMATS: dict[str, FileFormat] = {}


def register_format(file_format: FileFormat) -> None:
    """Add `file_format`. Raise ValueError if its name, a reader suffix or its writer suffix is taken."""
    for other in _FORMATS.values():
        if conflicts := _list_keys(file_format) & _list_keys(other):
            raise ValueError(f"format {file_format.name!r}: {other.name!r} already has the {min(conflicts)}")
    _FORMATS[file_format.name] = file_format


def _list_keys(file_format: FileFormat) -> set[str]:
    writer_keys = [f"writer for {file_format.writer.suffix}"] if file_format.writer else []
    return {
        f"name {file_format.name}",
        *(f"reader for {suffix}" for suffix in file_format.readers),
        *writer_keys,
    }


def list_formats() -> list[FileFormat]:
    """Return every format, sorted by name."""
    _import_format_modules()
    return sorted(_FORMATS.values(), key=lambda file_format: file_format.name.casefold())


def get_writers() -> dict[str, tuple[str, Writer]]:
    """Return the format name and the writer for each output suffix, sorted by suffix."""
    return dict(
        sorted((item.writer.suffix, (item.name, item.writer)) for item in list_formats() if item.writer)
    )


@cache
def _import_format_modules() -> None:
    for module in pkgutil.iter_modules([str(Path(__file__).parent)]):
        importlib.import_module(f"{__package__}.{module.name}")


def make_per_video_writer(
    suffix: str, serialize: Callable[[list[Segment], Path | None], bytes], decimals: int = 3
) -> Writer:
    """Wrap `serialize(segments, media_path)`, which receives one video's sorted and quantized segments."""

    def serialize_video(timelines: Timelines, media: Mapping[str, Path | None]) -> bytes:
        ((name, segments),) = timelines.items()
        return serialize(sorted(_quantize_segment(item, decimals) for item in segments), media.get(name))

    return Writer(suffix, serialize_video, is_per_video=True)


def _quantize_segment(segment: Segment, decimals: int) -> Segment:
    """Annotation tools need rounded non-negative times, a positive length and a single-line label."""
    start = max(round(float(segment.start), decimals), 0.0)
    end = round(max(float(segment.end), start + 0.001), decimals)
    return Segment(start, end, normalize_label(segment.label), float(segment.score))
