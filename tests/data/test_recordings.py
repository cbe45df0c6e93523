import numpy as np
import pytest

from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.types import Clock, Segment
from deformstruct_jax.data.datasets import load_dataset
from deformstruct_jax.data.recordings import scan_recordings
from deformstruct_jax.features.arrays import read_features
from deformstruct_jax.inference.inputs import open_inputs


def read_prediction_inputs(paths):
    with open_inputs(paths, Clock(1), None, None) as videos:
        return {video.name: read_features(video).tolist() for video in videos}


@pytest.mark.parametrize(
    "pattern",
    [
        "{stream}/{name}",
        "features/x/{stream}/{name}",
        "{stream}/x/{name}",
        "{name}_{stream}",
        "{name}-{stream}",
    ],
)
def test_train_and_predict_concatenate_streams_alike(write_file, write_clicks, tmp_path, pattern):
    paths = [
        write_file(f"data/{pattern.format(stream=stream, name=name)}.npy", np.full((3, 1), value))
        for name in "ab"
        for stream, value in [("flow", 2), ("rgb", 1)]
    ]
    expected = dict.fromkeys("ab", [[1, 2]] * 3)
    videos = load_dataset(tmp_path / "data", write_clicks("a,1,x"), rate=1).train.videos
    assert {video.name: read_features(video).tolist() for video in videos} == expected
    for inputs in ([tmp_path / "data"], paths, [path.parent for path in paths]):
        assert read_prediction_inputs(inputs) == expected


def test_scan_keeps_stream_suffix_without_a_pair(write_file, tmp_path):
    for name in ("blood_flow", "cam_rgb", "high_fps"):
        write_file(f"{name}.npy", np.ones((3, 1)))
    assert [source.name for source in scan_recordings([tmp_path])] == ["blood_flow", "cam_rgb", "high_fps"]


@pytest.mark.parametrize("config", [{"camera": 2}, {"version": 1}, "[]", "not JSON", b"\xff"])
def test_scan_skips_only_work_directories(write_file, tmp_path, config):
    write_file("day1/config.json", config)
    write_file("day1/a.npy", np.ones((3, 1)))
    write_file("run/config.json", {"config": {}, "data": {}, "version": 1})
    write_file("run/features/b.npy", np.ones((3, 1)))
    assert list(read_prediction_inputs([tmp_path])) == ["a"]


def test_scan_warns_about_skipped_recordings(write_file, tmp_path, caplog):
    write_file("features/a.npy", np.ones((3, 1)))
    write_file("a.mp4", "")
    write_file("new.mp4", "")
    assert [source.name for source in scan_recordings([tmp_path])] == ["a"]
    assert "skipped 1 file" in caplog.text and "new.mp4" in caplog.text


@pytest.mark.parametrize(
    ("name", "cause"), [("notes.pdf", "expected features"), ("gone.npy", "no such file")]
)
def test_scan_rejects_missing_and_unsupported_files(write_file, tmp_path, name, cause):
    write_file("notes.pdf", "")
    with pytest.raises(InputError, match=f"{name}: {cause}"):
        scan_recordings([tmp_path / name])


@pytest.fixture
def activitynet_dataset(write_file, tmp_path):
    """Generated files named as video_features names them, with annotation keys that lack `v_`."""
    lengths = {"aaaaaaaaaaa": 40, "b-bbbbbbbbb": 20, "ccccccccccc": 40}
    for name, length in lengths.items():
        for stream in ("rgb", "flow"):
            write_file(f"data/features/v_{name}_{stream}.npy", np.ones((length, 2)))
        write_file(f"data/features/v_{name}_fps.npy", np.array(25.0))
        write_file(f"data/features/v_{name}_timestamps_ms.npy", np.arange(length))
    entry = {"duration": 40, "annotations": [{"segment": [1, 3], "label": "x"}]}
    subsets = zip(lengths, ["training", "training", "validation"], strict=True)
    write_file("data/gt.json", {"database": {name: entry | {"subset": subset} for name, subset in subsets}})
    return tmp_path / "data"


def test_truncated_recording_loads_only_with_option(activitynet_dataset, write_clicks, caplog):
    clicks = write_clicks("v_aaaaaaaaaaa,30,x", "b-bbbbbbbbb,2,x", "b-bbbbbbbbb,30,x")
    with pytest.raises(InputError, match=r"v_b-bbbbbbbbb has 20 snippets.* make 40.*--allow-truncated"):
        load_dataset(activitynet_dataset, clicks, rate=1)
    dataset = load_dataset(activitynet_dataset, clicks, rate=1, allow_truncated=True)
    assert dataset.train.points == (("v_aaaaaaaaaaa", 30, "x"), ("v_b-bbbbbbbbb", 2, "x"))
    assert [(video.duration, video.width) for video in dataset.train.videos] == [(40, 4), (20, 4)]
    assert dataset.truth[dataset.test[0].name] == [Segment(1, 3, "x")]
    assert "row 4: 30 s is outside video v_b-bbbbbbbbb" in caplog.text


def test_truncated_recording_without_remaining_points_does_not_train(activitynet_dataset, write_clicks):
    clicks = write_clicks("aaaaaaaaaaa,30,x", "b-bbbbbbbbb,30,x")
    dataset = load_dataset(activitynet_dataset, clicks, rate=1, allow_truncated=True)
    assert [video.name for video in dataset.train.videos] == ["v_aaaaaaaaaaa"]


def test_allow_truncated_still_rejects_wrong_rate(activitynet_dataset, write_clicks):
    with pytest.raises(InputError, match="has 40 snippets"):
        load_dataset(activitynet_dataset, write_clicks("aaaaaaaaaaa,1,x"), rate=2, allow_truncated=True)


def test_dataset_lists_every_input_file(hrpro_dataset, write_file, tmp_path):
    write_file("set/fps_dict.json", {"a": 30})
    write_file("set/features/unused.npy", np.ones((3, 4)))
    coded = write_file("set/coded.csv", "video,start,end\na,0,40")
    dataset = load_dataset(hrpro_dataset, hrpro_dataset / "point_labels", coded=[coded, "b=0-10"])
    assert set(dataset.input_paths) == {path for path in tmp_path.rglob("*") if path.is_file()}


@pytest.mark.parametrize("argument", [".", "../data", "features"])
def test_relative_dataset_path_gives_same_split(write_file, write_clicks, tmp_path, monkeypatch, argument):
    for name in ("features/train/a", "features/test/b"):
        write_file(f"data/{name}.npy", np.ones((3, 1)))
    monkeypatch.chdir(tmp_path / "data")
    dataset = load_dataset(argument, write_clicks("a,1,x"), rate=1)
    assert [[video.name for video in videos] for videos in (dataset.train.videos, dataset.test)] == [
        ["a"],
        ["b"],
    ]
