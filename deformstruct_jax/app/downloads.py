"""The segments and the summary table of the model's outputs, at a threshold that defaults to the model's."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from deformstruct_jax.app.catalogue import NotFoundError
from deformstruct_jax.app.outputs import ModelOutputs
from deformstruct_jax.evaluation.totals import build_summary_table
from deformstruct_jax.formats.summary_tables import SUMMARY_SERIALIZERS
from deformstruct_jax.formats.writing import get_writer

if TYPE_CHECKING:
    import pandas as pd

FILE_NAMES = ("segments.csv", "segments.json", "summary.csv", "summary.xlsx")


def build_download(outputs: ModelOutputs, file_name: str, threshold: float | None) -> bytes:
    """Return the content of `file_name`, which is one of `FILE_NAMES`, for all recordings."""
    if file_name not in FILE_NAMES:
        raise NotFoundError(f"The downloads are {', '.join(FILE_NAMES)}.")
    path, names = Path(file_name), sorted(outputs.detections)
    if path.stem == "summary":
        return SUMMARY_SERIALIZERS[path.suffix](_build_table(outputs, names, threshold))
    return get_writer(path).serialize({name: outputs.select_segments(name, threshold) for name in names}, {})


def summarize_recording(outputs: ModelOutputs, name: str, threshold: float | None) -> dict[str, Any]:
    """Return the summary rows of recording `name`, and the number of detections in every recording."""
    rows = _build_table(outputs, [name], threshold).to_dict("records") if name in outputs.detections else []
    return {
        "rows": rows,
        "counts": {key: len(outputs.select_segments(key, threshold)) for key in outputs.detections},
    }


def _build_table(outputs: ModelOutputs, names: Iterable[str], threshold: float | None) -> "pd.DataFrame":
    timelines = {name: outputs.select_segments(name, threshold) for name in names}
    return build_summary_table(timelines, outputs.classes, outputs.durations, None)
