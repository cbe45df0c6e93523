import numpy as np
import pytest

from deformstruct_jax.batching.sequences import TrainingSequence
from deformstruct_jax.config import Config
from deformstruct_jax.core.errors import InputError
from deformstruct_jax.pseudo_labels.generators import GENERATORS, is_offline
from deformstruct_jax.training.labelling import label_sequences

SEQUENCES = [
    TrainingSequence(None, 0, 20, np.array([4.0, 9.0]), np.array([0, 1]), 0),
    TrainingSequence(None, 0, 20, np.array([7.0]), np.array([1]), 2),
]


class WindowGenerator:
    def __init__(self, radius):
        self.radius = radius

    def generate_spans(self, sequences, class_count, config, seed):
        return [sequence.times[:, None] + [-self.radius, self.radius] for sequence in sequences]


@pytest.fixture
def config(monkeypatch):
    monkeypatch.setitem(GENERATORS, "custom", WindowGenerator(radius=1))
    return Config().set({"labels.generator": "custom"})


def test_offline_generator_spans_are_assigned_and_cached(tmp_path, config):
    for radius in (1, 3):
        GENERATORS["custom"].radius = radius
        sequences = label_sequences(SEQUENCES, np.zeros(2), config, tmp_path)
        assert [sequence.spans.tolist() for sequence in sequences] == [[[3, 5], [8, 10]], [[6, 8]]]


def test_corrupt_span_cache_raises_input_error(tmp_path, config):
    (tmp_path / "spans.npy").write_bytes(b"\x93NUMPY")
    with pytest.raises(InputError, match=r"spans\.npy: is damaged"):
        label_sequences(SEQUENCES, np.zeros(2), config, tmp_path)


def test_registered_function_is_a_step_generator(tmp_path, config):
    GENERATORS["custom"] = lambda evidence, seeds, config: None
    assert not is_offline(config.labels)
    assert all(
        sequence.spans is None for sequence in label_sequences(SEQUENCES, np.zeros(2), config, tmp_path)
    )
    assert not any(tmp_path.iterdir())
