import csv
import json
import shutil
from itertools import count

import filelock
import numpy as np
import pytest

import deformstruct_jax as ds
from deformstruct_jax.cli.main import main
from deformstruct_jax.data.generated import write_demo
from deformstruct_jax.training.planning import split_holdout
from deformstruct_jax.training.trainer import Trainer
from deformstruct_jax.workdir.log import TrainingLog

both_recipes = pytest.mark.parametrize("recipe", ["default", "paper"])


def read_loss_records(workdir):
    lines = [json.loads(line) for line in (workdir / "log.jsonl").read_text().splitlines()]
    return [{name: value for name, value in line.items() if name != "seconds"} for line in lines]


def have_equal_results(first_workdir, second_workdir):
    return all(
        (first_workdir / name).read_bytes() == (second_workdir / name).read_bytes()
        for name in ("predictions.json", "pseudo_labels.json")
    )


@both_recipes
def test_train_writes_log_and_results(get_trained_run, demo_data, small_configs, recipe):
    workdir, result = get_trained_run(recipe)
    log, dataset = read_loss_records(workdir), ds.load_dataset(demo_data)
    assert [line["step"] for line in log] == list(range(1, small_configs[recipe].train.steps + 1))
    assert {"loss", "action", "proposal", "part", "align", "relation"} <= log[0].keys()
    assert log[-1]["loss"] < log[0]["loss"]
    predictions = ds.read_results(workdir / "predictions.json")
    assert set(predictions) == {video.name for video in dataset.test}
    average_map = ds.evaluate(ds.load_truth(demo_data), predictions).average_map
    assert json.loads((workdir / "metrics.json").read_text())["average_map"] == pytest.approx(average_map)
    pseudo_segments = [
        segment for video in dataset.train.videos for segment in result.pseudo_labels[video.name]
    ]
    for point, segment in zip(dataset.train.points, pseudo_segments, strict=True):
        assert segment.start <= point.time <= segment.end and segment.label == point.label


def test_export_writes_pseudo_segments(get_trained_run, tmp_path):
    workdir, result = get_trained_run("default")
    assert main(["export", str(workdir), "--out", str(tmp_path / "intervals.json")]) == 0
    assert ds.read_results(tmp_path / "intervals.json") == result.pseudo_labels
    assert main(["export", str(tmp_path), "--out", str(tmp_path / "intervals.json")]) == 1


def test_default_recipe_learns_and_keeps_about_one_segment_per_action(get_trained_run, demo_data):
    _, result = get_trained_run("default")
    detections = result.model.predict(ds.load_dataset(demo_data, rate=2).test)
    action_count = sum(map(len, ds.load_truth(demo_data).values()))
    assert result.metrics.average_map > 50
    assert (
        0.6 * action_count
        <= sum(map(len, detections.values()))
        <= 1.5 * action_count
        < sum(map(len, result.predictions.values()))
    )


@both_recipes
def test_training_is_independent_of_true_boundaries(
    get_trained_run, demo_data, small_configs, tmp_path, recipe
):
    data = shutil.copytree(demo_data, tmp_path / "data")
    truth = json.loads((data / "gt_full.json").read_text())
    for entry in truth["database"].values():
        entry["annotations"] = []
    (data / "gt_full.json").write_text(json.dumps(truth))
    points_path, generator = data / "point_labels/point_gaussian.csv", np.random.default_rng(0)
    header, *rows = csv.reader(points_path.read_text().splitlines())
    randomized_rows = [
        [*header, "start_frame", "stop_frame"],
        *([*row, *generator.integers(999, size=2)] for row in rows),
    ]
    points_path.write_text("".join(",".join(map(str, row)) + "\n" for row in randomized_rows))

    result = ds.train(ds.load_dataset(data, rate=2), tmp_path / "run", small_configs[recipe])
    assert result.metrics is None and have_equal_results(tmp_path / "run", get_trained_run(recipe)[0])


@both_recipes
def test_interrupted_run_resumes_to_identical_results(
    get_trained_run, demo_data, small_configs, tmp_path, monkeypatch, recipe
):
    append_step, steps = TrainingLog.append_step, []

    interrupt_step = small_configs[recipe].train.steps // 2

    def append_and_interrupt(self, step, *rest):
        append_step(self, step, *rest)
        steps.append(step)
        if len(steps) == interrupt_step:
            raise KeyboardInterrupt

    monkeypatch.setattr(TrainingLog, "append_step", append_and_interrupt)
    dataset = ds.load_dataset(demo_data, rate=2)
    with pytest.raises(KeyboardInterrupt):
        ds.train(dataset, tmp_path, small_configs[recipe])
    ds.train(dataset, tmp_path, small_configs[recipe])
    assert 1 < steps[interrupt_step] <= interrupt_step, "the run must resume from a checkpoint"
    assert have_equal_results(tmp_path, get_trained_run(recipe)[0]) and read_loss_records(
        tmp_path
    ) == read_loss_records(get_trained_run(recipe)[0])


def test_divergence_reports_step_and_keeps_last_checkpoint(demo_data, small_configs, tmp_path, monkeypatch):
    load_table, step_counter, checkpoint_step = (
        Trainer.table.func,
        count(1),
        small_configs["paper"].train.steps // 10,
    )

    def load_corrupted_table(self):
        return load_table(self) * np.float32(np.nan if next(step_counter) > checkpoint_step else 1)

    monkeypatch.setattr(Trainer, "table", property(load_corrupted_table))
    with pytest.raises(ds.InputError, match=rf"step {checkpoint_step + 1}: .*action.* on the videos train_0"):
        ds.train(ds.load_dataset(demo_data, rate=2), tmp_path, small_configs["paper"])
    assert [path.name for path in (tmp_path / "checkpoints").iterdir()] == [str(checkpoint_step)]


def test_train_rejects_conflicting_locked_or_foreign_workdir(
    get_trained_run, demo_data, small_configs, tmp_path
):
    workdir, dataset = get_trained_run("default")[0], ds.load_dataset(demo_data, rate=2)
    with pytest.raises(ds.InputError, match=r"train\.seed was 0, now 1"):
        ds.train(dataset, workdir, small_configs["default"], {"train.seed": 1})
    with pytest.raises(ds.InputError, match="point_times_and_labels"):
        ds.train(ds.load_dataset(demo_data, "clicks.csv", rate=2), workdir, small_configs["default"])
    with filelock.FileLock(workdir / ".lock"), pytest.raises(ds.InputError, match="another process"):
        ds.train(dataset, workdir, small_configs["default"])
    (tmp_path / "thesis.tex").write_text("user data")
    with pytest.raises(ds.InputError, match=r"thesis\.tex"):
        ds.train(dataset, tmp_path, small_configs["default"])
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]


def test_validation_videos_are_scored_but_not_trained_on(demo_data, small_configs, tmp_path):
    dataset = ds.load_dataset(demo_data, rate=2)
    validation_set = split_holdout(dataset.train, 0.25)[1]
    result = ds.train(dataset, tmp_path, small_configs["default"], {"train.holdout": 0.25})
    assert (
        len(validation_set.videos) == 3
        and not {video.name for video in validation_set.videos} & result.pseudo_labels.keys()
    )
    assert result.validation.overall.clicks == len(validation_set.points) and result.validation.point_map > 50
    assert ds.write_report(tmp_path).stat().st_size > 10_000


def test_train_accepts_two_short_videos_with_one_point(small_configs, tmp_path):
    data = write_demo(tmp_path / "data", train_videos=2, test_videos=1, length=48, classes=1, width=1024)
    points_path = data / "point_labels/clicks.csv"
    points_path.write_text("\n".join(points_path.read_text().splitlines()[:2]))
    result = ds.train(
        ds.load_dataset(data, points_path), tmp_path / "run", small_configs["default"], {"train.steps": 10}
    )
    assert sorted(map(len, result.pseudo_labels.values())) == [0, 1] and all(result.predictions.values())
