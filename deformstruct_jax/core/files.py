"""Atomic file writes, content hashes and versioned JSON."""

import dataclasses
import errno
import hashlib
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import msgspec
import xxhash

from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.migrations import FORMAT_VERSION, migrate_document

TEMPORARY_PREFIX = ".partial-"

_STORAGE_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def hash_file(path: Path) -> str:
    """Return the XXH3-128 digest of the whole file, in hexadecimal. It is fast, but not cryptographic."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()


@contextmanager
def replace_file_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path with the directory and suffix of `path`, and rename it to `path` on success."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f"{TEMPORARY_PREFIX}{secrets.token_hex(8)}{path.suffix}")
    try:
        yield temporary_path
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        temporary_path.replace(path)
    except OSError as error:
        if error.errno in _STORAGE_ERRORS:
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise
    finally:
        temporary_path.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replace_file_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8", newline="")


def encode_json(value: Any, indent: int = 2) -> bytes:
    """Serialize built-in values or dataclasses. `indent=0` gives a single line."""
    return msgspec.json.format(msgspec.json.encode(value), indent=indent) + b"\n"


def write_json(path: Path, value: Any, indent: int = 2) -> None:
    with replace_file_atomically(path) as temporary_path:
        temporary_path.write_bytes(encode_json(value, indent))


def read_versioned_json[Schema](path: Path, schema: type[Schema]) -> Schema:
    """Read a JSON file with a `version` key, and migrate it to the current format.

    If `schema` is a dataclass, the migrated keys must be exactly its fields, at every depth.
    """
    try:
        document = msgspec.json.decode(path.read_bytes(), type=dict)
        version = msgspec.convert(document.get("version"), Annotated[int, msgspec.Meta(ge=1)])
        if version > FORMAT_VERSION:
            raise InputError(
                f"has format version {version}, and this release reads up to {FORMAT_VERSION}; "
                "upgrade deformstruct-jax"
            )
        migrate_document(document, version)
        result = msgspec.convert(document, schema)
        if differences := list(_find_key_differences(document, result)):
            raise InputError(f"does not match format version {version}: {', '.join(differences[:6])}")
        return result
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path}: is damaged, or was not written by deformstruct ({error})") from None


def _find_key_differences(document: Any, result: Any, prefix: str = "") -> Iterator[str]:
    if not dataclasses.is_dataclass(result):
        return
    field_names = [field.name for field in dataclasses.fields(result)]
    yield from (f"unknown key {prefix}{key}" for key in document if key not in field_names)
    for name in field_names:
        if name in document:
            yield from _find_key_differences(document[name], getattr(result, name), f"{prefix}{name}.")
        else:
            yield f"missing key {prefix}{name}"
