"""Chooses the sheet that the app edits. Any other annotation file is imported, and never modified."""

import logging
from dataclasses import asdict, replace
from pathlib import Path

from deformstruct_jax.app.store import get_state_directory
from deformstruct_jax.core.diagnostics import format_count
from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.files import replace_file_atomically
from deformstruct_jax.core.options import DataOptions
from deformstruct_jax.core.text import read_text
from deformstruct_jax.data.directories import resolve_source_path
from deformstruct_jax.data.preview import read_sheet_rows
from deformstruct_jax.formats.native import is_native_sheet, serialize_sheet

logger = logging.getLogger(__name__)


def prepare_sheet(points: Path, data: Path, workdir: Path, options: DataOptions) -> tuple[Path, DataOptions]:
    """Return the path of the native sheet for `points`, and `options` without those that parse `points`."""
    path = sheet = resolve_source_path(points, data)
    if path.resolve().is_relative_to(workdir.resolve()):
        raise InputError(f"--points {points} is inside --workdir {workdir}; keep the sheet outside it")
    if not _is_editable(path):
        if not path.exists():
            raise InputError(f"{path}: no such file; the name of a new sheet must end in .csv")
        sheet = path.absolute().with_name(f"{path.absolute().stem}.annotations.csv")
        if not sheet.exists():
            rows = read_sheet_rows([path], data, **asdict(options))
            with replace_file_atomically(sheet) as temporary_path:
                temporary_path.write_bytes(serialize_sheet(rows))
            logger.info("Imported %s from %s, which stays unchanged.", format_count(len(rows), "row"), path)
        elif _is_editable(sheet):
            logger.warning("warning: %s was imported earlier; later changes to it are not read", path)
        else:
            raise InputError(f"{path} would be imported into {sheet}, which is another file; rename one")
    return sheet, replace(options, columns={}, tiers=(), frames=False)


def _is_editable(path: Path) -> bool:
    """Return whether `path` is new, empty or the app's own. Other tools export `video,start,end` too."""
    if path.suffix.lower() != ".csv" or path.is_dir():
        return False
    if not path.exists() or not path.stat().st_size:
        return True
    if not is_native_sheet(path):
        return False
    header = read_text(path).partition("\n")[0].casefold()
    return ("kind" in header and "origin" in header) or get_state_directory(path.resolve()).exists()
