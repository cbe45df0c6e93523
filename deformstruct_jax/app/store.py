"""Durable edits of a sheet that other programs may also write.

Each edit is appended to a journal, and then the sheet is replaced atomically. The sheet's header stores the
number of journal entries that it includes. Whenever the file changes, the later entries are replayed onto it,
which recovers both from a crash and from a spreadsheet that saves an outdated copy.
"""

import os
import secrets
import shutil
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import filelock
import msgspec

from deformstruct_jax.app.sheet import Annotation, SheetContent
from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.files import replace_file_atomically, write_text


class SheetUnavailableError(InputError):
    """The sheet cannot be read or written now. The same edit may succeed later."""


class Edit(msgspec.Struct):
    id: Annotated[str, msgspec.Meta(max_length=64)] = msgspec.field(default_factory=secrets.token_hex)
    """An edit whose id is in the journal is not applied again."""
    add: list[Annotation] = []
    remove: list[Annotation] = []


class _JournalEntry(msgspec.Struct):
    revision: int
    edit: Edit


def get_state_directory(sheet_path: Path) -> Path:
    """Return the hidden directory with the journal, lock and class keys of a sheet."""
    return sheet_path.with_name(f".{sheet_path.name}.annotate")


class AnnotationStore:
    """The methods are thread-safe. Hold `lock` to read `content`."""

    def __init__(self, path: Path, resolve_name: Callable[[str], str]) -> None:
        """Open or create the sheet `path`. `resolve_name` maps a `video` cell to its recording's name."""
        self.path, self.resolve_name, self.lock = path.resolve(), resolve_name, threading.RLock()
        self.state_directory = get_state_directory(self.path)
        self.state_directory.mkdir(parents=True, exist_ok=True)
        self._file_lock = filelock.FileLock(self.state_directory / "lock", blocking=False, thread_local=False)
        try:
            self._file_lock.acquire()
        except filelock.Timeout:
            raise InputError(f"{path}: another `deformstruct annotate` has this sheet open") from None
        self._journal_path, id_path = self.state_directory / "journal.jsonl", self.state_directory / "id"
        self.content, self._signature, self._is_dirty = SheetContent(), _get_signature(self.path), False
        self.version = secrets.token_hex(8)
        """Changes whenever `content` does."""
        self.merge_reversal: Edit | None = None
        """The edit that reverts the last replay, if that changed the file's rows."""
        if not self._signature or not self.path.stat().st_size:
            self._journal_path.unlink(missing_ok=True)
            id_path.unlink(missing_ok=True)
            self._write_sheet()
        if not id_path.exists():
            write_text(id_path, secrets.token_hex(8))
        self.id = id_path.read_text()
        """Identifies the sheet across restarts and moves."""
        self._journal = _read_journal(self._journal_path)
        self.synchronize_content(force=True)

    def release_lock(self) -> None:
        self._file_lock.release()

    def synchronize_content(self, force: bool = False) -> None:
        """Load the file if it has changed or `force` is set, and write it if it lacks an edit."""
        with self.lock:
            try:
                signature = _get_signature(self.path)
                if signature and (force or signature != self._signature):
                    self._load_sheet()
                    self._signature = signature
                # Editors may rename the file away while saving, so a missing one waits for the next edit.
                if self._is_dirty:
                    self._write_sheet()
            except (InputError, OSError) as error:
                hint = "; close it in other programs" if isinstance(error, PermissionError) else ""
                raise SheetUnavailableError(f"{error}{hint}") from error

    def apply_edit(self, edit: Edit) -> tuple[str, str]:
        """Return `version` before and after `edit`, once the sheet on disk includes it."""
        with self.lock:
            self.synchronize_content()
            previous_version = self.version
            if edit.id in self._journal:
                return "", self.version
            entry = _JournalEntry(self.content.revision + 1, edit)
            with self._journal_path.open("ab") as file:
                # The leading newline separates this entry from one that a crash left incomplete.
                file.write(b"\n" + msgspec.json.encode(entry))
                file.flush()
                os.fsync(file.fileno())
            self._journal[edit.id] = entry
            self.content.apply_changes(edit.add, edit.remove)
            self.content.revision, self.version, self._is_dirty = entry.revision, secrets.token_hex(8), True
            version = self.version
            self.synchronize_content()
            return previous_version, version

    def revert_merge(self) -> None:
        with self.lock:
            if self.merge_reversal:
                self.apply_edit(self.merge_reversal)
            self.merge_reversal = None

    def _load_sheet(self) -> None:
        content = SheetContent.read_file(self.path, self.resolve_name)
        entries = [entry for entry in self._journal.values() if entry.revision > content.revision]
        self.merge_reversal = None
        if entries:
            before = set(content.list_annotations())
            for entry in entries:
                content.apply_changes(entry.edit.add, entry.edit.remove)
            content.revision, after = entries[-1].revision, set(content.list_annotations())
            if before != after:
                self.merge_reversal = Edit(add=list(before - after), remove=list(after - before))
        self.content, self.version, self._is_dirty = content, secrets.token_hex(8), bool(entries)

    def _write_sheet(self) -> None:
        with replace_file_atomically(self.path) as temporary_path:
            temporary_path.write_bytes(self.content.serialize_records())
            if current_signature := _get_signature(self.path):
                shutil.copymode(self.path, temporary_path)
                if current_signature != self._signature:
                    raise InputError(f"{self.path}: another program is writing it")
            signature = _get_signature(temporary_path)
        self._signature, self._is_dirty = signature, False


def _get_signature(path: Path) -> tuple[int, ...] | None:
    with suppress(FileNotFoundError):
        status = path.stat()
        return status.st_ino, status.st_size, status.st_mtime_ns
    return None


def _read_journal(path: Path) -> dict[str, _JournalEntry]:
    """Return the complete entries by edit id. An incomplete one was never acknowledged."""
    entries, decoder = {}, msgspec.json.Decoder(_JournalEntry)
    for line in path.read_bytes().splitlines() if path.exists() else ():
        with suppress(msgspec.DecodeError, UnicodeDecodeError):
            entry = decoder.decode(line)
            entries[entry.edit.id] = entry
    return entries
