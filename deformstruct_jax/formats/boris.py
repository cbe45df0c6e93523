"""BORIS: its exports are tables with a time offset and playlists, and it imports a workbook of events."""

import io
import re
from collections import defaultdict
from collections.abc import Mapping
from itertools import pairwise
from pathlib import Path

from deformstruct_jax.core.annotations import AnnotationRow, Playlist
from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.subjects import split_class_name
from deformstruct_jax.core.types import Segment
from deformstruct_jax.formats.columns import Column
from deformstruct_jax.formats.registry import FileFormat, ReadContext, make_per_video_writer, register_format
from deformstruct_jax.formats.table_times import Layout
from deformstruct_jax.formats.tables import Table
from deformstruct_jax.formats.times import is_time, parse_time

_BEHAVIOR_TYPES = {"POINT", "STATE", "START", "STOP"}
_MISSING_MEDIA = ("NA", "Not found")
_FIRST_PLAYER = re.compile(r"player #1\s*:?\s*([^|]*)", re.IGNORECASE)
_OBSERVATION_HEADERS = ("observation id", "source", "media duration s", "total length")


def restore_time_header(table: Table) -> list[str]:
    """Return the headers. BORIS omits that of the event times if an independent variable is named `Time`."""
    headers, cells = table.headers, table.rows[0][1]
    if "Behavior type" in headers:
        index = headers.index("Behavior type") + 1
        is_shifted = headers[index : index + 1] == ["Media file name"] and any(
            map(is_time, cells[index : index + 1])
        )
        if is_shifted and "Time" in headers[:index]:
            headers.insert(index, "Time")
    return headers


def _index_columns(columns: list[Column]) -> dict[str, Column]:
    """Of equal headers the last one counts, since independent variables precede the event's columns."""
    return {" ".join(column.words): column for column in columns}


def get_layout(columns: list[Column]) -> Layout:
    """Return the layout of a BORIS export, or an empty one for any other table."""
    by_header = _index_columns(columns)

    def find_column(*headers: str) -> Column | None:
        return next((by_header[header] for header in headers if header in by_header), None)

    video, status = (
        find_column("media file name", "media file path", "media file"),
        find_column("behavior type", "status"),
    )
    has_types = bool(status and _BEHAVIOR_TYPES.intersection(map(str.upper, set(status.cells))))
    is_export: object = has_types or find_column("observation id", "media duration s")
    if video and not status:  # Other sheets are headed "Media file" too.
        is_export = (
            is_export or video.words != ["media", "file"] or find_column("source", "fps", "time offset s")
        )
    elif not video and any(column.role == "video" for column in columns):
        is_export = "source" in by_header and _FIRST_PLAYER.match(by_header["source"].cells[0])
    if not is_export or "behavior" not in by_header:
        return {}
    layout = {"video": video, "label": by_header["behavior"], "status": status if has_types else None}
    layout["subject"] = find_column("subject")
    if {"start s", "stop s"} <= by_header.keys():
        layout |= {"start": by_header["start s"], "end": by_header["stop s"]}
    elif has_types or not any(column.role == "end" for column in columns):
        layout["time"] = find_column("time")
    return {role: column for role, column in layout.items() if column}


def resolve_videos(
    table: Table,
    columns: list[Column],
    layout: Layout,
    rows: Mapping[int, AnnotationRow],
    context: ReadContext,
) -> dict[int, AnnotationRow]:
    """Assign each row its video or playlist, and subtract its observation's time offset."""
    if rows and not layout.keys() & {"status", "end"}:
        context.diagnostics.add_warning(
            "exports without a behavior type",
            f"{table.source} has no Behavior type or Status column, so each row counts as a point,"
            " even the START and STOP of a state",
        )
    by_header = _index_columns(columns)
    key_columns = [by_header[header] for header in _OBSERVATION_HEADERS if header in by_header]
    observations: dict[tuple[str, ...], list[int]] = defaultdict(list)
    for index in rows:
        observations[tuple(column.cells[index] for column in key_columns)].append(index)
    resolved = {}
    for indices in observations.values():
        fields = {header: column.cells[indices[0]] for header, column in by_header.items()}
        offsets = [
            fields.get("time offset s", ""),
            fields.get("time offset", ""),
            *_get_preamble_values(table, "time offset (s)"),
        ]
        offset = next((parse_time(text) for text in offsets if is_time(text)), 0.0)
        times_by_video: dict[str, list[float]] = defaultdict(list)
        for row in sorted((rows[index] for index in indices), key=lambda row: row.start):
            if "video" in layout and row.video not in _MISSING_MEDIA:
                times_by_video[row.video].append(row.start - offset)
        playlist = _find_playlist(table, fields, times_by_video, context)
        only_video = playlist.videos[0] if playlist and len(playlist.videos) == 1 else None
        for index in indices:
            row = rows[index]
            if offset:
                row = row._replace(start=round(row.start - offset, 9), end=round(row.end - offset, 9))
            resolved[index] = (
                row._replace(video=only_video) if only_video else row._replace(playlist=playlist)
            )
    return resolved


def _get_preamble_values(table: Table, key: str) -> list[str]:
    """Return the values that the old tabular export lists for `key` above its header."""
    return [cells[1] for _, cells in table.preamble if len(cells) > 1 and cells[0].casefold() == key]


def _find_playlist(
    table: Table, fields: Mapping[str, str], times_by_video: Mapping[str, list[float]], context: ReadContext
) -> Playlist | None:
    """Return the first player's videos, or None if each row's time counts from the start of its own video.

    `fields` holds the cells of one row of the observation, by header.
    """
    duration_texts = fields.get("media duration s", "").partition("|")[0].split(";")
    durations = tuple(map(parse_time, duration_texts)) if all(map(is_time, duration_texts)) else ()
    player = next(filter(None, map(_FIRST_PLAYER.match, [fields.get("source", ""), *times_by_video])), None)
    listed = (
        [*filter(None, map(str.strip, player[1].split(";")))]
        if player
        else _get_preamble_values(table, "player #1")
    )
    if listed:
        return Playlist(tuple(listed), durations if len(durations) == len(listed) else ())
    if len(durations) > 1:
        return Playlist(_name_videos_by_time(table, times_by_video, durations), durations)
    if len(times_by_video) <= 1:
        names = [
            *times_by_video,
            fields.get("observation id"),
            *_get_preamble_values(table, "observation id"),
        ]
        return Playlist((next(filter(None, names), table.default_video),))
    start = 0.0
    for (video, times), (_, next_times) in pairwise(times_by_video.items()):
        start += context.get_duration(video) or 0.0
        if next_times[0] < max(times[-1], start - 0.5):
            return None  # The next video's events begin before this video ends, so times are not cumulative.
    return Playlist(tuple(times_by_video), is_inferred=True)


def _name_videos_by_time(
    table: Table, times_by_video: Mapping[str, list[float]], durations: tuple[float, ...]
) -> tuple[str, ...]:
    """Name each video of a playlist after the rows whose median time falls in it."""
    if not times_by_video:
        raise InputError(
            f"{table.source}: times are cumulative across {len(durations)} videos that the file does not"
            " name; export it again with the Source column"
        )
    videos, start = [], 0.0
    for number, duration in enumerate(durations, 1):
        names = (
            name
            for name, times in times_by_video.items()
            if 0 <= round(times[len(times) // 2] - start, 6) < duration
        )
        videos.append(next(names, f"video {number} of {table.default_video}"))
        start += duration
    return tuple(videos)


def _serialize_events(segments: list[Segment], _media_path: Path | None) -> bytes:
    """Each imported row toggles a state, so touching or overlapping segments of one class are merged."""
    import xlsxwriter

    states_by_label: dict[str, list[Segment]] = defaultdict(list)
    for segment in segments:
        states = states_by_label[segment.label]
        if states and segment.start <= (last := states[-1]).end:
            states[-1] = last._replace(end=max(last.end, segment.end), score=max(last.score, segment.score))
        else:
            states.append(segment)
    events = [
        (time, label, f"score {score:.3f}", status)
        for states in states_by_label.values()
        for start, end, label, score in states
        for time, status in ((start, "START"), (end, "STOP"))
    ]
    with xlsxwriter.Workbook(buffer := io.BytesIO(), {"in_memory": True}) as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_row(0, 0, ["time", "subject", "code", "modifier", "comment", "status"])
        for row_index, (time, label, comment, status) in enumerate(
            sorted(events, key=lambda event: event[0]), 1
        ):
            sheet.write_row(row_index, 0, [time, None, None, None, comment, status])
            for column_index, text in enumerate(split_class_name(label), 1):
                if text:
                    sheet.write_string(row_index, column_index, text)  # Never a formula or a link.
    return buffer.getvalue()


register_format(FileFormat("BORIS events", writer=make_per_video_writer(".xlsx", _serialize_events)))
