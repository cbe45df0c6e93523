import csv
import html
import json
from itertools import pairwise

import pandas as pd
import pympi
import pytest
import webvtt
from hypothesis import given
from hypothesis import strategies as st

from deformstruct_jax.core.types import Segment
from deformstruct_jax.data.datasets import read_results
from deformstruct_jax.data.preview import read_annotations
from deformstruct_jax.formats.writing import write_segments

SEGMENTS = [
    Segment(0.25, 2.0, "=SUM(A1)", 0.5),
    Segment(1.0, 4.5, "<script>a --> b & c</script>", 0.25),
    Segment(59.999, 3723.004, 'café, "hot"', 1.0),
]
INTERVALS = [segment[:3] for segment in SEGMENTS]


def test_json_has_activitynet_key_for_every_video(tmp_path):
    (path,) = write_segments(tmp_path / "out.json", {"a": SEGMENTS, "empty": []})
    assert json.loads(path.read_bytes())["results"] == {
        "a": [
            {"label": label, "score": score, "segment": [start, end]} for start, end, label, score in SEGMENTS
        ],
        "empty": [],
    }


def test_csv_escapes_formulas_and_round_trips(tmp_path):
    timelines = {"../é v": SEGMENTS, "@home": SEGMENTS[:1]}
    (path,) = write_segments(tmp_path / "out.csv", timelines)
    table = pd.read_csv(path)
    assert list(table) == ["video", "start", "end", "label", "score"]
    assert table.values.tolist()[1:] == [
        *(["../é v", *row] for row in SEGMENTS[1:]),
        ["'@home", 0.25, 2, "'=SUM(A1)", 0.5],
    ]
    assert read_results(path) == timelines


@given(st.text("='+-@ a,;\"é<", min_size=1).map(lambda text: " ".join(text.split())).filter(bool))
def test_csv_round_trips_arbitrary_text(tmp_path_factory, text):
    timelines = {text: [Segment(1.5, 2.0, text, 0.5)]}
    (path,) = write_segments(tmp_path_factory.mktemp("csv") / "text.csv", timelines)
    assert not any(
        cell[0] in "=+-@" for row in csv.reader(path.read_text("utf-8").splitlines()) for cell in row
    )
    assert read_results(path) == timelines


def test_webvtt_is_readable_by_webvtt_py(tmp_path):
    (path,) = write_segments(tmp_path / "out.vtt", {"a": SEGMENTS[::-1]})
    assert [(cue.start, cue.end, html.unescape(cue.text)) for cue in webvtt.read(path)] == [
        ("00:00:00.250", "00:00:02.000", SEGMENTS[0].label),
        ("00:00:01.000", "00:00:04.500", SEGMENTS[1].label),
        ("00:00:59.999", "01:02:03.004", SEGMENTS[2].label),
    ]


def test_elan_is_readable_by_pympi_without_overlaps(tmp_path):
    segments = [*SEGMENTS, Segment(1.0, 3.0, "=SUM(A1)"), Segment(5.0, 6.0, "=SUM(A1) 2")]
    (path,) = write_segments(tmp_path / "out.eaf", {"a": segments}, {"a": tmp_path / "my café.mp4"})
    document = pympi.Eaf(str(path))
    tiers = [sorted(document.get_annotation_data_for_tier(name)) for name in document.get_tier_names()]
    actual = sorted((start / 1000, end / 1000, label) for tier in tiers for start, end, label in tier)
    assert actual == sorted(segment[:3] for segment in segments)
    assert all(earlier[1] <= later[0] for tier in tiers for earlier, later in pairwise(tier))
    assert document.media_descriptors[0]["MEDIA_URL"] == f"file://{tmp_path}/my café.mp4"


def test_audacity_has_three_fields_per_line(tmp_path):
    (path,) = write_segments(tmp_path / "out.txt", {"a": [*SEGMENTS, Segment(4000, 4000, "a\tb\nc")]})
    table = pd.read_csv(path, sep="\t", header=None, quoting=csv.QUOTE_NONE)
    assert list(table.itertuples(index=False)) == [*INTERVALS, (4000, 4000.001, "a b c")]


def test_boris_rows_toggle_states(tmp_path):
    overlapping = [Segment(1.0, 3.0, "=SUM(A1)"), Segment(3.0, 4.0, "=SUM(A1)")]
    (path,) = write_segments(tmp_path / "out.xlsx", {"a": SEGMENTS + overlapping})
    table = pd.read_excel(path)  # As BORIS reads it. A formula would be read as empty.
    assert {"time", "subject", "code", "modifier", "comment"} <= set(table)
    assert sorted((*rows.time, code) for code, rows in table.groupby("code")) == [
        (0.25, 4, "=SUM(A1)"),
        *INTERVALS[1:],
    ]


@pytest.mark.parametrize("suffix", [".csv", ".eaf", ".txt", ".xlsx"])
def test_exports_round_trip_as_annotations(tmp_path, suffix):
    files = write_segments(tmp_path / f"out{suffix}", {"a": SEGMENTS, "b": SEGMENTS[:1], "empty": []})
    assert sorted(read_annotations(files)[1]) == [*(("a", *row) for row in INTERVALS), ("b", *INTERVALS[0])]
