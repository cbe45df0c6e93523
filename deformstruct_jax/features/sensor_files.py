"""Streams the samples of a sensor recording: a delimited table, or an .npy array of [sample, channel]."""

import logging
import math
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
from jaxtyping import Float

from deformstruct_jax.core import limits
from deformstruct_jax.core.diagnostics import format_count, quote_text
from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.text import check_file_size
from deformstruct_jax.features.arrays import load_signal_array
from deformstruct_jax.features.display import SampleChunk
from deformstruct_jax.features.table_layout import MIN_ROW_COUNT, TableLayout, get_file_version, read_layout
from deformstruct_jax.features.timestamps import SECONDS_PER_DAY, spread_repeated_times
from deformstruct_jax.formats.times import MISSING_VALUES

logger = logging.getLogger(__name__)

_CHUNK_VALUES = 2**18
_MAX_BACKWARD_SECONDS = 0.5
_MIN_COVERAGE = 0.02
"""The fraction of a recording's duration that must have samples."""


@dataclass(frozen=True)
class SensorFile:
    """A validated recording. Its time 0 is that of the time column, or else its first sample."""

    path: Path
    layout: TableLayout | None
    """None for an array."""
    channels: tuple[str, ...]
    sample_rate: float
    """The given rate, or the typical one of the time column."""
    origin: float
    """The value of the time column at time 0, in seconds."""
    duration: float
    centres: tuple[float, ...]
    """The typical value of each channel, or NaN if it has no values."""
    deviations: tuple[float, ...]

    def read_chunks(self) -> Iterator[SampleChunk]:
        for times, values in _read_chunks(self.path, self.layout, self.sample_rate, []):
            yield times - self.origin, values


def is_array(path: Path) -> bool:
    return path.suffix.lower() == ".npy"


def open_sensor_file(path: Path, sample_rate: float | None) -> SensorFile:
    """Read all of `path` once per process and version of the file, or raise `InputError`."""
    check_file_size(path, limits.SIGNAL_BYTES)
    return _scan_file(path.absolute(), sample_rate, get_file_version(path))


@lru_cache(maxsize=16_384)
def _scan_file(path: Path, sample_rate: float | None, _version: tuple[int, ...]) -> SensorFile:
    layout = None if is_array(path) else read_layout(path, sample_rate)
    time_column = layout.time_column if layout else None
    if not (time_column or sample_rate):
        raise InputError(f"{path} has no time column; pass --sample-rate HZ, or name that column `time`")
    channel_count = len(layout.channels) if layout else load_signal_array(path).shape[1]
    channels = tuple(layout.channels if layout else map(str, range(1, channel_count + 1)))
    limits.check_signal_size(path, channel_count, sample_rate or 1)
    first_time, last_time, row_count, largest_gap = math.nan, math.nan, 0, (0.0, 0.0)
    steps, centres, deviations, invalid_cells = [], [], [], list[str]()
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # For channels without values.
        for times, values in _read_chunks(path, layout, sample_rate or 1, invalid_cells):
            if not row_count:
                first_time = last_time = times[0]
            gaps = np.diff(times, prepend=last_time)
            largest_gap = max(largest_gap, (gaps.max(), times[gaps.argmax()] - gaps.max() - first_time))
            if not row_count or len(times) >= MIN_ROW_COUNT:
                steps.append(gaps[gaps <= 4 * np.quantile(gaps, 0.75)][1:].mean())
                centres.append(np.nanmedian(values, axis=0))
                deviations.append(np.nanstd(values, axis=0))
            last_time, row_count = times[-1], row_count + len(times)
        step = float(np.nanmedian(steps))
        centre, deviation = np.nanmedian(centres, axis=0), np.nanmedian(deviations, axis=0)
    if not step > 0:
        raise InputError(f"{path} has no two samples with different times")
    if np.isnan(centre).all():
        raise InputError(f"{path} has only missing values")
    span = last_time - first_time + step
    if row_count * step < _MIN_COVERAGE * span:
        raise InputError(
            f"{path}: the time jumps by {largest_gap[0]:g} s, {largest_gap[1]:g} s after the first sample,"
            f" and under {_MIN_COVERAGE:.0%} of the recording has samples; correct or split the file"
        )
    rate = sample_rate if sample_rate and not time_column else float(f"{1 / step:.4g}")
    limits.check_signal_size(path, channel_count, rate)
    is_time_of_day = time_column is not None and time_column.notation != "number" and first_time > 60
    origin = 0.0 if 0 <= first_time <= span and not is_time_of_day else float(first_time)
    if time_column and time_column.is_unit_inferred:
        logger.warning(
            "warning: %s: column %s names no unit, and is read as %g samples a second; if that is wrong,"
            " pass --sample-rate or name it like `time_s`",
            *(path, quote_text(time_column.header), rate),
        )
    if first_time - origin > max(1, 2 * step):
        logger.warning("warning: %s starts at %g s; times count from 0 of its time column", path, first_time)
    if invalid_cells:
        logger.warning("warning: %s: text is read as a missing value, as in %s", path, invalid_cells[0])
    duration = round(float(first_time - origin + span), 6)
    return SensorFile(path, layout, channels, rate, origin, duration, tuple(centre), tuple(deviation))


def _read_chunks(
    path: Path, layout: TableLayout | None, sample_rate: float, invalid_cells: list[str]
) -> Iterator[SampleChunk]:
    """Yield non-empty chunks, with NaN for infinity. The first cell of text is added to `invalid_cells`."""
    if layout and layout.time_column:
        yield from _order_times(path, layout, _read_table(path, layout, invalid_cells))
        return
    if layout:
        blocks = (values for _, values, _ in _read_table(path, layout, invalid_cells))
    else:
        array = load_signal_array(path)
        length = _CHUNK_VALUES // array.shape[1]
        blocks = (array[start : start + length].astype(float) for start in range(0, len(array), length))
    row_count = 0
    for values in blocks:
        yield (row_count + np.arange(len(values))) / sample_rate, np.where(np.isinf(values), np.nan, values)
        row_count += len(values)


type _TableChunk = tuple[Float[np.ndarray, " row"], Float[np.ndarray, "row channel"], np.ndarray]
"""Times as written, values, and line numbers."""


def _read_table(path: Path, layout: TableLayout, invalid_cells: list[str]) -> Iterator[_TableChunk]:
    """Yield the rows that have a time or, without a time column, any cell."""
    import pandas as pd

    def parse_numbers(column: "pd.Series", header: str) -> Float[np.ndarray, " row"]:
        if column.dtype.kind not in "fiu":
            text = column.astype("str").str.strip().str.replace("−", "-")
            column = pd.to_numeric(text.str.replace(layout.decimal_mark, "."), errors="coerce")
            is_invalid = (
                column.isna() & text.notna() & ~text.str.casefold().isin([*MISSING_VALUES, header.casefold()])
            )
            if is_invalid.any() and not invalid_cells:
                index = is_invalid.idxmax()
                invalid_cells.append(f"line {first_line + index}, {quote_text(text[index])}")
        numbers = column.to_numpy(float, na_value=np.nan)
        return np.where(np.isinf(numbers), np.nan, numbers)

    first_line, time_column = layout.skipped_line_count + 1, layout.time_column
    try:
        with path.open(encoding=layout.encoding, errors="replace") as file:
            for _ in range(layout.skipped_line_count):
                file.readline()
            for frame in pd.read_csv(
                file,
                sep=r"\s+" if layout.delimiter == " " else layout.delimiter,
                decimal=layout.decimal_mark,
                names=range(layout.column_count),
                skipinitialspace=True,
                skip_blank_lines=not time_column,
                low_memory=False,
                chunksize=_CHUNK_VALUES // layout.column_count,
            ):
                if not isinstance(frame.index, pd.RangeIndex):  # pandas takes surplus cells as an index.
                    raise InputError(f"{path}, line {first_line}: has more than {layout.column_count} cells")
                if time_column:
                    frame = frame.dropna(how="all")
                values = np.stack([parse_numbers(frame[i], name) for name, i in layout.channels.items()], 1)
                times = np.zeros(len(frame))
                if time_column:
                    cells = frame[time_column.index]
                    is_number = time_column.notation == "number"
                    numbers = parse_numbers(cells, time_column.header) if is_number else times
                    times = time_column.parse_cells(cells.to_numpy(), numbers)
                    if np.isnan(times).sum() > max(len(times) / 2, 8):
                        line = first_line + frame.index[np.isnan(times).argmax()]
                        raise InputError(f"{path} is damaged: from line {line} on, most rows have no time")
                if (is_kept := ~np.isnan(times)).any():
                    yield times[is_kept], values[is_kept], first_line + frame.index.to_numpy()[is_kept]
    except pd.errors.ParserError as error:
        cause = str(error).rpartition("error: ")[2].strip()
        raise InputError(f"{path} is damaged: {cause}, counting from line {first_line}") from None


def _order_times(path: Path, layout: TableLayout, chunks: Iterator[_TableChunk]) -> Iterator[SampleChunk]:
    """Unwrap midnight, absorb jitter, and space repeated times. Raise `InputError` if time runs backwards."""
    held_times, held_values = np.zeros(0), np.zeros((0, len(layout.channels)))
    for new_times, new_values, lines in chunks:
        times, values = np.concatenate([held_times, new_times]), np.concatenate([held_values, new_values])
        if layout.time_column and layout.time_column.notation == "clock":
            times = np.unwrap(times, period=SECONDS_PER_DAY)
        ordered = np.maximum.accumulate(times)
        if (is_backward := ordered - times > _MAX_BACKWARD_SECONDS).any():
            index = is_backward.argmax()
            raise InputError(
                f"{path}, line {lines[index - len(held_times)]}: the time goes back by"
                f" {ordered[index] - times[index]:g} s; sort the rows, or save each recording in its own file"
            )
        # The rows of the last two times wait for the next chunk, which may repeat the last.
        split = np.searchsorted(ordered, ordered[max(np.searchsorted(ordered, ordered[-1]) - 1, 0)])
        if split:
            yield spread_repeated_times(ordered[:split], ordered[split]), values[:split]
        held_times, held_values = ordered[split:], values[split:]
        if held_values.size > 4 * _CHUNK_VALUES:
            raise InputError(f"{path}: {format_count(len(held_times), 'row')} share at most two times")
    if len(held_times):
        yield spread_repeated_times(held_times, math.inf), held_values
