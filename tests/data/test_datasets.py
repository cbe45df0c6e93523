import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

from deformstruct_jax.core import limits
from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.options import DataOptions
from deformstruct_jax.core.types import Clock, Segment
from deformstruct_jax.data.datasets import inspect_dataset, load_dataset
from deformstruct_jax.features.arrays import read_features

POINTS = (("a", 2.0, "jump"), ("a", 10.0, "run"), ("b", 4.0, "jump"))


def get_names(videos):
    return [video.name for video in videos]


def test_load_dataset_reads_hrpro_layout(hrpro_dataset, caplog):
    dataset = load_dataset(hrpro_dataset)
    assert dataset.train.points == POINTS  # Frames at each video's own fps.
    assert (get_names(dataset.train.videos), get_names(dataset.test)) == (["a", "b"], ["c"])
    assert {video.clock for video in dataset.train.videos + dataset.test} == {Clock(2.0)}
    assert list(dataset.truth) == ["a", "b", "c"]
    assert dataset.truth["c"] == [Segment(4, 8, "run")]
    assert not caplog.records


def test_lacp_layout_concatenates_rgb_then_flow(write_file, tmp_path):
    for split, name in [("train", "a"), ("test", "c")]:
        write_file(f"features/{split}/rgb/{name}.npy", np.full((21, 2), 1.0))
        write_file(f"features/{split}/flow/{name}.npy", np.full((20, 3), 2.0))
        write_file(f"split_{split}.txt", name)
    write_file(
        "gt.json",
        {"database": {"c": {"subset": "test", "annotations": [{"segment": ["1.5", "3"], "label": "x"}]}}},
    )
    write_file("fps_dict.json", {"a": 25, "c": 30})
    write_file("point_gaussian/point_labels.csv", ",class,class_index,video_id,point\n0,x,7,a,50\n")
    dataset = load_dataset(tmp_path, rate=2)
    assert dataset.train.points == (("a", 2.0, "x"),)
    assert dataset.truth == {"c": [Segment(1.5, 3, "x")]}
    np.testing.assert_array_equal(read_features(dataset.test[0]), [[1, 1, 2, 2, 2]] * 20)
    with pytest.raises(InputError, match="no durations; pass --rate"):
        load_dataset(tmp_path)
    (tmp_path / "features/test/flow/c.npy").unlink()
    with pytest.raises(InputError, match=r"c\.npy lacks its other stream"):
        load_dataset(tmp_path, rate=2)


def test_training_set_ignores_true_boundaries_and_row_order(hrpro_dataset, write_file, database):
    before = load_dataset(hrpro_dataset).train
    write_file(
        "set/gt_full.json",
        {"database": {name: entry | {"annotations": []} for name, entry in database.items()}},
    )
    write_file("set/split_train.txt", "\ufeffa\r\n\r\nb.npy \r\na\r\n")
    write_file(
        "set/point_labels/point_gaussian.csv",
        "class,start_frame,stop_frame,video_id,point\njump,9,1,a,60\njump,?,,b,100\nrun,1,2,a,300\nrun,30,60,b,\n",
    )
    after = load_dataset(hrpro_dataset)
    assert after.train == before
    assert after.truth == {}


def test_points_resolve_by_file_name_and_from_several_sources(hrpro_dataset, write_file):
    write_file("set/point_labels/mine.csv", "video,start,end,label\na,1,3,jump\na,10,,run")
    extra_directory = write_file("more/b.txt", "4.0\t4.0\tjump").parent
    assert load_dataset(hrpro_dataset, ["mine.csv", extra_directory]).train.points == POINTS


@pytest.mark.parametrize("stride", [4, 8, 16])
def test_window_clock_gives_same_seconds_at_any_stride(write_file, tmp_path, write_clicks, stride):
    fps, frames, window = 25, 1616, 16
    centres = (np.arange(0, frames - window + 1, stride) + window / 2) / fps
    write_file("flat/a.npy", centres[:, None])
    dataset = load_dataset(tmp_path / "flat", write_clicks("a,30,x"), window=window, stride=stride, fps=fps)
    (video,) = dataset.train.videos
    np.testing.assert_allclose(video.clock.to_seconds(np.arange(video.length) + 0.5), centres)
    assert video.duration == pytest.approx(frames / fps)
    assert dataset.train.points == (("a", 30, "x"),)


def test_actionformer_layout_takes_fps_and_split_from_truth(write_file, tmp_path, database, write_clicks):
    for name, length in {"a": 372, "b": 122, "c": 222}.items():
        write_file(f"i3d/{name}.npy", np.ones((length, 2)))
    options = {"window": 16, "stride": 4, "truth": write_file("thumos.json", {"database": database})}
    dataset = load_dataset(tmp_path / "i3d", write_clicks("a,1,run", "b,1,run"), **options)
    assert [video.clock for video in dataset.train.videos] == [Clock(7.5, 0.2), Clock(6.25, 0.24)]
    assert get_names(dataset.test) == ["c"]
    with pytest.raises(InputError, match="subset 'tset'; its subsets are 'Test', 'Validation'"):
        load_dataset(tmp_path / "i3d", write_clicks("a,1,run"), subsets=["validation", "tset"], **options)
    write_file("i3d/b.npy", np.ones((147, 2)))  # As if it were at the others' fps.
    with pytest.raises(InputError, match=r"video b has 147 snippets.* make 122"):
        load_dataset(tmp_path / "i3d", write_clicks("a,1,run"), **options)


@pytest.mark.parametrize(("length", "is_rejected"), [(36, False), (44, False), (35, True), (45, True)])
def test_length_must_match_duration_times_rate(hrpro_dataset, write_file, length, is_rejected):
    write_file("set/features/train/b.npy", np.ones((length, 4)))
    errors = inspect_dataset(hrpro_dataset, options=DataOptions(rate=2)).diagnostics.format_errors()
    assert [f"video b has {length} snippets" in error and "make 40" in error for error in errors] == [
        True
    ] * is_rejected


def test_subdirectories_define_split_and_distinguish_equal_stems(write_file, tmp_path, write_clicks):
    for name in ("train/day1/a", "train/day2/a", "train/é b", "test/c", "run/cache"):
        write_file(f"own/{name}.npy", np.ones((9, 2)))
    write_file("own/run/config.json", {"config": {}, "data": {}, "version": 1})
    rows = write_clicks("D:\\x\\day1\\a.mp4,1,x", "day2/a,2,x", "E\u0301 B.avi,3,x")
    inspection = inspect_dataset(tmp_path / "own", rows, DataOptions(rate=1))
    assert inspection.dataset.train.points == (("day1/a", 1, "x"), ("day2/a", 2, "x"), ("é b", 3, "x"))
    assert get_names(inspection.dataset.test) == ["c"]
    assert inspection.diagnostics.format_errors() == inspection.diagnostics.format_warnings() == []
    with pytest.raises(InputError, match=r"'a\.mp4' .* could be 'day1/a', 'day2/a'"):
        load_dataset(tmp_path / "own", write_clicks("a.mp4,1,x"), rate=1)


@pytest.mark.parametrize(
    ("rows", "warning"),
    [
        (["a,1,x"], "1 of 2 training videos have no points: 'b'"),
        (["a,1,x", "a,1.5,y", "b,1,x"], "1 pair of points closer than one snippet"),
        (["a,1,x", "a,1,x", "b,1,x"], "row 3 repeats"),
        (["a,1,Sit down", "b,1,sit_down"], "differ only in punctuation"),
        (["a,1,x", "b,1,x", "zebra,1,x"], "row 4: 'zebra' (1 row) matches no video"),
        (["day1/a,1,x", "day2/a,5,x", "b,1,x"], "'day1/a', 'day2/a' all match video a"),
        ([*(f"a,{time},x" for time in range(25)), "b,1,x"], "points run from 0 to 24 s"),
    ],
)
def test_suspicious_points_give_one_warning(flat_dataset, write_clicks, caplog, rows, warning):
    assert load_dataset(flat_dataset, write_clicks(*rows), rate=1).train.points
    assert [warning in message for message in caplog.messages] == [True]


def test_misspelt_name_is_error_if_video_would_have_no_points(flat_dataset, write_file, write_clicks):
    write_file("flat/kitchen_01.npy", np.ones((9, 4)))
    with pytest.raises(InputError, match=r"row 3: 'kitchen01' .* the nearest is 'kitchen_01'"):
        load_dataset(flat_dataset, write_clicks("a,1,x", "kitchen01,1,x"), rate=1)


def test_point_within_one_snippet_of_video_is_clamped(flat_dataset, write_clicks):
    points = load_dataset(flat_dataset, write_clicks("b,50.9,x"), rate=1).train.points
    assert 49.99 < points[0].time < 50


@pytest.mark.parametrize(
    ("rows", "options", "cause"),
    [
        (["b,51.5,x"], {}, r"clicks\.csv, row 2: 51\.5 s is outside video b, which lasts 50 s"),
        (["b,-3,x"], {}, "row 2: the time -3 is negative"),
        ([], {}, "no training video .* has a point"),
        (["p,1,x", "q,1,x", "a,1,x"], {}, "'p' .* matches no video"),
        (["a,1,x"], {"rate": None}, "pass --rate"),
        (["a,1,x"], {"rate": 0}, "--rate must be a positive number"),
        (["a,1,x"], {"rate": float("nan")}, "--rate must be a positive number"),
        (["a,1,x"], {"stride": 4}, "not both"),
        (["a,1,x"], {"window": 16}, "--window requires --stride"),
        (["a,1,x"], {"rate": None, "stride": 4}, "--stride requires the fps of 'a'"),
        (["a,1,x"], {"backbone": "x"}, "--backbone is for video files"),
        (["a,1,x"], {"truth": "none.json"}, "none.json: no such file"),
        (["a,1,x"], {"subsets": ["a", "b"]}, "--subsets requires --truth"),
        (["a,1,x"], {"columns": {"when": "t"}}, "--columns takes"),
        (["a,1,x"], {"coded": "b=60-90"}, "video b lasts 50 s.* is empty"),
        (["a,1,x"], {"coded": "z=1-9"}, "'z' matches no single video"),
        (["a,1,x"], {"coded": ["a=1-9", "a=30-20"]}, "30 to 20 s is empty"),
        (["a,1,x"], {"coded": "early"}, "is not START-END"),
        (["a,1,x"], {"coded_from": "go"}, "nothing is labelled 'go'"),
    ],
)
def test_load_dataset_rejects_invalid_points_and_options(flat_dataset, write_clicks, rows, options, cause):
    with pytest.raises(InputError, match=cause):
        load_dataset(flat_dataset, write_clicks(*rows), **{"rate": 1} | options)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("split_test.txt", "\n", "subset 'test' is empty; the other subsets are 'train'"),
        ("split_train.txt", "a\nb\ngone", "split_train.txt: 'gone' has no file"),
        ("gt_full.json", '{"database": {"a"', "gt_full.json: .*truncated"),
        ("gt_full.json", {"a": {}}, "gt_full.json: .*`database`"),
        ("gt_full.json", {"database": {"a": {"duration": -1}}}, "video 'a': the duration must be positive"),
        ("fps_dict.json", {"a": 0}, "the fps of 'a' must be positive"),
        ("features/train/b.npy", np.ones((40, 5)), r"b\.npy has feature width 5, but other videos have 4"),
        ("features/train/b.npy", np.ones((4, 40)), "transpose"),
        ("features/train/b.npz", "", "are both named 'b'"),
        ("features/test/c.npy", np.pad([[np.nan]], ((7, 52), (0, 3))), "video c: row 7"),
    ],
    ids=range(10),
)
def test_load_dataset_rejects_damaged_directory(hrpro_dataset, write_file, name, content, cause):
    write_file(f"set/{name}", content)
    with pytest.raises(InputError, match=cause):
        load_dataset(hrpro_dataset)


def test_load_dataset_rejects_missing_directory_recordings_or_points(tmp_path, flat_dataset):
    (tmp_path / "empty").mkdir()
    for directory, cause in [
        ("gone", "no such directory"),
        ("empty", "contains no recordings"),
        ("flat", "with --points"),
    ]:
        with pytest.raises(InputError, match=cause):
            load_dataset(tmp_path / directory, rate=1)


def test_point_and_class_limits_are_enforced(flat_dataset, write_clicks, monkeypatch):
    monkeypatch.setattr(limits, "POINTS_PER_VIDEO", 2)
    monkeypatch.setattr(limits, "CLASSES", 2)
    with pytest.raises(InputError, match=r"3 classes; the limit is 2\n.*3 points; the limit is 2"):
        load_dataset(flat_dataset, write_clicks("a,1,x", "a,2,y", "a,3,z"), rate=1)


def test_coded_span_from_option_table_or_markers(flat_dataset, write_clicks, write_file):
    def load_spans(rows, **options):
        train = load_dataset(
            flat_dataset, write_clicks("a,5,x", "a,30,x", "b,45,x", *rows), rate=1, **options
        ).train
        return [video.coded for video in train.videos], train.points

    expected = [(10, 80), (20, 50)], (("a", 30, "x"), ("b", 45, "x"))
    assert load_spans([], coded=["0:10-1:20", "b.mp4=20-"]) == expected
    assert load_spans([], coded=write_file("coded.csv", "video,start,end\na,10,80\nb,20,60")) == expected
    assert load_spans(["a,10,go", "a,80,halt", "b,20,go"], coded_from="go", coded_until="halt") == expected


def test_coded_span_table_needs_no_labels_and_allows_notes(flat_dataset, write_clicks, write_file, caplog):
    table = write_file("coded.csv", "video,start,end,remarks\na,10,80,dark\nb,20,40,")
    train = load_dataset(flat_dataset, write_clicks("a,30,x", "b,30,x"), rate=1, coded=table).train
    assert [video.coded for video in train.videos] == [(10, 80), (20, 40)] and not caplog.messages


def test_classes_option_filters_truth(hrpro_dataset):
    dataset = load_dataset(hrpro_dataset, classes=["jump"])
    assert dataset.train.classes == ("jump",)
    assert dataset.truth == {"a": [Segment(1, 3, "jump")], "b": [Segment(3, 5, "jump")], "c": []}


def test_loading_imports_no_heavy_library(hrpro_dataset):
    code = (
        "import sys; from deformstruct_jax.data import datasets;"
        "import deformstruct_jax.formats.writing; datasets.load_dataset(sys.argv[1]);"
        "print(*{'jax', 'pandas', 'openpyxl', 'av'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code, hrpro_dataset], text=True).strip() == ""


@pytest.mark.parametrize(
    ("name", "expected"),
    [("gtea", (16, 7, 7, 3.75)), ("captaincook", (49, 17, 45, 0.5)), ("hapt_sparse", (21, 10, 8, 1))],
)
def test_real_datasets_have_expected_sizes(shared_directory, name, expected):
    for points in (None, "clicks.csv"):
        dataset = load_dataset(shared_directory / "data" / name, points)
        train = dataset.train
        assert (
            len(train.videos),
            len(dataset.test),
            len(train.classes),
            train.videos[0].clock.rate,
        ) == expected


def test_real_thumos_labels_warn_about_misspelt_name(shared_directory, tmp_path, write_file, caplog):
    source = shared_directory / "annotations/thumos14"
    database = json.loads((source / "gt_full.json").read_text())["database"]
    for name in ("gt_full.json", "split_train.txt", "split_test.txt"):
        shutil.copyfile(source / name, tmp_path / name)
    for name, entry in database.items():
        write_file(f"features/{name}.npy", np.zeros((int(entry["duration"] * 25 / 16), 1), "f2"))
    dataset = load_dataset(tmp_path, source / "single_frames/THUMOS2.txt", rate=25 / 16)
    assert (len(dataset.train.videos), len(dataset.test), len(dataset.train.points)) == (200, 210, 2919)
    assert (
        "'ideo_validation_0000945' (1 row) matches no video; the nearest is 'video_validation_0000945'"
        in caplog.text
    )


def test_single_video_does_not_hide_features_in_subdirectory(flat_dataset, write_file, write_clicks):
    write_file("preview.mp4", "")
    dataset = load_dataset(flat_dataset.parent, write_clicks("a,1,x"), rate=1)
    assert [video.name for video in dataset.train.videos] == ["a", "b"]
