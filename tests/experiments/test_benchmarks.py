import importlib
import json
from types import SimpleNamespace

import numpy as np
import pytest

from deformstruct_jax.cli.data_options import inspect_dataset_from_arguments, load_dataset_from_arguments
from deformstruct_jax.core.types import Segment
from deformstruct_jax.evaluation.mean_ap import parse_tious
from deformstruct_jax.features.arrays import read_features
from experiments import activitynet
from tests.data.test_video_directories import write_video


@pytest.mark.parametrize("name", ["thumos14", "activitynet", "gtea", "beoid"])
def test_missing_data_error_gives_download_instructions(name, tmp_path, capsys):
    benchmark = importlib.import_module(f"experiments.{name}").BENCHMARK
    assert benchmark.main(["--workdir", str(tmp_path / "run"), "--data", str(tmp_path / "none")]) == 1
    message = capsys.readouterr().err
    assert "github.com/pipixin321/HR-Pro" in message and "features/train/VIDEO.npy" in message
    assert benchmark.protocol in benchmark.paper_results and all(map(parse_tious, benchmark.paper_results))
    assert not (tmp_path / "run").exists()


def test_benchmark_uses_its_tiou_protocol(
    demo_data, small_configs, format_set_options, tmp_path, capsys, monkeypatch
):
    from experiments.thumos14 import BENCHMARK

    monkeypatch.setattr("deformstruct_jax.runtime.tune_process", lambda: None)
    options = ["--workdir", str(tmp_path), "--data", str(demo_data), "--rate", "2"]
    assert BENCHMARK.main([*options, *format_set_options(small_configs["paper"])]) == 0
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    run_row, paper_row = capsys.readouterr().out.splitlines()[-2:]
    assert metrics["tious"] == [0.3, 0.4, 0.5, 0.6, 0.7]
    assert run_row.endswith(f"{metrics['average_map']:.2f}") and paper_row.endswith("54.80")


@pytest.mark.parametrize("layout", ["video_features", "ACM-Net"])
def test_activitynet_loads_published_layout_with_truncated_video(layout, write_file, tmp_path, monkeypatch):
    splits = {f"v_-id_{index}": "train" if index < 4 else "test" for index in range(6)}
    entry = {"duration": 64, "fps": 30, "annotations": [{"segment": [10, 60], "label": "Doing fencing"}]}
    database = {
        name: entry | {"subset": "train" if split == "train" else "val"} for name, split in splits.items()
    }
    write_file("data/gt_full.json", {"database": database})
    for split in "train", "test":
        write_file(f"data/split_{split}.txt", "\n".join(name for name in splits if splits[name] == split))
    points = [("v_-id_0", 450), ("v_-id_0", 1500), ("v_-id_1", 1500), ("v_-id_2", 900)]
    rows = [f"Doing fencing,299.7,1800.5,{name},{frame}" for name, frame in points]
    header = "class,start_frame,stop_frame,video_id,point"
    write_file("data/point_labels/point_gaussian.csv", "\n".join([header, *rows]))
    for name, split in splits.items():
        length = 50 if name == "v_-id_0" else 99
        rgb, flow = np.zeros((length, 2)), np.ones((length, 2))
        if layout == "ACM-Net":
            write_file(f"data/{split}/{name}.npy", np.hstack([rgb, flow]))
            continue
        arrays = {"rgb": rgb, "flow": flow, "fps": np.array(25.0), "timestamps_ms": 640.0 * np.arange(length)}
        for key, array in arrays.items():
            write_file(f"data/features/{name}_{key}.npy", array)

    datasets = []

    def load_without_training(arguments, tious):
        datasets.append(load_dataset_from_arguments(arguments, arguments.data, tmp_path / "cache"))
        return SimpleNamespace(metrics=None)

    monkeypatch.setattr("experiments.benchmark.train_from_arguments", load_without_training)
    assert (
        activitynet.BENCHMARK.main(["--data", str(tmp_path / "data"), "--workdir", str(tmp_path / "run")])
        == 0
    )
    (dataset,) = datasets
    assert [point[:2] for point in dataset.train.points] == [
        ("v_-id_0", 15),
        ("v_-id_1", 50),
        ("v_-id_2", 30),
    ]
    assert [video.duration for video in dataset.train.videos] == [32, 64, 64, 64]
    assert [(video.clock.rate, len(dataset.truth[video.name])) for video in dataset.test] == [
        (25 / 16, 1)
    ] * 2
    assert read_features(dataset.test[0], 0, 1).tolist() == [[0, 0, 1, 1]]


@pytest.mark.parametrize("name", ["thumos14", "activitynet", "gtea", "beoid"])
def test_benchmark_accepts_raw_videos_and_prints_note(name, write_file, tmp_path, capsys, monkeypatch):
    entry = {"duration": 4, "fps": 10, "annotations": [{"segment": [1, 2], "label": "x"}]}
    write_file(
        "data/gt_full.json", {"database": {"a": entry | {"subset": "train"}, "b": entry | {"subset": "test"}}}
    )
    write_file("data/point_labels/point_gaussian.csv", "class,video_id,point\nx,a,15")
    for split, video in ("train", "a"), ("test", "b"):
        write_file(f"data/split_{split}.txt", video)
        write_video(tmp_path / f"data/videos/{video}.mp4", 10, range(40))
    benchmark, inspections = importlib.import_module(f"experiments.{name}").BENCHMARK, []

    def inspect_without_training(arguments, tious):
        inspections.append(inspect_dataset_from_arguments(arguments, arguments.data))
        predictions = {"b": [Segment(1, 2, "x")]}
        write_file("run/truth.json", {"results": {"b": [{"segment": [1, 2], "label": "x", "score": 1}]}})
        model = SimpleNamespace(metadata=SimpleNamespace(extractor={"version": 2}))
        return SimpleNamespace(metrics=object(), predictions=predictions, model=model)

    monkeypatch.setattr("experiments.benchmark.train_from_arguments", inspect_without_training)
    assert benchmark.main(["--data", str(tmp_path / "data"), "--workdir", str(tmp_path / "run")]) == 0
    (inspection,) = inspections
    assert inspection.dataset.train.points == (("a", 1.5, "x"),)
    assert [video.name for video in inspection.dataset.test] == ["b"]
    assert inspection.extractor.rate > benchmark.rate
    lines = capsys.readouterr().out.splitlines()
    assert "do not compare with the paper's" in lines[0] and lines[-1] == lines[0]
