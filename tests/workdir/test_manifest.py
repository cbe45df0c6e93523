import json
import shutil
from pathlib import Path

import pytest

from deformstruct_jax.core.files import write_json
from deformstruct_jax.core.types import Clock, TrainingSet, Video
from deformstruct_jax.workdir.manifest import build_manifest, read_manifest
from deformstruct_jax.workdir.protection import list_protected_paths

MEDIA, FEATURES, POINTS = "videos/a.mp4", "run/features/a.npy", "clicks.csv"


def write_project(directory):
    for name in MEDIA, FEATURES, POINTS:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).touch()
    video = Video("a", (directory / FEATURES,), 1, 1, Clock(1), 1, media=directory / MEDIA)
    inputs = [directory / POINTS, directory / MEDIA]
    manifest = build_manifest(
        directory / "run", {"train": [video]}, TrainingSet((video,), ()), inputs, {"a": "hash"}
    )
    write_json(directory / "run/videos.json", manifest)
    return json.loads((directory / "run/videos.json").read_bytes())


def read_paths(workdir):
    (video,) = read_manifest(workdir)
    return Path(video.media), Path(video.files[0])


@pytest.mark.parametrize("version", [1, 2])
def test_moved_project_resolves_its_files(tmp_path, version):
    old, new = tmp_path / "old", tmp_path / "nested/new"
    manifest = write_project(old)
    assert (manifest["videos"][0]["media"], manifest["inputs"]) == (f"../{MEDIA}", [f"../{POINTS}"])
    if version == 1:
        entry = manifest["videos"][0] | {"media": str(old / MEDIA), "files": [str(old / FEATURES)]}
        write_json(old / "run/videos.json", {"version": 1, "videos": [entry]})
    shutil.move(old, new)
    media, features = read_paths(new / "run")
    assert (media, features) == (new / MEDIA, (old if version == 1 else new) / FEATURES)


def test_moved_workdir_resolves_and_protects_unmoved_inputs(tmp_path):
    write_project(tmp_path / "project")
    workdir = (tmp_path / "project/run").rename(tmp_path / "run")
    assert read_paths(workdir) == (tmp_path / "project" / MEDIA, tmp_path / FEATURES)
    assert {tmp_path / "project" / POINTS, tmp_path / POINTS} <= set(list_protected_paths(workdir))


def test_manifest_keeps_link_inside_project_and_resolves_link_to_project(tmp_path):
    for name in "storage", "project":
        (tmp_path / name).mkdir()
    (tmp_path / "project/videos").symlink_to(tmp_path / "storage")
    assert write_project(tmp_path / "project")["videos"][0]["media"] == f"../{MEDIA}"
    (tmp_path / "link").symlink_to(tmp_path / "project")
    assert write_project(tmp_path / "link")["inputs"] == [f"../{POINTS}"]
