"""Edge-case input through the commands, from video files to every output format.

The tests share one run: 15-second videos with sub-second actions and no background, whose names and labels
look like formulas, markup and paths.
"""

import csv
import html
import json
import math
import shutil
from itertools import product

import filelock
import numpy as np
import pandas as pd
import pympi
import pytest
import webvtt

import deformstruct_jax as ds
from deformstruct_jax.cli.main import main
from deformstruct_jax.data.datasets import read_results
from tests.snapshots import snapshot_tree
from tests.video import conftest as video_fixtures

write_video, write_backbone = video_fixtures.write_video, video_fixtures.write_backbone

LABELS = ("=SUM(A1)", "<script>../é</script>")
NAMES = ("=Zoë 1", "<b>.. 2")
FPS, ACTION_SECONDS, ACTION_COUNT = 2, 3, 20
FAST_SETTINGS = [
    "structure.enabled=false",
    "model.encoder_layers=0",
    "model.levels=2",
    "train.crop=64",
    "train.steps=80",
]


def run_cli(*arguments):
    assert main([*map(str, arguments)]) == 0


@pytest.fixture(scope="module")
def project(write_video, write_backbone, small_configs, tmp_path_factory):
    """Contains `new video.mp4`, the work directory `moved`, and the training videos in `stored`."""
    project = tmp_path_factory.mktemp("project")
    rng = np.random.default_rng(0)
    brightness = np.resize([60, 180], ACTION_COUNT).repeat(int(FPS * ACTION_SECONDS))
    for name in *(f"videos/{name}" for name in NAMES), "new video":
        write_video(project / f"{name}.mp4", brightness + rng.integers(-30, 30, len(brightness)), fps=FPS)
    clicks = [
        (f"../{name}.mp4", (i + rng.uniform(0.1, 0.9)) * ACTION_SECONDS, LABELS[i % 2])
        for name in NAMES
        for i in range(ACTION_COUNT)
    ]
    with (project / "clicks.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("video", "time", "label"), *clicks])
    backbone = str(write_backbone(project / "backbone"))
    dataset = ds.load_dataset(
        project / "videos", project / "clicks.csv", cache=project / "run/features", rate=1, backbone=backbone
    )
    ds.train(dataset, project / "run", small_configs["default"], FAST_SETTINGS)
    (project / "run").rename(project / "moved")
    (project / "videos").rename(project / "stored")
    return project


def test_moved_model_covers_video_without_background(project):
    log = [json.loads(line) for line in (project / "moved/log.jsonl").read_text().splitlines()]
    assert all(math.isfinite(record["loss"]) for record in log)
    run_cli("predict", project / "moved", project / "new video.mp4", "--out", project / "new.csv")
    segments = read_results(project / "new.csv")["new video"]
    times = [(index + 0.5) / 20 for index in range(int(20 * ACTION_SECONDS * ACTION_COUNT))]
    is_covered = [
        any(s.start <= time <= s.end and s.label == LABELS[int(time / ACTION_SECONDS) % 2] for s in segments)
        for time in times
    ]
    assert sum(is_covered) > 0.8 * len(is_covered)
    assert max(segment.end - segment.start for segment in segments) < 2 * ACTION_SECONDS


@pytest.mark.parametrize("suffix", [".csv", ".json"])
def test_export_round_trips_names_and_labels(project, suffix):
    run_cli("export", project / "moved", "--out", project / f"all{suffix}")
    timelines = read_results(project / f"all{suffix}")
    assert {(name, s.label) for name, segments in timelines.items() for s in segments} == set(
        product(NAMES, LABELS)
    )


@pytest.mark.parametrize(
    ("suffix", "read_labels"),
    [
        (".vtt", lambda path: [html.unescape(cue.raw_text) for cue in webvtt.read(path)]),
        (".eaf", lambda path: pympi.Eaf(path).get_tier_names()),
        (".txt", lambda path: pd.read_csv(path, sep="\t", header=None)[2]),
        (".xlsx", lambda path: pd.read_excel(path)["code"]),
    ],
)
def test_per_video_export_keeps_labels_and_stays_in_directory(project, tmp_path, suffix, read_labels):
    run_cli("export", project / "moved", "--out", tmp_path / f"out{suffix}")
    files = sorted(path for path in tmp_path.rglob("[!.]*") if path.is_file())
    assert files == [tmp_path / "out" / f"{name}{suffix}" for name in ("=Zoë 1", "_b_.. 2")]
    assert all(set(read_labels(str(file))) == set(LABELS) for file in files)


def test_report_escapes_names_and_labels(project):
    run_cli("report", project / "moved")
    page = (project / "moved/report.html").read_text(encoding="utf-8")
    assert html.escape(LABELS[1]) in page and LABELS[1] not in page and NAMES[1] not in page


@pytest.fixture
def project_copy(project, tmp_path, monkeypatch):
    """A copy of `project` as the current directory, with new modification times."""
    directory = shutil.copytree(project, tmp_path / "copy", copy_function=shutil.copy)
    (directory / "stored").rename(directory / "videos")
    monkeypatch.chdir(directory)
    return directory


@pytest.fixture
def run_train(project_copy, small_configs, format_set_options):
    """Repeat the run's `train` command on the copy, with extra options, and return the exit status."""
    command = ["train", "videos", "--points", "clicks.csv", "--workdir", "moved", "--backbone", "backbone"]
    settings = format_set_options(small_configs["default"].set(FAST_SETTINGS))
    return lambda *options: main([*command, "--rate", "1", *settings, *options])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--rate", "0.5"], "--rate was 1.0, now 0.5"),
        (["--seed", "1"], "train.seed was 0, now 1"),
        (["--backbone", "other backbone"], "feature_hashes"),
        (["--classes", LABELS[0]], "data.points was 40, now 20"),
    ],
)
def test_rejected_train_changes_nothing(project_copy, run_train, write_backbone, capsys, options, message):
    write_backbone(project_copy / "other backbone", seed=1)
    before = snapshot_tree(project_copy)
    assert run_train(*options) == 1
    assert message in capsys.readouterr().err and snapshot_tree(project_copy) == before


def test_train_on_changed_video_changes_nothing(project_copy, run_train, capsys):
    shutil.copy("new video.mp4", f"videos/{NAMES[0]}.mp4")
    before = snapshot_tree(project_copy)
    assert run_train() == 1
    assert f"feature_hashes.{NAMES[0]}" in capsys.readouterr().err and snapshot_tree(project_copy) == before


def test_concurrent_train_changes_nothing(project_copy, run_train, capsys):
    before = snapshot_tree(project_copy)
    with filelock.FileLock("moved/.lock"):
        assert run_train("--rate", "6") == 1
    assert "another process" in capsys.readouterr().err and snapshot_tree(project_copy) == before


@pytest.mark.parametrize("change", ["rate", "video"])
def test_load_dataset_keeps_feature_cache_of_run(project_copy, change):
    if change == "video":
        shutil.copy("new video.mp4", f"videos/{NAMES[0]}.mp4")
    before, rate = snapshot_tree(project_copy), 0.5 if change == "rate" else 1
    with pytest.raises(ds.InputError):
        ds.load_dataset("videos", "clicks.csv", cache="moved/features", rate=rate, backbone="backbone")
    assert snapshot_tree(project_copy) == before


def test_copied_run_resumes_and_restores_deleted_features(project_copy, run_train, capsys):
    arrays = {path: path.read_bytes() for path in project_copy.glob("moved/features/*.npy")}
    min(arrays).unlink()
    assert run_train() == 0
    assert "Resuming at step 80" in capsys.readouterr().err
    assert len(arrays) == 2 and {path: path.read_bytes() for path in arrays} == arrays
    assert not list(project_copy.glob("moved/.partial*"))
