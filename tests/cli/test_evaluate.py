import json

import pytest

from deformstruct_jax.cli.main import main
from deformstruct_jax.core.types import Segment
from deformstruct_jax.formats.writing import write_segments

DETECTION = Segment(0, 10, "run", 0.005)
TRUTH_HEADER, PREDICTION_HEADER = "video,start,end,label", "video,start,end,label,score"


@pytest.fixture
def run_evaluate(tmp_path, capsys):
    """Evaluate timelines against the test subset of a JSON file; returns status, stdout and stderr."""
    annotations = [{"label": "run", "segment": [0, 10]}]
    subsets = {"a": "test", "b": "test", "c": "train"}
    database = {name: {"subset": subset, "annotations": annotations} for name, subset in subsets.items()}
    database["d"] = {"subset": "unlabelled", "annotations": []}
    database["no_actions"] = {"subset": "test", "annotations": []}
    (tmp_path / "truth.json").write_text(json.dumps({"database": database}))

    def run_evaluate(predictions, *options):
        write_segments(tmp_path / "predictions.json", predictions)
        files = [tmp_path / "truth.json", tmp_path / "predictions.json"]
        return main(["evaluate", *map(str, [*files, "--subset", "test", *options])]), *capsys.readouterr()

    return run_evaluate


@pytest.fixture
def evaluate_tables(tmp_path, capsys):
    """Evaluate CSV rows against CSV rows; returns the JSON metrics, stdout and stderr."""

    def evaluate_tables(truth_rows, prediction_rows, *options, header=PREDICTION_HEADER):
        truth, predictions, out = (tmp_path / name for name in ("truth.csv", "predictions.csv", "out.json"))
        truth.write_text("\n".join([TRUTH_HEADER, *truth_rows]))
        predictions.write_text("\n".join([header, *prediction_rows]))
        assert main(["evaluate", str(truth), str(predictions), "--out", str(out), *options]) == 0
        return json.loads(out.read_bytes()), *capsys.readouterr()

    return evaluate_tables


def test_evaluate_scores_dataset_directory(shared_directory, capsys):
    paths = [shared_directory / "data/gtea", shared_directory / "data/reference/hrpro_on_gtea.json"]
    assert main(["evaluate", *map(str, paths)]) == 0
    stdout, stderr = capsys.readouterr()
    assert (stdout.splitlines()[-1], stderr) == ("Average mAP: 42.72", "")


def test_ambiguous_segments_affect_only_second_map(run_evaluate, tmp_path):
    (tmp_path / "ambiguous.txt").write_text("A.mp4 20 30\n")
    predictions = {"a": [DETECTION, Segment(22, 28, "run", 0.9)], "b": [DETECTION._replace(end=6)]}
    options = ["--tiou", "0.5,0.7", "--ignore", tmp_path / "ambiguous.txt", "--errors", 0.004]
    status, stdout, stderr = run_evaluate(predictions, *options, "--out", tmp_path / "out.json")
    assert (status, stderr) == (0, "")
    assert stdout.splitlines()[-3:] == [
        "Average mAP: 45.83",
        "Without the detections that overlap ambiguous.txt: 75.00",
        "At score ≥ 0.004 and tIoU 0.5: "
        "2 correct, 0 boundary, 0 wrong class, 0 duplicate, 1 background, 0 missed",
    ]
    assert json.loads((tmp_path / "out.json").read_bytes())["map"] == pytest.approx([200 / 3, 25])


def test_evaluate_warns_about_unmatched_names(run_evaluate):
    predictions = {"a": [DETECTION, DETECTION._replace(label="rnu")], "c": [DETECTION._replace(score=0.9)]}
    status, stdout, stderr = run_evaluate(predictions)
    assert (status, stdout.splitlines()[-1]) == (0, "Average mAP: 50.00")
    for line, name in zip(stderr.splitlines(), ["videos 'c'", "labels 'rnu'", "for 'b';"], strict=True):
        assert line.startswith("warning:")
        assert name in line


def test_empty_predictions_score_zero(run_evaluate):
    assert run_evaluate({"a": [], "b": []})[1].endswith("Average mAP: 0.00 (lower bound)\n")


@pytest.mark.parametrize(
    ("predictions", "options", "cause"),
    [
        ({"c": [DETECTION]}, [], "predictions.json: none of its videos ('c')"),
        ({"a": [DETECTION._replace(label="0")]}, [], "predictions.json: none of its labels ('0')"),
        ({}, [], "predictions.json: contains no video"),
        ({"d": [DETECTION]}, ["--subset", "unlabelled"], "truth.json: the videos to score have no true"),
        ({"a": [DETECTION]}, ["--subset", "tset"], "'train'"),
        ({"a": [DETECTION]}, ["--tiou", "50"], "tIoU thresholds '50'"),
        ({"a": [DETECTION]}, ["--classes", "rnu"], "'rnu'"),
    ],
)
def test_invalid_input_gives_one_line_error(run_evaluate, predictions, options, cause):
    status, stdout, stderr = run_evaluate(predictions, *options)
    assert (status, stdout, stderr.count("\n")) == (1, "", 1)
    assert cause in stderr


def test_evaluate_reads_directory_of_elan_files(tmp_path, capsys):
    timelines = {name: [DETECTION, Segment(20, 30, "sit", 0.9)] for name in ("day1/mouse", "day2/mouse")}
    write_segments(tmp_path / "truth.eaf", timelines)
    write_segments(tmp_path / "predictions.csv", timelines)
    assert main(["evaluate", str(tmp_path / "truth"), str(tmp_path / "predictions.csv"), "--tier", "*"]) == 0
    stdout, stderr = capsys.readouterr()
    assert (stdout.splitlines()[-1], stderr) == ("Average mAP: 100.00", "")


@pytest.mark.parametrize("column", ["score", "confidence", "Probability"])
def test_evaluate_ranks_by_score_column(evaluate_tables, column):
    rows = ["k,20,25,fall,0.01", "k,1,5,fall,0.99"]
    assert evaluate_tables(["k,1,5,fall"], rows, header=f"{TRUTH_HEADER},{column}")[0]["average_map"] == 100


@pytest.mark.parametrize(
    ("truth_rows", "prediction_rows"),
    [
        (["k,1,5,fall", "K,7,9,fall"], ["k,1,5,fall,0.9", "k,7,9,fall,0.8"]),
        (["k,1,5,fall", "k,7,9,Fall"], ["k,1,5,fall,0.9", "k,7,9,fall,0.8"]),
        (["k,1,5,fall", "k,1,5,fall", "k,7,9,fall"], ["k,1,5,fall,0.9", "k,7,9,fall,0.8"]),
        (["k,1,5,fall", "k,7,9,fall"], ["k,1,5,Fall,0.9", "K,7,9,fall,0.8"]),
        ([r"C:\videos\K.MP4,1,5,Sit  down"], ["k,1,5,sit down,0.9"]),
    ],
)
def test_evaluate_normalizes_names_and_duplicate_rows(evaluate_tables, truth_rows, prediction_rows):
    metrics, _, _ = evaluate_tables(truth_rows, prediction_rows)
    assert (metrics["average_map"], set(metrics["f1"])) == (100, {100})


def test_video_absent_from_truth_is_excluded_and_named(evaluate_tables):
    rows = ["k,1,5,fall,0.5", "other,1,5,fall,0.9"]
    metrics, stdout, _ = evaluate_tables(["k,1,5,fall"], rows, "--errors", "0")
    assert (metrics["average_map"], metrics["videos_without_truth"]) == (100, ["other"])
    assert "'other'" in stdout and "0 background" in stdout


def test_video_with_other_directory_is_not_matched(evaluate_tables):
    truth_rows = ["day1/k,1,5,fall", "day3/k,1,5,fall"]
    metrics, _, _ = evaluate_tables(truth_rows, ["day2/k,1,5,fall,0.9", "day3/k,1,5,fall,0.5"])
    assert (metrics["average_map"], metrics["videos_without_truth"]) == (50, ["day2/k"])


def test_json_video_without_actions_has_false_positives(run_evaluate):
    predictions = {"a": [DETECTION], "b": [DETECTION], "no_actions": [DETECTION._replace(score=0.9)]}
    _, stdout, stderr = run_evaluate(predictions)
    assert (stdout.splitlines()[-1], stderr) == ("Average mAP: 66.67", "")


def test_table_video_without_actions_has_false_positives(evaluate_tables):
    metrics, _, _ = evaluate_tables(["k,1,5,fall", "other,,,"], ["k,1,5,fall,0.5", "other,1,5,fall,0.9"])
    assert (metrics["average_map"], metrics["videos_without_truth"]) == (50, [])


@pytest.mark.parametrize("classes", [["fall"], ["Fall"], ["fall", "jump"]])
def test_classes_option_restricts_truth_and_predictions(evaluate_tables, classes):
    truth_rows = ["k,1,5,fall", "k,7,9,sit", "m,1,5,sit"]
    rows = ["k,1,5,fall,0.5", "m,1,5,fall,0.9", "k,20,25,sit,0.001"]
    metrics, stdout, _ = evaluate_tables(truth_rows, rows, "--errors", "0", "--classes", *classes)
    assert (list(metrics["ap"]), metrics["average_map"], metrics["is_lower_bound"]) == (["fall"], 50, False)
    assert "sit" not in stdout and "1 background, 0 missed" in stdout


def test_thresholded_list_leads_with_precision_recall_and_f1(evaluate_tables):
    truth_rows = [f"k,{start},{start + 4},fall" for start in (0, 10, 20, 30)]
    rows = ["k,0,4,fall,0.9", "k,50,54,fall,0.6"]
    metrics, stdout, _ = evaluate_tables(truth_rows, rows, "--tiou", "0.5")
    lines = stdout.splitlines()
    assert [line.split()[:2] for line in lines[2:5]] == [
        ["precision", "50.00"],
        ["recall", "25.00"],
        ["F1", "33.33"],
    ]
    assert lines[-1] == "Average mAP: 25.00 (lower bound)"
    assert metrics["is_lower_bound"] and "--threshold 0" in stdout

    metrics, stdout, _ = evaluate_tables(truth_rows, [*rows, "k,10,14,fall,0.0002"], "--tiou", "0.5")
    assert stdout.splitlines()[-1] == "Average mAP: 41.67"
    assert not metrics["is_lower_bound"] and "precision" not in stdout


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("truth.json", ["--overwrite"], "input"),
        ("predictions.json", ["--overwrite"], "input"),
        ("notes.json", [], "--overwrite"),
        ("notes.csv", ["--overwrite"], "suffix"),
    ],
)
def test_out_rejects_inputs_and_user_files(run_evaluate, tmp_path, name, options, cause):
    for notes in "notes.json", "notes.csv":
        (tmp_path / notes).write_text("user data")
    status, stdout, stderr = run_evaluate({"a": [DETECTION]}, "--out", tmp_path / name, *options)
    assert (status, stdout) == (1, "") and cause in stderr
    assert "average_map" not in (tmp_path / name).read_text()


def test_overwrite_replaces_user_file(run_evaluate, tmp_path):
    (tmp_path / "notes.json").write_text("user data")
    assert run_evaluate({"a": [DETECTION]}, "--out", tmp_path / "notes.json", "--overwrite")[0] == 0
    assert json.loads((tmp_path / "notes.json").read_bytes())["average_map"] == 50


def test_columns_option_selects_score_column(evaluate_tables):
    rows, header = ["k,20,25,fall,0.9,0.1", "k,1,5,fall,0.1,0.9"], f"{TRUTH_HEADER},model_a,model_b"
    for column, expected in ("model_a", 50), ("model_b", 100):
        metrics, _, _ = evaluate_tables(["k,1,5,fall"], rows, "--columns", f"score={column}", header=header)
        assert metrics["average_map"] == expected


def test_count_and_duration_errors_are_pooled_and_summed_by_video(evaluate_tables):
    truth = ["a,0,10,run", "a,20,30,run", "b,0,20,run", "b,30,32,eat"]
    predictions = ["a,0,10,run,0.9", "b,0,20,run,0.8", "b,15,35,run,0.7", "b,30,31,eat,0.005"]
    metrics, output, _ = evaluate_tables(truth, predictions)
    assert metrics["totals"] is None and "Pass --threshold" in output

    metrics, output, _ = evaluate_tables(truth, predictions, "--threshold", "0.5")
    totals = metrics["totals"]
    assert list(totals["count"]["run"].values()) == pytest.approx([3, 3, 0, 200 / 3])
    assert list(totals["duration"]["run"].values()) == pytest.approx([40, 45, 12.5, 62.5])
    assert totals["duration"]["eat"]["pooled"] == -100
    assert [totals["count_pooled"], totals["duration_per_video"]] == pytest.approx([50, 81.25])
    assert "mean absolute" in output
    assert evaluate_tables(truth, predictions[:3])[0]["totals"] == totals | {"threshold": 0}
