"""A short run on generated three-stage actions."""

import tempfile
from pathlib import Path

from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.files import TEMPORARY_PREFIX
from deformstruct_jax.data.datasets import load_dataset
from deformstruct_jax.data.generated import write_demo
from deformstruct_jax.training.run import Result, train
from deformstruct_jax.workdir.lock import lock_workdir
from deformstruct_jax.workdir.paths import CONFIG_FILE, DEMO_DATA_DIRECTORY

_STEP_COUNT = 400


def train_demo(workdir: str | Path) -> Result:
    """Generate the dataset in `workdir` unless it exists, and train the default recipe on its points."""
    workdir = Path(workdir)
    dataset_directory = workdir / DEMO_DATA_DIRECTORY
    with lock_workdir(workdir):
        if not dataset_directory.exists():
            if (workdir / CONFIG_FILE).exists():
                raise InputError(
                    f"{workdir}: contains a run without the demo's data; choose another --workdir"
                )
            with tempfile.TemporaryDirectory(prefix=TEMPORARY_PREFIX, dir=workdir) as temporary_directory:
                write_demo(Path(temporary_directory, DEMO_DATA_DIRECTORY)).rename(dataset_directory)
    dataset = load_dataset(dataset_directory, dataset_directory / "point_labels" / "clicks.csv")
    return train(dataset, workdir, settings={"train.steps": _STEP_COUNT})
