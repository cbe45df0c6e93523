"""Replacing a work directory's run by one that was trained in a hidden subdirectory.

Renaming that subdirectory commits the update. Installing its files is idempotent, so after a kill the next
`train` completes it, and until then `load_model` reads the committed model.
"""

import shutil
import tempfile
from pathlib import Path

from deformstruct_jax.core.files import TEMPORARY_PREFIX, replace_file_atomically
from deformstruct_jax.workdir import paths
from deformstruct_jax.workdir.lock import delete_temporary_files, start_run
from deformstruct_jax.workdir.metadata import RunMetadata, has_same_run
from deformstruct_jax.workdir.run_files import RECORDED_FILES, RunFiles


def start_update(workdir: Path, metadata: RunMetadata) -> Path:
    """Return the directory to train in. An interrupted update is kept only if it has the same `metadata`."""
    directory = workdir / paths.PENDING_UPDATE_DIRECTORY
    if not has_same_run(directory, metadata):
        discard_update(workdir)
    delete_temporary_files(workdir)
    start_run(directory, metadata)
    return directory


def discard_update(workdir: Path) -> None:
    _delete_directory(workdir / paths.PENDING_UPDATE_DIRECTORY)


def commit_update(workdir: Path) -> None:
    (workdir / paths.PENDING_UPDATE_DIRECTORY).rename(workdir / paths.COMMITTED_UPDATE_DIRECTORY)
    install_update(workdir)


def install_update(workdir: Path) -> None:
    """Copy the files of the committed update, if there is one, into the locked `workdir`."""
    directory, run_files = workdir / paths.COMMITTED_UPDATE_DIRECTORY, RunFiles(workdir)
    if not directory.is_dir():
        return
    for name in (*paths.RUN_FILES, paths.PACK_SHAPE_FILE):
        content = (directory / name).read_bytes() if (directory / name).exists() else None
        if name in RECORDED_FILES and content is None:
            run_files.delete_file(name)
        elif content is None:
            (workdir / name).unlink(missing_ok=True)
        elif name in RECORDED_FILES:
            run_files.write_file(name, content)
        else:
            with replace_file_atomically(workdir / name) as temporary_path:
                temporary_path.write_bytes(content)
    if (directory / paths.CHECKPOINT_DIRECTORY).exists():
        _delete_directory(workdir / paths.CHECKPOINT_DIRECTORY)
        (directory / paths.CHECKPOINT_DIRECTORY).rename(workdir / paths.CHECKPOINT_DIRECTORY)
    _delete_directory(directory)


def _delete_directory(directory: Path) -> None:
    """Move `directory` away first, so that a kill never leaves a part of it under its name."""
    if directory.exists():
        with tempfile.TemporaryDirectory(prefix=TEMPORARY_PREFIX, dir=directory.parent) as temporary:
            shutil.move(directory, temporary)
