"""pandas DataFrames, which are interpreted like any other table, and segments as one DataFrame."""

import datetime
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from deformstruct_jax.formats.registry import ReadContext
from deformstruct_jax.formats.segment_tables import list_segment_records
from deformstruct_jax.formats.tables import Row, Table, find_table, format_value

if TYPE_CHECKING:
    from pandas import DataFrame

    from deformstruct_jax.core.types import Timelines

type TableSource = Path | DataFrame

_SOURCE_NAME = "DataFrame"


def is_data_frame(value: object) -> bool:
    """This avoids importing pandas, which takes a second."""
    return hasattr(value, "itertuples")


def get_source_name(source: object) -> str:
    return _SOURCE_NAME if is_data_frame(source) else str(source)


def get_parent_directory(source: TableSource) -> Path:
    """Return the directory that may hold the recordings of `source`. A DataFrame has none."""
    return source.absolute().parent if isinstance(source, Path) else Path(os.devnull)


def read_data_frame_table(data_frame: "DataFrame", context: ReadContext) -> Table:
    """Return the table of `data_frame`, with any named index. Row numbers are zero-based positions."""
    if levels := [name for name in data_frame.index.names if name is not None and name not in data_frame]:
        data_frame = data_frame.reset_index(levels)
    values = data_frame.astype(object).where(data_frame.notna(), None)

    def iterate_rows() -> Iterator[Row]:
        if any(isinstance(header, str) for header in values.columns):
            yield -1, list(map(format_value, values.columns))
        for position, cells in enumerate(values.itertuples(index=False, name=None)):
            yield position, list(map(_format_cell, cells))

    return find_table(_SOURCE_NAME, iterate_rows(), context)


def to_data_frame(timelines: "Timelines") -> "DataFrame":
    """Return a row for each segment, with the columns of the CSV output: video, start, end, label, score.

    `subject` follows if any class has one, and `part_1`, `part_2`, … for segments with parts.
    """
    import pandas as pd

    headers, records = list_segment_records(timelines)
    types = {header: str if header in ("video", "label", "subject") else float for header in headers}
    return pd.DataFrame(records, columns=headers).astype(types)


def _format_cell(value: Any) -> str:
    if isinstance(value, datetime.timedelta):
        minutes, seconds = divmod(value.total_seconds(), 60)
        return f"{minutes:.0f}:{seconds:09.6f}"
    return format_value(value)
