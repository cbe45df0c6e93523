import shutil

import numpy as np
import pytest

from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.types import Segment
from deformstruct_jax.data.datasets import load_dataset, load_truth, read_results


def test_load_truth_selects_split_of_directory_and_subset_of_file(hrpro_dataset):
    shutil.rmtree(hrpro_dataset / "features")
    assert load_truth(hrpro_dataset) == {"c": [Segment(4, 8, "run")]}
    assert list(load_truth(hrpro_dataset, "train")) == ["b", "a"]
    assert list(load_truth(hrpro_dataset / "gt_full.json", "test")) == ["c", "unlisted"]


@pytest.mark.parametrize(("name", "subset"), [("gt_full.json", "tset"), ("gt_full.json", None), ("", "val")])
def test_unknown_subset_error_lists_subsets(hrpro_dataset, name, subset):
    with pytest.raises(InputError, match="'Test', 'Validation'"):
        load_truth(hrpro_dataset / name, subset)


def test_subset_names_ignore_case_and_spaces(write_file):
    truth = write_file("truth.json", {"database": {"a": {"subset": "TEST"}, "b": {"subset": " test "}}})
    assert list(load_truth(truth)) == list(load_truth(truth, "test")) == ["a", "b"]


def test_interval_table_loads_as_truth(flat_dataset, write_file, write_clicks):
    table = write_file("truth.csv", "video;start;end;label\nv/b.mp4;1,5;0:04;x")
    expected = {"b": [Segment(1.5, 4, "x")]}
    assert (
        load_truth(table)
        == load_dataset(flat_dataset, write_clicks("a,1,x"), rate=1, truth=table).truth
        == expected
    )
    with pytest.raises(InputError, match="contains no intervals"):
        load_truth(write_clicks("a,1,x"))


def test_read_results_keeps_empty_videos_and_parses_numeric_strings(write_file):
    path = write_file(
        "r.json", {"results": {"a": [{"segment": ["1", 2.5], "label": 3, "score": "0.5"}], "b": []}}
    )
    assert read_results(path) == {"a": [Segment(1, 2.5, "3", 0.5)], "b": []}


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("r.json", "", "truncated"),
        ("r.json", "[" * 5000, "Expected `object`"),
        ("r.json", {"database": {}}, "`results`"),
        ("r.json", {"results": {"a": [{"segment": [1, 2], "label": "x"}]}}, "video 'a'.*`score`"),
        ("r.json", {"results": {"a": [{"segment": [1], "label": "x", "score": 1}]}}, "length 2"),
        ("r.json", {"results": {"a": [{"segment": [2, 1], "label": "x", "score": 1}]}}, "start=2.0, end=1.0"),
        ("r.json", {"results": {"a": [{"segment": [1, 2], "label": "x", "score": "nan"}]}}, "score=nan"),
        ("r.json", {"results": {"a": [{"segment": [1, 2], "label": " ", "score": 1}]}}, "empty label"),
        ("r.csv", "video,start,end,label,score\na,1,2,x,high", "row 2: the score"),
    ],
    ids=range(9),
)
def test_read_results_reports_invalid_file_and_cause(write_file, name, content, cause):
    with pytest.raises(InputError, match=f"{name}.*{cause}"):
        read_results(write_file(name, content))


def test_frames_option_applies_to_truth_and_coded_span(flat_dataset, write_file, write_clicks):
    truth, coded = (
        write_file("t.csv", "video,start,end,label\na,250,500,x"),
        write_file("c.csv", "video,start,end\na,25,750"),
    )
    dataset = load_dataset(
        flat_dataset, write_clicks("a,300,x"), rate=1, frames=True, fps=25, truth=truth, coded=coded
    )
    assert dataset.truth == {"a": [Segment(10, 20, "x")]} and dataset.train.videos[0].coded == (1, 30)


def test_true_segment_after_video_end_warns(flat_dataset, write_file, write_clicks, caplog):
    load_dataset(
        flat_dataset,
        write_clicks("a,12,x"),
        rate=1,
        truth=write_file("t.csv", "video,start,end,label\na,250,500,x"),
    )
    assert "starts at 250 s, after video a ends" in caplog.text


def test_load_truth_uses_spelling_of_given_videos(write_file):
    rows = "".join(f"{name},1,2,x\n" for name in ("day1/mouse.mp4", "Hall.mp4", "k", "x/twin", "y/twin"))
    videos = ["day1/mouse", "day2/mouse", "hall", "k.mp4", "twin"]
    truth = load_truth(write_file("t.csv", f"video,start,end,label\n{rows}"), videos=videos)
    assert list(truth) == ["day1/mouse", "hall", "k.mp4", "x/twin", "y/twin"]


HEADER = "video,start,end,label"
FALLS = {"k": [Segment(1, 5, "fall"), Segment(20, 25, "fall")]}


def write_truth(write_file, suffix, rows):
    if suffix == "csv":
        return write_file("t.csv", "\n".join([HEADER, *(",".join(map(str, row)) for row in rows)]))
    database = {}
    for video, start, end, label in rows:
        entry = database.setdefault(video, {"annotations": []})
        entry["annotations"].append({"segment": [start, end], "label": label})
    return write_file("t.json", {"database": database})


@pytest.mark.parametrize("suffix", ["csv", "json"])
@pytest.mark.parametrize(
    "extra_rows",
    [
        [("K", 20, 25, "fall")],
        [("K.MP4", 20, 25, "fall")],
        [("k", 20, 25, "Fall")],
        [("k", 20, 25, "fall"), ("k", 20, 25, "fall")],
        [("k", 20, 25, "fall"), ("K", 1.0, 5.0, " FALL ")],
    ],
    ids=["video_case", "video_suffix", "label_case", "repeated_row", "combined"],
)
def test_truth_merges_spellings_and_repeated_rows(write_file, write_clicks, suffix, extra_rows):
    path = write_truth(write_file, suffix, [("k", 1, 5, "fall"), *extra_rows])
    assert load_truth(path, videos=["k"]) == FALLS
    assert [*load_truth(path).values()] == [FALLS["k"]]
    directory = write_file("data/k.npy", np.ones((30, 2))).parent
    assert load_dataset(directory, write_clicks("k,2,fall"), rate=1, truth=path).truth == FALLS


def test_truth_keeps_videos_apart_if_both_spellings_are_recordings(write_file):
    path = write_truth(write_file, "csv", [("k", 1, 5, "fall"), ("K", 20, 25, "fall")])
    assert load_truth(path, videos=["k", "K"]) == {"k": FALLS["k"][:1], "K": FALLS["k"][1:]}


def test_json_truth_keeps_keys_with_different_directories_apart(write_file):
    path = write_truth(write_file, "json", [("k", 1, 5, "fall"), ("day2/k", 20, 25, "fall")])
    assert list(load_truth(path)) == ["k", "day2/k"]


def test_truth_is_not_renamed_to_video_in_another_directory(write_file):
    path = write_truth(write_file, "json", [("day1/mouse", 1, 5, "fall")])
    assert list(load_truth(path, videos=["day2/mouse"])) == ["day1/mouse"]


def test_results_table_merges_spellings_and_repeated_rows(write_file):
    path = write_file("r.csv", f"{HEADER},score\nk,1,5,fall,1\nk,1,5,fall,1\nK,20,25,Fall,1")
    assert read_results(path) == FALLS


def test_dataset_truth_uses_class_spelling_of_points(flat_dataset, write_file, write_clicks):
    path = write_truth(write_file, "csv", [("a", 1, 5, "FALL")])
    clicks = write_clicks("a,2,Fall", "a,9,fall", "b,2,Fall")
    dataset = load_dataset(flat_dataset, clicks, rate=1, truth=path, classes=["fall"])
    assert (dataset.train.classes, len(dataset.train.points)) == (("Fall",), 3)
    assert dataset.truth == {"a": [Segment(1, 5, "Fall")]}


@pytest.mark.parametrize("suffix", ["csv", "json"])
@pytest.mark.parametrize("options", [{"ignore": "Sit"}, {"classes": ["FALL"]}, {"classes": "fall,absent"}])
def test_load_truth_applies_classes_and_ignore(write_file, suffix, options):
    path = write_truth(write_file, suffix, [("k", 1, 5, "fall"), ("k", 7, 9, "sit"), ("m", 7, 9, "sit")])
    assert load_truth(path, **options) == {"k": [Segment(1, 5, "fall")], "m": []}


def test_load_truth_rejects_classes_that_select_nothing(hrpro_dataset):
    with pytest.raises(InputError, match="nothing is labelled 'swim'"):
        load_truth(hrpro_dataset, classes=["swim"])


def test_test_video_missing_from_truth_is_omitted_and_named(hrpro_dataset, write_file, database, caplog):
    write_file("set/split_test.txt", "c\nempty\nmissing")
    write_file("set/gt_full.json", {"database": database | {"empty": {"annotations": []}}})
    for name in ("empty", "missing"):
        write_file(f"set/features/test/{name}.npy", np.ones((9, 4)))
    assert load_truth(hrpro_dataset) == {"c": [Segment(4, 8, "run")], "empty": []}
    assert load_dataset(hrpro_dataset).truth.keys() == {"a", "b", "c", "empty"}
    assert ["'missing'" in message for message in caplog.messages] == [True, True]


def test_columns_option_applies_to_truth_table(flat_dataset, write_file):
    clicks = write_file("clicks.csv", "Aufnahme,Wann,Was\na,2,x")
    truth = write_file("t.csv", "Aufnahme,Von,Bis,Was\na,1,3,x\nb,,,")
    columns = {"video": "Aufnahme", "label": "Was", "time": "Wann", "start": "Von", "end": "Bis"}
    dataset = load_dataset(flat_dataset, clicks, rate=1, truth=truth, columns=columns)
    assert dataset.truth == {"a": [Segment(1, 3, "x")], "b": []}
