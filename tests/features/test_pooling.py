from dataclasses import replace

import numpy as np
import pytest

import deformstruct_jax as ds
from deformstruct_jax.config import RECIPES
from deformstruct_jax.core.types import Clock, Point, TrainingSet
from deformstruct_jax.features.arrays import open_video, read_features
from deformstruct_jax.features.pooling import choose_pooling, pool_video
from deformstruct_jax.training.planning import resolve_config


@pytest.fixture
def create_training_set(write_file):
    """Return a function that generates 400 s of features, with a point in each action."""

    def create_training_set(rate, action_duration, gap):
        features = np.random.default_rng(0).normal(size=(400 * rate, 4))
        starts = np.arange(5, 390, gap)
        for start in starts:
            features[int(start * rate) : int((start + action_duration) * rate)] += 10
        points = tuple(Point("a", start + action_duration / 2, "x") for start in starts)
        return TrainingSet((open_video(write_file("a.npy", features), Clock(rate)),), points)

    return create_training_set


def test_pooled_snippets_are_means_of_rows(write_file):
    video = open_video(write_file("a.npy", np.arange(11)[:, None]), Clock(8))
    pooled = pool_video(video, 4)
    assert (read_features(pooled)[:, 0].tolist(), pooled.clock) == ([1.5, 5.5, 9], Clock(2))
    assert read_features(pooled, 1, 2).tolist() == [[5.5]]
    assert (pool_video(pooled, 4), pool_video(pooled, 1)) == (pooled, video)


@pytest.mark.parametrize(
    ("rate", "action_duration", "gap", "factor"),
    [(50, 10, 20, 12), (50, 0.2, 20, 1), (50, 0.4, 0.5, 1), (8, 10, 20, 1)],
)
def test_pooling_leaves_enough_snippets_per_action(create_training_set, rate, action_duration, gap, factor):
    assert choose_pooling(create_training_set(rate, action_duration, gap)) == factor


def test_default_recipe_counts_steps_of_pooled_precomputed_features(create_training_set):
    data = create_training_set(50, 10, 20)
    config = RECIPES["default"].set({"train.min_steps": 1})
    steps = [resolve_config(item, data).train.steps for item in (config, config.set({"model.pooling": 1}))]
    assert steps[1] / steps[0] == pytest.approx(12, abs=1)
    assert resolve_config(RECIPES["paper"], data).model.pooling == 1
    assert choose_pooling(replace(data, extractor={"kind": "audio"})) == 1


def test_pooled_model_predicts_same_segments_from_repeated_rows(get_trained_run, demo_data, write_file):
    _, result = get_trained_run("default")
    video = ds.load_dataset(demo_data, rate=2).test[0]
    repeated = open_video(write_file("a.npy", read_features(video).repeat(4, axis=0)), Clock(8), video.name)
    model = result.model.set({"model.pooling": 4})
    expected = result.model.predict(video, threshold=0)
    assert model.predict(replace(repeated, duration=video.duration), threshold=0) == expected
