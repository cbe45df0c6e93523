"""The native sheet in memory. Each row's CSV record is cached, so that serializing is one concatenation."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Annotated, Self

import msgspec

from deformstruct_jax.core.annotations import Kind
from deformstruct_jax.core.names import choose_label_spellings
from deformstruct_jax.core.subjects import join_class_name, split_class_name
from deformstruct_jax.formats.native import SheetRow, format_sheet_header, format_sheet_row, read_native_sheet

_REVISION_HEADER = re.compile(r"revision (\d{1,15})", re.IGNORECASE)


class Annotation(msgspec.Struct, frozen=True, gc=False):
    """A row of the sheet, identified by its value. A click is an action whose `start` equals its `end`."""

    video: str
    start: float
    end: float
    label: str
    """The class name, which includes any subject."""
    kind: Kind = "action"
    origin: Annotated[str, msgspec.Meta(max_length=200)] = "person"
    """`person`, `model` for an accepted suggestion, or `confirmed` for a disputed click that was kept."""


class SheetContent:
    def __init__(self, extra_headers: Sequence[str] = (), revision: int = 0) -> None:
        self.extra_headers = extra_headers
        self.revision = revision
        """The number of the last journal entry that the content includes. The last header cell stores it."""
        self.by_video: dict[str, dict[Annotation, None]] = defaultdict(dict)
        self.class_counts = Counter[str]()
        self._records: dict[Annotation, bytes] = {}
        self._extra_cells: dict[Annotation, tuple[str, ...]] = {}
        """The cells of the user's own columns. They outlive a removal, so that undo restores them."""

    @classmethod
    def read_file(cls, path: Path, resolve_name: Callable[[str], str]) -> Self:
        """Read `path`. Annotations get canonical names and labels, and records keep the file's spelling."""
        rows, headers = read_native_sheet(path)
        matches = list(map(_REVISION_HEADER.fullmatch, headers))
        index = next((index for index, match in enumerate(matches) if match), len(headers))
        revision = max((int(match[1]) for match in matches if match), default=0)
        is_column_used = any(any(row.extra_cells[index : index + 1]) for row in rows)
        content = cls([*headers[:index], *["note"] * is_column_used, *headers[index + 1 :]], revision)
        labels = [join_class_name(row.subject, row.label) for row in rows]
        spellings = choose_label_spellings(labels)
        for row, label in zip(rows, labels, strict=True):
            if len(cells := row.extra_cells) > index and not is_column_used:
                row = row._replace(extra_cells=cells[:index] + cells[index + 1 :])
            name = resolve_name(row.video)
            content._add_row(
                Annotation(name, row.start, row.end, spellings[label], row.kind, row.origin), row
            )
        return content

    def list_annotations(self) -> list[Annotation]:
        return list(self._records)

    def apply_changes(self, added: Iterable[Annotation], removed: Iterable[Annotation]) -> None:
        """Remove and add annotations, idempotently. `added[i]` inherits the extra cells of `removed[i]`."""
        added, removed = list(added), list(removed)
        for annotation in removed:
            if self._records.pop(annotation, None):
                del self.by_video[annotation.video][annotation]
                self.class_counts[annotation.label] -= annotation.kind == "action"
        for new, old in zip_longest(added, removed):
            if new and new not in self._records:
                subject, label = split_class_name(new.label)
                cells = self._extra_cells.get(old or new, ())
                self._add_row(
                    new, SheetRow(new.video, new.start, new.end, label, subject, new.kind, new.origin, cells)
                )

    def serialize_records(self) -> bytes:
        header = format_sheet_header([*self.extra_headers, f"revision {self.revision}"])
        return b"".join([header.encode(), *self._records.values()])

    def _add_row(self, annotation: Annotation, row: SheetRow) -> None:
        """Rows that differ only in their spelling or extra cells share one annotation, and are all kept."""
        previous_records = self._records.get(annotation, b"")
        self._records[annotation] = previous_records + format_sheet_row(row).encode()
        self.by_video[annotation.video][annotation] = None
        self.class_counts[annotation.label] += annotation.kind == "action" and not previous_records
        if row.extra_cells:
            self._extra_cells[annotation] = row.extra_cells
