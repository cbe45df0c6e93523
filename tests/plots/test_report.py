import json
import re
from html import unescape

import pytest

from deformstruct_jax.cli.main import main
from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.types import Segment
from deformstruct_jax.formats.writing import write_segments
from deformstruct_jax.plots.report import write_report
from tests.plots.special_names import MARKUP, SPECIAL_VIDEO_NAME


def render_html(workdir):
    return write_report(workdir).read_text(encoding="utf-8")


def extract_data(html):
    return json.loads(re.search(r'type="application/json">(.*?)</script>', html)[1])


def extract_text(workdir):
    body = re.search("<main>.*</main>", render_html(workdir), re.S)[0]
    return " ".join(unescape(re.sub("<[^>]*>", " ", body)).split())


def extract_curves(workdir):
    return dict(
        re.findall(r'aria-label="([^"]*) by step">.*?class="line" d="M([^"]*)h0"', render_html(workdir), re.S)
    )


def test_report_command_writes_self_contained_file(workdir, tmp_path, capsys):
    out = tmp_path / "output/page.html"
    assert main(["report", str(workdir), "--out", str(out)]) == 0
    assert str(out) in capsys.readouterr().out
    assert list(out.parent.glob("[!.]*")) == [out]
    assert not re.search(r"https?:|<link|<img|<script[^>]* src|@import", out.read_text(encoding="utf-8"))


def test_report_embeds_page_data(workdir):
    manifest = json.loads((workdir / "videos.json").read_bytes())
    manifest["videos"].append(manifest["videos"][1] | {"split": "train", "points": []})  # A duplicate name.
    (workdir / "videos.json").write_text(json.dumps(manifest))
    data = extract_data(render_html(workdir))
    test, held_out, _, *train = data["recordings"]
    assert (data["classes"], data["threshold"], test["name"]) == ([MARKUP, "run"], 570, SPECIAL_VIDEO_NAME)
    assert [(row[3], data["outcomes"]["truth"]["detections"][row[4]][0]) for row in test["detections"]] == [
        (900, "correct"),
        (800, "duplicate"),
        (700, "wrong class"),
        (600, "badly placed"),
        (570, "background"),
        (200, "correct"),
    ]
    assert test["truth"] == [[0, 10, 1, 900, -1, -1], [20, 30, 0, 200, -1, 700], [40, 50, 1, -1, 600, -1]]
    assert held_out["media"] is None and "truth" not in held_out
    assert [row[:4] for row in held_out["detections"]] == [[2, 8, 1, 900]]
    assert (train[0]["clicks"], train[0]["pseudo"]) == ([[5, 5, 1], [25, 25, 0]], [[4, 10, 1], [20, 30, 0]])
    assert [recording["name"] for recording in train] == [f"train {index}" for index in range(25)]


def test_report_opens_with_findings(workdir):
    text = extract_text(workdir)
    for statement in [
        "Found 1 of 3 actions 0 missed, and 2 partly found",
        "4 of 5 detections are wrong (80 %)",
        f"Weakest class: {MARKUP} Found 0 of 1 action, with 1 wrong detection. It was trained on 25 clicks.",
    ]:
        assert text.index(statement) < text.index("Average mAP 55.4") < text.index("Training curves")
    assert "not finished" not in text


def test_findings_from_training_clicks_alone(points_only_workdir):
    detections = [Segment(2, 8, "run", 0.9), Segment(22, 28, MARKUP, 0.9)]
    predictions = {"train 0": detections, "train 1": detections[1:], "train 2": [Segment(40, 50, "run", 0.9)]}
    write_segments(points_only_workdir / "training_predictions.json", predictions)
    text = extract_text(points_only_workdir)
    for statement in [
        "On 3 of 25 training recordings, which the model was trained on",
        "Found 3 of 6 clicked actions 3 missed.",
        "1 of 4 detections is wrong",
        "Weakest class: run",
        "Most errors: train 2 3 errors; then train 1 (1).",
        "Expect more errors there",
    ]:
        assert statement in text


def test_trained_run_without_holdout_has_training_detections(get_trained_run, tmp_path):
    html = write_report(get_trained_run("default")[0], tmp_path / "a.html").read_text("utf-8")
    recordings = extract_data(html)["recordings"]
    assert len(recordings) == 15 and all(item["reference"] and item["detections"] for item in recordings)


def test_unfinished_run_is_reported(workdir):
    (workdir / ".update").mkdir()
    assert "An update of this run has not finished" in extract_text(workdir)
    (workdir / "predictions.json").unlink()
    assert "This run has not finished. Its log ends at step 4 of 10." in extract_text(workdir)


def test_links_are_relative_to_output_after_move(workdir, tmp_path):
    workdir = workdir.parent.rename(tmp_path / "moved") / workdir.name
    for out, prefix in (None, ".."), (tmp_path / "pages/a.html", "../moved"):
        html = write_report(workdir, out).read_text("utf-8")
        expected = {"kind": "audio", "url": f"{prefix}/caf%C3%A9%20%231%3F.wav"}
        assert extract_data(html)["recordings"][0]["media"] == expected and tmp_path.name not in html


def test_missing_recording_is_reported_and_found_with_data_option(workdir, tmp_path, caplog):
    media = next(workdir.parent.glob("*.wav"))
    media.rename(tmp_path / media.name)
    assert "1 recording cannot be played" in extract_text(workdir)
    assert SPECIAL_VIDEO_NAME in caplog.text and "--data" in caplog.text
    assert main(["report", str(workdir), "--data", str(tmp_path)]) == 0
    data = extract_data((workdir / "report.html").read_text("utf-8"))
    assert data["recordings"][0]["media"]["url"].startswith("../../caf")
    with pytest.raises(InputError, match="not a directory"):
        write_report(workdir, data=tmp_path / "absent")


def test_curves_handle_resumed_and_partial_log(workdir):
    with (workdir / "log.jsonl").open("a") as log:
        log.write('{"step": 4, "loss": 0, "late": 3, "lost": null}\n{"step": 5, "lo')
    assert extract_curves(workdir) == {
        "loss": "25.0,0.0 50.0,50.0 100.0,100.0",
        "learning rate": "25.0,50.0 50.0,50.0",
        "late": "100.0,50.0",
    }


def test_curves_order_loss_first_and_optimizer_last(workdir):
    (workdir / "log.jsonl").write_text('{"step": 1, "action": 1, "learning_rate": 1, "loss": 1, "part": 1}\n')
    assert list(extract_curves(workdir)) == ["loss", "action", "part", "learning rate"]


def test_unscored_report_suggests_holdout(workdir):
    assert "--holdout" not in render_html(workdir)
    for name in "metrics.json", "validation.json":
        (workdir / name).unlink()
    assert "--holdout" in render_html(workdir)


def test_long_log_is_downsampled(workdir):
    (workdir / "log.jsonl").write_text("".join(f'{{"step": {i}, "loss": {i % 2}}}\n' for i in range(2000)))
    assert [vertex.split(",")[1] for vertex in extract_curves(workdir)["loss"].split()] == ["50.0"] * 200


def test_report_needs_only_manifest(workdir):
    for path in workdir.rglob("*.json*"):
        if path.name != "videos.json":
            path.unlink()
    assert "<dd>50</dd>" in render_html(workdir)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("videos.json", None, "not a work"),
        ("videos.json", '{"version": 99, "recordings": []}', "format version 99"),
        ("videos.json", '{"version": 1, "videos": [{"name": "v"}]}', "missing required field `split`"),
        ("metrics.json", '{"average_map": ', "truncated"),
        ("log.jsonl", '{"step": 1}\nnonsense\n', "line 2"),
        ("log.jsonl", '{"loss": 1}\n', "no step"),
    ],
)
def test_report_rejects_corrupt_workdir(workdir, capsys, name, text, cause):
    (workdir / name).unlink()
    if text:
        (workdir / name).write_text(text)
    assert main(["report", str(workdir)]) == 1
    (message,) = capsys.readouterr().err.splitlines()
    assert name in message
    assert cause in message
    assert not (workdir / "report.html").exists()


def test_write_report_replaces_only_unedited_output(workdir):
    path = write_report(workdir)
    assert write_report(workdir) == path
    path.write_text("notes")
    with pytest.raises(InputError, match="overwrite"):
        write_report(workdir)
    assert path.read_text() == "notes"
    assert "DeformStruct" in write_report(workdir, overwrite=True).read_text(encoding="utf-8")


def test_write_report_rejects_other_suffix_and_link_to_input(workdir, tmp_path):
    truth = (workdir / "truth.json").read_bytes()
    (tmp_path / "link.html").symlink_to(workdir / "truth.json")
    for name, cause in ("video.mp4", "suffix"), ("link.html", "input"):
        with pytest.raises(InputError, match=cause):
            write_report(workdir, tmp_path / name, overwrite=True)
    assert (workdir / "truth.json").read_bytes() == truth
