import json
import shutil
from dataclasses import replace
from itertools import permutations
from pathlib import Path

import nbformat
import numpy as np
import pytest
from nbclient import NotebookClient
from numpy.testing import assert_allclose

import deformstruct_jax as ds
from deformstruct_jax.cli.main import main

VIDEO, FIGURE_COUNT = "train_001", 12
NOTEBOOK = Path(__file__).parents[2] / "experiments" / "inspect_structure.ipynb"


@pytest.fixture
def workdir_copy(get_trained_run, tmp_path):
    """A writable copy of a trained work directory."""
    return shutil.copytree(
        get_trained_run("default")[0], tmp_path / "run", ignore=shutil.ignore_patterns("checkp*")
    )


def update_manifest_entry(workdir, **changes):
    manifest = json.loads((workdir / "videos.json").read_text())
    entry = next(video for video in manifest["videos"] if video["name"] == VIDEO)
    entry |= changes
    (workdir / "videos.json").write_text(json.dumps(manifest))
    return entry


def check_equations(structure, model, video, first, stop):
    """Recompute every array from the encoder's output, for a video coded in snippets [first, stop)."""
    encoded, params = next(model.run_network([video]))[1].encoded, model.weights.params["structure"]
    rate, offset = video.clock.rate, video.clock.offset
    rows = [first, *(int((item.point.time - offset) * rate) for item in structure.points), stop - 1]
    stiffness = np.log1p(np.exp(params["stiffness"]))
    config = model.metadata.config.structure
    for item, first_row, row, last_row in zip(structure.points, rows, rows[1:], rows[2:], strict=False):
        start, end = (np.array(item.segment) - offset) * rate
        assert first_row <= start <= (item.point.time - offset) * rate <= end <= last_row + 1
        if config.search == "segment":
            first_row, last_row = round(start), max(round(end) - 1, round(start))
        is_searched = abs(np.linspace(-1, 1, 2 * len(item.times) + 1)[1::2]) <= 1 - 2 * config.margin + 1e-6
        window = encoded[first_row : last_row + 1]
        assert_allclose(item.times, offset + (np.arange(first_row, last_row + 1) + 0.5) / rate)
        assert_allclose(item.interval, offset + np.array([first_row, last_row + 1]) / rate)
        assert_allclose(item.resonance, window @ encoded[row], atol=1e-3)
        assert item.anchors[0] == item.times[is_searched][item.resonance[is_searched].argmax()]
        logits = window @ params["parts"]["kernel"] + params["parts"]["bias"]
        assert_allclose(item.responses, 1 / (1 + np.exp(-logits.T)), atol=1e-5)
        assert_allclose(item.stiffness, stiffness, rtol=1e-5)
        distance = abs(item.times - item.anchors[:, None]) * rate / max(end - start, 1)
        values = np.array(
            [
                np.where(is_searched, r, -np.inf) - config.deformation * (a * distance + b * distance**2)
                for r, (a, b) in zip(item.responses, stiffness, strict=True)
            ]
        )
        assert_allclose(item.scores, values.max(axis=2), atol=1e-5)
        if len(item.anchors) < 3:
            continue
        max_score = max(
            item.scores[range(3), choice].sum() for choice in permutations(range(len(item.anchors)), 3)
        )
        assert item.scores[range(3), item.assignment].sum() == pytest.approx(max_score, abs=1e-5)
        indices = values[range(3), item.assignment].argmax(axis=1)
        assert_allclose(item.positions, item.times[indices])
        assert_allclose(
            item.p, ((first_row + indices + 0.5 - start) / max(end - start, 1)).clip(0, 1), atol=1e-5
        )
        assert_allclose(item.q, structure.coordinates[first_row - first + indices], atol=1e-5)
        assert_allclose(item.features, window[indices], atol=1e-5)


@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_inspect_satisfies_equations(get_trained_run, demo_data, recipe):
    (workdir, result), dataset = get_trained_run(recipe), ds.load_dataset(demo_data, rate=2)
    structure, video = (
        ds.inspect(workdir, VIDEO),
        next(video for video in dataset.train.videos if video.name == VIDEO),
    )
    assert [item.point for item in structure.points] == sorted(
        p for p in dataset.train.points if p.video == VIDEO
    )
    check_equations(structure, result.model, video, 0, video.length)
    assert_allclose(
        structure.frame().pivot(index="point", columns="part", values="q"),
        [item.q for item in structure.points],
    )


def test_inspect_respects_clock_and_coded_span(get_trained_run, demo_data, workdir_copy):
    points = [
        {"time": time, "label": get_trained_run("default")[1].model.metadata.classes[0]}
        for time in (17.1, 9.1)
    ]
    update_manifest_entry(workdir_copy, rate=4, offset=1, coded=[6, 21], points=points, split="validation")
    video = next(video for video in ds.load_dataset(demo_data, rate=2).train.videos if video.name == VIDEO)
    structure = ds.inspect(workdir_copy, VIDEO)
    check_equations(
        structure, ds.load_model(workdir_copy), replace(video, clock=ds.Clock(4, 1), coded=(6, 21)), 20, 80
    )
    assert [item.point for item in ds.inspect_all(workdir_copy, "validation")] == [
        item.point for item in structure.points
    ]


def test_unassigned_part_is_nan(workdir_copy):
    label = update_manifest_entry(workdir_copy)["points"][0]["label"]
    update_manifest_entry(workdir_copy, points=[{"time": time, "label": label} for time in (0.1, 1.2)])
    short_interval = ds.inspect(workdir_copy, VIDEO).points[0]
    assert set(short_interval.anchors) <= {0.25, 0.75}
    assert (short_interval.assignment >= 0).sum() == len(short_interval.anchors) > 0
    for values in (
        short_interval.matched,
        short_interval.positions,
        short_interval.p,
        short_interval.q,
        short_interval.features[:, 0],
    ):
        assert (np.isnan(values) == (short_interval.assignment < 0)).all()


def test_transport_plan_reproduces_pseudo_labels(get_trained_run):
    workdir, result = get_trained_run("paper")
    plan = ds.transport_plan(workdir, VIDEO)
    assert plan.converged and plan.segments == result.pseudo_labels[VIDEO]
    assert_allclose(sum(plan.share_of(point) for point in range(-1, len(plan.points))), 1, atol=1e-5)
    assert plan.seeds.any() and (plan.share_of(-1)[plan.seeds] >= 0.95).all()
    for index, segment in enumerate(plan.segments):
        assert plan.share_of(index).sum() / 2 == pytest.approx(segment.end - segment.start, abs=0.3)


@pytest.mark.parametrize("has_gap", [False, True])
def test_step_transport_plan_gives_each_point_its_segment(workdir_copy, has_gap):
    if has_gap:
        entry = update_manifest_entry(workdir_copy)
        middle = sum(point["time"] for point in entry["points"][:2]) / 2
        update_manifest_entry(workdir_copy, coded=[0, entry["duration"]], uncoded_gaps=[[middle, middle + 1]])
    metadata = json.loads((workdir_copy / "model" / "model.json").read_text())
    metadata["config"]["labels"]["generator"] = "transport"
    (workdir_copy / "model" / "model.json").write_text(json.dumps(metadata))
    plan = ds.transport_plan(workdir_copy, VIDEO)
    assert plan.converged and plan.seeds.any() and (plan.share_of(-1)[plan.seeds] == 1).all()
    assert np.isnan(plan.background).sum() == has_gap and len(plan.segments) == len(plan.points)
    for index, segment in enumerate(plan.segments):
        inside = (plan.edges[:-1] >= segment.start) & (plan.edges[1:] <= segment.end)
        assert plan.share_of(index)[inside].min() >= 0.5


def test_run_timelines_returns_detections_or_pseudo_labels(get_trained_run):
    workdir, result = get_trained_run("default")
    rows = ds.run_timelines({"run": workdir}, "test_000")
    retained = [
        item for item in result.predictions["test_000"] if item.score >= result.model.metadata.threshold
    ]
    assert list(rows) == ["truth", "run"]
    assert_allclose([item[:2] for item in rows["run"]], [item[:2] for item in retained], atol=1e-2)
    assert len(ds.run_timelines({"run": workdir}, VIDEO)["run"]) == len(result.pseudo_labels[VIDEO])
    with pytest.raises(ds.InputError, match="no segments for video unknown"):
        ds.run_timelines({"run": workdir}, "unknown")


def test_analyse_command_works_with_and_without_truth(workdir_copy, capsys, monkeypatch):
    monkeypatch.setattr("deformstruct_jax.runtime.tune_process", lambda: None)

    def run_analyse():
        assert main(["analyse", str(workdir_copy), "--out", str(workdir_copy / "out.json")]) == 0
        return json.loads((workdir_copy / "out.json").read_text())

    with_truth, points = run_analyse(), ds.inspect_all(workdir_copy)
    errors = [
        abs(item.q[i] - item.q[j] - item.p[i] + item.p[j])
        for item in points
        for i, j in permutations(range(3), 2)
    ]
    assert with_truth["relation_mae"] == pytest.approx(np.nanmean(errors))
    assert f"{with_truth['relation_mae']:.3f}" in capsys.readouterr().out
    assert with_truth["points"] == with_truth["points_in_truth"] == len(points)
    assert with_truth["anchors_own"] > 50 and with_truth["pseudo_label_tiou"] > 0.5
    assert with_truth["inside_rate"] > 85 and with_truth["mean_span"] > 0.4
    assert with_truth["progress_correlation"] > 0.6

    (workdir_copy / "truth.json").unlink()
    without_truth = run_analyse()
    assert without_truth["relation_mae"] == with_truth["relation_mae"]
    assert (
        without_truth["anchors_own"]
        is without_truth["inside_rate"]
        is without_truth["pseudo_label_tiou"]
        is None
    )


def test_inspect_resolves_moved_dataset(workdir_copy, demo_data, tmp_path):
    before = ds.inspect(workdir_copy, VIDEO).frame()
    update_manifest_entry(
        workdir_copy, files=[str(tmp_path / "deleted" / "features" / "train" / f"{VIDEO}.npy")]
    )
    with pytest.raises(ds.InputError, match=r"no such file.*--data"):
        ds.inspect(workdir_copy, VIDEO)
    with pytest.raises(ds.InputError, match="does not contain"):
        ds.inspect(workdir_copy, VIDEO, data=tmp_path)
    assert ds.inspect(workdir_copy, VIDEO, data=demo_data).frame().equals(before)


def test_inspect_rejects_modified_features(workdir_copy, demo_data, tmp_path):
    features = np.load(demo_data / "features/train" / f"{VIDEO}.npy")
    features[3, 0] += 1
    np.save(tmp_path / f"{VIDEO}.npy", features)
    with pytest.raises(ds.InputError, match=f"features of video {VIDEO} differ"):
        ds.inspect(workdir_copy, VIDEO, data=tmp_path)


def test_inspect_errors_report_cause(workdir_copy):
    for call, message in [
        (lambda: ds.inspect(workdir_copy, "unknown"), r"no video unknown.*train_000"),
        (lambda: ds.inspect(workdir_copy, "test_000"), "test_000 has no points"),
        (lambda: ds.inspect(workdir_copy / "model", VIDEO), "it has no videos.json"),
        (lambda: ds.analyse(workdir_copy, "validation"), r"train\.holdout"),
    ]:
        with pytest.raises(ds.InputError, match=message):
            call()
    metadata = json.loads((workdir_copy / "model" / "model.json").read_text())
    metadata["config"]["structure"]["enabled"] = False
    (workdir_copy / "model" / "model.json").write_text(json.dumps(metadata))
    with pytest.raises(ds.InputError, match=r"structure\.enabled=false"):
        ds.inspect(workdir_copy, VIDEO)


def count_images(cells):
    return sum("image/png" in output.get("data", {}) for cell in cells for output in cell.outputs)


def test_notebook_has_stored_outputs_and_executes(get_trained_run, tmp_path, monkeypatch):
    notebook = nbformat.read(NOTEBOOK, as_version=4)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert count_images(code) == FIGURE_COUNT
    for cell in code:
        cell.outputs = []
    monkeypatch.setenv("DEFORMSTRUCT_WORKDIR", str(get_trained_run("default")[0]))
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.delenv("MPLBACKEND", raising=False)
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()
    assert count_images(code) == FIGURE_COUNT
