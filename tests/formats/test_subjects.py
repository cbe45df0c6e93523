import pytest

import deformstruct_jax as ds
from deformstruct_jax.cli.main import main
from deformstruct_jax.data.preview import read_sheet_rows

SEGMENTS = {
    "v": [ds.Segment(1, 5, "=A › groom", 0.9), ds.Segment(2, 6, "B › groom", 0.8), ds.Segment(7, 8, "door")]
}


def test_segment_with_subject_unpacks_as_four_values():
    start, end, _, score = segment = SEGMENTS["v"][1]
    assert (start, end, score, segment.subject, segment.action) == (2, 6, 0.8, "B", "groom")


@pytest.mark.parametrize("suffix", [".csv", ".eaf", ".txt", ".xlsx"])
def test_subjects_survive_annotation_formats(tmp_path, suffix):
    rows = read_sheet_rows(ds.write_segments(tmp_path / f"v{suffix}", SEGMENTS))
    assert [row[1:5] for row in rows] == [(1, 5, "groom", "=A"), (2, 6, "groom", "B"), (7, 8, "door", "")]


@pytest.mark.parametrize(
    ("suffix", "expected"), [(".csv", "2.000,6.000,groom,0.8,B"), (".json", '"subject": "B"')]
)
def test_results_have_subject_field(tmp_path, suffix, expected):
    (path,) = ds.write_segments(tmp_path / f"v{suffix}", SEGMENTS)
    assert expected in path.read_text() and ds.read_results(path) == SEGMENTS


def test_boris_subject_and_named_column_are_read(read_rows):
    events = ["1,A,groom,START", "2,B,groom,START", "3,A,groom,STOP", "4,B,groom,STOP"]
    expected = [("v", 1, 3, "A › groom"), ("v", 2, 4, "B › groom")]
    assert read_rows("\n".join(["Time,Subject,Behavior,Behavior type", *events]), "v.csv") == expected
    assert (
        read_rows("\n".join(["time,Tier,label,status", *events]), "v.csv", columns={"subject": "Tier"})
        == expected
    )


@pytest.mark.parametrize(
    ("true_rows", "predicted_rows", "expected"),
    [
        (["v,1,5,x,A", "v,10,15,x,B"], ["v,1,5,x,A", "v,10,15,x,b"], "100.00"),
        (["v,1,5,x,A", "v,10,15,x,B"], ["v,1,5,x,B"], "0.00"),
        (["v,1,5,x,A", "v,10,15,x,B"], ["v,1,5,x,", "v,10,15,x,"], "100.00"),
        # One subject for each video: a single class, of which two instances in three are found.
        (["v,1,5,x,A", "v,10,15,x,A", "w,1,5,x,B"], ["v,1,5,x,A", "v,10,15,x,A"], "66.67"),
    ],
)
def test_evaluate_matches_by_subject(write_file, capsys, true_rows, predicted_rows, expected):
    paths = [
        str(write_file(name, "\n".join(["video,start,end,label,subject", *rows])))
        for name, rows in [("truth.csv", true_rows), ("predicted.csv", predicted_rows)]
    ]
    main(["evaluate", *paths])
    assert f"Average mAP: {expected}" in capsys.readouterr().out
