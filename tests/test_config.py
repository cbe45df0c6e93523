import pytest

from deformstruct_jax.config import RECIPES, Config
from deformstruct_jax.core.errors import InputError


def test_set_converts_strings_to_field_types():
    config = Config().set(["model.width = 64", "train.learning_rate=3e-4", "structure.enabled=false"])
    assert (config.model.width, config.train.learning_rate, config.structure.enabled) == (64, 3e-4, False)
    assert config == Config().set(
        {"model.width": 64, "train.learning_rate": 3e-4, "structure.enabled": False}
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("model.widht=64", "did you mean model.width"),
        ("model.width", "KEY=VALUE"),
        ("model.width=wide", "model.width=wide: Expected `int`"),
        ("model.width=100", "multiple of model.heads"),
        ("train.steps=-1", "train.steps=-1"),
        ("train.learning_rate=nan", "train.learning_rate=nan"),
        ("model.dtype=int8", "model.dtype=int8"),
        ("model.decoder_layers=0", "needs model.dense"),
    ],
)
def test_error_names_invalid_setting(change, message):
    with pytest.raises(InputError, match=message):
        RECIPES["paper"].set([change])
