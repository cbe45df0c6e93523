"""Print the points and intervals of annotation files."""

import argparse
import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from deformstruct_jax.cli.data_options import add_annotation_arguments, get_data_options, parse_number
from deformstruct_jax.core.subjects import join_class_name

if TYPE_CHECKING:
    from deformstruct_jax.formats.native import SheetRow

_MAX_PRINTED_ROWS = 10
_NOUNS = {"points": "point", "intervals": "interval", "negatives": "negative", "coded": "coded span"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files", nargs="+", type=Path, metavar="FILE", help="annotation files, or directories of them"
    )
    parser.add_argument("--json", action="store_true", help="print every annotation, as JSON")
    parser.add_argument(
        "--data",
        type=Path,
        metavar="DATA",
        help="the recordings or dataset directory, for frame rates and durations",
    )
    parser.add_argument(
        "--rate", type=parse_number, help="snippets per second of the features in DATA, for their durations"
    )
    add_annotation_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    from deformstruct_jax.core.diagnostics import format_count
    from deformstruct_jax.data.preview import read_sheet_rows

    rows = read_sheet_rows(arguments.files, arguments.data, **get_data_options(arguments))
    tables = _group_records(rows)
    if arguments.json:
        print(json.dumps(tables))
        return
    counts = [format_count(len(records), _NOUNS[name]) for name, records in tables.items()]
    video_count = len({row.video for row in rows})
    print(f"{', '.join(counts[:-1])} and {counts[-1]} in {format_count(video_count, 'video')}")
    class_counts = {
        name: Counter(join_class_name(record.get("subject", ""), record["label"]) for record in records)
        for name, records in tables.items()
        if name != "coded"
    }
    by_class = [
        {"label": label} | {name: counter[label] for name, counter in class_counts.items()}
        for label in sorted(set().union(*class_counts.values()))
    ]
    _print_records(by_class, len(by_class))
    for name, records in tables.items():
        _print_records(records, _MAX_PRINTED_ROWS, f"{name}:\n" if name in ("negatives", "coded") else "")


def _group_records(rows: Sequence["SheetRow"]) -> dict[str, list[dict[str, Any]]]:
    """Return the document of `--json`. It has `negatives`, `coded` and `subject` only if the rows do."""
    tables: dict[str, list[dict[str, Any]]] = {name: [] for name in _NOUNS}
    has_subjects = any(row.subject for row in rows)
    for row in rows:
        action_name = "points" if row.start == row.end else "intervals"
        name = {"action": action_name, "negative": "negatives", "coded": "coded"}[row.kind]
        record: dict[str, Any] = {"video": row.video}
        record |= {"time": row.start} if name == "points" else {"start": row.start, "end": row.end}
        if name != "coded":
            record |= {"label": row.label} | ({"subject": row.subject} if has_subjects else {})
        tables[name].append(record)
    return {name: records for name, records in tables.items() if records or name in ("points", "intervals")}


def _print_records(records: Sequence[dict[str, Any]], limit: int, title: str = "") -> None:
    from tabulate import tabulate

    if records:
        text_columns = [index for index, value in enumerate(records[0].values()) if isinstance(value, str)]
        print(f"\n{title}{tabulate(records[:limit], 'keys', floatfmt='.3f', disable_numparse=text_columns)}")
    if len(records) > limit:
        print(f"and {len(records) - limit:,} more; --json prints all")
