import random

import pytest

from deformstruct_jax.config import RECIPES
from deformstruct_jax.core.types import Clock, Point, TrainingSet, Video
from deformstruct_jax.training.planning import resolve_config


def make_training_set(lengths):
    videos = tuple(
        Video(f"v{index}", (), length, 4, Clock(1), length) for index, length in enumerate(lengths)
    )
    return TrainingSet(videos, tuple(Point(video.name, 0.5, "a") for video in videos))


@pytest.mark.parametrize(
    ("recipe", "lengths", "expected"),
    [
        ("paper", [500] * 200, 5000),
        ("paper", [2304] * 10 + [2305] * 10, 750),
        ("paper", [500] * 2, 400),
        ("paper", [500] * 2000, 30_000),
        ("default", [1000] * 100, 2000),
        ("default", [100] * 2, 800),
    ],
)
def test_step_count_matches_known_values(recipe, lengths, expected):
    assert resolve_config(RECIPES[recipe], make_training_set(lengths)).train.steps == expected


@pytest.mark.parametrize("seed", range(10))
def test_step_count_matches_enumerated_crops(seed):
    generator = random.Random(seed)
    lengths = [generator.randint(1, 3000) for _ in range(generator.randint(1, 50))]
    crop, steps_per_video = generator.randint(16, 600), generator.randint(1, 9)
    config = RECIPES["paper"].set(
        {"train.crop": crop, "train.steps_per_video": steps_per_video, "train.min_steps": 1}
    )
    expected = sum(steps_per_video for length in lengths for _ in range(0, length, crop))
    assert resolve_config(config, make_training_set(lengths)).train.steps == expected


@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize(("batch", "packs"), [(1, 8), (2, 4), (4, 2)])
def test_splitting_batch_into_packs_keeps_video_count(recipe, batch, packs):
    def count_sampled_videos(batch, packs):
        config = RECIPES[recipe].set({"train.batch": batch, "train.packs": packs})
        return resolve_config(config, make_training_set([1000] * 200)).train.steps * batch * packs

    assert count_sampled_videos(batch, packs) == count_sampled_videos(8, 1)


def test_explicit_step_count_is_kept():
    config = RECIPES["paper"].set({"train.steps": 7, "train.packs": 8})
    assert resolve_config(config, make_training_set([500] * 200)).train.steps == 7
