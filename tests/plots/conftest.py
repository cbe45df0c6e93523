import json
import wave

import numpy as np
import pytest

from deformstruct_jax.core.files import write_json
from deformstruct_jax.core.types import Point, Segment
from deformstruct_jax.evaluation.mean_ap import evaluate
from deformstruct_jax.evaluation.point_scores import score_points
from deformstruct_jax.formats.writing import write_segments
from tests.plots.special_names import MARKUP, SPECIAL_VIDEO_NAME


@pytest.fixture
def workdir(tmp_path):
    """A finished run with truth, a held-out video, one playable file and names that need escaping."""
    directory, media = tmp_path / "project/run <1>", tmp_path / "project/café #1?.wav"
    directory.mkdir(parents=True)
    with wave.open(str(media), "wb") as audio:
        audio.setparams((1, 1, 8000, 0, "NONE", ""))
        audio.writeframes(b"\x80" * 8000 * 60)

    def build_entry(name, split, clicks=(), media=None):
        points = [{"time": time, "label": label} for time, label in clicks]
        timing = {"duration": 60.0, "files": [], "rate": 1.0, "offset": 0.0}
        return {"name": name, "split": split, "media": media, "points": points, **timing}

    videos = [
        build_entry(SPECIAL_VIDEO_NAME, "test", media=f"../{media.name}"),
        build_entry("held out", "validation", [(5, "run")], media="../tracks.csv"),
        *(build_entry(f"train {index}", "train", [(5, "run"), (25, MARKUP)]) for index in range(25)),
    ]
    actions = [Segment(0, 10, "run"), Segment(20, 30, MARKUP)]
    truth = {SPECIAL_VIDEO_NAME: [*actions, Segment(40, 50, "run")]}
    detections = [
        (0, 9, "run", 0.9),
        (1, 10, "run", 0.8),
        (20, 30, "run", 0.7),
        (40, 43, "run", 0.6),
        (52, 58, MARKUP, 0.57),
    ]
    predictions = {SPECIAL_VIDEO_NAME: [Segment(*row) for row in [*detections, (20, 30, MARKUP, 0.2)]]}
    validation_predictions = {"held out": [Segment(2, 8, "run", 0.9)]}
    training_names = [video["name"] for video in videos if video["split"] == "train"]

    write_json(directory / "videos.json", {"version": 2, "videos": videos, "workdir": str(directory)})
    write_json(
        directory / "config.json",
        {"version": 1, "config": {"train": {"steps": 10}, "note": MARKUP}, "data": {}},
    )
    write_json(directory / "model/model.json", {"version": 1, "classes": [MARKUP, "run"], "threshold": 0.57})
    write_json(directory / "metrics.json", evaluate(truth, predictions))
    write_json(
        directory / "validation.json", score_points([Point("held out", 5, "run")], validation_predictions)
    )
    write_segments(directory / "truth.json", truth | dict.fromkeys(training_names, actions))
    write_segments(
        directory / "pseudo_labels.json",
        {name: [Segment(4, 10, "run"), actions[1]] for name in training_names},
    )
    write_segments(directory / "predictions.json", predictions)
    write_segments(directory / "validation_predictions.json", validation_predictions)
    log = [{"step": step, "loss": 8 / step, "learning_rate": 0.001, "seconds": 1.0} for step in (1, 2, 4)]
    (directory / "log.jsonl").write_text("".join(json.dumps(record) + "\n" for record in log))
    return directory


@pytest.fixture
def points_only_workdir(workdir):
    """The same run without test videos, held-out videos or truth."""
    for name in ("truth", "metrics", "validation", "predictions", "validation_predictions"):
        (workdir / f"{name}.json").unlink()
    manifest = json.loads((workdir / "videos.json").read_bytes())
    write_json(workdir / "videos.json", manifest | {"videos": manifest["videos"][2:]})
    return workdir


@pytest.fixture
def video_workdir(workdir):
    """The same run, in which every recording is a generated video of 60 s."""
    av = pytest.importorskip("av")
    with av.open(str(workdir.parent / "clip.webm"), "w") as container:
        stream = container.add_stream("libvpx", rate=2, width=32, height=32)
        frame = av.VideoFrame.from_ndarray(np.zeros((32, 32, 3), np.uint8), format="rgb24")
        for index in range(120):
            frame.pts = index
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    manifest = json.loads((workdir / "videos.json").read_bytes())
    videos = [video | {"media": "../clip.webm"} for video in manifest["videos"]]
    write_json(workdir / "videos.json", manifest | {"videos": videos})
    return workdir


@pytest.fixture(scope="module")
def module_page(browser):
    with browser.new_context(viewport={"width": 800, "height": 600}) as context:
        yield context.new_page()


@pytest.fixture
def page(module_page):
    """A blank page of 800 × 600 px. The test fails if it logs an error."""
    errors = []

    def record_error(error):
        errors.append(str(error))

    module_page.goto("about:blank")
    for event in "pageerror", "console":
        module_page.on(event, record_error)
    yield module_page
    for event in "pageerror", "console":
        module_page.remove_listener(event, record_error)
    assert errors == []
