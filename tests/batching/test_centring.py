import numpy as np
import pytest

from deformstruct_jax.batching.centring import compute_centring_offset
from deformstruct_jax.batching.sequences import compute_feature_statistics, make_sequences
from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.types import Clock, Point, TrainingSet, Video
from deformstruct_jax.features.arrays import open_video


def write_sequences(directory, arrays, coded=None):
    for index, array in enumerate(arrays):
        np.save(directory / f"{index}.npy", array)
    videos = [open_video(directory / f"{index}.npy", Clock(1)) for index in range(len(arrays))]
    videos = [Video(**vars(video) | {"coded": coded}) for video in videos]
    return make_sequences(TrainingSet(tuple(videos), (Point("0", 5.0, "a"),)), ["a"], centring=1.0)


def test_centring_ignores_uncoded_snippets_and_matches_inference(tmp_path):
    arrays = np.random.default_rng(0).normal(size=(3, 400, 4)) + np.arange(3)[:, None, None]
    before = [sequence.read_features() for sequence in write_sequences(tmp_path, arrays, (0, 100))]
    arrays[:, 100:] += 5
    sequences = write_sequences(tmp_path, arrays, (0, 100))
    np.testing.assert_array_equal([sequence.read_features() for sequence in sequences], before)
    for sequence in sequences:
        np.testing.assert_allclose(
            compute_centring_offset(sequence.video, compute_feature_statistics(sequences)[0], 1),
            sequence.centring_offset,
            atol=1e-4,
        )


def test_constant_features_are_rejected(tmp_path):
    with pytest.raises(InputError, match=r"0\.npy: every training snippet has the same features"):
        write_sequences(tmp_path, np.ones((2, 50, 4)))
