"""Work directories that release 0.1 wrote from generated data. Never regenerate the archives.

version_1.zip is a finished run. version_1_interrupted.zip has a run with two packs that stopped at step 6,
its report, and the log with which release 0.1 finished it.
"""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import deformstruct_jax as ds
from deformstruct_jax.cli.main import main
from deformstruct_jax.core import migrations
from deformstruct_jax.core.types import Interval
from deformstruct_jax.training.resuming import build_run_metadata, is_run_finished
from deformstruct_jax.training.trainer import Trainer
from deformstruct_jax.workdir.log import read_log
from deformstruct_jax.workdir.metadata import check_run_metadata, compute_fingerprint, read_run_metadata
from tests.snapshots import snapshot_tree


@pytest.fixture
def workdir(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("version_1.zip"), tmp_path)
    return tmp_path


@pytest.fixture
def interrupted_workdir(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("version_1_interrupted.zip"), tmp_path)
    return tmp_path / "run"


def resume_run(workdir):
    return ds.train(ds.load_dataset(workdir / "data", rate=2), workdir, read_run_metadata(workdir).config)


def test_finished_run_gives_same_results_without_training(workdir, monkeypatch):
    monkeypatch.delattr(Trainer, "compile")
    expected_labels = ds.read_results(workdir / "pseudo_labels.json")
    expected_segments = ds.read_results(workdir / "predictions.json")["test_000"][:5]
    stored_model = ds.load_model(workdir)
    result = resume_run(workdir)
    assert result.pseudo_labels == expected_labels
    test_videos = ds.load_dataset(workdir / "data", rate=2).test
    for predictions in (result.predictions, stored_model.predict(test_videos, threshold=0)):
        for segment, expected in zip(predictions["test_000"][:5], expected_segments, strict=True):
            assert segment.label == expected.label
            np.testing.assert_allclose(
                [*segment[:2], segment.score], [*expected[:2], expected.score], atol=2e-3
            )

    path = workdir / "data/features/train/train_000.npy"
    features = np.load(path)
    features[0, 0] += 1
    np.save(path, features)
    with pytest.raises(ds.InputError, match=r"feature_hashes\.train_000"):
        resume_run(workdir)


def test_interrupted_run_with_several_packs_resumes_to_same_losses(interrupted_workdir):
    root = interrupted_workdir.parent
    dataset, settings = (
        ds.load_dataset(root / "data", rate=2),
        json.loads((root / "settings.json").read_text()),
    )
    log_before, expected_log = (
        read_log(interrupted_workdir / "log.jsonl"),
        read_log(root / "expected_log.jsonl"),
    )
    ds.train(dataset, interrupted_workdir, settings=settings)
    log = read_log(interrupted_workdir / "log.jsonl")
    assert log[5] == log_before[5] and list(log) == list(expected_log) == list(range(1, 11))
    assert [log[step]["loss"] for step in log] == pytest.approx(
        [expected_log[step]["loss"] for step in log], rel=1e-3
    )
    assert is_run_finished(dataset, interrupted_workdir, ds.RECIPES["default"].set(settings))


@pytest.mark.parametrize("rate", [2, 2.0])
def test_fingerprint_is_independent_of_rate_type(workdir, rate):
    data, config = ds.load_dataset(workdir / "data", rate=rate).train, read_run_metadata(workdir).config
    metadata = build_run_metadata(config, data, workdir)
    check_run_metadata(workdir, metadata)
    assert metadata.data == compute_fingerprint(ds.load_dataset(workdir / "data", rate=2.0).train)


def test_paper_recipe_resumes_with_defaults_of_its_version(workdir):
    document, data = (
        json.loads((workdir / "config.json").read_text()),
        ds.load_dataset(workdir / "data").train,
    )
    document["config"]["labels"]["generator"], document["config"]["model"]["centring"] = "transport", 0
    (workdir / "config.json").write_text(json.dumps(document))
    config = build_run_metadata(ds.RECIPES["paper"].set(["structure.suppression=0.3"]), data, workdir).config
    assert (config.labels.generator, config.model.centring) == ("transport", 0)
    assert (config.structure.unit, config.structure.anchors, config.structure.suppression) == (
        "video",
        8,
        0.3,
    )


def test_moved_run_can_be_reported_and_inspected(workdir):
    assert "test_000" in ds.write_report(str(workdir)).read_text("utf-8")
    points = [point for point in ds.load_dataset(workdir / "data").train.points if point.video == "train_000"]
    assert len(ds.inspect(workdir, "train_000").points) == len(points) > 0


def test_report_is_replaceable_but_user_page_is_not(interrupted_workdir):
    assert main(["report", str(interrupted_workdir)]) == 0
    (interrupted_workdir / ".deformstruct-written").unlink()
    (interrupted_workdir / "report.html").write_text("<html>notes</html>")
    assert main(["report", str(interrupted_workdir)]) == 1
    assert (interrupted_workdir / "report.html").read_text() == "<html>notes</html>"


def test_export_keeps_unrecorded_points_file(workdir, tmp_path_factory):
    path = tmp_path_factory.mktemp("project") / "clicks.csv"
    path.write_text("video,time,label\n")
    assert main(["export", str(workdir), "--out", str(path)]) == 1
    assert path.read_text() == "video,time,label\n"


@pytest.mark.parametrize("name", ["truth.json", "metrics.json", "pseudo_labels.json"])
def test_resume_rejects_user_file(workdir, name):
    (workdir / name).write_text(json.dumps(json.loads((workdir / name).read_text())))
    before = snapshot_tree(workdir)
    with pytest.raises(ds.InputError, match=f"{name} was edited or was not written"):
        resume_run(workdir)
    assert snapshot_tree(workdir) == before


@pytest.mark.parametrize("name", ["config.json", "model/model.json"])
@pytest.mark.parametrize(
    ("edit_document", "message"),
    [
        (lambda document: document["config"]["model"].pop("dense"), r"missing key config\.model\.dense"),
        (lambda document: document["config"].pop("loss"), r"missing key config\.loss"),
        (lambda document: document["config"]["train"].update(warmup=1), r"unknown key config\.train\.warmup"),
        (lambda document: document.update(notes=""), "unknown key notes"),
        (lambda document: document.update(version=99), "upgrade deformstruct-jax"),
        (lambda document: document.update(version=0), "is damaged"),
    ],
)
def test_stored_config_with_wrong_keys_is_rejected(workdir, name, edit_document, message):
    document = json.loads((workdir / name).read_text())
    edit_document(document)
    (workdir / name).write_text(json.dumps(document))
    with pytest.raises(ds.InputError, match=message):
        (read_run_metadata if name == "config.json" else ds.load_model)(workdir)


def test_migration_adds_setting_to_earlier_versions_only(workdir, monkeypatch):
    monkeypatch.setitem(migrations.ADDED_SETTINGS[2], "train.noise", 0.125)
    document = json.loads((workdir / "config.json").read_text())
    del document["config"]["train"]["noise"]
    (workdir / "config.json").write_text(json.dumps(document))
    assert read_run_metadata(workdir).config.train.noise == 0.125
    migrations.migrate_document(document, 1)
    del document["config"]["train"]["noise"]
    (workdir / "config.json").write_text(json.dumps(document | {"initial_version": 2}))
    with pytest.raises(ds.InputError, match=r"missing key config\.train\.noise"):
        read_run_metadata(workdir)


def test_run_resumes_with_midpoints_of_its_intervals(workdir):
    data, stored = ds.load_dataset(workdir / "data", rate=2).train, read_run_metadata(workdir)
    intervals = tuple(Interval(video, time - 0.5, time + 0.5, label) for video, time, label in data.points)
    metadata = build_run_metadata(stored.config, replace(data, intervals=intervals), workdir)
    assert metadata == build_run_metadata(stored.config, data, workdir)
