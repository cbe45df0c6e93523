import base64

import numpy as np
import pytest
import soundfile
from starlette.testclient import TestClient

import deformstruct_jax as ds
from deformstruct_jax.app.server import create_listener
from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.types import Interval, Negative, Point
from deformstruct_jax.data.datasets import inspect_dataset
from tests.app.drivers import wait_until
from tests.app.recordings import read_csv_rows, write_video

CLICK = {"video": "trial1", "start": 5, "end": 5, "label": "shake"}


def test_every_path_requires_token_or_cookie(open_client):
    client = open_client()
    anonymous = TestClient(client.guard, base_url="http://127.0.0.1:8470")
    for path in ("/", "/static/main.js", "/shared/timeline.js", "/api/status", "/?token=", "/?token=é"):
        assert anonymous.get(path).status_code == 403
        assert client.get(path).status_code == 200
    token = client.guard.create_single_use_token()
    cookie = anonymous.get("/", params={"token": token}).headers["set-cookie"]
    assert "HttpOnly" in cookie and "SameSite=Strict" in cookie
    anonymous.cookies.clear()
    assert anonymous.get("/", params={"token": token}).status_code == 403


def test_host_and_origin_are_checked_and_tunnel_port_is_accepted(open_client, project_directory):
    client = open_client()
    for headers in (
        {"Host": "example.test:8470"},
        {"Host": "127.0.0.1.example.test:8470"},
        {"Origin": "http://127.0.0.1:8471"},
        {"Origin": "null"},
    ):
        parameters = {"token": client.guard.token}
        assert (
            client.post("/api/edits", params=parameters, headers=headers, json={"add": [CLICK]}).status_code
            == 403
        )
    assert client.get("/api/status", headers={"Sec-Fetch-Site": "same-site"}).status_code == 403
    assert read_csv_rows(project_directory / "clicks.csv") == []
    tunnel = TestClient(
        client.guard, base_url="http://localhost:9000", headers={"Origin": "http://localhost:9000"}
    )
    tunnel.get("/", params={"token": client.guard.token})
    assert tunnel.post("/api/edits", json={"add": [CLICK]}).status_code == 200


def test_listener_binds_loopback_and_reports_used_port():
    with create_listener(0) as listener:
        host, port = listener.getsockname()
        assert host == "127.0.0.1"
        with pytest.raises(InputError, match=f"--port {port} is in use"):
            create_listener(port)


def test_only_recordings_are_served(open_client, project_directory):
    (project_directory / "videos").mkdir()
    for path in ("videos/a.mp4", "outside.mp4"):
        write_video(project_directory / path, "libx264", [0, 0.1, 0.3])
    client = open_client(data="videos")
    response = client.get("/api/media?name=a", headers={"Range": "bytes=4-7"})
    assert (response.status_code, response.content) == (206, b"ftyp")
    assert np.frombuffer(client.get("/api/frames?name=a").content).tolist() == pytest.approx([0, 0.1, 0.3])
    for name in ("../outside", "../outside.mp4", str(project_directory / "outside.mp4"), ""):
        for path in ("media", "proxy", "recording", "display", "frames"):
            assert client.get(f"/api/{path}", params={"name": name}).status_code == 404
    assert client.get("/static/%2e%2e/store.py").status_code == 404


def test_training_reads_every_kind_of_edit(open_client, project_directory):
    client, label = open_client(), '=tilt, "left"'
    rows = [CLICK, CLICK | {"start": 14, "end": 18, "label": label, "origin": "model"}]
    rows += [CLICK | {"start": 20, "end": 22, "kind": "negative"}]
    rows += [{"video": "trial2", "start": 0, "end": 30, "label": "", "kind": "coded"}]
    client.post("/api/edits", json={"add": rows}).raise_for_status()
    data = inspect_dataset(project_directory / "data", project_directory / "clicks.csv").dataset.train
    assert data.points == (Point("trial1", 5, "shake"), Point("trial1", 16, label))
    assert data.intervals == (Interval("trial1", 14, 18, label),)
    assert data.negatives == (Negative("trial1", 20, 22, "shake"),)
    assert {video.name: video.coded for video in data.videos}["trial2"] == (0, 30)


def test_invalid_requests_change_nothing(open_client, project_directory):
    client = open_client()
    for change in (
        {"start": -1},
        {"end": 4},
        {"end": 65},
        {"label": ""},
        {"label": "a\nb"},
        {"kind": "other"},
    ):
        assert client.post("/api/edits", json={"add": [CLICK, CLICK | change]}).status_code == 400
    assert client.post("/api/edits", content=b"{").status_code == 400
    assert client.post("/api/edits", content=b" " * 2**21).status_code == 413
    assert client.post("/api/edits?project=other", json={"add": [CLICK]}).status_code == 409
    assert "at least one action" in client.post("/api/job", json="train").text
    assert read_csv_rows(project_directory / "clicks.csv") == []


def test_classes_get_unique_keys_and_renaming_updates_rows(open_client, project_directory):
    client = open_client()
    client.post("/api/edits", json={"add": [CLICK]})
    client.post("/api/classes", json={"label": " sit  down "})
    for change in (
        {"label": "Shake"},
        {"label": "x", "key": "S"},
        {"label": " "},
        {"label": "x", "key": "["},
    ):
        assert client.post("/api/classes", json=change).status_code == 400
    assert client.request("DELETE", "/api/classes", json={"label": "shake"}).status_code == 400
    client.post("/api/classes", json={"previousLabel": "shake", "label": "left › wave", "key": "1"})
    client.project.release_resources()
    expected = [{"label": "left › wave", "key": "1"}, {"label": "sit down", "key": "d"}]
    assert open_client().get("/api/status").json()["classes"] == expected
    (row,) = read_csv_rows(project_directory / "clicks.csv")
    assert (row["subject"], row["label"]) == ("left", "wave")


@pytest.mark.parametrize(
    ("name", "content"),
    [("trial1.txt", "4.0\t8.0\tshake\n"), ("export.csv", "video,start,end,label\ntrial1.csv,4,8,shake\n")],
)
def test_other_export_is_imported_once_and_never_rewritten(open_client, project_directory, name, content):
    (path := project_directory / name).write_text(content)
    client = open_client(name)
    client.post("/api/edits", json={"add": [CLICK]})
    client.project.release_resources()
    assert [
        row["start"] for row in open_client(name).get("/api/annotations?name=trial1").json()["annotations"]
    ] == [4, 5]
    assert path.read_text() == content
    assert len(read_csv_rows(path.with_suffix(".annotations.csv"))) == 2


def test_upload_never_replaces_and_discards_unusable_files(open_client, project_directory):
    client, content = open_client(), (project_directory / "data/trial1.csv").read_bytes()
    for name, body in [
        ("trial2.csv", content),
        ("../x.csv", content),
        ("x.exe", content),
        ("x.csv", b"text"),
    ]:
        assert client.put("/api/recording", params={"name": name}, content=body).status_code == 400
    assert client.put("/api/recording?name=new.csv", content=content).status_code == 204
    names = sorted(path.stem for path in (project_directory / "data").iterdir())
    assert names == ["new", "trial1", "trial10", "trial2"]
    assert [entry["name"] for entry in client.get("/api/project").json()["recordings"]] == names


def test_spectrogram_has_tone_at_its_time_and_frequency(open_client, project_directory):
    (project_directory / "audio").mkdir()
    times = np.arange(16000) / 8000
    soundfile.write(project_directory / "audio/a.wav", np.sin(2000 * np.pi * times) * (times > 1) / 2, 8000)
    parameters = {"name": "a", "start": 0, "end": 2, "binCount": 20}
    spectrogram = open_client(data="audio").get("/api/display", params=parameters).json()["spectrogram"]
    levels = np.frombuffer(base64.b64decode(spectrogram["levels"]), np.uint8).reshape(-1, 20)[::-1]
    assert levels[:, :9].max() == 0
    assert spectrogram["frequencies"][levels[:, 15].argmax()] == pytest.approx(1000, rel=0.1)


def test_feature_traces_equal_stored_features(open_client, demo_data):
    video = ds.load_dataset(demo_data).train.videos[0]
    parameters = {"name": video.name, "start": 2, "end": 4}
    display = open_client(data=demo_data).get("/api/display", params=parameters).json()
    assert display["times"] == pytest.approx([2.25, 2.75, 3.25, 3.75], abs=0.05)
    assert display["traces"][1]["maximum"] == np.load(video.files[0])[4:8, 1].tolist()


def test_job_can_be_cancelled_and_reports_worker_error(open_client, project_directory):
    client = open_client()
    client.post("/api/edits", json={"add": [CLICK]})
    client.post("/api/job", json="train").raise_for_status()
    assert "A job is running" in client.post("/api/job", json="train").text
    client.delete("/api/job")
    assert client.get("/api/status").json()["job"]["state"] == "cancelled"
    client.post("/api/job", json="predict").raise_for_status()
    wait_until(lambda: client.get("/api/status").json()["job"]["state"] == "failed", "failure of the job")
    assert "contains no trained model" in client.get("/api/status").json()["job"]["log"][-1]
