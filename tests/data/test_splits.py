import numpy as np
import pytest

from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.types import Segment
from deformstruct_jax.data.datasets import load_dataset, load_truth


def make_truth(**subsets):
    annotations = [{"segment": [1, 2], "label": "x"}]
    return {
        "database": {key: {"subset": value, "annotations": annotations} for key, value in subsets.items()}
    }


@pytest.fixture
def load_split(tmp_path, write_file, write_clicks):
    """Write `recordings` and `files`, click `a` and `b`, and return the names of both splits."""

    def write_and_load(recordings, files=None, rows=("a,1,x", "b,1,x"), **options):
        for index, name in enumerate(recordings.split()):
            write_file(f"data/{name}.npy", np.full((9, 2), index))
        for name, content in (files or {}).items():
            write_file(f"data/{name}", content)
        dataset = load_dataset(tmp_path / "data", write_clicks(*rows), rate=1, **options)
        train_names = [video.name for video in dataset.train.videos]
        assert {point.video for point in dataset.train.points} <= set(train_names)
        return train_names, [video.name for video in dataset.test]

    return write_and_load


@pytest.mark.parametrize(
    ("recordings", "files"),
    [
        ("a b", {"truth.json": make_truth(b="test")}),
        ("a b", {"truth.json": make_truth(a=None, B=" Testing ")}),
        ("a b", {"truth.json": make_truth(a="train", b="holdout")}),
        ("a b", {"split_test.txt": "b.mp4"}),
        ("a b", {"split_train.txt": "a\nb", "split_test.txt": "b"}),
        ("a b", {"split_train.txt": "a\nb", "truth.json": make_truth(b="test")}),
        ("a b", {"split_test.txt": "b", "truth.json": make_truth(a="train", b="train")}),
        ("a b", {"truth.json": {"database": {"b": {"split": "test", "annotations": []}}}}),
        ("training/a testing/b", {}),
        ("01_train/a 02_test/b", {}),
        ("Train_Set/a Test-videos/day1/b", {}),
        ("videos_train/a videos_test/b", {}),
        ("train/a val/b", {}),
        ("validation/a test/b", {}),
        ("a held_out/b", {}),
        ("train/a train/test/b", {}),
        ("train/a train/b", {"split_test.txt": "b"}),
        ("train/a train/b", {"truth.json": make_truth(b="test")}),
        ("a test/b", {"split_train.txt": "a\nb"}),
        ("a test/b", {"truth.json": make_truth(a="train", b="train")}),
    ],
)
def test_recording_marked_as_test_never_trains(load_split, recordings, files):
    assert load_split(recordings, files) == (["a"], ["b"])


def test_own_truth_file_marks_test_recordings_beside_truth_option(load_split):
    files = {"truth.json": make_truth(b="test"), "t.csv": "video,start,end,label\nb,1,2,x"}
    assert load_split("a b", files, truth="t.csv") == (["a"], ["b"])


@pytest.mark.parametrize("test_subset", ["test", "Val"])
def test_subset_column_marks_test_recordings(load_split, write_file, tmp_path, test_subset):
    table = f"video,start,end,label,split\na,1,2,x,train\nb,1,2,x,{test_subset}\nb,4,5,x,"
    assert load_split("a b", {"t.csv": table}, truth="t.csv") == (["a"], ["b"])
    path = tmp_path / "data/t.csv"
    assert [video.name for video in load_dataset(path.parent, path, rate=1).train.videos] == ["a"]
    assert load_truth(path) == {"b": [Segment(1, 2, "x"), Segment(4, 5, "x")]}
    assert list(load_truth(path, "train")) == ["a"]
    with pytest.raises(InputError, match=r"its subsets are .*'train'"):
        load_truth(path, "tset")


@pytest.mark.parametrize("recordings", ["test1/a test2/b", "open_field_test/a contest/b", "a validation/b"])
def test_other_directory_names_do_not_split(load_split, recordings):
    assert load_split(recordings) == (["a", "b"], [])


def test_subsets_option_overrides_other_marks(load_split):
    files = {"truth.json": make_truth(a="test", b="train")}
    assert load_split("a b", files, subsets=["test", "train"]) == (["a"], ["b"])


def test_link_or_copy_of_test_recording_never_trains(load_split, write_file, caplog):
    test_path = write_file("data/test/b.npy", np.full((9, 2), 7))
    write_file("data/train/b.npy", test_path.read_bytes()).with_name("link.npy").symlink_to(test_path)
    assert load_split("train/a", rows=["a,1,x", "train/b,1,x"]) == (["a"], ["test/b"])
    assert "training excludes 'link', 'train/b'" in caplog.text


def test_different_recordings_with_one_stem_stay_in_their_splits(load_split):
    assert load_split("train/a test/a", rows=["train/a,1,x"]) == (["train/a"], ["test/a"])


def test_ambiguous_test_entry_is_rejected(load_split):
    with pytest.raises(InputError, match="the test video 'b' could be 'x/b', 'y/b'"):
        load_split("a x/b y/b", {"truth.json": make_truth(b="test")}, rows=["a,1,x"])


def test_load_truth_selects_testing_directory(load_split, tmp_path):
    load_split("training/a testing/b", {"truth.json": make_truth(a=None, b=None)})
    assert load_truth(tmp_path / "data") == {"b": [Segment(1, 2, "x")]}


def test_numbered_test_directories_alone_are_not_splits(load_split):
    assert load_split("test1/a test2/b") == (["a", "b"], [])


@pytest.mark.parametrize(
    "template", ["set\na,1,x,train\nb,1,x,test", "set,split\na,1,x,1,train\nb,1,x,2,test"]
)
def test_set_column_holds_out_test_recordings(flat_dataset, write_file, template):
    dataset = load_dataset(flat_dataset, write_file("clicks.csv", f"video,time,label,{template}"), rate=1)
    assert [video.name for video in dataset.test] == ["b"]
