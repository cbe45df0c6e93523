import csv
import json
import shutil
import sys
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import deformstruct_jax as ds
from deformstruct_jax.cli.main import main
from deformstruct_jax.inference.windows import choose_capacity, fill_packs, split_into_windows
from deformstruct_jax.model.layout import build_layout


def tabulate_segments(segments, count=8):
    return np.array([(start, end, score) for start, end, _, score in segments[:count]])


@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_copied_model_predicts_single_video_as_in_batch(get_trained_run, demo_data, tmp_path, recipe):
    directory, result = get_trained_run(recipe)
    model = ds.load_model(shutil.copytree(directory / "model", tmp_path / "model_copy"))
    for name, batch_segments in result.predictions.items():
        single_segments = model.predict(demo_data / f"features/test/{name}.npy", threshold=0)[name]
        np.testing.assert_allclose(
            tabulate_segments(single_segments), tabulate_segments(batch_segments), atol=2e-3
        )
        assert [s.label for s in single_segments[:8]] == [s.label for s in batch_segments[:8]]


@given(st.lists(st.integers(1, 20_000), min_size=1, max_size=30))
def test_windows_tile_every_video_and_fit_their_packs(lengths):
    config = ds.Config()
    windows = [split_into_windows(index, length, 4096) for index, length in enumerate(lengths)]
    for video_windows, length in zip(windows, lengths, strict=True):
        assert (video_windows[0].core_start, video_windows[-1].core_stop, video_windows[-1].stop) == (
            0,
            length,
            length,
        )
        for a, b in pairwise(video_windows):
            assert a.core_stop == b.core_start and min(a.stop - a.core_stop, b.core_start - b.start) >= 511
    flat = [window for video_windows in windows for window in video_windows]
    capacity = choose_capacity(flat, config)
    packs = list(fill_packs(flat, capacity, config))
    assert sorted(window for pack in packs for window in pack) == flat
    for pack in packs:
        assert (
            build_layout([window.length for window in pack], capacity, config.model).rows == capacity.snippets
        )


def test_windowed_inference_matches_whole_video(get_trained_run, demo_data, tmp_path):
    model = get_trained_run("default")[1].model
    np.save(
        tmp_path / "long.npy",
        np.concatenate([np.load(f) for f in sorted(demo_data.glob("features/train/*"))]),
    )
    unwindowed, windowed = (
        model.predict(tmp_path / "long.npy"),
        model.set({"inference.window": 256}).predict(tmp_path / "long.npy"),
    )
    assert len(unwindowed["long"]) > 20 and len(windowed["long"]) == pytest.approx(
        len(unwindowed["long"]), rel=0.1
    )
    assert ds.evaluate(unwindowed, windowed, [0.7]).average_map > 85


def test_predict_command_converts_times_with_rate(get_trained_run, demo_data, tmp_path, monkeypatch):
    monkeypatch.setattr("deformstruct_jax.runtime.tune_process", lambda: None)
    directory, result = get_trained_run("default")
    command = [
        "predict",
        str(directory),
        str(demo_data / "features/test"),
        "--out",
        str(tmp_path / "out.csv"),
    ]
    assert main([*command, "--rate", "4"]) == 0
    rows = list(csv.DictReader((tmp_path / "out.csv").read_text("utf-8-sig").splitlines()))
    expected_segments = [
        s
        for segments in result.predictions.values()
        for s in segments
        if s.score >= result.model.metadata.threshold
    ]
    assert sorted(float(row["end"]) for row in rows) == pytest.approx(
        sorted(s.end / 2 for s in expected_segments), abs=2e-3
    )


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("narrow.npy", np.zeros((9, 5)), "narrow.npy: has 5 features per snippet, but the model takes 32"),
        ("non_finite.npy", np.full((9, 32), np.nan), "non_finite"),
        ("video.mp4", b"", "video.mp4: this model was trained on precomputed features"),
        ("notes.doc", b"", "notes.doc: expected features"),
        ("absent.npy", None, "absent.npy: no such file"),
    ],
)
def test_error_names_invalid_input(get_trained_run, tmp_path, name, content, message):
    if isinstance(content, bytes):
        (tmp_path / name).write_bytes(content)
    elif content is not None:
        np.save(tmp_path / name, content)
    with pytest.raises(ds.InputError, match=message):
        get_trained_run("default")[1].model.predict(tmp_path / name)


@pytest.mark.parametrize(
    "option", ["--rate=-1", "--rate=0", "--rate=nan", "--fps=inf", "--set=model.width=8"]
)
def test_invalid_option_is_reported_without_output(tmp_path, capsys, option):
    assert main(["predict", "run", "clip.npy", "--out", str(tmp_path / "out.csv"), option]) == 1
    assert option.partition("=")[0] in capsys.readouterr().err and not any(tmp_path.iterdir())


@pytest.mark.skipif(sys.platform != "linux", reason="other systems allow no such name")
def test_error_names_non_utf8_file_name(get_trained_run, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("deformstruct_jax.runtime.tune_process", lambda: None)
    np.save(tmp_path / "k\udcfcche.npy", np.zeros((9, 32)))
    assert (
        main(
            ["predict", str(get_trained_run("default")[0]), str(tmp_path), "--out", str(tmp_path / "a.json")]
        )
        == 1
    )
    assert "che' is not UTF-8; rename" in capsys.readouterr().err


@pytest.mark.parametrize("timing", [(0,), (-2,), (np.nan,), (np.inf,), (2, np.nan)])
def test_clock_rejects_invalid_timing(timing):
    with pytest.raises(ds.InputError, match="the rate must be a positive number"):
        ds.Clock(*timing)


def test_load_model_rejects_missing_damaged_or_newer_model(get_trained_run, tmp_path):
    with pytest.raises(ds.InputError, match="contains no trained model"):
        ds.load_model(tmp_path)
    directory = shutil.copytree(get_trained_run("default")[0] / "model", tmp_path / "model")
    metadata = json.loads((directory / "model.json").read_text())
    (directory / "model.json").write_text(json.dumps(metadata | {"classes": ["only one"]}))
    np.save(tmp_path / "clip.npy", np.zeros((9, 32)))
    with pytest.raises(ds.InputError, match=r"weights\.npz does not fit its model\.json"):
        ds.load_model(tmp_path).predict(tmp_path / "clip.npy")
    (directory / "weights.npz").write_bytes((directory / "weights.npz").read_bytes()[:999])
    with pytest.raises(ds.InputError, match=r"weights\.npz: is damaged"):
        ds.load_model(tmp_path)
    (directory / "model.json").write_text(json.dumps(metadata | {"clock": {"rate": 0}}))
    with pytest.raises(ds.InputError, match=r"model\.json: .* the rate must be"):
        ds.load_model(tmp_path)
    (directory / "model.json").write_text(json.dumps({"version": 99}))
    with pytest.raises(ds.InputError, match="format version 99"):
        ds.load_model(tmp_path)


def test_version_1_model_reproduces_stored_predictions():
    """The fixture was trained on generated data with all modules enabled. Do not regenerate it."""
    directory = Path(__file__).parent / "version_1"
    expected = ds.read_results(directory / "expected.json")["generated"]
    actual = ds.load_model(directory).predict(directory / "generated.npy", threshold=0)["generated"][
        : len(expected)
    ]
    np.testing.assert_allclose(tabulate_segments(actual), tabulate_segments(expected), atol=2e-3)
    assert [segment.label for segment in actual] == [segment.label for segment in expected]
