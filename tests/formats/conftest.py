import openpyxl
import pytest

from deformstruct_jax.core.annotations import convert_frames_to_seconds, resolve_playlists
from deformstruct_jax.core.diagnostics import Diagnostics
from deformstruct_jax.core.names import get_stem
from deformstruct_jax.core.options import DataOptions
from deformstruct_jax.data.labels import select_point_labels
from deformstruct_jax.formats.reading import read_annotation_rows


@pytest.fixture
def parse_file(tmp_path):
    """Write text, bytes or a workbook, and return its points and then its intervals as tuples in seconds.

    `durations` maps video stems to seconds, and `video_fps` is the frame rate of all videos.
    """

    def parse_file(data, name="clicks.csv", *, durations=None, video_fps=None, content="points", **keywords):
        path = tmp_path / name
        if isinstance(data, openpyxl.Workbook):
            data.save(path := path.with_suffix(".xlsx"))
        else:
            path.write_bytes(data if isinstance(data, bytes) else data.encode())
        options, diagnostics = DataOptions(**keywords), Diagnostics()

        def get_duration(video):
            return (durations or {}).get(get_stem(video))

        rows = read_annotation_rows(
            [path],
            options,
            diagnostics,
            content=content,
            get_duration=get_duration,
            get_fps=lambda _: video_fps,
        )
        rows = resolve_playlists(rows, get_duration, diagnostics)
        rows = convert_frames_to_seconds(rows, lambda _: options.fps or video_fps, diagnostics)
        labels = select_point_labels(rows, options, diagnostics)
        rows = [row for row in rows if row.label in labels]
        diagnostics.raise_errors()
        if content == "results":
            return [(get_stem(row.video), row.start, row.end, row.label, row.score) for row in rows]
        points = [(get_stem(row.video), row.start, row.label) for row in rows if row.start == row.end]
        return points + [
            (get_stem(row.video), row.start, row.end, row.label) for row in rows if row.start < row.end
        ]

    return parse_file
