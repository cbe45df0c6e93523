"""DeepLabCut's CSV and H5 files, of one animal or several, in two or three dimensions.

sleap-io reads only DeepLabCut's tables of labelled images. pandas and PyTables read its H5 files by
unpickling their attributes, which can run code, so h5py reads them here.
"""

import pickletools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float, Int

from deformstruct_jax.core.diagnostics import format_names, quote_text
from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.text import normalize_text
from deformstruct_jax.features.pose.instances import (
    CHUNK_VALUE_COUNT,
    PoseReader,
    check_shape,
    flatten_frames,
    gather_columns,
)
from deformstruct_jax.features.pose.tables import TableHead, parse_numbers, read_table_chunks

if TYPE_CHECKING:
    import h5py

_COORDINATES = ("x", "y", "z", "likelihood")
_LANDMARK_INDIVIDUAL = "single"
"""The individual under which a multi-animal project lists its unique body parts, such as objects."""

type _Column = tuple[str, ...]
"""Scorer, individual (in multi-animal files), body part and coordinate."""
type _Rows = Iterator[tuple[Float[np.ndarray, " frame"], Float[np.ndarray, "frame column"]]]


def open_deeplabcut_csv(path: Path, head: TableHead) -> PoseReader:
    titles = [row[0].lower() if row else "" for row in head.rows]
    if "coords" not in titles or "bodyparts" not in titles:
        raise InputError(f"{path} is damaged: its DeepLabCut header lacks the row bodyparts or coords")
    levels = [
        head.rows[titles.index(title)] for title in ("individuals", "bodyparts", "coords") if title in titles
    ]
    if len(set(map(len, levels))) > 1:
        raise InputError(f"{path} is damaged: the rows of its header have different lengths")
    columns = [("", *column) for column in zip(*levels, strict=True)]
    # Tables of labelled images have up to three index columns; the last is the image's file name.
    index_count = next((index for index, column in enumerate(columns) if index and column[-1]), 1)

    text_columns = [index for index, column in enumerate(columns) if column[-1].lower() not in _COORDINATES]

    def read_rows() -> _Rows:
        for table in read_table_chunks(path, head, titles.index("coords") + 1, text_columns):
            frames = table[index_count - 1].str.replace(r".*img(\d+)\.\w+$", r"\1", regex=True)
            yield (
                parse_numbers(path, frames).to_numpy(float),
                table.drop(columns=text_columns).to_numpy(float),
            )

    columns = [column for column in columns if column[-1].lower() in _COORDINATES]
    return _create_reader(path, columns, read_rows())


def find_dataframe(file: "h5py.File") -> "h5py.Group | None":
    """Return the group in which pandas stored a DataFrame with the column level `coords`, if there is one."""
    for group in file.values():
        if "pandas_type" in getattr(group, "attrs", ()):
            levels = [
                item.attrs.get("name") for name, item in group.items() if name.startswith("axis0_level")
            ]
            if b"coords" in (bytes(group.attrs.get("info", b"")) if "table" in group else levels):
                return group
    return None


def open_deeplabcut_hdf5(path: Path, group: "h5py.Group") -> PoseReader:
    """Read either of the layouts of pandas: `table`, which is DeepLabCut's default, and `fixed`."""
    if "table" in group:
        table = group["table"]
        names = [name for name in table.dtype.names if name.startswith("values_block_")]
        columns = [column for name in names for column in parse_column_names(table.attrs[f"{name}_kind"])]
        index, blocks = table.fields("index"), [table.fields(name) for name in names]
    else:
        names = [f"block{number}" for number in range(group.attrs["nblocks"])]
        columns = [column for name in names for column in _read_multi_index(group, f"{name}_items")]
        index, blocks = group["axis1"], [group[f"{name}_values"] for name in names]
    check_shape(path, len(index), 1, len(columns) // len(_COORDINATES))

    def read_rows() -> _Rows:
        step = max(CHUNK_VALUE_COUNT // len(columns), 1)
        for rows in (slice(start, start + step) for start in range(0, len(index), step)):
            yield index[rows].astype(float), np.hstack([block[rows] for block in blocks], dtype=float)

    return _create_reader(path, columns, read_rows())


def parse_column_names(pickled: bytes) -> list[_Column]:
    """Return the tuples of strings in a pickled list. Its opcodes are parsed, and none is executed."""
    columns: list[_Column] = []
    strings: list[str] = []
    memo: dict[Any, list[str]] = {}
    for opcode, argument, _ in pickletools.genops(bytes(pickled)):
        match opcode.name:
            case "UNICODE" | "STRING":
                strings.append(str(argument))
            case "PUT":
                memo[argument] = strings[-1:]
            case "GET":
                strings += memo[argument]
            case "TUPLE":
                columns.append(tuple(strings))
                strings = []
            case "MARK" | "LIST" | "APPEND" | "STOP":
                pass
            case name:
                raise ValueError(f"its column names contain the pickle opcode {name}, which is not accepted")
    return columns


def _read_multi_index(group: "h5py.Group", name: str) -> list[_Column]:
    levels = [
        np.char.decode(group[f"{name}_level{level}"][:], "utf-8")[group[f"{name}_label{level}"][:]].tolist()
        for level in range(group.attrs[f"{name}_nlevels"])
    ]
    return list(zip(*levels, strict=True))


def _create_reader(path: Path, columns: Sequence[_Column], rows: _Rows) -> PoseReader:
    indices: dict[tuple[str, str, str], int] = {}
    for index, column in enumerate(columns):
        if len(column) in (3, 4) and (coordinate := column[-1].lower()) in _COORDINATES:
            individual, part = map(normalize_text, (column[1] if len(column) == 4 else "", column[-2]))
            if indices.setdefault((individual, part, coordinate), index) != index:
                raise InputError(f"{path} repeats the column {coordinate} of {quote_text(part)}")
    keys = list(dict.fromkeys(key[:2] for key in indices))
    if not keys:
        raise InputError(f"{path} has no columns x and y of body parts, so it is not a pose file")
    if incomplete := [key[1] for key in keys if not {(*key, "x"), (*key, "y")} <= indices.keys()]:
        raise InputError(f"{path} lacks the column x or y of {format_names(incomplete)}")
    individuals = list(dict.fromkeys(individual for individual, _ in keys))
    if len(individuals) > 1 and _LANDMARK_INDIVIDUAL in individuals:
        individuals.remove(_LANDMARK_INDIVIDUAL)
    parts = tuple(dict.fromkeys(part for individual, part in keys if individual in individuals))
    landmarks = tuple(part for individual, part in keys if individual not in individuals)
    check_shape(path, 1, len(individuals), len(parts) + len(landmarks))

    def find_columns(individual: str, names: Sequence[str]) -> Int[np.ndarray, "name channel"]:
        found = [[indices.get((individual, name, axis), -1) for axis in _COORDINATES] for name in names]
        return np.array(found, int).reshape(-1, len(_COORDINATES))

    part_columns = np.stack([find_columns(individual, parts) for individual in individuals])
    landmark_columns = find_columns(_LANDMARK_INDIVIDUAL, landmarks)
    chunks = (
        flatten_frames(frames, gather_columns(values, part_columns), gather_columns(values, landmark_columns))
        for frames, values in rows
    )
    return PoseReader(parts, individuals, chunks, landmarks, is_dense=True)
