"""An annotation as a file stores it, and its conversion to seconds from the start of one video."""

from bisect import bisect_right
from collections.abc import Callable, Iterable
from itertools import accumulate
from typing import Literal, NamedTuple

from deformstruct_jax.core.diagnostics import Diagnostics, format_names, quote_text
from deformstruct_jax.core.names import get_stem
from deformstruct_jax.core.subjects import join_class_name

type Kind = Literal["action", "negative", "coded"]
"""An action, a time without any action of its label, or a stretch that was annotated."""

_MIN_PIECE_SECONDS = 0.005
"""A shorter overlap of an interval with a neighbouring video is a rounding error in the durations."""


class Playlist(NamedTuple):
    """Videos played in sequence, whose annotation times are cumulative."""

    videos: tuple[str, ...]
    durations: tuple[float, ...] = ()
    """Empty if the file does not store them."""
    is_inferred: bool = False
    """Whether the order was inferred from the rows, which omit any video without events."""


class AnnotationRow(NamedTuple):
    """An interval, or a point if `start` equals `end`. An empty `label` lists a video with no actions."""

    video: str
    start: float
    end: float
    label: str
    source: str
    row: int | str
    """A row number, or an element's identifier in a file without rows."""
    score: float = 1.0
    in_frames: bool = False
    playlist: Playlist | None = None
    subset: str = ""
    """The cell of a column such as `subset` or `split`."""
    subject: str = ""
    kind: Kind = "action"
    origin: str = ""

    @property
    def class_name(self) -> str:
        return join_class_name(self.subject, self.label)

    @property
    def location(self) -> str:
        return f"{self.source}, row {self.row}" if isinstance(self.row, int) else f"{self.source}, {self.row}"

    @property
    def midpoint(self) -> float:
        return (self.start + self.end) / 2


def convert_frames_to_seconds(
    rows: Iterable[AnnotationRow], get_fps: Callable[[str], float | None], diagnostics: Diagnostics
) -> list[AnnotationRow]:
    converted = []
    for row in rows:
        if not row.in_frames:
            converted.append(row)
        elif fps := get_fps(row.video):
            converted.append(row._replace(start=row.start / fps, end=row.end / fps, in_frames=False))
        else:
            diagnostics.add_error(
                "videos of unknown fps",
                f"{row.source} counts frames, but the fps of {quote_text(row.video)} is unknown; give --fps",
            )
    return converted


def resolve_playlists(
    rows: Iterable[AnnotationRow], get_duration: Callable[[str], float | None], diagnostics: Diagnostics
) -> list[AnnotationRow]:
    """Convert cumulative times to each video's own. An interval that spans videos is split between them."""
    resolved = []
    for row in rows:
        if row.playlist is None:
            resolved.append(row)
            continue
        videos = row.playlist.videos
        durations = row.playlist.durations[:-1] or [get_duration(video) for video in videos[:-1]]
        if None in durations:
            unknown = get_stem(videos[durations.index(None)])
            diagnostics.add_error(
                "playlists without durations",
                f"{row.source}: times are cumulative across {format_names(map(get_stem, videos))},"
                f" and neither the file nor the data gives the duration of {quote_text(unknown)}",
            )
            continue
        offsets = [
            round(offset, 6) for offset in accumulate((item or 0.0 for item in durations), initial=0.0)
        ]
        pieces = _split_by_video(row, videos, offsets)
        if row.playlist.is_inferred and all(piece.video != row.video for piece in pieces):
            diagnostics.add_error(
                "rows outside their video",
                f"{row.location}: if {format_names(map(get_stem, videos))} were played in sequence,"
                f" {row.start:g} s is not in {quote_text(get_stem(row.video))};"
                " export again with the Observation id and Source columns",
            )
        else:
            resolved += pieces
    return resolved


def _split_by_video(row: AnnotationRow, videos: tuple[str, ...], offsets: list[float]) -> list[AnnotationRow]:
    """`offsets` are the cumulative times at which `videos` start."""
    margin = min(_MIN_PIECE_SECONDS, (row.end - row.start) / 2)
    first, last = (max(bisect_right(offsets, time) - 1, 0) for time in (row.start + margin, row.end - margin))
    pieces = []
    for index in range(first, last + 1):
        start = max(row.start, offsets[index]) if index else row.start
        end = min([row.end, *offsets[index + 1 : index + 2]])
        start, end = round(start - offsets[index], 6), round(end - offsets[index], 6)
        pieces.append(row._replace(video=videos[index], start=start, end=end, playlist=None))
    return pieces
