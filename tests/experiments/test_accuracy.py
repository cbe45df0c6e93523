import shutil
from functools import partial

import numpy as np

import deformstruct_jax as ds
from experiments.accuracy import main


def test_accuracy_table_reuses_only_current_runs(
    get_trained_run, small_configs, demo_data, tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr("experiments.accuracy.RECIPES", small_configs)
    monkeypatch.setattr("experiments.accuracy.load_dataset", partial(ds.load_dataset, rate=2))
    data = shutil.copytree(demo_data, tmp_path / "custom")
    dataset, expected = ds.load_dataset(data), ["custom", "midpoints"]
    action_count = sum(len(dataset.truth[video.name]) for video in dataset.test)
    for recipe, seconds in ("default", "41"), ("paper", "300"):
        workdir, result = get_trained_run(recipe)
        workdir = shutil.copytree(workdir, tmp_path / f"{recipe}_custom_midpoints_0")
        (workdir / "seconds.json").write_text(seconds)
        detection_count = sum(map(len, result.model.predict(dataset.test).values()))
        expected += [f"{result.metrics.average_map:.1f}", seconds, f"{detection_count / action_count:.2f}"]
    command = ["--data", str(data), "--workdir", str(tmp_path), "--points", "midpoints", "--seeds", "1"]
    assert main(command) == 0
    output = capsys.readouterr().out
    assert output.splitlines()[2].replace("|", " ").split() == expected
    assert (tmp_path / "accuracy.md").read_text() == output

    feature_path = dataset.train.videos[0].files[0]
    np.save(feature_path, np.load(feature_path) + 1)
    assert main(command) == 1 and "other settings or data" in capsys.readouterr().err

    (tmp_path / "accuracy.md").write_text("user data")
    assert main(command) == 1 and "--overwrite" in capsys.readouterr().err
