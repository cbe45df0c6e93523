import csv
import json

import numpy as np
import pytest

import deformstruct_jax as ds
from experiments.ablations import tables
from experiments.ablations.__main__ import main
from experiments.ablations.points import simulate_points
from experiments.ablations.tables import TABLES, Row, Table


@pytest.fixture
def options(demo_data, small_configs, format_set_options, monkeypatch):
    monkeypatch.setattr("deformstruct_jax.runtime.tune_process", lambda: None)
    return [
        "--data",
        str(demo_data),
        "--rate",
        "2",
        *format_set_options(small_configs["paper"].set({"train.steps": 20})),
    ]


def test_tables_are_listed_with_valid_distinct_rows(capsys):
    with pytest.raises(SystemExit):
        main(["--list"])
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()] == [*TABLES, "figures"]
    base_configs = ds.Config(), ds.Config().set(tables.LITERAL_SCALES)
    for table in [*TABLES.values(), *map(tables.build_main_table, tables.BENCHMARKS)]:
        runs = [(ds.Config().set(row.settings), row.points) for row in table.rows]
        changed = [run for run in runs if run[0] not in base_configs or run[1]]
        assert len(set(changed)) == len(changed) < len(runs) or table is TABLES["alignment"]
        assert all(len(row.paper) <= len(table.columns) for row in table.rows)


def test_table_is_written_in_three_formats_and_runs_are_reused(options, tmp_path, monkeypatch, capsys):
    rows = [Row("λ_rel = 1", {"loss.relation": 1}, (54.8, 69.5)), Row("duplicate")]
    monkeypatch.setitem(TABLES, "custom", Table("Custom", rows, ("0.1:0.1:0.7", "order_accuracy")))
    command = ["custom", "--workdir", str(tmp_path), "--seeds", "2", *options]
    assert main(command) == 0
    maps = [json.loads(path.read_text())["average_map"] for path in tmp_path.glob("runs/*/*/metrics.json")]
    first_record = next(csv.DictReader((tmp_path / "custom.csv").read_text().splitlines()))
    assert len(maps) == 2 and first_record["paper"] == "54.8"
    assert (float(first_record["mean"]), float(first_record["sd"])) == pytest.approx(
        (np.mean(maps), np.std(maps, ddof=1))
    )
    assert f"{np.mean(maps):.1f} ± " in (tmp_path / "custom.md").read_text()
    assert r"$\lambda$\_rel" in (tmp_path / "custom.tex").read_text()

    monkeypatch.setattr("experiments.ablations.study.train", None)
    assert main(command) == 0
    assert main([*command, "--steps", "21"]) == 1 and "train.steps was 20" in capsys.readouterr().err


def test_existing_table_file_is_rejected_before_training(options, tmp_path, capsys):
    (tmp_path / "main.tex").write_text("user data")
    assert main(["main", "--workdir", str(tmp_path), *options]) == 1
    assert "main.tex already exists" in capsys.readouterr().err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["user data"]


def test_simulated_points_follow_their_distribution(demo_data):
    dataset, deviations = ds.load_dataset(demo_data, rate=2), {}
    actions = [action for video in dataset.train.videos for action in dataset.truth[video.name]]
    for name in ("random", "centre", "discriminative"):
        pairs = list(zip(simulate_points(dataset, name, 0).train.points, actions, strict=True))
        positions = np.array(
            [(point.time - action.start) / (action.end - action.start) for point, action in pairs]
        )
        assert (abs(positions - 0.5) <= 0.5 + 1e-9).all() and all(
            point.label == action.label for point, action in pairs
        )
        assert (simulate_points(dataset, name, 0) == simulate_points(dataset, name, 1)) == (
            name == "discriminative"
        )
        deviations[name] = positions.std()
    assert deviations["centre"] < 0.22 < deviations["random"]


@pytest.fixture(scope="module")
def study_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("study")


@pytest.mark.slow
@pytest.mark.parametrize("name", [*TABLES, "figures"])
def test_every_table_produces_finite_results(name, options, study_directory):
    shallow_settings = ["model.levels=1", "model.encoder_layers=0", "model.decoder_layers=1"]
    assert (
        main(
            [
                name,
                "--workdir",
                str(study_directory),
                "--seeds",
                "1",
                "--steps",
                "2",
                *options,
                *shallow_settings,
            ]
        )
        == 0
    )
    if name == "figures":
        assert len(list(study_directory.glob("figure_*.png"))) == 7
    else:
        records = list(csv.DictReader((study_directory / f"{name}.csv").read_text().splitlines()))
        assert len(records) == len(TABLES[name].rows) * len(TABLES[name].columns)
        assert all(np.isfinite(float(record["mean"])) for record in records)
