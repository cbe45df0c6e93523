import re
import shutil
import socket

import chex
import jax
import numpy as np
import pytest

import deformstruct_jax as ds
from deformstruct_jax.batching.sequences import make_sequences
from deformstruct_jax.training.trainer import Trainer


def wait_for_processes(*processes):
    for process in processes:
        stderr = process.communicate(timeout=500)[1]
        assert process.returncode == 0, stderr
    return stderr


def assert_same_weights(workdir, reference):
    actual, expected = (jax.tree.leaves(ds.load_model(path).weights) for path in (workdir, reference))
    for a, b in zip(actual, expected, strict=True):
        np.testing.assert_allclose(a, b, atol=1e-4)


@pytest.fixture(scope="module")
def single_device_run(demo_data, small_configs, tmp_path_factory):
    config = small_configs["paper"].set({"train.packs": 2, "train.steps": 4, "model.decoder_layers": 1})
    workdir = tmp_path_factory.mktemp("single_device_run")
    ds.train(ds.load_dataset(demo_data), workdir, config)
    return config, workdir


def test_two_processes_match_single_device_and_write_restorable_checkpoint(
    single_device_run, demo_data, start_training, tmp_path
):
    config, reference = single_device_run
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"127.0.0.1:{server.getsockname()[1]}"
    wait_for_processes(
        *[start_training(config, tmp_path / "run", "--distributed", address, "2", index) for index in "01"]
    )
    assert_same_weights(tmp_path / "run", reference)
    shutil.rmtree(tmp_path / "run/model")
    ds.train(ds.load_dataset(demo_data), tmp_path / "run", config)
    assert_same_weights(tmp_path / "run", reference)


@pytest.mark.slow
def test_two_devices_match_single_device_and_restore_its_checkpoint(
    single_device_run, start_training, tmp_path
):
    config, reference = single_device_run
    assert "Using" not in wait_for_processes(start_training(config, tmp_path / "run", devices=2))
    assert_same_weights(tmp_path / "run", reference)
    workdir_copy = shutil.copytree(reference, tmp_path / "moved", ignore=shutil.ignore_patterns("model"))
    assert "Resuming at step 4" in wait_for_processes(start_training(config, workdir_copy, devices=2))
    assert_same_weights(workdir_copy, reference)


@pytest.fixture(scope="module")
def trainer(demo_data, small_configs):
    config, data = small_configs["paper"].set({"model.dtype": "bfloat16"}), ds.load_dataset(demo_data).train
    return Trainer(make_sequences(data, data.classes), len(data.classes), config)


def test_step_has_exactly_one_host_callback(trainer):
    program = trainer.trace_step().lower().as_text()
    assert len(re.findall(r"custom_call @\w*callback", program)) == 1


def test_step_lowers_for_accelerators_with_fixed_point_scatter(trainer, monkeypatch):
    """JAX lowers a callback only for a device that is present, so the test substitutes a slice for it."""
    jax.clear_caches()
    monkeypatch.setattr(jax, "pure_callback", lambda _, result, x, **__: x[: result.size].astype("i4"))
    traced = trainer.trace_step()
    jax.clear_caches()
    for platform in ("cuda", "tpu"):
        program = traced.lower(lowering_platforms=(platform,)).as_text()
        assert "xbf16>" in program and "round_nearest_even" in program


def test_several_steps_per_dispatch_and_streamed_features_give_same_weights(demo_data, small_configs):
    config = small_configs["default"].set(
        ["labels.generator=fixed", "train.steps=4", "structure.enabled=false"]
    )
    data = ds.load_dataset(demo_data).train

    def train_weights(has_table, steps_per_dispatch):
        trainer = Trainer(make_sequences(data, data.classes), 2, config.set(["model.encoder_layers=0"]))
        trainer.has_table, trainer.steps_per_dispatch = has_table, steps_per_dispatch
        run_steps, state = trainer.compile(), trainer.create_state()
        for batch in trainer.iterate_batches():
            state, _ = run_steps(state, batch, trainer.table)
        return trainer.export_weights(state)

    chex.assert_trees_all_close(train_weights(True, 2), train_weights(False, 1), atol=1e-4)
