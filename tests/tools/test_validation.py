import re
from dataclasses import replace
from unittest.mock import Mock

import pandas as pd
import pytest
from scipy import stats

import deformstruct_jax as ds
from deformstruct_jax.config import RECIPES
from deformstruct_jax.training.planning import split_holdout
from tools import contributions, diagnose
from tools.validation import FOLD_COUNT, Fold, select_fold


@pytest.fixture
def dataset(demo_data):
    return ds.load_dataset(demo_data, rate=2)


@pytest.mark.parametrize("annotated_count", range(4, 13))
def test_folds_partition_training_videos(dataset, annotated_count):
    names = {video.name for video in dataset.train.videos[:annotated_count]}
    points = tuple(point for point in dataset.train.points if point.video in names)
    dataset = replace(dataset, train=replace(dataset.train, points=points))
    folds, all_videos = (
        [select_fold(dataset, index) for index in range(FOLD_COUNT)],
        set(dataset.train.videos),
    )
    held_out_videos = [video for fold in folds for video in fold.held_out.videos]
    assert len(held_out_videos) == len(all_videos) and set(held_out_videos) == all_videos
    assert all(set(fold.training.videos) == all_videos - set(fold.held_out.videos) for fold in folds)
    assert all(fold.held_out.points for fold in folds)
    assert folds[0].held_out.points == split_holdout(dataset.train, 0.25)[1].points


def test_select_fold_rejects_dataset_without_truth(dataset):
    with pytest.raises(ds.InputError, match="no true segments"):
        select_fold(replace(dataset, truth={}), 0)


def test_diagnose_trains_on_points_and_on_truth(
    demo_data, small_configs, format_set_options, tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr(diagnose, "tune_process", lambda: None)
    options = format_set_options(
        small_configs["default"].set({"labels.rounds": 2, "structure.enabled": False})
    )
    assert diagnose.main([str(demo_data), "--rate", "2", "--workdir", str(tmp_path), *options]) == 0
    output = capsys.readouterr().out
    _, last_round, from_points, from_truth = map(float, re.findall(r"\d\.\d{3}", output))
    assert min(last_round, from_points) > 0.5 and from_points < from_truth == 1
    assert [float(value) > 30 for value in re.findall(r"mAP (\S+)", output)] == [True, True]


def test_changes_give_distinct_valid_configs():
    changed = [RECIPES["default"].set(change.split()) for change in contributions.CHANGES.values() if change]
    assert len({RECIPES["default"], *changed}) == len(changed) + 1


def test_cached_scores_are_keyed_by_data(dataset, tmp_path, monkeypatch):
    fold, average_maps = select_fold(dataset, 0), iter([10.0, 20.0])
    monkeypatch.setattr(Fold, "train_model", lambda *_: (Mock(), []))
    monkeypatch.setattr(Fold, "compute_tiou", lambda *_: 0.5)
    monkeypatch.setattr(Fold, "compute_average_map", lambda *_: next(average_maps))
    monkeypatch.setattr("jax.clear_caches", lambda: None)
    folds = [fold, fold, replace(fold, truth={})]
    scores = [contributions.measure_change(item, RECIPES["default"], "none", tmp_path) for item in folds]
    assert [item.average_map for item in scores] == [10, 10, 20]


def test_differences_are_paired_by_dataset_and_fold():
    base, other = [90, 80, 20, 30], [91, 83, 22, 36]
    keys = [("b", 0), ("b", 1), ("a", 0), ("a", 1)]
    runs = [
        (*key, change, 0.5, value)
        for change, values in (("none", base), ("other", other))
        for key, value in zip(keys, values, strict=True)
    ]
    frame = pd.DataFrame(runs, columns=["set", "fold", "change", "tiou", "average_map"])
    header, *_, last = (
        re.findall(r"[^| ]+(?: [^| ]+)*", line) for line in contributions.format_results(frame).split("\n")
    )
    error = 3 / stats.ttest_rel(other, base).statistic
    assert dict(zip(header, last, strict=True)) == {
        "change": "other",
        "label tIoU": "0.50",
        "b": "87.0",
        "a": "29.0",
        "mean": "58.0",
        "difference": f"+3.0 ± {error:.1f}",
    }
