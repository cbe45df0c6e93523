import json

import numpy as np
import pytest

from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.types import Clock, Segment
from deformstruct_jax.data.datasets import load_dataset
from deformstruct_jax.data.generated import DEMO_RATE, LatentModel, synthesize_features, write_demo


@pytest.fixture(scope="module")
def demo_directory(tmp_path_factory):
    return write_demo(tmp_path_factory.mktemp("demo"))


@pytest.mark.parametrize(("points", "deviation"), [("point_gaussian.csv", 0.04), ("clicks.csv", 0.2)])
def test_demo_has_one_point_per_training_action(demo_directory, points, deviation):
    data = load_dataset(demo_directory, points=demo_directory / "point_labels" / points)
    assert (len(data.train.videos), len(data.test), len(data.train.classes)) == (24, 8, 4)
    assert {(video.width, video.clock.rate) for video in data.train.videos + data.test} == {(32, DEMO_RATE)}
    actions = [(video.name, action) for video in data.train.videos for action in data.truth[video.name]]
    positions = []
    for point, (name, action) in zip(sorted(data.train.points), sorted(actions), strict=True):
        assert (point.video, point.label) == (name, action.label)
        positions.append((point.time - action.start) / (action.end - action.start))
    assert 0 < min(positions) < max(positions) < 1
    assert np.std(positions) == pytest.approx(deviation, rel=0.25)


def test_demo_stages_are_partly_separable(demo_directory):
    truth = json.loads((demo_directory / "gt_full.json").read_bytes())
    assert truth["generated"] is True
    samples = {"train": {}, "test": {}}
    for name, video in truth["database"].items():
        features = np.load(demo_directory / "features" / video["subset"] / f"{name}.npy").astype(float)
        for action in video["annotations"]:
            starts, ends = np.transpose(action["stages"])
            assert [starts[0], ends[-1]] == action["segment"]
            assert all(starts < ends) and all(starts[1:] == ends[:-1])
            for stage, middle in enumerate((starts + ends) / 2):
                samples[video["subset"]].setdefault((action["label"], stage), []).append(
                    features[int(middle * DEMO_RATE)]
                )
    means = {key: np.mean(rows, axis=0) for key, rows in samples["train"].items()}
    is_correct = [
        key == min(means, key=lambda other: np.linalg.norm(row - means[other]))
        for key, rows in samples["test"].items()
        for row in rows
    ]
    assert 0.6 < np.mean(is_correct) < 0.97


def test_write_demo_is_deterministic_per_seed(tmp_path):
    def generate_files(name, seed):
        directory = write_demo(
            tmp_path / name, seed, train_videos=2, test_videos=1, length=48, width=3, classes=9
        )
        return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("*.*")}

    assert generate_files("a", 1) == generate_files("b", 1) != generate_files("c", 2)


def test_synthesize_features_accepts_overlapping_empty_and_out_of_range_actions():
    rng = np.random.default_rng(0)
    actions = [Segment(0, 3, "a"), Segment(1, 2, "b"), Segment(2.5, 2.5, "a"), Segment(9, 12, "b")]
    features, edges = synthesize_features(LatentModel.sample_model("ab", 5, rng), actions, 4, Clock(1), rng)
    assert (features.shape, features.dtype) == ((4, 5), np.float16)
    assert np.isfinite(features).all()
    np.testing.assert_allclose(edges[:, [0, -1]], [action[:2] for action in actions])


def test_write_demo_replaces_only_identical_files(tmp_path):
    sizes = {"train_videos": 1, "test_videos": 1}
    (tmp_path / "gt_full.json").write_text("user data")
    with pytest.raises(InputError, match=r"gt_full\.json already exists"):
        write_demo(tmp_path, **sizes)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["user data"]
    write_demo(tmp_path, **sizes, overwrite=True)
    assert len(load_dataset(write_demo(tmp_path, **sizes)).test) == 1
