import os
from functools import cache
from pathlib import Path

import pytest
from hypothesis import settings

# The tests spend their time compiling, not computing.
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")

settings.register_profile("quick", max_examples=30, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")

pytest_plugins = ["tests.browser_fixtures", "tests.data_fixtures"]


@pytest.fixture(scope="session")
def shared_directory():
    directory = Path(__file__).parents[2] / "shared"
    if not (directory / "data").is_dir():
        pytest.skip("needs the real data in ../shared, which is not part of the repository")
    return directory


SMALL_SETTINGS = {
    "model.width": 16,
    "model.hidden": 16,
    "model.heads": 2,
    "model.levels": 3,
    "train.batch": 3,
}


@pytest.fixture(scope="session")
def small_configs():
    """Both recipes, narrow and shallow enough to compile in seconds."""
    from deformstruct_jax.config import RECIPES

    paper_settings = {"model.encoder_layers": 1, "model.decoder_layers": 2, "model.queries": 16}
    paper_settings["model.dtype"] = "float32"
    optimiser_settings = {"train.steps": 200, "train.learning_rate": 5e-3, "train.clip": 1}
    return {
        "default": RECIPES["default"].set(SMALL_SETTINGS | {"model.context_layers": 3, "train.steps": 150}),
        "paper": RECIPES["paper"].set(SMALL_SETTINGS | paper_settings | optimiser_settings),
    }


@pytest.fixture(scope="session")
def format_set_options():
    """Return a function that formats a config as `--set` arguments."""
    import msgspec

    from deformstruct_jax.config import flatten_mapping

    def format_options(config):
        values = flatten_mapping(msgspec.to_builtins(config))
        return ["--set", *(f"{key}={'null' if value is None else value}" for key, value in values)]

    return format_options


@pytest.fixture(scope="session")
def demo_data(tmp_path_factory):
    from deformstruct_jax.data.generated import write_demo

    return write_demo(tmp_path_factory.mktemp("generated"), train_videos=12, test_videos=3, classes=2)


@pytest.fixture(scope="session")
def get_trained_run(demo_data, small_configs, tmp_path_factory):
    """Return a function from a recipe name to its cached (work directory, result) on the generated data."""
    import deformstruct_jax as ds

    @cache
    def train_recipe(recipe):
        directory = tmp_path_factory.mktemp(recipe)
        return directory, ds.train(ds.load_dataset(demo_data, rate=2), directory, small_configs[recipe])

    return train_recipe
