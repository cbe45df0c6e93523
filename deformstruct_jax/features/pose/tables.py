"""Streams the CSV files of DeepLabCut and SLEAP, also after a spreadsheet has saved them."""

import csv
import io
import itertools
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import IO, TYPE_CHECKING, NamedTuple

from deformstruct_jax.core.diagnostics import quote_text
from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.text import detect_encoding, normalize_text

if TYPE_CHECKING:
    import pandas as pd

_MAX_LINE_LENGTH = 2**22
_CHUNK_LENGTH = 2**21
_HEADER_LINE_COUNT = 16
_ENCODING_SAMPLE_BYTES = 2**14
_HEADER_PATTERN = re.compile(
    r'^[ "]*(?P<deeplabcut>scorer)[ "]*([,;\t])|^(?=.*\.x\b).*?\bframe_idx[ "]*([,;\t])', re.IGNORECASE
)


class TableHead(NamedTuple):
    is_deeplabcut: bool
    delimiter: str
    first_line: int
    """The number of lines above the header."""
    rows: list[list[str]]
    """The first lines from the header on."""


def open_text(path: Path) -> IO[str]:
    with path.open("rb") as file:
        return path.open(encoding=detect_encoding(file.read(_ENCODING_SAMPLE_BYTES)), errors="replace")


def read_table_head(path: Path) -> TableHead | None:
    """Return None unless one of the first lines starts the header of DeepLabCut or SLEAP."""
    with open_text(path) as file:
        lines = [file.readline(_MAX_LINE_LENGTH) for _ in range(_HEADER_LINE_COUNT)]
    for index, line in enumerate(lines):
        if match := _HEADER_PATTERN.match(line):
            delimiter = match[2] or match[3]
            reader = csv.reader(filter(None, lines[index:]), delimiter=delimiter, skipinitialspace=True)
            rows = [list(map(normalize_text, row)) for row in reader]
            return TableHead(bool(match["deeplabcut"]), delimiter, index, rows)
    return None


def read_table_chunks(
    path: Path, head: TableHead, header_row_count: int, text_columns: Collection[int]
) -> Iterator["pd.DataFrame"]:
    """Yield the non-empty rows below the header, indexed by line number. Other columns are numbers."""
    import pandas as pd

    column_count, line_count = len(head.rows[header_row_count - 1]), head.first_line + header_row_count
    with open_text(path) as file:
        for _ in itertools.islice(file, line_count):
            pass
        while text := file.read(_CHUNK_LENGTH) + file.readline(_MAX_LINE_LENGTH):
            lines = text.removesuffix("\n").split("\n")
            for line_number, line in enumerate(lines, line_count + 1):
                cell_count = line.count(head.delimiter) + 1
                # Some programs omit the empty cells that end a line, but they still write its line break.
                is_truncated = line is lines[-1] and not text.endswith("\n") and cell_count < column_count
                is_too_long = cell_count > column_count and '"' not in line
                if line.strip(f" {head.delimiter}") and (is_truncated or is_too_long):
                    raise InputError(
                        f"{path} is {'truncated' if is_truncated else 'damaged'}: line {line_number} has"
                        f" {cell_count} cells, but the header has {column_count}"
                    )
            table = pd.read_csv(
                io.StringIO(text if head.delimiter == "," else text.replace(",", ".")),
                sep=head.delimiter,
                header=None,
                names=range(column_count),
                index_col=False,
                dtype=dict.fromkeys(text_columns, str),
                skip_blank_lines=False,
                skipinitialspace=True,
                low_memory=False,
            )
            table.index += line_count + 1
            line_count += len(lines)
            for column in table.select_dtypes(exclude="number").columns.difference(text_columns):
                table[column] = parse_numbers(path, table[column])
            yield table.dropna(how="all")


def parse_numbers(path: Path, cells: "pd.Series") -> "pd.Series":
    """Convert a column of `read_table_chunks`, or raise `InputError` for its first cell of other text."""
    import pandas as pd

    numbers = pd.to_numeric(cells.astype(str).str.strip(), errors="coerce")
    if len(invalid := cells[numbers.isna() & cells.notna()]):
        raise InputError(
            f"{path}, line {invalid.index[0]}, column {cells.name + 1}:"
            f" {quote_text(str(invalid.iloc[0]))} is not a number"
        )
    return numbers
