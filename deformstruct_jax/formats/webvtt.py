"""WebVTT subtitles, which video players show over the recording. Write only."""

import html
from pathlib import Path

from deformstruct_jax.core.types import Segment
from deformstruct_jax.formats.registry import FileFormat, make_per_video_writer, register_format


def _serialize_cues(segments: list[Segment], _media_path: Path | None) -> bytes:
    cues = [
        f"{_format_timestamp(start)} --> {_format_timestamp(end)}\n{html.escape(label, quote=False)}\n"
        for start, end, label, _ in segments
    ]
    return "\n".join(["WEBVTT\n", *cues]).encode()


def _format_timestamp(seconds: float) -> str:
    minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"


register_format(FileFormat("WebVTT subtitles", writer=make_per_video_writer(".vtt", _serialize_cues)))
