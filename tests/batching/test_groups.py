from dataclasses import replace

import numpy as np
import pytest

from deformstruct_jax.batching.group_boundaries import detect_group_widths
from deformstruct_jax.batching.groups import weight_groups
from deformstruct_jax.batching.sequences import make_sequences
from deformstruct_jax.core.types import Clock, Dataset, Point, TrainingSet, Video
from deformstruct_jax.inference.model import load_model
from deformstruct_jax.pseudo_labels.offline.embedding import embed_sequences
from deformstruct_jax.training.run import train

LENGTH, VIDEO_COUNT = 60, 20


@pytest.fixture
def build_sequences(tmp_path):
    """A function that generates one stream per (width, class means) and returns the weighted sequences.

    Each video has one action of each of four classes. Class means of None give a constant of the video.
    """

    def build_sequences(*groups):
        rng, videos, points = np.random.default_rng(0), [], []
        for name in map(str, range(VIDEO_COUNT)):
            labels, files = np.full(LENGTH, -1), []
            for index, label in enumerate(rng.permutation(4)):
                labels[15 * index : 15 * index + 4] = label
                points.append(Point(name, 15 * index + 2.5, str(label)))
            for index, (width, means) in enumerate(groups):
                noise = rng.normal(size=(LENGTH, width))
                values = (
                    rng.normal(size=width) + noise / 10
                    if means is None
                    else noise + np.array([*means, 0])[labels, None]
                )
                files.append(tmp_path / f"{name}-{index}.npy")
                np.save(files[-1], values)
            videos.append(
                Video(name, tuple(files), LENGTH, sum(width for width, _ in groups), Clock(1), LENGTH)
            )
        data = TrainingSet(tuple(videos), tuple(points))
        return weight_groups(make_sequences(data, data.classes))

    return build_sequences


def test_uninformative_group_is_suppressed_and_leaves_labeller_embedding(build_sequences):
    sequences = build_sequences((64, None), (8, [-4, -2, 2, 4]))
    labeller, detector = sequences[0].channel_weights
    assert labeller.tolist() == [0] * 64 + [1] * 8
    assert detector[:64].max() <= 0.25 and detector[64:].min() == 1
    alone = [
        replace(item, video=replace(item.video, files=item.video.files[1:], width=8), channel_weights=None)
        for item in sequences
    ]
    actual, expected = (embed_sequences(items)[0].novelty for items in (sequences, alone))
    np.testing.assert_allclose(actual, expected, atol=1e-3)


def test_complementary_groups_are_both_kept(build_sequences):
    sequences = build_sequences((32, [3, 3, -3, -3]), (8, [3, -3, 3, -3]))
    assert np.min(sequences[0].channel_weights) >= 0.25


def test_single_group_has_no_weights(build_sequences):
    assert build_sequences((8, [-4, -2, 2, 4]))[0].channel_weights is None


def test_declared_groups_of_one_file_are_weighted(build_sequences):
    sequences = build_sequences((8, [-4, -2, 2, 4]))
    declared = [replace(item, video=replace(item.video, group_widths=(3, 5))) for item in sequences]
    assert weight_groups(declared)[0].channel_weights.detector.shape == (8,)


def test_groups_that_were_concatenated_into_one_file_are_found(build_sequences):
    sequences, joined = build_sequences((64, None), (16, [-4, -2, 2, 4])), []
    for item in sequences:
        np.save(path := item.video.files[0].with_suffix(".joined.npy"), item.read_features())
        joined.append(replace(item, video=replace(item.video, files=(path,)), channel_weights=None))
    np.testing.assert_array_equal(weight_groups(joined)[0].channel_weights, sequences[0].channel_weights)


@pytest.mark.parametrize(
    ("deviations", "expected_widths"),
    [
        (np.ones(200), (200,)),
        (1 / np.arange(1, 201), (200,)),
        (np.exp(-np.arange(200) / 5), (200,)),
        (np.repeat([1, 0.01], [120, 80]), (120, 80)),
        (np.repeat([1, 5, 0.001], [50, 70, 80]), (50, 70, 80)),
    ],
)
def test_steps_in_channel_statistics_are_boundaries_but_trends_are_not(deviations, expected_widths):
    noise = np.random.default_rng(0).normal(0, 0.2, (200, 1))
    assert detect_group_widths(np.log(deviations)[:, None] + noise) == expected_widths


@pytest.mark.slow
def test_model_stores_weights_and_ignores_suppressed_group(build_sequences, small_configs, tmp_path):
    sequences = build_sequences((64, None), (8, [-4, -2, 2, 4]))
    videos = tuple(item.video for item in sequences)
    points = tuple(
        Point(item.video.name, float(time), str(label))
        for item in sequences
        for time, label in zip(item.times, item.labels, strict=True)
    )
    dataset = Dataset(TrainingSet(videos, points), videos[:1])
    result = train(dataset, tmp_path / "run", small_configs["default"], {"model.centring": 0})
    model = load_model(tmp_path / "run")
    assert model.weights.statistics[2].tolist() == [0] * 64 + [1] * 8
    assert (
        train(dataset, tmp_path / "run", small_configs["default"], {"model.centring": 0}).predictions
        == result.predictions
    )
    np.save(videos[0].files[0], np.ones((LENGTH, 64)))
    assert model.predict(videos[:1], threshold=0) == result.predictions
