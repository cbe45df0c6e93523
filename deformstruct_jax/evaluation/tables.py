"""Plain-text formatting of metric tables."""

from collections.abc import Sequence

from tabulate import tabulate


def format_table(
    header: Sequence[str],
    rows: Sequence[Sequence[str | float | None]],
    formats: str | Sequence[str] = ".2f",
    text_columns: Sequence[int] = (0,),
) -> str:
    """`formats` is one number format, or one per column. `text_columns` are never parsed as numbers."""
    return tabulate(rows, header, floatfmt=formats, missingval="-", disable_numparse=list(text_columns))
