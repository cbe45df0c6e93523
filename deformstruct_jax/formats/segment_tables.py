"""The table of segments: `video,start,end,label,score`, then any subject and parts."""

import csv
import io
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from deformstruct_jax.core.text import escape_formula
from deformstruct_jax.core.types import Timelines, get_parts
from deformstruct_jax.formats.subjects import has_subjects
from deformstruct_jax.formats.times import format_seconds


def list_segment_records(timelines: Timelines) -> tuple[list[str], list[list[Any]]]:
    """Return the headers, and a record for each segment, by video and start. An absent part is None."""
    has_subject_column = has_subjects(timelines)
    part_count = max((len(get_parts(item)) for items in timelines.values() for item in items), default=0)
    headers = ["video", "start", "end", "label", "score", *["subject"] * has_subject_column]
    headers += [f"part_{number}" for number in range(1, part_count + 1)]
    records = []
    for name, segments in timelines.items():
        for segment in sorted(segments):
            record = [name, segment.start, segment.end, segment.action, segment.score]
            record += [*[segment.subject] * has_subject_column, *get_parts(segment)]
            records.append(record + [None] * (len(headers) - len(record)))
    return headers, records


def serialize_csv(timelines: Timelines, _media: Mapping[str, Path | None]) -> bytes:
    headers, records = list_segment_records(timelines)
    formatters: dict[str, Callable[[Any], str]] = {
        **dict.fromkeys(["video", "label", "subject"], escape_formula),
        **dict.fromkeys(["start", "end"], format_seconds),
        "score": "{:.6g}".format,
    }
    column_formatters = [formatters.get(header, "{:.3f}".format) for header in headers]
    writer = csv.writer(text := io.StringIO())
    writer.writerow(headers)
    for record in records:
        cells = zip(record, column_formatters, strict=True)
        writer.writerow("" if value is None else format_value(value) for value, format_value in cells)
    return text.getvalue().encode()
