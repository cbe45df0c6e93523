"""Fixtures that write small datasets and annotation files."""

import json

import numpy as np
import pytest

from deformstruct_jax.data.preview import read_annotations


@pytest.fixture
def write_file(tmp_path):
    """Write text, bytes, JSON or an array to a path relative to `tmp_path`."""

    def write_content(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, np.ndarray):
            np.save(path, content)
        elif isinstance(content, dict):
            path.write_text(json.dumps(content))
        else:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write_content


@pytest.fixture
def read_rows(write_file):
    """Write an annotation file, and return its points and intervals as plain tuples."""

    def read_content(content, name="clicks.csv", **options):
        points, intervals = read_annotations([write_file(name, content)], **options)
        return [tuple(item) for item in points + intervals]

    return read_content


@pytest.fixture
def flat_dataset(tmp_path, write_file):
    """A directory with only the features of two videos: `a` with 100 snippets and `b` with 50."""
    write_file("flat/a.npy", np.ones((100, 4), "f4"))
    write_file("flat/b.npy", np.ones((50, 4), "f4"))
    return tmp_path / "flat"


@pytest.fixture
def write_clicks(write_file):
    return lambda *rows: write_file("clicks.csv", "\n".join(["video,time,label", *rows]))


@pytest.fixture
def database():
    def make_entry(subset, duration, fps, *segments):
        annotations = [{"segment": [start, end], "label": label} for start, end, label in segments]
        return {"subset": subset, "duration": duration, "fps": fps, "annotations": annotations}

    return {
        "a": make_entry("Validation", 50, 30, (1, 3, "jump"), (9, 11, "run")),
        "b": make_entry("Validation", 20, 25, (3, 5, "jump")),
        "c": make_entry("Test", 30, 30, (4, 8, "run")),
        "unlisted": make_entry("Test", 30, 30, (4, 8, "run")),
    }


@pytest.fixture
def hrpro_dataset(tmp_path, write_file, database):
    """A dataset in HR-Pro's layout at 2 snippets per second."""
    for name, split in {"a": "train", "b": "train", "c": "test"}.items():
        write_file(f"set/features/{split}/{name}.npy", np.ones((2 * database[name]["duration"], 4), "f2"))
    write_file("set/split_train.txt", "b\na\n")
    write_file("set/split_test.txt", "c")
    write_file("set/gt_full.json", {"database": database})
    write_file(
        "set/point_labels/point_gaussian.csv",
        "class,start_frame,stop_frame,video_id,point\njump,75,125,b,100\nrun,270,330,a,300\njump,30,90,a,60\n",
    )
    return tmp_path / "set"
