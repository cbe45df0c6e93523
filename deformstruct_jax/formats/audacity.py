"""Audacity label tracks: `start⇥end⇥label`, without a header or quoting. They are read as tables."""

from pathlib import Path

from deformstruct_jax.core.types import Segment
from deformstruct_jax.formats.registry import FileFormat, make_per_video_writer, register_format
from deformstruct_jax.formats.times import is_time


def is_label_track(text: str) -> bool:
    """Whether `text` starts like a label track, in which a quotation mark is part of the label."""
    return is_time(text[:40].partition("\t")[0])


def is_frequency_row(cells: list[str]) -> bool:
    """Whether `cells` are the frequency range of the preceding label, which follows a backslash."""
    return cells[0] == "\\"


def _serialize_labels(segments: list[Segment], _media_path: Path | None) -> bytes:
    return "".join(f"{start:.6f}\t{end:.6f}\t{label}\n" for start, end, label, _ in segments).encode()


register_format(
    FileFormat("Audacity labels", writer=make_per_video_writer(".txt", _serialize_labels, decimals=6))
)
