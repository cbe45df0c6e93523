"""The output guard, which decides whether a command may write to a path."""

import hashlib
import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from urllib.parse import quote

from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.files import replace_file_atomically

CONFIG_FILE, MANIFEST_FILE, FEATURE_CACHE_DIRECTORY = "config.json", "videos.json", "features"
"""The names that lower layers need to recognize a work directory. `workdir.paths` has all the others."""

LEDGER_NAME = ".deformstruct-written"
_RUN_CACHE_MARKER = ".deformstruct-run-cache"


class Ledger:
    """The files that this program wrote in `directory`: lines of `SHA-256 percent-encoded-name`.

    A line without a name, as format version 1 has for per-video exports, matches any file below `directory`.
    """

    def __init__(self, directory: Path, name: str = LEDGER_NAME) -> None:
        self.path = directory / name
        self._digests: dict[str, set[str]] = {}
        if os.path.isfile(self.path) and os.access(self.path, os.R_OK):
            for line in self.path.read_text("ascii", errors="replace").splitlines():
                digest, _, encoded_name = line.partition(" ")
                self._digests.setdefault(encoded_name, set()).add(digest)

    def get_digests(self, name: str) -> set[str]:
        return self._digests.get(quote(os.fsencode(name)), set())

    def add_digest(self, name: str, digest: str) -> None:
        if digest not in self.get_digests(name):
            encoded_name = quote(os.fsencode(name))
            with self.path.open("a", encoding="ascii") as file:
                # The leading newline terminates a line that a failed write left incomplete.
                file.write(f"\n{digest} {encoded_name}")
            self._digests.setdefault(encoded_name, set()).add(digest)


class OutputGuard:
    """Protects existing files from a command's outputs.

    A path in `inputs` is never written, whether or not it exists. A directory in `inputs` stands for every
    file below it that is not an unedited output. Any other existing file is replaced only if it is an
    unedited output, or if `overwrite` is true.
    """

    def __init__(self, inputs: Iterable[str | Path | None] = (), overwrite: bool = False) -> None:
        self.inputs = [Path(path) for path in inputs if path]
        self.overwrite = overwrite
        self._ledgers: dict[Path, Ledger] = {}

    def check_file(self, path: Path, suffixes: Collection[str] = (), is_recognized: bool = False) -> None:
        """Raise `InputError` unless `path` may be written. This changes nothing on disk.

        `suffixes`, if given, are the lower-case suffixes that fit the format. `is_recognized` states that
        the caller identified the existing file as an output; it applies only if no ledger names the file.
        """
        if suffixes and path.suffix.lower() not in suffixes:
            raise InputError(f"{path}: the suffix must be {' or '.join(suffixes)}")
        self.check_not_input(path, is_recognized)
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is {'a directory' if path.is_dir() else 'not a regular file'}")
        check_directory_writable(path.parent)
        if os.path.lexists(path) and not self.overwrite and not self.is_unedited_output(path, is_recognized):
            was_written = self._get_ledger(path.parent).get_digests(path.name)
            cause = "was edited after deformstruct wrote it" if was_written else "already exists"
            raise InputError(f"{path} {cause}; pass --overwrite to replace it, or choose another path")

    def check_not_input(self, path: Path, is_recognized: bool = False) -> None:
        if input_path := self.find_input(path, is_recognized):
            alias = "" if input_path.absolute() == path.absolute() else f" ({input_path})"
            raise InputError(
                f"{path} is an input of this command or a file of its run{alias}, and is never replaced; "
                "choose another path"
            )

    def find_input(self, path: Path, is_recognized: bool = False) -> Path | None:
        """Return the input that is the same file as `path`, if there is one."""
        identity = _get_file_identity(path)
        if identity in self._input_files:
            return self._input_files[identity]
        if path.is_file() and not self.is_unedited_output(path, is_recognized):
            return self._input_directory_files.get(identity)
        return None

    def is_unedited_output(self, path: Path, is_recognized: bool = False) -> bool:
        if not path.is_file():
            return False
        digests = self._get_ledger(path.parent).get_digests(path.name)
        if not digests:
            if is_recognized:
                return True
            ledgers = map(self._get_ledger, path.absolute().parents)
            digests = {digest for ledger in ledgers for digest in ledger.get_digests("") if digest}
        return bool(digests) and compute_sha256(path) in digests

    @contextmanager
    def replace_file(self, path: Path, is_recognized: bool = False) -> Iterator[Path]:
        """Check `path`, and yield a temporary path that atomically replaces it as a recorded output."""
        self.check_file(path, is_recognized=is_recognized)
        with replace_file_atomically(path) as temporary_path:
            yield temporary_path
            # Recorded before the rename, so that an interruption never leaves an unrecorded output.
            self._get_ledger(path.parent).add_digest(path.name, compute_sha256(temporary_path))

    def _get_ledger(self, directory: Path) -> Ledger:
        directory = directory.absolute()
        if directory not in self._ledgers:
            self._ledgers[directory] = Ledger(directory)
        return self._ledgers[directory]

    @cached_property
    def _input_files(self) -> dict[object, Path]:
        return {_get_file_identity(path): path for path in self.inputs if not path.is_dir()}

    @cached_property
    def _input_directory_files(self) -> dict[object, Path]:
        files: dict[object, Path] = {}
        visited = set()
        for directory in filter(Path.is_dir, self.inputs):
            for root, subdirectory_names, file_names in directory.walk(follow_symlinks=True):
                if (identity := _get_file_identity(root)) in visited:
                    subdirectory_names.clear()
                    continue
                visited.add(identity)
                files |= {_get_file_identity(root / name): root / name for name in file_names}
        return files


def check_directory_writable(directory: Path) -> None:
    """Raise `InputError` unless files can be created in `directory`, which need not exist yet."""
    ancestor = next(path for path in (directory, *directory.absolute().parents) if os.path.lexists(path))
    if not ancestor.is_dir() or not os.access(ancestor, os.W_OK):
        raise InputError(f"cannot write in {directory}: {ancestor} is not a writable directory")


def is_run_feature_cache(directory: Path) -> bool:
    """Return whether `directory` is the feature cache of a started run, whose files must not be replaced."""
    return (directory / _RUN_CACHE_MARKER).exists() or any(
        path.name == FEATURE_CACHE_DIRECTORY
        and all((path.parent / name).is_file() for name in (CONFIG_FILE, MANIFEST_FILE))
        for path in (directory.absolute(), directory.resolve())
    )


def mark_run_feature_cache(directory: Path) -> None:
    """Protect a feature cache that is shared by runs in other directories, if it exists."""
    if directory.is_dir() and not is_run_feature_cache(directory):
        (directory / _RUN_CACHE_MARKER).touch()


def _get_file_identity(path: Path) -> object:
    """Return a key that is equal for all names of one file: its inode, or its real path if it is absent."""
    real_path = os.path.realpath(path)
    try:
        status = os.stat(real_path)
    except OSError:
        return real_path
    return (status.st_dev, status.st_ino) if status.st_ino else real_path


def compute_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
