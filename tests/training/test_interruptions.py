import random
import resource
import signal
import time

import pytest

import deformstruct_jax as ds
from deformstruct_jax.training import checkpoints

RESULT_FILES = ("predictions.json", "pseudo_labels.json", "model/weights.npz", "model/model.json")


def read_result_files(workdir):
    return [(workdir / name).read_bytes() for name in RESULT_FILES]


def test_run_resumes_after_checkpoint_write_failure(
    get_trained_run, demo_data, small_configs, tmp_path, monkeypatch
):
    save, limits = checkpoints.Checkpoints.save, resource.getrlimit(resource.RLIMIT_FSIZE)

    saved_steps = []

    def save_with_size_limit(self, step, state):
        try:
            if saved_steps:
                resource.setrlimit(resource.RLIMIT_FSIZE, (2000, limits[1]))
            save(self, step, state)
            saved_steps.append(step)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    dataset = ds.load_dataset(demo_data, rate=2)
    with monkeypatch.context() as patch, pytest.raises(ds.InputError, match="could not be written"):
        patch.setattr(checkpoints.Checkpoints, "save", save_with_size_limit)
        ds.train(dataset, tmp_path, small_configs["paper"])
    assert (tmp_path / "checkpoints" / str(*saved_steps)).is_dir()
    ds.train(dataset, tmp_path, small_configs["paper"])
    assert read_result_files(tmp_path) == read_result_files(get_trained_run("paper")[0])

    for path in (tmp_path / "checkpoints").rglob("d/*"):
        path.write_bytes(b"")
    with pytest.raises(ds.InputError, match="checkpoints: is damaged"):
        ds.train(dataset, tmp_path, small_configs["paper"])


@pytest.mark.slow
@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_run_resumes_to_identical_results_after_random_signals(
    small_configs, start_training, tmp_path, recipe
):
    """Ten SIGKILLs, then two each of SIGTERM and Ctrl-C, while starting, training and saving."""
    config, workdir, generator = (
        small_configs[recipe].set({"train.steps": 1200}),
        tmp_path / "run",
        random.Random(recipe),
    )
    reference = start_training(config, tmp_path / "reference")
    assert reference.communicate() and reference.returncode == 0

    def wait_until(process, predicate):
        while process.poll() is None and not predicate():
            time.sleep(0.002)

    def count_log_lines():
        return (workdir / "log.jsonl").read_bytes().count(b"\n") if (workdir / "log.jsonl").exists() else 0

    for index, signal_number in enumerate([signal.SIGKILL] * 10 + [signal.SIGTERM, signal.SIGINT] * 2):
        target_count = count_log_lines() + generator.randint(1, 30)
        process = start_training(
            config, workdir, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
        )
        if index % 5 == 0:
            time.sleep(generator.uniform(1, 6))
        elif index % 2 == 0:
            wait_until(process, lambda target_count=target_count: count_log_lines() >= target_count)
        if index % 2 and index % 5:
            wait_until(process, lambda: any(workdir.glob("checkpoints/*tmp*")))
            time.sleep(generator.uniform(0, 0.1))
        assert process.poll() is None
        process.send_signal(signal_number)
        stderr = process.communicate()[1]
        assert process.returncode in (-signal_number, 130) and "Traceback" not in stderr, stderr
    process = start_training(config, workdir)
    assert "Resuming" in process.communicate()[1] and read_result_files(workdir) == read_result_files(
        tmp_path / "reference"
    )
