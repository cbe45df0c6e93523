"""The summary table as CSV or XLSX. Write only."""

import io
from collections.abc import Callable
from typing import TYPE_CHECKING

from deformstruct_jax.core.text import escape_formula

if TYPE_CHECKING:
    import pandas as pd


def _serialize_csv(table: "pd.DataFrame") -> bytes:
    text_columns = table.select_dtypes(exclude="number")
    escaped = table.assign(**{name: table[name].map(escape_formula) for name in text_columns})
    return escaped.to_csv(index=False, lineterminator="\r\n").encode()


def _serialize_workbook(table: "pd.DataFrame") -> bytes:
    import xlsxwriter

    with xlsxwriter.Workbook(buffer := io.BytesIO(), {"in_memory": True}) as workbook:
        sheet = workbook.add_worksheet("summary")
        sheet.write_row(0, 0, table.columns)
        sheet.freeze_panes(1, 0)
        for column_index, name in enumerate(table):
            # `write_string` never creates a formula or a link.
            write_cell = sheet.write_number if table[name].dtype.kind in "if" else sheet.write_string
            for row_index, value in table[name].dropna().items():
                write_cell(row_index + 1, column_index, value)
        sheet.autofit()
    return buffer.getvalue()


SUMMARY_SERIALIZERS: dict[str, Callable[["pd.DataFrame"], bytes]] = {
    ".csv": _serialize_csv,
    ".xlsx": _serialize_workbook,
}
"""By lower-case suffix."""
