"""The two JSON files of the ActivityNet format: a database of true segments, and results."""

import math
from collections.abc import Iterable, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import msgspec

from deformstruct_jax.core import limits
from deformstruct_jax.core.diagnostics import format_names, quote_text
from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.subjects import join_class_name
from deformstruct_jax.core.text import normalize_label, normalize_text, read_text
from deformstruct_jax.core.types import Segment, Timelines, get_parts
from deformstruct_jax.formats.kinds import parse_subject
from deformstruct_jax.formats.registry import FileFormat, Writer, register_format


class _Annotation(msgspec.Struct, gc=False):
    segment: tuple[float, float]
    label: str | int
    subject: Any = None
    """Ignored unless it is a string or an integer."""

    @property
    def class_name(self) -> str:
        return _get_class_name(self.subject if isinstance(self.subject, str | int) else "", self.label)


class _Detection(_Annotation, gc=False, kw_only=True):
    score: float


class DatabaseEntry(msgspec.Struct):
    """The metadata and true segments of one video."""

    subset: str | None = None
    duration: float | None = None
    fps: float | None = None
    annotations: list[_Annotation] | None = None
    split: Any = None
    """Another key for `subset`, if it holds a string."""

    def __post_init__(self) -> None:
        subset = self.subset or (self.split if isinstance(self.split, str) else None)
        self.subset = subset and normalize_text(subset)


class _Database(msgspec.Struct):
    database: dict[str, msgspec.Raw]


class _Results(msgspec.Struct):
    results: dict[str, msgspec.Raw]


def read_json[Schema](path: Path, schema: type[Schema]) -> Schema:
    return _decode_json(read_text(path, limits.JSON_BYTES), schema, str(path))


def read_database(path: Path) -> dict[str, DatabaseEntry]:
    entries = {}
    for name, raw in read_json(path, _Database).database.items():
        entries[normalize_text(name)] = entry = _decode_json(
            raw, DatabaseEntry, f"{path}, video {quote_text(name)}"
        )
        for key in ("duration", "fps"):
            if (value := getattr(entry, key)) is not None and not 0 < value < math.inf:
                raise InputError(f"{path}, video {quote_text(name)}: the {key} must be positive, not {value}")
    return entries


def get_true_segments(path: Path, entries: Mapping[str, DatabaseEntry]) -> Timelines:
    return {
        name: _validate_segments(
            path,
            name,
            [Segment(*item.segment, item.class_name) for item in entry.annotations or ()],
        )
        for name, entry in entries.items()
    }


def get_subset_members(path: Path, entries: Mapping[str, DatabaseEntry], subset: str) -> list[str]:
    members = [
        name for name, entry in entries.items() if (entry.subset or "").casefold() == subset.casefold()
    ]
    if not members:
        subset_names = format_names(list_subsets(entries.values()))
        raise InputError(
            f"{path} has no video in the subset {quote_text(subset)}; its subsets are {subset_names}"
        )
    return members


def list_subsets(entries: Iterable[DatabaseEntry]) -> list[str]:
    """Return one spelling of each subset name, compared without case."""
    return sorted({entry.subset.casefold(): entry.subset for entry in entries if entry.subset}.values())


def read_detections(path: Path) -> Timelines:
    timelines = {}
    for name, raw in read_json(path, _Results).results.items():
        detections = _decode_json(raw, list[_Detection], f"{path}, video {quote_text(name)}")
        segments = [Segment._make((*item.segment, item.class_name, item.score)) for item in detections]
        timelines[normalize_text(name)] = _validate_segments(path, name, segments)
    return timelines


def build_results_document(timelines: Timelines) -> dict[str, object]:
    results = {
        name: [
            {
                "label": segment.action,
                "score": float(segment.score),
                "segment": tuple(map(float, segment[:2])),
            }
            | ({"subject": subject} if (subject := segment.subject) else {})
            | ({"parts": parts} if (parts := get_parts(segment)) else {})
            for segment in segments
        ]
        for name, segments in timelines.items()
    }
    return {"version": "VERSION 1.3", "results": results, "external_data": {}}


@lru_cache(maxsize=4096)
def _get_class_name(subject: str | int, label: str | int) -> str:
    return join_class_name(parse_subject(str(subject)), normalize_label(str(label)))


def _decode_json[Schema](text: str | msgspec.Raw, schema: type[Schema], location: str) -> Schema:
    try:
        # Not strict, because LACP's files store times as strings.
        return msgspec.json.decode(text, type=schema, strict=False)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{location}: {error}") from None


def _validate_segments(path: Path, name: str, segments: list[Segment]) -> list[Segment]:
    for start, end, label, score in segments:
        if not label:
            raise InputError(
                f"{path}, video {quote_text(name)}: the segment at {start:g} s has an empty label"
            )
        if not (start <= end and math.isfinite(start + end + score)):
            raise InputError(
                f"{path}, video {quote_text(name)}: {quote_text(label)} has start={start}, end={end} and"
                f" score={score}; all three must be finite, and the end no earlier than the start"
            )
    return segments


def _serialize_results(timelines: Timelines, _media: Mapping[str, Path | None]) -> bytes:
    return msgspec.json.format(msgspec.json.encode(build_results_document(timelines)), indent=0) + b"\n"


register_format(FileFormat("ActivityNet results", writer=Writer(".json", _serialize_results)))
