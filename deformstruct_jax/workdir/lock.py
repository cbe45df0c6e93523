"""Exclusive access to a work directory."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.files import TEMPORARY_PREFIX
from deformstruct_jax.core.outputs import check_directory_writable
from deformstruct_jax.workdir import paths
from deformstruct_jax.workdir.metadata import (
    RunMetadata,
    check_run_metadata,
    read_run_metadata,
    write_run_metadata,
)


def check_workdir(workdir: Path) -> None:
    """Raise `InputError` unless `workdir` is absent, contains a run, or contains only the data for one."""
    check_directory_writable(workdir)
    if workdir.exists() and not read_run_metadata(workdir):
        allowed_names = (paths.FEATURE_CACHE_DIRECTORY, paths.DEMO_DATA_DIRECTORY)
        for path in sorted(workdir.iterdir()):
            if path.name not in allowed_names and not path.name.startswith("."):
                raise InputError(
                    f"{workdir}: is not a work directory, and contains other files such as {path.name}; "
                    "pass a new or empty directory as --workdir"
                )


@contextmanager
def lock_workdir(workdir: Path, metadata: RunMetadata | None = None) -> Iterator[Path]:
    """Lock `workdir`, and yield the directory in which this process writes its results.

    If `metadata` is given, this also calls `start_run`. In a distributed run all processes compute the same
    results, so only process 0 takes the lock, and the others write to a temporary directory.
    """
    import jax

    if jax.process_index():
        with tempfile.TemporaryDirectory() as temporary_directory:
            yield Path(temporary_directory)
        return
    check_workdir(workdir)
    workdir.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(workdir / paths.LOCK_FILE, blocking=False).acquire()
    except filelock.Timeout:
        raise InputError(f"{workdir}: another process is training in this directory") from None
    with lock:
        if metadata:
            start_run(workdir, metadata)
        yield workdir


def start_run(workdir: Path, metadata: RunMetadata) -> None:
    """Record `metadata` in the locked `workdir`, unless it conflicts, and delete stale temporary files."""
    check_run_metadata(workdir, metadata)
    write_run_metadata(workdir, metadata)
    delete_temporary_files(workdir)


def delete_temporary_files(workdir: Path) -> None:
    for directory in (workdir, workdir / paths.MODEL_DIRECTORY):
        for path in directory.glob(f"{TEMPORARY_PREFIX}*"):
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()
