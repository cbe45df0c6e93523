"""Tables whose rows are not actions: start and stop events, and one row for each frame."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from itertools import groupby

import numpy as np
from jaxtyping import Float

from deformstruct_jax.core.annotations import AnnotationRow
from deformstruct_jax.core.diagnostics import Diagnostics, quote_text
from deformstruct_jax.formats.columns import Column, split_words
from deformstruct_jax.formats.times import MISSING_VALUES

_SWITCH_STATUSES = {
    **dict.fromkeys(["on", "1", "true", "down", "press", "pressed"], "START"),
    **dict.fromkeys(["off", "0", "false", "up", "release", "released"], "STOP"),
}
"""Values that also have other meanings. They are statuses only where they alternate."""
_STATUSES = {
    **dict.fromkeys(["start", "starts", "started", "begin", "begins", "onset"], "START"),
    **dict.fromkeys(["stop", "stops", "stopped", "end", "ends", "ended", "offset", "finish"], "STOP"),
    **dict.fromkeys(["point", "instant", ""], "POINT"),
    **_SWITCH_STATUSES,
}
_STATUS_HEADER_WORDS = {"status", "state", "type", "event", "edge", "transition", "key", "start", "on"}
_EDGE = r"(?P<status>start|begin|onset|stop|end|offset)"
_STATUS_LABELS = (
    re.compile(rf"(?P<label>.+?)(?:[ _:(-]+|(?-i:(?<=[a-z])(?=[A-Z]))){_EDGE}\)?", re.IGNORECASE),
    re.compile(rf"{_EDGE}(?:[ _:-]+|(?-i:(?=[A-Z][a-z])))(?:of )?(?P<label>.+)", re.IGNORECASE),
)
_MARKER_NAMES = {"trial", "session", "test", "experiment", "observation", "recording", "video", "coding"}
"""Their starts and ends delimit the coded span, and are not an action."""
_PAIRING_HEADER = re.compile(
    r"modifier|source$|(subject|animal|individual|actor|participant|person|mouse|rat|fish|bird|track"
    r"|observation|observer|annotator|coder|rater)( id| name)?$"
)
_MAX_FRAME_PERIOD, _MAX_SAMPLE_PERIOD = 0.105, 0.255
"""In seconds. Rows are samples if most, or for the second period nearly all, are this closely spaced."""


def parse_status(text: str) -> str | None:
    """Return START, STOP or POINT for cells such as `STOP` and `State start`, and None for other text."""
    words = [] if text.casefold() in MISSING_VALUES else split_words(text)
    return _STATUSES.get(" ".join(word for word in words if word not in ("state", "event")))


def is_status_column(column: Column, label_columns: Sequence[Column]) -> bool:
    """Whether `column` marks the starts and stops of the actions that `label_columns` name."""
    if column.role not in ("", "label", "kind") or len(values := set(map(str.casefold, column.cells))) > 20:
        return False
    statuses = list(map(cache(parse_status), column.cells))
    has_status_header = not _STATUS_HEADER_WORDS.isdisjoint(column.words)
    is_switch = not values.isdisjoint(_SWITCH_STATUSES) and values.isdisjoint(["start", "stop"])
    label_columns = [other for other in label_columns if other is not column]
    if is_switch and values.isdisjoint(["on", "off"]):  # Such values are also classes, or their codes.
        is_numeric = not values.isdisjoint(["0", "1"])
        has_status_header &= bool(label_columns) and not (is_numeric and "state" not in column.words)
    if has_status_header and not is_switch and column.words != ["event"]:
        if set(statuses) == {"POINT"} and not values <= MISSING_VALUES:
            return not {"type", "status"}.isdisjoint(column.words)
        return not {"START", "STOP"}.isdisjoint(statuses) and 2 * statuses.count(None) < len(statuses)
    if None in statuses or (is_switch and not has_status_header):
        return False
    # Otherwise the cells must confirm it: for one action, a start precedes a stop.
    sequences: dict[tuple[str, ...], list[str | None]] = defaultdict(list)
    for status, *labels in zip(statuses, *(c.cells for c in label_columns), strict=True):
        if status != "POINT":
            sequences[tuple(labels)].append(status)
    if is_switch:
        return all(map(_is_alternating, sequences.values())) and "STOP" in statuses
    return any({"START", "STOP"} <= set(items) for items in sequences.values())


def _is_alternating(statuses: Sequence[str | None]) -> bool:
    return set(statuses[::2]) == {"START"} and set(statuses[1::2]) <= {"STOP"}


def split_status_labels(labels: Iterable[str]) -> dict[str, tuple[str, str]]:
    """Map labels such as `groom start` and `stop groom` to a class and a status, if the class has both."""
    parts = {}
    for label in set(labels):
        match = next(filter(None, (pattern.fullmatch(label) for pattern in _STATUS_LABELS)), None)
        if match and match["label"].casefold() not in _MARKER_NAMES:
            parts[label] = match["label"], match["status"]
    statuses = {(name.casefold(), parse_status(status)) for name, status in parts.values()}
    return {
        label: (name, status)
        for label, (name, status) in parts.items()
        if {(name.casefold(), "START"), (name.casefold(), "STOP")} <= statuses
    }


def pair_events(
    rows: Mapping[int, AnnotationRow],
    statuses: Mapping[int, str],
    columns: list[Column],
    diagnostics: Diagnostics,
) -> list[AnnotationRow]:
    """Join each start with the next stop of the same video, label, subject and modifiers.

    The keys of `rows` and `statuses` are indices into the cells of `columns`.
    """
    key_columns = [column for column in columns if _PAIRING_HEADER.match(" ".join(column.words))]
    paired, get_status = [], cache(parse_status)
    states: dict[tuple[object, ...], list[tuple[str, AnnotationRow]]] = defaultdict(list)
    for index, row in rows.items():
        if (status := get_status(statuses[index])) is None:
            message = f"{row.location}: {quote_text(statuses[index])} is not START, STOP or POINT"
            diagnostics.add_error("unreadable rows", message)
        elif status == "POINT" or row.end > row.start:
            paired.append(row)
        else:
            cells = (row.label, row.subject, row.kind, *(column.cells[index] for column in key_columns))
            states[row.playlist or row.video, *map(str.casefold, cells)].append((status, row))

    def warn_unpaired(row: AnnotationRow, status: str, missing_status: str) -> None:
        message = (
            f"{row.location}: the {status} of {quote_text(row.label)} has no {missing_status} and is skipped"
        )
        diagnostics.add_warning("unpaired START and STOP rows", message)

    for events in states.values():
        open_row: AnnotationRow | None = None
        events.sort(key=lambda event: event[1].start)
        for _, simultaneous in groupby(events, key=lambda event: event[1].start):
            # At equal times, an open state stops before the next one starts.
            first_status = "STOP" if open_row else "START"
            for status, row in sorted(simultaneous, key=lambda event: event[0] != first_status):
                if status == "START":
                    if open_row:
                        warn_unpaired(open_row, "START", "STOP")
                    open_row = row
                elif open_row:
                    paired.append(open_row._replace(end=row.start))
                    open_row = None
                else:
                    warn_unpaired(row, "STOP", "START")
        if open_row:
            warn_unpaired(open_row, "START", "STOP")
    return sorted(paired, key=lambda row: int(row.row))


def is_frame_table(
    videos: Sequence[str], times: Float[np.ndarray, " row"], in_frames: bool, labels: Sequence[str]
) -> bool:
    """Whether the rows sample each video at a fixed period. `labels` may be empty."""
    video_indices = {video: index for index, video in enumerate(set(videos))}
    indices = np.array([video_indices[video] for video in videos])
    order = np.lexsort((times, indices))
    steps = np.diff(times[order])[np.diff(indices[order]) == 0]
    steps = steps[np.isfinite(steps) & (steps > 0)]
    if len(steps) < (2 if in_frames else 5):
        return False
    period = np.sort(steps)[(len(steps) - 1) // 2]
    regular_fraction = np.mean(abs(steps - period) < 0.0015)
    if period <= (1 if in_frames else _MAX_FRAME_PERIOD):
        return bool(regular_fraction > 0.5)
    # A slower series starts at time 0, and repeats each label in runs.
    run_count = sum(1 for _ in groupby(labels))
    has_runs = np.nanmin(times) == 0 and 3 <= run_count <= len(labels) / 3
    return bool(regular_fraction > 0.95 and (has_runs or period <= _MAX_SAMPLE_PERIOD))
