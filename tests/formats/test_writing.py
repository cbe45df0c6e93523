import errno
import gc
import resource

import pytest

from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.types import Segment
from deformstruct_jax.formats.registry import get_writers
from deformstruct_jax.formats.writing import write_segments
from tests.snapshots import snapshot_tree

TIMELINES = {"a": [Segment(0, 1, "x")], "b": [Segment(2, 3, "x")]}


def test_per_video_files_have_safe_unique_names(tmp_path):
    names = ["../../up", "/etc/x", "a/b", "a_b", "A_B", "..", "NUL", "é clip", "é" * 300]
    files = write_segments(tmp_path / "out.txt", {name: [Segment(0, 1, name)] for name in names})
    assert {path for path in tmp_path.rglob("*.txt") if path.is_file()} == set(files)
    assert all(path.resolve().is_relative_to(tmp_path / "out") for path in files)
    assert len({str(path).casefold() for path in files}) == len(names)
    assert [path.read_text("utf-8").split("\t")[2].strip() for path in files] == names
    assert {tmp_path / "out/é clip.txt", tmp_path / "out/a/b.txt"} <= set(files)


def test_per_video_export_writes_nothing_if_one_file_is_edited(tmp_path):
    write_segments(tmp_path / "out.txt", TIMELINES)
    _, last_file = write_segments(tmp_path / "out.txt", TIMELINES | {"b": []})
    assert last_file.read_text() == ""
    last_file.write_text("2\t4\tcorrected")
    before = snapshot_tree(tmp_path)
    with pytest.raises(InputError, match=r"b\.txt was edited"):
        write_segments(tmp_path / "out.txt", TIMELINES | {"a": []})
    assert snapshot_tree(tmp_path) == before
    write_segments(tmp_path / "out.txt", TIMELINES, overwrite=True)
    assert "corrected" not in last_file.read_text()


@pytest.mark.parametrize("suffix", get_writers())
def test_write_segments_needs_overwrite_for_user_file(tmp_path, suffix):
    path = tmp_path / f"out{suffix}"
    path.write_bytes(b"user data")
    with pytest.raises(InputError, match="--overwrite"):
        write_segments(path, {"a": TIMELINES["a"]})
    assert snapshot_tree(tmp_path) == {path: b"user data"}
    write_segments(path, {"a": TIMELINES["a"]}, overwrite=True)
    assert write_segments(path, {"b": TIMELINES["b"]}) == [path]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("size_limit", [0, 100, 3000])
@pytest.mark.parametrize("suffix", get_writers())
def test_write_failure_names_output_and_keeps_old_file(tmp_path, suffix, size_limit):
    path = tmp_path / f"out{suffix}"
    write_segments(path, {"a": TIMELINES["a"]})
    before, limits = snapshot_tree(tmp_path), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size_limit, limits[1]))
    try:
        with pytest.raises(OSError) as exc_info:
            write_segments(path, {"a": [Segment(2 * index, 2 * index + 1, "x") for index in range(400)]})
        error_number, file_name = exc_info.value.errno, exc_info.value.filename
        del exc_info
        gc.collect(1)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (error_number, file_name) == (errno.EFBIG, str(path))
    assert snapshot_tree(tmp_path) == before


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("out.srt", r"one of \.csv"),
        ("out", r"one of \.csv"),
        ("dir.csv", "is a directory"),
        ("dir.csv/file/out.csv", "not a writable directory"),
    ],
)
def test_write_segments_rejects_invalid_path(tmp_path, name, message):
    (tmp_path / "dir.csv").mkdir()
    (tmp_path / "dir.csv/file").touch()
    with pytest.raises(InputError, match=message):
        write_segments(tmp_path / name, TIMELINES, overwrite=True)
