import json

import numpy as np
import pandas as pd
import pytest

import deformstruct_jax as ds
from deformstruct_jax.cli.main import main
from deformstruct_jax.inference.network import NetworkOutput
from deformstruct_jax.inference.parts import find_spans_at_points


@pytest.fixture
def run_predict(get_trained_run, demo_data, tmp_path, monkeypatch):
    monkeypatch.setattr("deformstruct_jax.runtime.tune_process", lambda: None)
    inputs = [str(get_trained_run("default")[0]), str(demo_data / "features/test")]
    return lambda name, *options: main(["predict", *inputs, "--out", str(tmp_path / name), *options])


@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_parts_lie_inside_unchanged_detections(get_trained_run, demo_data, recipe):
    model, inputs = get_trained_run(recipe)[1].model, demo_data / "features/test"
    timelines = model.predict(inputs, parts=True)
    assert timelines == model.predict(inputs)
    segments = [segment for segments in timelines.values() for segment in segments]
    assert sum(None not in segment.parts for segment in segments) > 5
    for segment in segments:
        assert all(segment.start <= time <= segment.end for time in segment.parts if time is not None)
    assert not any(model.predict(inputs, threshold=1, parts=True).values())


def test_command_writes_parts_that_readers_ignore(run_predict, tmp_path):
    assert run_predict("a.csv", "--parts") == run_predict("a.json", "--parts") == run_predict("b.csv") == 0
    results = json.loads((tmp_path / "a.json").read_text())["results"]
    expected = [d["parts"] for items in results.values() for d in sorted(items, key=lambda d: d["segment"])]
    table = pd.read_csv(tmp_path / "a.csv")[["part_1", "part_2", "part_3"]]
    np.testing.assert_allclose(table, np.array(expected, float), atol=1e-3)
    assert ds.read_results(tmp_path / "a.csv") == ds.read_results(tmp_path / "b.csv")


def test_parts_need_supporting_format_and_structure_branch(run_predict, get_trained_run, capsys):
    assert run_predict("a.vtt", "--parts") == 1 and "only .csv and .json" in capsys.readouterr().err
    with pytest.raises(ds.InputError, match=r"structure\.enabled=true"):
        get_trained_run("default")[1].model.set(["structure.enabled=false"]).predict([], parts=True)


def test_span_at_point_prefers_its_class_and_stops_at_neighbours():
    spans, scores = np.array([[0.0, 9], [2, 30], [3, 6]]), np.array([0.9, 0.4, 0.2])
    output = NetworkOutput(spans, scores, np.array([1, 0, 0]), None, np.zeros((40, 1)))
    actual = find_spans_at_points(output, np.array([4.0, 20.0, 35.5]), np.array([0, 1, 0]))
    assert actual.tolist() == [[2, 20], [4, 30], [35, 36]]
