"""Locates a backbone's files, in a local directory or on the Hugging Face hub, and hashes its weights."""

import hashlib
from pathlib import Path
from typing import NamedTuple

from deformstruct_jax.core.errors import InputError
from deformstruct_jax.video.extra import import_optional_module

DEFAULT_BACKBONE = "facebook/dinov2-small"
DEFAULT_BACKBONE_REVISION = "ed25f3a31f01632728cabb09d1542f84ab7b0056"
DEFAULT_SIZE = 224
CONFIG_FILE = "config.json"
WEIGHTS_FILE = "model.safetensors"


class Checkpoint(NamedTuple):
    directory: Path
    source: str
    """The hub repository, or the absolute path of a local directory."""
    revision: str | None
    """The commit hash on the hub."""
    digest: str
    """SHA-256 of the weights file."""


def find_checkpoint(backbone: str, revision: str | None = None) -> Checkpoint:
    """Return the checkpoint in the directory `backbone` if it exists, else in that hub repository."""
    if Path(backbone).is_dir():
        directory = Path(backbone).resolve()
        backbone, revision = str(directory), None
    elif Path(backbone).is_absolute():
        raise InputError(f"backbone={backbone!r}: no such directory")
    else:
        default_revision = DEFAULT_BACKBONE_REVISION if backbone == DEFAULT_BACKBONE else None
        directory = _download_checkpoint(backbone, revision or default_revision)
        revision = directory.name
    for file_name in CONFIG_FILE, WEIGHTS_FILE:
        if not (directory / file_name).is_file():
            raise InputError(f"backbone={backbone!r} has no {file_name}")
    with (directory / WEIGHTS_FILE).open("rb") as file:
        return Checkpoint(directory, backbone, revision, hashlib.file_digest(file, "sha256").hexdigest())


def _download_checkpoint(repository: str, revision: str | None) -> Path:
    """Return the snapshot directory in the hub's local cache. A cached commit needs no network request."""
    hub = import_optional_module("huggingface_hub")

    def download_files(local_files_only: bool) -> Path:
        options = {"local_files_only": local_files_only}
        directory = Path(hub.hf_hub_download(repository, CONFIG_FILE, revision=revision, **options)).parent
        hub.hf_hub_download(repository, WEIGHTS_FILE, revision=directory.name, **options)
        return directory

    try:
        return download_files(local_files_only=False)
    except Exception as error:  # The hub, its HTTP client and its Xet client share no narrower base class.
        try:
            return download_files(local_files_only=True)
        except (OSError, ValueError):
            is_wrapper = isinstance(error, hub.errors.LocalEntryNotFoundError)
            cause = error.__cause__ if is_wrapper and error.__cause__ else error
            summary = str(cause).strip().partition("\n")[0]
            raise InputError(
                f"backbone={repository!r} is not a directory, is not cached, and its Hugging Face download "
                f"failed ({type(cause).__name__}: {summary}); to work offline, pass as --backbone a "
                f"directory with its {CONFIG_FILE} and {WEIGHTS_FILE}"
            ) from error
