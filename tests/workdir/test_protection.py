"""Commands on a copy of a finished run: what they refuse, and that a refusal changes nothing."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import deformstruct_jax as ds
from deformstruct_jax.cli.main import main
from deformstruct_jax.inference.model import Model
from deformstruct_jax.training.resuming import is_run_finished
from deformstruct_jax.workdir import paths
from deformstruct_jax.workdir.metadata import read_run_metadata
from tests.snapshots import snapshot_tree

POINTS = "data/point_labels/point_gaussian.csv"
TEST_FEATURES = "data/features/test/test_000.npy"


def load_dataset(**options):
    return ds.load_dataset("data", rate=2, **options)


def resume_run(dataset=None):
    return ds.train(dataset or load_dataset(), "run", read_run_metadata(Path("run")).config)


def change_value(path, row_index):
    features = np.load(path)
    features[row_index, -1] += 1
    np.save(path, features)


@pytest.fixture(scope="module")
def original_project(tmp_path_factory):
    """A directory with `data` and `run`, a stored run that resuming has upgraded to the current format."""
    directory = tmp_path_factory.mktemp("project")
    shutil.unpack_archive(Path(__file__).parents[1] / "training/version_1.zip", directory / "run")
    (directory / "run/data").rename(directory / "data")
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.chdir(directory)
        resume_run()
    return directory


@pytest.fixture(autouse=True)
def project(original_project, tmp_path, monkeypatch):
    directory = shutil.copytree(original_project, tmp_path / "project")
    monkeypatch.chdir(directory)
    return directory


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (f"export run --out {POINTS}", "is an input"),
        ("export run --out data/gt_full.json", "is an input"),
        ("export run --out run/pseudo_labels.json", "is an input"),
        ("export run --out run/../run/model/model.json", "is an input"),
        (f"predict run {TEST_FEATURES} --out {POINTS}", "is an input"),
        (f"predict run {TEST_FEATURES} --out data/split_test.txt", "is an input"),
        (f"predict run/model {TEST_FEATURES} --out run/predictions.json", "is an input"),
        (f"predict run {TEST_FEATURES} --out {TEST_FEATURES}", "suffix"),
        ("analyse run --out run/config.json", "is an input"),
        (f"analyse run --out {POINTS}", "suffix"),
        (f"report run --out {TEST_FEATURES}", "suffix"),
    ],
)
def test_command_never_replaces_input(project, capsys, monkeypatch, command, message):
    monkeypatch.delattr(Model, "run_network")
    before = snapshot_tree(project)
    assert main([*command.split(), "--overwrite"]) == 1
    assert message in capsys.readouterr().err and snapshot_tree(project) == before


@pytest.mark.parametrize(
    "command",
    ["export run --out out.csv", f"predict run {TEST_FEATURES} --out out.eaf", "report run --out out.html"],
)
def test_command_replaces_user_file_only_with_overwrite(command):
    arguments = command.split()
    path = Path(arguments[-1])
    path.write_text("user data")
    assert main(arguments) == 1 and path.read_text() == "user data"
    assert main([*arguments, "--overwrite"]) == 0 and path.read_text("utf-8") != "user data"
    assert main(arguments) == 0


@pytest.mark.parametrize(
    "name", [paths.MANIFEST_FILE, paths.LOG_FILE, paths.CONFIG_FILE, *paths.RESULT_FILES]
)
def test_train_keeps_user_file_with_reserved_name(project, name):
    config = read_run_metadata(Path("run")).config
    Path("run", name).write_text('{"owner": "user"}')
    before = snapshot_tree(project)
    with pytest.raises(ds.InputError, match=name):
        ds.train(load_dataset(), "run", config)
    assert snapshot_tree(project) == before


def test_train_without_truth_keeps_user_truth_file():
    dataset = replace(load_dataset(), truth={})
    assert resume_run(dataset).metrics is None and not Path("run/truth.json").exists()
    ds.write_segments("run/truth.json", {"test_000": [ds.Segment(1, 2, "highjump")]})
    with pytest.raises(ds.InputError, match=r"truth\.json"):
        resume_run(dataset)
    assert list(ds.read_results("run/truth.json")) == ["test_000"]


def test_train_rejects_own_result_as_input():
    with pytest.raises(ds.InputError, match=r"truth\.json is an input"):
        resume_run(replace(load_dataset(), input_paths=(Path("run/truth.json"),)))


@pytest.mark.parametrize("video_index", range(4))
@pytest.mark.parametrize("row_index", [0, 7, -1])
def test_train_detects_changed_training_or_validation_feature(project, video_index, row_index):
    change_value(f"data/features/train/train_00{video_index}.npy", row_index)
    before = snapshot_tree(project)
    with pytest.raises(ds.InputError, match=f"feature_hashes.train_00{video_index}"):
        resume_run()
    assert snapshot_tree(project) == before


def test_changed_test_features_invalidate_predictions():
    config, old_predictions = read_run_metadata(Path("run")).config, ds.read_results("run/predictions.json")
    assert is_run_finished(load_dataset(), Path("run"), config)
    change_value(TEST_FEATURES, 3)
    assert not is_run_finished(load_dataset(), Path("run"), config)
    assert resume_run().predictions == ds.read_results("run/predictions.json") != old_predictions
    assert is_run_finished(load_dataset(), Path("run"), config)
