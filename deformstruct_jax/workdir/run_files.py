"""Writing a run's manifest and results without replacing a user's file of the same name."""

import os
import zipfile
from collections.abc import Iterable
from pathlib import Path

import msgspec

from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.files import encode_json, replace_file_atomically
from deformstruct_jax.core.outputs import Ledger, OutputGuard, compute_sha256
from deformstruct_jax.workdir import paths
from deformstruct_jax.workdir.log import is_training_log

RECORDED_FILES = (paths.MANIFEST_FILE, *paths.RESULT_FILES)
_VERSION_1_LAYOUTS = {
    paths.MANIFEST_FILE: ("videos", 0),
    paths.MODEL_METADATA_FILE: ("threshold", 2),
    paths.METRICS_FILE: ("average_map", 2),
    paths.VALIDATION_FILE: ("point_map", 2),
}
"""A top-level key and the indent of each JSON file that is not in the ActivityNet results format."""


class RunFiles:
    """The manifest and the results in a locked work directory.

    They have their own ledger, so that the output guard does not treat them as replaceable outputs.
    """

    def __init__(self, workdir: Path) -> None:
        self.workdir = workdir
        self._ledger = Ledger(workdir, paths.LEDGER_FILE)
        self._has_ledger = self._ledger.path.exists()

    def check_replaceable(self, input_paths: Iterable[Path], has_truth: bool) -> None:
        """Raise `InputError` if the run would replace or delete an input, or a file that it did not write."""
        guard = OutputGuard(input_paths)
        for name in RECORDED_FILES:
            if guard.find_input(self.workdir / name):
                raise InputError(
                    f"{self.workdir / name} is an input, and the run would replace it; "
                    "move it out of the work directory"
                )
            self._check_owned(name)
        truth_path, log_path = self.workdir / paths.TRUTH_FILE, self.workdir / paths.LOG_FILE
        if not self._has_ledger and not has_truth and truth_path.exists():
            raise _make_conflict_error(truth_path)
        if log_path.exists() and not is_training_log(log_path):
            raise _make_conflict_error(log_path)

    def record_existing_files(self) -> None:
        """Create the ledger of a work directory that has none. Call `check_replaceable` first."""
        if not self._has_ledger:
            with replace_file_atomically(self._ledger.path) as temporary_path:
                temporary_path.touch()
                ledger = Ledger(self.workdir, temporary_path.name)
                for name in RECORDED_FILES:
                    if (self.workdir / name).exists():
                        ledger.add_digest(name, compute_sha256(self.workdir / name))
            self._ledger, self._has_ledger = Ledger(self.workdir, paths.LEDGER_FILE), True

    def write_file(self, name: str, content: bytes) -> None:
        self._check_owned(name)
        with replace_file_atomically(self.workdir / name) as temporary_path:
            temporary_path.write_bytes(content)
            self._ledger.add_digest(name, compute_sha256(temporary_path))

    def delete_file(self, name: str) -> None:
        self._check_owned(name)
        (self.workdir / name).unlink(missing_ok=True)

    def _check_owned(self, name: str) -> None:
        path = self.workdir / name
        if not os.path.lexists(path):
            return
        if self._has_ledger:
            is_owned = path.is_file() and compute_sha256(path) in self._ledger.get_digests(name)
        else:
            is_owned = path.is_file() and _has_version_1_layout(path, name)
        if not is_owned:
            raise _make_conflict_error(path)


def _has_version_1_layout(path: Path, name: str) -> bool:
    """Return whether the file is serialized exactly as `train` does it. Format version 1 has no ledger."""
    if name == paths.MODEL_WEIGHTS_FILE:
        return zipfile.is_zipfile(path)
    key, indent = _VERSION_1_LAYOUTS.get(name, ("external_data", 0))
    content = path.read_bytes()
    try:
        document = msgspec.json.decode(content, type=dict)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return False
    return key in document and encode_json(document, indent) == content


def _make_conflict_error(path: Path) -> InputError:
    return InputError(
        f"{path} was edited or was not written by this run, and training would replace it; "
        "move or delete it, and repeat the command"
    )
