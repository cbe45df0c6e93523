"""The classes of a sheet and their keys. A class may exist before its first annotation."""

import string
from contextlib import suppress

import msgspec

from deformstruct_jax.app.store import AnnotationStore, Edit
from deformstruct_jax.core import limits
from deformstruct_jax.core.diagnostics import format_count, quote_text
from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.files import write_json
from deformstruct_jax.core.names import get_label_key
from deformstruct_jax.core.text import normalize_label

_KEYS = "1234567890" + string.ascii_lowercase
_MAX_LABEL_LENGTH = 200


class ClassEntry(msgspec.Struct):
    label: str
    key: str = ""
    """A digit or a lower-case letter, or empty if all are taken."""


class ClassList:
    def __init__(self, store: AnnotationStore) -> None:
        self._store, self._path = store, store.state_directory / "classes.json"
        self._entries: dict[str, ClassEntry] = {}
        with suppress(FileNotFoundError, msgspec.DecodeError):  # The sheet's own classes then get new keys.
            entries = msgspec.json.decode(self._path.read_bytes(), type=list[ClassEntry])
            self._entries = {get_label_key(entry.label): entry for entry in entries}

    def list_entries(self) -> list[ClassEntry]:
        """Return the classes, after adding those that only the sheet has and adopting its spellings."""
        with self._store.lock:
            entries = dict(self._entries)
            for label in sorted(filter(None, +self._store.content.class_counts)):
                entry = entries.get(label_key := get_label_key(label))
                key = entry.key if entry else _choose_key(label, {other.key for other in entries.values()})
                entries[label_key] = ClassEntry(label, key)
            if entries != self._entries:
                self._write_entries(entries)
            return list(entries.values())

    def set_class(self, label: str, key: str, previous_label: str | None = None) -> str:
        """Add a class, or rename `previous_label` in every row. Return the normalized label."""
        label, key = normalize_label(label), key.strip().lower()
        if not 0 < len(label) <= _MAX_LABEL_LENGTH:
            raise InputError(f"A class name must have 1 to {_MAX_LABEL_LENGTH} characters.")
        if key and not (len(key) == 1 and key.isalnum()):
            raise InputError(f"The key must be one letter or digit, not {quote_text(key)}.")
        with self._store.lock:
            entries = self.list_entries()
            others = [entry for entry in entries if entry.label != previous_label]
            if len(others) >= limits.CLASSES:
                raise InputError(f"The limit is {limits.CLASSES:,} classes.")
            for other in others:
                if get_label_key(other.label) == get_label_key(label):
                    raise InputError(f"The class {quote_text(other.label)} exists already.")
                if key and other.key == key:
                    raise InputError(f"The key {key.upper()} belongs to {quote_text(other.label)}.")
            if previous_label and previous_label != label:
                rows = [row for row in self._store.content.list_annotations() if row.label == previous_label]
                renamed = [msgspec.structs.replace(row, label=label) for row in rows]
                self._store.apply_edit(Edit(add=renamed, remove=rows))
            index = next((index for index, entry in enumerate(entries) if entry not in others), len(entries))
            others.insert(
                index, ClassEntry(label, key or _choose_key(label, {entry.key for entry in others}))
            )
            self._write_entries({get_label_key(entry.label): entry for entry in others})
        return label

    def delete_class(self, label: str) -> None:
        with self._store.lock:
            if count := self._store.content.class_counts[label]:
                raise InputError(
                    f"{quote_text(label)} has {format_count(count, 'annotation')}; delete those first."
                )
            self._write_entries({key: entry for key, entry in self._entries.items() if entry.label != label})

    def _write_entries(self, entries: dict[str, ClassEntry]) -> None:
        write_json(self._path, list(entries.values()))
        self._entries = entries


def _choose_key(label: str, used_keys: set[str]) -> str:
    """Return the first free key among the initials of `label`, its other characters, and all keys."""
    initials = [word[0] for word in label.lower().split()]
    return next(
        (key for key in (*initials, *label.lower(), *_KEYS) if key in _KEYS and key not in used_keys), ""
    )
