import csv
import json
import math

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import deformstruct_jax as ds
from deformstruct_jax.cli.main import main

HEADER = ["video", "label", "count", "total_duration", "mean_duration", "latency"]
TIMELINES = {
    "a": [ds.Segment(2, 5, "run"), ds.Segment(8, 14, "run"), ds.Segment(5, 6, "=eat")],
    "b": [ds.Segment(1, 3, "run")],
}
EXPECTED_ROWS = [
    ["a", "'=eat", "1", "1.0", "1.0", "5.0"],
    ["a", "run", "2", "9.0", "4.5", "2.0"],
    ["b", "'=eat", "0", "0.0", "", ""],
    ["b", "run", "1", "2.0", "2.0", "1.0"],
]


@pytest.fixture
def run_summary(tmp_path):
    def run_summary(source, *options):
        output_path = tmp_path / "table.csv"
        assert main(["summary", *map(str, [source, "--out", output_path, *options])]) == 0
        return list(csv.reader(output_path.read_text("utf-8").splitlines()))

    return run_summary


@pytest.mark.parametrize("suffix", [".csv", ".json", ".eaf", ".txt", ".xlsx"])
def test_every_readable_format_gives_same_table(suffix, tmp_path, run_summary):
    files = ds.write_segments(tmp_path / f"segments{suffix}", TIMELINES)
    source = files[0] if len(files) == 1 else files[0].parent
    assert run_summary(source, "--tier", "*") == [HEADER, *EXPECTED_ROWS]


def test_database_supplies_empty_recordings_and_durations(tmp_path, run_summary):
    annotations = [{"label": "run", "segment": [8, 14]}]
    database = {"a": {"duration": 25, "annotations": annotations}, "b": {"duration": 10, "annotations": []}}
    (tmp_path / "truth.json").write_text(json.dumps({"database": database}))
    assert run_summary(tmp_path / "truth.json", "--bin", 10) == [
        [*HEADER[:2], "bin_start", "bin_end", *HEADER[2:]],
        ["a", "run", "0.0", "10.0", "1", "2.0", "6.0", "8.0"],
        ["a", "run", "10.0", "20.0", "0", "4.0", "", ""],
        ["a", "run", "20.0", "25.0", "0", "0.0", "", ""],
        ["b", "run", "0.0", "10.0", "0", "0.0", "", ""],
    ]


def test_table_merges_spellings_and_counts_points(tmp_path, run_summary):
    rows = ["video,start,end,label", "a,1,2,run", "A.mp4,1,2,run", "a,4,4,Run", "empty,,,"]
    (tmp_path / "segments.csv").write_text("\n".join(rows))
    assert run_summary(tmp_path / "segments.csv", "--classes", "run", "sleep")[1:] == [
        ["a", "run", "2", "1.0", "0.5", "1.0"],
        ["a", "sleep", "0", "0.0", "", ""],
        ["empty", "run", "0", "0.0", "", ""],
        ["empty", "sleep", "0", "0.0", "", ""],
    ]


@given(st.lists(st.tuples(st.integers(0, 40), st.integers(1, 15)), unique=True), st.integers(1, 70))
def test_bins_equal_raster_oracle(pairs, bin_length):
    segments = [ds.Segment(start / 10, (start + length) / 10, "run") for start, length in pairs]
    table = ds.summarize_segments(
        {"a": segments}, bin_seconds=bin_length / 10, durations={"a": 6.0}, classes=["run"]
    )
    covered = {tick for start, length in pairs for tick in range(start, start + length)}
    expected = []
    for first in range(0, 60, bin_length):
        ticks = range(first, min(first + bin_length, 60))
        inside = [(start, length) for start, length in pairs if start in ticks]
        mean = np.mean([length for _, length in inside]) if inside else math.nan
        latency = min(inside)[0] - first if inside else math.nan
        expected.append([first, ticks.stop, 10 * len(inside), len(covered & set(ticks)), mean, latency])
    np.testing.assert_allclose(table.iloc[:, 2:].to_numpy(), np.array(expected) / 10, atol=1e-6)


def test_workbook_stores_labels_as_text(tmp_path):
    ds.write_summary(tmp_path / "table.xlsx", TIMELINES)
    sheet = openpyxl.load_workbook(tmp_path / "table.xlsx").active
    assert list(sheet.values)[::3] == [tuple(HEADER), ("b", "=eat", 0, 0, None, None)]
    assert sheet["B2"].data_type == "s"


def test_full_ranking_requires_threshold():
    ranking = {"a": [ds.Segment(0, 1, "run", 0.9), ds.Segment(2, 3, "run", 0.001)]}
    with pytest.raises(ds.InputError, match="full ranking"):
        ds.summarize_segments(ranking)
    assert [ds.summarize_segments(ranking, threshold=score)["count"].sum() for score in (0, 0.5)] == [2, 1]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["--out", "segments.csv", "--overwrite"], "is an input"),
        (["--out", "notes.csv"], "already exists"),
        (["--out", "table.json"], ".csv or .xlsx"),
        (["--bin", "0"], "positive"),
        (["--bin", "nan"], "positive"),
        (["--bin", "0.00001"], "the limit is 1,000,000"),
        (["--threshold", "50"], "from 0 to 1"),
    ],
)
def test_invalid_request_changes_no_file(options, expected, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    ds.write_segments("segments.csv", TIMELINES)
    (tmp_path / "notes.csv").write_text("notes")
    contents = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert main(["summary", "segments.csv", *options]) == 1
    assert expected in capsys.readouterr().err
    assert contents == {path: path.read_bytes() for path in tmp_path.iterdir()}


def test_workdir_and_predictions_give_same_counts(get_trained_run, demo_data, tmp_path, run_summary):
    workdir, result = get_trained_run("default")
    expected = [row[:3] for row in run_summary(workdir)]
    assert len(expected) == 1 + 3 * 2
    detections = result.model.predict(demo_data / "features/test")
    assert sum(int(row[2]) for row in expected[1:]) == sum(map(len, detections.values())) > 0
    command = ["predict", str(workdir), str(demo_data / "features/test"), "--out", str(tmp_path / "out.csv")]
    for options in [], ["--threshold", "0"]:
        assert main([*command, *options]) == 0
        assert [row[:3] for row in run_summary(tmp_path / "out.csv")] == expected

    assert main([*command, "--threshold", "1"]) == 0
    assert [row[:3] for row in run_summary(tmp_path / "out.csv")[1:]] == [
        [*row[:2], "0"] for row in expected[1:]
    ]
    (tmp_path / "out.csv").write_text("video,start,end,label\nother,0,1,run")
    assert run_summary(tmp_path / "out.csv")[1:] == [["other", "run", "1", "1.0", "1.0", "0.0"]]


def test_subjects_get_column_and_zero_rows(tmp_path, run_summary):
    rows = ["video,subject,start,end,label", "a,m1,0,4,run", "a,m2,2,3,run", "a,m2,5,7,eat"]
    (tmp_path / "segments.csv").write_text("\n".join(rows))
    assert [row[:5] for row in run_summary(tmp_path / "segments.csv")] == [
        ["video", "subject", "label", "count", "total_duration"],
        ["a", "m1", "eat", "0", "0.0"],
        ["a", "m1", "run", "1", "4.0"],
        ["a", "m2", "eat", "1", "2.0"],
        ["a", "m2", "run", "1", "1.0"],
    ]


def test_recordings_of_different_pairs_list_only_their_subjects():
    rows = [("a", "m1"), ("a", "m2"), ("b", "m3"), ("b", "m4")]
    segments = pd.DataFrame(rows, columns=["video", "subject"]).assign(start=1, end=3, label="run")
    table = ds.summarize_segments(segments)
    assert list(table[["video", "subject"]].itertuples(index=False)) == rows
