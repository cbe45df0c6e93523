import os
import subprocess
import sys

import pytest


@pytest.fixture
def start_training(demo_data, format_set_options, tmp_path):
    """Return a function that starts `deformstruct train` on the generated data, with `devices` CPUs."""
    processes = []

    def start_process(config, workdir, *options, devices=1, **popen):
        command = [sys.executable, "-m", "deformstruct_jax", "train", demo_data, "--workdir", workdir]
        environment = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
        environment["JAX_COMPILATION_CACHE_DIR"] = str(tmp_path / "xla")
        processes.append(
            subprocess.Popen(
                [*map(str, command), *options, *format_set_options(config)],
                env=os.environ | environment,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                text=True,
                **popen,
            )
        )
        return processes[-1]

    yield start_process
    for process in processes:
        process.kill()
