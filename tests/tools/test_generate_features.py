import json

import pytest

from deformstruct_jax.data.datasets import load_dataset, load_truth
from tools.generate_features import main


@pytest.fixture
def labels(tmp_path):
    directory = tmp_path / "labels"
    (directory / "point_labels").mkdir(parents=True)
    (directory / "split_train.txt").write_text("a\nb\nunannotated\n")
    (directory / "split_test.txt").write_text("t\n")
    rows = ["class,video_id,point", "run,a,900", "sit,a,300", "run,a,300", "sit,b,0"]
    (directory / "point_labels/point_gaussian.csv").write_text("\n".join(rows))
    return directory


def run_tool(labels, out, *options):
    return main([str(labels), str(out), "--rate", "1.5", "--width", "4", *options])


def test_generated_truth_contains_points(labels, tmp_path):
    assert run_tool(labels, tmp_path / "out") == 0
    data = load_dataset(tmp_path / "out", rate=1.5)
    assert sorted(data.train.points) == [
        ("a", 10, "run"),
        ("a", 10, "sit"),
        ("a", 30, "run"),
        ("b", 0, "sit"),
    ]
    for video, time, label in data.train.points:
        assert (
            sum(
                segment.start <= time <= segment.end and segment.label == label
                for segment in data.truth[video]
            )
            == 1
        )
    for video in data.train.videos + data.test:
        assert all(0 <= segment.start < segment.end < video.duration for segment in data.truth[video.name])
    assert data.truth["t"] and not data.truth["unannotated"]
    assert json.loads((tmp_path / "out/gt_full.json").read_bytes())["generated"] is True


@pytest.mark.parametrize("name", ["thumos14", "gtea", "beoid", "activitynet"])
def test_published_labels_produce_loadable_datasets(shared_directory, tmp_path, name):
    labels = shared_directory / "annotations" / name
    assert run_tool(labels, tmp_path, "--videos", "5") == 0
    data = load_dataset(tmp_path, rate=1.5)
    assert (len(data.train.videos), len(data.test)) == (5, 5)
    published, retained = (
        (directory / "point_labels/point_gaussian.csv").read_text().splitlines()
        for directory in (labels, tmp_path)
    )
    names = {"video_id", *(video.name for video in data.train.videos)}
    assert retained == [row for row in published if row.split(",")[-2] in names]
    if (labels / "gt_full.json").exists():
        assert load_truth(tmp_path).items() <= load_truth(labels).items()


@pytest.mark.parametrize(
    ("file", "text", "cause"),
    [
        ("out/existing.txt", "", "new or empty"),
        ("labels/split_test.txt", "../t", "paths, not names"),
        ("labels/split_train.txt", "unannotated", "no point in the training videos"),
        ("labels/gt_full.json", '{"database": {"a": {"fps": 30}}}', "no duration and fps for 'a'"),
    ],
)
def test_invalid_input_is_rejected_before_writing(labels, tmp_path, capsys, file, text, cause):
    (tmp_path / file).parent.mkdir(exist_ok=True)
    (tmp_path / file).write_text(text)
    assert run_tool(labels, tmp_path / "out") == 1
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "out/features").exists()
