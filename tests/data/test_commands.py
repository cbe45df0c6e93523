import argparse
import json

import numpy as np
import pytest

from deformstruct_jax.cli.data_options import add_data_arguments, load_dataset_from_arguments
from deformstruct_jax.cli.main import main
from deformstruct_jax.data.datasets import load_dataset


@pytest.fixture
def run_command(capsys):
    def run_main(*argv):
        status = main([str(argument) for argument in argv])
        return status, *capsys.readouterr()

    return run_main


def test_points_prints_only_json_on_stdout(run_command, write_file):
    status, out, err = run_command(
        "points", write_file("s.csv", "video,start,end,label\na.mp4,1,,x\nb,2,3,y\nnote"), "--json"
    )
    assert status == 0
    assert json.loads(out) == {
        "points": [{"video": "a", "time": 1, "label": "x"}],
        "intervals": [{"video": "b", "start": 2, "end": 3, "label": "y"}],
    }
    assert "row 4 has no time" in err


def test_points_reads_fps_from_dataset_directory(run_command, hrpro_dataset, write_file):
    point_file = hrpro_dataset / "point_labels/point_gaussian.csv"
    status, out, _ = run_command("points", point_file)
    assert status == 0
    assert "3 points and 0 intervals in 2 videos" in out
    assert ["b", "4.000", "jump"] in [line.split() for line in out.splitlines()]
    moved_file = write_file("else/where/p.csv", point_file.read_bytes())
    assert run_command("points", moved_file, "--data", hrpro_dataset)[1] == out
    status, _, err = run_command("points", moved_file)
    assert status == 1
    assert "give --fps" in err


def test_check_prints_dataset_summary(run_command, hrpro_dataset):
    status, out, _ = run_command("check", hrpro_dataset)
    lines = [" ".join(line.split()) for line in out.splitlines()]
    assert status == 0
    assert {
        "videos 2 to train on (0 without points), 1 to test",
        "rate 2 snippets per second",
        "jump 2 2",
    } <= set(lines)
    assert lines[-1] == "0 errors, 0 warnings: ready to train"


def test_check_reports_all_errors_and_warnings(run_command, hrpro_dataset, write_file, write_clicks):
    write_file("set/features/test/c.npy", np.full((90, 4), np.nan))
    status, out, _ = run_command(
        "check",
        hrpro_dataset,
        "--points",
        write_clicks("a,99,run", "a,1,run", "a,1.1,run", "b,?,run", "c,1,run"),
    )
    errors = [line for line in out.splitlines() if line.startswith("error:")]
    assert status == 1
    assert len(errors) == 4
    for cause in ("c has 90 snippets", "video c: row 0", "'?' is not a time", "99 s is outside"):
        assert any(cause in error for error in errors)
    assert "warning: 1 pair of points closer" in out
    assert "warning: skipped 1 point of videos outside the training split: 'c'" in out


def test_check_truncates_messages_of_one_kind(run_command, flat_dataset, write_clicks):
    argv = [
        "check",
        flat_dataset,
        "--rate",
        "1",
        "--points",
        write_clicks(*(f"a,{200 + row},x" for row in range(30))),
    ]
    assert "and 10 more points out of range" in run_command(*argv)[1]
    assert run_command(*argv, "--all")[1].count("is outside") == 30


def test_command_line_options_match_keywords(flat_dataset, write_file, tmp_path):
    sheet = write_file("s.csv", "video,when,label\na,50,x\na,75,go\nb,100,y")
    parser = argparse.ArgumentParser()
    add_data_arguments(parser)
    argv = "--rate 25/16 --columns time=when --frames --fps 25 --ignore go --coded a=1-9"
    arguments = parser.parse_args([*argv.split(), "--points", str(sheet)])
    options = {"columns": {"time": "when"}, "frames": True, "fps": 25, "ignore": "go", "coded": "a=1-9"}
    dataset = load_dataset_from_arguments(arguments, flat_dataset, tmp_path)
    assert dataset == load_dataset(flat_dataset, sheet, rate=1.5625, **options)
    assert dataset.train.points == (("a", 2, "x"), ("b", 4, "y"))


def test_points_takes_durations_from_features_and_rate(run_command, flat_dataset, write_file):
    sheet = write_file("s.csv", "video,time,video time,label\na,10:15,83.5,x")
    _, out, _ = run_command("points", sheet, "--json", "--data", flat_dataset, "--rate", 1)
    assert json.loads(out)["points"] == [{"video": "a", "time": 83.5, "label": "x"}]


def test_slightly_negative_click_is_clamped(flat_dataset, write_clicks):
    assert load_dataset(flat_dataset, write_clicks("a,-0.05,x"), rate=4).train.points == (("a", 0, "x"),)
