"""log.jsonl, which has one line per training step."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.files import write_text
from deformstruct_jax.workdir.paths import LOG_FILE


class TrainingLog:
    def __init__(self, directory: Path, line_count: int) -> None:
        """Keep the complete lines among the first `line_count`, which precede the checkpoint."""
        self.path = directory / LOG_FILE
        lines = self.path.read_text(errors="replace").splitlines() if self.path.exists() else []
        text = "".join(f"{line}\n" for line in lines[:line_count] if line.endswith("}"))
        write_text(self.path, text)
        self._previous_seconds = float(["0", *re.findall(r'"seconds":([\d.]+)}', text)][-1])

    def append_step(self, step: int, terms: Mapping[str, float], elapsed_seconds: float) -> None:
        rounded_terms = {name: float(f"{value:.5g}") for name, value in terms.items()}
        record = {
            "step": step,
            **rounded_terms,
            "seconds": round(self._previous_seconds + elapsed_seconds, 2),
        }
        with self.path.open("ab") as file:
            file.write(msgspec.json.encode(record) + b"\n")


def is_training_log(path: Path) -> bool:
    """Return whether `path` starts as a `TrainingLog` does. A crash can leave it empty or zero-filled."""
    prefix = b'{"step":'
    with path.open("rb") as file:
        return prefix.startswith(file.read(len(prefix)).rstrip(b"\0"))


def read_log(path: Path) -> dict[int, dict[str, Any]]:
    """Return the records by step, in ascending order. Of two records for one step, the later is kept."""
    records = {}
    # The text after the last newline is empty, or a record that is still being written.
    for line_number, line in enumerate(path.read_bytes().split(b"\n")[:-1], start=1):
        try:
            record = msgspec.json.decode(line, type=dict)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise InputError(f"{path}, line {line_number}: {error}") from None
        if not isinstance(step := record.pop("step", None), int):
            raise InputError(f"{path}, line {line_number}: no step number")
        records[step] = record
    return dict(sorted(records.items()))
