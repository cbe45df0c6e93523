from dataclasses import replace

import numpy as np
import pytest

from deformstruct_jax.batching.centring import estimate_centring
from deformstruct_jax.batching.packs import Sampler
from deformstruct_jax.batching.sequences import compute_feature_statistics, make_sequences
from deformstruct_jax.batching.shapes import compute_pack_shape
from deformstruct_jax.config import RECIPES
from deformstruct_jax.core.types import Clock, Point, TrainingSet
from deformstruct_jax.features.arrays import open_video


def write_training_set(directory, lengths, counts):
    """Each snippet's features are its video's index and its own index."""
    random, videos, points = np.random.default_rng(0), [], []
    for index, (length, count) in enumerate(zip(lengths, counts, strict=True)):
        np.save(
            directory / f"{index}.npy",
            np.stack([np.full(length, index), np.arange(length)], axis=1).astype("f4"),
        )
        videos.append(open_video(directory / f"{index}.npy", Clock(2)))
        points += [Point(str(index), time, "a") for time in random.uniform(0, length / 2, count)]
    return TrainingSet(tuple(videos), tuple(points))


@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize(
    ("lengths", "counts"), [([1, 3, 40], [1, 0, 2]), ([5000, 90, 300], [20, 128, 0]), ([20] * 30, [1] * 30)]
)
def test_packs_have_fixed_shape_and_align_points_with_snippets(tmp_path, recipe, lengths, counts):
    sequences, config = make_sequences(write_training_set(tmp_path, lengths, counts), ["a"]), RECIPES[recipe]
    sampler = Sampler(sequences, compute_pack_shape(sequences, config), config)
    expected = np.array(
        [(index, time) for index, sequence in enumerate(sequences) for time in sequence.times]
    )
    packs = [sampler.sample_pack(step, 0) for step in range(150)]
    assert len({(p.features.shape, p.layout.first.shape, p.points.row.shape) for p in packs}) == 1
    for step, (features, layout, points, _) in enumerate(packs):
        rows = points.row[points.row >= 0]
        assert (layout.first[rows] >= 0).all() and (np.diff(rows) >= 0).all()
        assert (
            np.abs(features[rows] + [0, 0.5] - expected[points.global_index[: len(rows)]]) <= [0, 1.5]
        ).all()
        crops = sampler.sample_crops(step, 0)
        visible_count = sum(len(crop.sequence.find_visible_points(crop.start, crop.stop)) for crop in crops)
        # A crop cannot be truncated below one snippet, which may contain several points.
        assert len(rows) == visible_count or crops[-1].stop - crops[-1].start == 1
    assert np.array_equal(sampler.sample_pack(7, 0).features, packs[7].features)
    table = np.concatenate([sequence.read_features() for sequence in sequences])
    is_row = packs[7].layout.first[: packs[7].layout.rows] >= 0
    indices = sampler.sample_pack(7, 0, as_indices=True).features
    assert np.array_equal(table[indices][is_row], packs[7].features[is_row])


def test_sequence_contains_only_coded_span(tmp_path):
    video = replace(write_training_set(tmp_path, [100], [0]).videos[0], coded=(10.0, 30.0))
    (sequence,) = make_sequences(TrainingSet((video,), (Point("0", 12.25, "a"),)), ["a"])
    assert sequence.read_features()[:, 1].tolist() == list(range(20, 60)) and sequence.times.tolist() == [4.5]
    assert sequence.convert_to_segments(np.array([[2.0, 8.0]]), ["a"]) == [(11, 14, "a", 1)]


def test_feature_statistics_match_numpy(tmp_path):
    sequences = make_sequences(write_training_set(tmp_path, [700, 30], [1, 1]), ["a"])
    features = np.concatenate([sequence.read_features() for sequence in sequences])
    np.testing.assert_allclose(
        compute_feature_statistics(sequences), [features.mean(0), features.std(0)], rtol=1e-5
    )


@pytest.mark.parametrize(
    ("videos", "expected"),
    [(["abc", "abc"], 1), (["aaa", "bbb"], 0), (["a", "b"], 0), (["aa", "aa"], 0), (["ab", "cc"], 0.6)],
)
def test_centring_follows_label_impurity(videos, expected):
    assert (
        estimate_centring([Point(str(v), 0, label) for v, labels in enumerate(videos) for label in labels])
        == expected
    )


@pytest.mark.parametrize(
    ("lengths", "counts", "expected_fraction"),
    [([200_000], [3], 0.5), ([200] * 40, [1] * 2 + [0] * 38, 0.5), ([20_000], [1000], 1)],
)
def test_at_least_half_of_crops_contain_a_point(tmp_path, lengths, counts, expected_fraction):
    sequences = make_sequences(write_training_set(tmp_path, lengths, counts), ["a"])
    sampler = Sampler(sequences, compute_pack_shape(sequences, RECIPES["default"]), RECIPES["default"])
    crops = [crop for step in range(200) for crop in sampler.sample_crops(step, 0)]
    visible = [
        sequence.first_point + sequence.find_visible_points(*bounds) for sequence, *bounds, _, _ in crops
    ]
    assert np.mean([len(points) > 0 for points in visible]) == pytest.approx(expected_fraction, abs=0.06)
    assert len(np.unique(np.concatenate(visible))) > 0.99 * sum(counts)
