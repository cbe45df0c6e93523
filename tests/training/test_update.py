import shutil
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pytest

import deformstruct_jax as ds
from deformstruct_jax.core.options import DataOptions
from deformstruct_jax.core.progress import observe_progress
from deformstruct_jax.core.types import Interval
from deformstruct_jax.data.datasets import extract_dataset, inspect_dataset
from deformstruct_jax.model.classes import select_classes
from deformstruct_jax.training import run
from deformstruct_jax.training.planning import select_videos
from deformstruct_jax.training.resuming import build_run_metadata
from deformstruct_jax.training.warm_start import WarmStart, load_compatible_model
from deformstruct_jax.workdir.lock import start_run
from deformstruct_jax.workdir.log import read_log
from deformstruct_jax.workdir.manifest import read_manifest
from deformstruct_jax.workdir.metadata import read_run_metadata
from deformstruct_jax.workdir.run_files import RunFiles
from tests.snapshots import snapshot_tree


def read_visible_files(workdir):
    paths = (path.relative_to(workdir) for path in workdir.rglob("*") if path.is_file())
    return {path: (workdir / path).read_bytes() for path in paths if not str(path).startswith(".")}


@pytest.fixture
def workdir(get_trained_run, tmp_path):
    return shutil.copytree(get_trained_run("default")[0], tmp_path / "run")


@pytest.fixture(scope="module")
def changed_dataset(demo_data):
    """The generated data without its first click, and with a new class that sorts before the others."""
    dataset = ds.load_dataset(demo_data, rate=2)
    _, point, *others = dataset.train.points
    return replace(dataset, train=replace(dataset.train, points=(point._replace(label="0"), *others)))


def test_update_survives_interruptions_and_replaces_run(
    workdir, changed_dataset, small_configs, get_trained_run, monkeypatch
):
    config, before, events = small_configs["default"], read_visible_files(workdir), []
    with pytest.raises(ds.InputError, match="--update"):
        ds.train(changed_dataset, workdir, config)

    def interrupt_training(stage, completed_count, total_count):
        events.append((stage, completed_count, total_count))
        if (stage, completed_count) == ("training", 30):
            raise KeyboardInterrupt

    with observe_progress(interrupt_training), pytest.raises(KeyboardInterrupt):
        ds.train(changed_dataset, workdir, config, update=True)
    assert read_visible_files(workdir) == before
    step_count = events[-1][2]
    assert ("compiling", 0, 0) in events and step_count < config.train.steps / 2

    write_file = RunFiles.write_file

    def interrupt_between_model_files(self, name, content):
        if (self.workdir, name) == (workdir, "model/weights.npz"):
            raise KeyboardInterrupt
        write_file(self, name, content)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(RunFiles, "write_file", interrupt_between_model_files)
        ds.train(changed_dataset, workdir, config, update=True)
    committed_predictions = ds.load_model(workdir).predict(changed_dataset.test, threshold=0)

    result = ds.train(changed_dataset, workdir, config)
    assert result.predictions == committed_predictions
    assert result.model.metadata.classes == changed_dataset.train.classes
    assert result.metrics.average_map > get_trained_run("default")[1].metrics.average_map - 15
    assert list(read_log(workdir / "log.jsonl")) == list(range(151 - step_count, 151))
    assert all(Path(entry.files[0]).is_file() for entry in read_manifest(workdir))
    assert not list(workdir.glob(".update*")) and not list(workdir.glob(".partial-*"))


def test_update_rejects_other_settings(workdir, changed_dataset, small_configs):
    before = snapshot_tree(workdir)
    with pytest.raises(ds.InputError, match=r"model\.width was 16, now 32"):
        ds.train(changed_dataset, workdir, small_configs["default"], {"model.width": 32}, update=True)
    assert snapshot_tree(workdir) == before


def test_update_without_changes_does_not_train(workdir, demo_data, small_configs):
    log = (workdir / "log.jsonl").read_bytes()
    ds.train(ds.load_dataset(demo_data, rate=2), workdir, small_configs["default"], update=True)
    assert (workdir / "log.jsonl").read_bytes() == log


def test_model_is_not_reused_if_it_trained_on_scored_video(workdir, changed_dataset, small_configs):
    config = small_configs["default"]
    assert load_compatible_model(workdir, changed_dataset, config)
    assert not load_compatible_model(workdir, changed_dataset, config.set({"train.holdout": 0.25}))
    assert not load_compatible_model(
        workdir, replace(changed_dataset, test=changed_dataset.train.videos), config
    )
    # A later update could score the dropped video.
    reduced = select_videos(changed_dataset.train, {video.name for video in changed_dataset.train.videos[1:]})
    assert not load_compatible_model(workdir, replace(changed_dataset, train=reduced), config)


@pytest.fixture
def updated_datasets(monkeypatch):
    """Record the dataset of each update, without training."""
    datasets = []
    monkeypatch.setattr(run, "_update_run", lambda dataset, *_: datasets.append(dataset))
    return datasets


def test_update_keeps_extractor_when_clicks_and_recordings_change(tmp_path, write_file, updated_datasets):
    rng, workdir, options = np.random.default_rng(0), tmp_path / "run", DataOptions(sample_rate=50)
    config, cache_directory = ds.Config(), workdir / "features"

    def add_recording(name, scale, times):
        write_file(f"data/{name}.npy", scale * rng.normal(size=(3000, 2)))
        sheet = write_file(
            "clicks.csv", "video,seconds,label\n" + "".join(f"{name},{time},x\n" for time in times)
        )
        return inspect_dataset(tmp_path / "data", sheet, options)

    first = extract_dataset(add_recording("a", 1, [10, 40]), cache_directory).train
    start_run(workdir, build_run_metadata(config, first))
    inspection = add_recording("b", 5, np.arange(1, 20, 0.5))
    assert inspection.extractor.rate != first.videos[0].clock.rate
    run.extract_and_train(inspection, workdir, config, update=True)
    assert updated_datasets[0].train.extractor == first.extractor
    assert [video.clock for video in updated_datasets[0].train.videos] == [first.videos[0].clock] * 2


def test_update_of_version_1_run_uses_intervals(tmp_path, updated_datasets):
    shutil.unpack_archive(Path(__file__).with_name("version_1.zip"), tmp_path)
    dataset, config = ds.load_dataset(tmp_path / "data", rate=2), read_run_metadata(tmp_path).config
    video, time, label = dataset.train.points[0]
    intervals = (Interval(video, time - 0.25, time + 0.25, label),)
    ds.train(
        replace(dataset, train=replace(dataset.train, intervals=intervals)), tmp_path, config, update=True
    )
    assert updated_datasets[0].train.intervals == intervals


@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_warm_start_follows_class_names_and_initialises_new_class(get_trained_run, recipe):
    params = jax.device_get(get_trained_run(recipe)[1].model.weights.params)
    selected = select_classes(params, np.array([1, -1, 0]), np.nan, np.nan)
    initial = jax.tree.map(np.ones_like, selected)
    blended = WarmStart(selected, None, 0).blend_params(initial)
    old_bias, bias = (tree["detector"]["snippet_classifier"]["Dense_1"]["bias"] for tree in (params, blended))
    assert bias[1] == 1 and all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(blended))
    ratios = (bias[[2, 0, 3]] - 1) / (old_bias - 1)
    assert ratios == pytest.approx([ratios[0]] * 3) and 0 < ratios[0] < 1


@pytest.mark.slow
def test_update_replaces_version_1_run(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("version_1.zip"), tmp_path)
    dataset, config = ds.load_dataset(tmp_path / "data", rate=2), read_run_metadata(tmp_path).config
    dataset = replace(dataset, train=replace(dataset.train, points=dataset.train.points[1:]))
    result = ds.train(dataset, tmp_path, config, update=True)
    assert result.pseudo_labels["train_000"] == []
    assert read_run_metadata(tmp_path).initial_version == 2
    assert ds.load_model(tmp_path).predict(dataset.test, threshold=0) == result.predictions
