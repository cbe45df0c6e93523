"""Converts the time column of a sensor table to seconds."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from jaxtyping import Float

from deformstruct_jax.formats.columns import split_words

CLOCK_PATTERN = re.compile(r"(?:(\d+):)?(\d+):(\d\d(?:[.,]\d+)?)\s*(?:([AaPp])\.?[Mm])?")
SECONDS_PER_DAY = 86_400

_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d")
_DECIMAL_UNITS = (1.0, 1e-3, 1e-6, 1e-9)
_SECONDS_PER_UNIT = {
    word: seconds
    for seconds, words in {
        3600.0: "h hour hours",
        60.0: "min minute minutes",
        1.0: "s sec secs second seconds",
        1e-3: "ms msec millis millisecond milliseconds",
        1e-6: "us μs usec micros microsecond microseconds",
        1e-9: "ns nsec nanos nanosecond nanoseconds",
    }.items()
    for word in words.split()
}


@dataclass(frozen=True)
class TimeColumn:
    index: int
    header: str
    notation: Literal["number", "iso", "clock"]
    """`clock` is a time of day or a duration with colons. Any date before it is ignored."""
    unit: float = 1.0
    """Seconds per unit of a number."""
    is_unit_inferred: bool = False
    """Whether `unit` is not seconds, and only the step between rows suggests it."""

    def parse_cells(self, cells: np.ndarray, numbers: Float[np.ndarray, " row"]) -> Float[np.ndarray, " row"]:
        """Return seconds, or NaN for an invalid cell. `numbers` are the `cells` parsed as numbers."""
        if self.notation == "number":
            return np.where(np.isfinite(numbers), numbers * self.unit, np.nan)
        import pandas as pd

        text = pd.Series(cells, dtype="str")
        if self.notation == "iso":
            dates = pd.to_datetime(text.str.replace(",", "."), format="ISO8601", utc=True, errors="coerce")
            return (dates - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy()
        fields = text.str.replace(",", ".").str.extract(CLOCK_PATTERN)
        hours, minutes, seconds = fields[[0, 1, 2]].astype(float).to_numpy().T
        hours = np.where(fields[3].isna(), np.nan_to_num(hours), hours % 12 + 12 * fields[3].isin(["p", "P"]))
        return hours * 3600 + minutes * 60 + seconds


def describe_time_column(
    index: int,
    header: str,
    cells: Sequence[str],
    numbers: Float[np.ndarray, " row"],
    sample_rate: float | None,
) -> TimeColumn:
    """Return the notation and unit of the column whose first rows are `cells`, or `numbers` if numeric."""
    values = numbers[np.isfinite(numbers)]
    if len(values) < len(numbers) / 2 and any(map(CLOCK_PATTERN.search, cells)):
        return TimeColumn(index, header, "iso" if any(map(_ISO_DATE.match, cells)) else "clock")
    if units := [_SECONDS_PER_UNIT[word] for word in split_words(header) if word in _SECONDS_PER_UNIT]:
        return TimeColumn(index, header, "number", units[-1])
    changes = np.flatnonzero(np.diff(values) > 0)
    if not len(changes):
        return TimeColumn(index, header, "number")
    step = float(np.median(np.diff(values)[changes] / np.diff(changes, prepend=-1)))
    for unit in _DECIMAL_UNITS:
        is_unix_time = 9e8 < values[0] * unit < 4e9 and 1e-5 < step * unit <= 3600
        if is_unix_time or (sample_rate and abs(math.log10(step * unit * sample_rate)) < 0.5 and step != 1):
            return TimeColumn(index, header, "number", unit)
    if sample_rate and step == 1:
        return TimeColumn(index, header, "number", 1 / sample_rate)
    # A unit that is too small makes the recording too short for its points, which validation reports.
    unit = next((unit for unit in _DECIMAL_UNITS if step * unit < 1.5), _DECIMAL_UNITS[-1])
    return TimeColumn(index, header, "number", unit, is_unit_inferred=unit != 1)


def spread_repeated_times(times: Float[np.ndarray, " row"], next_time: float) -> Float[np.ndarray, " row"]:
    """Space rows that share one of the ascending `times` evenly, as a coarse clock or a packet stamps them.

    `next_time` follows the last row, and may be infinite.
    """
    distinct, first_indices, counts = np.unique(times, return_index=True, return_counts=True)
    steps = np.diff(distinct, append=next_time)
    if len(distinct) == len(times) or not np.isfinite(steps[0]):
        return times
    typical_step = np.median(steps[np.isfinite(steps)])
    steps = np.where(steps > 2 * typical_step, typical_step, steps)
    return times + (np.arange(len(times)) - first_indices.repeat(counts)) * (steps / counts).repeat(counts)
