"""Converting the time columns of a table to seconds, and comparing them with the recordings."""

from collections.abc import Callable, Mapping
from functools import cache, cached_property

import numpy as np
from jaxtyping import Float

from deformstruct_jax.core.diagnostics import quote_text
from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.text import unescape_formula
from deformstruct_jax.formats.candidates import (
    is_majority,
    narrow_candidates,
)
from deformstruct_jax.formats.columns import Column
from deformstruct_jax.formats.registry import ReadContext
from deformstruct_jax.formats.tables import Table
from deformstruct_jax.formats.times import SECONDS_PER_UNIT, Notation, list_notations, parse_times

type Layout = dict[str, Column]
"""A column for each role."""
type RowValues = Float[np.ndarray, " row"]

_NOMINAL_FPS = 30.0
"""Used only to compare frame columns with each other where the frame rate is unknown."""
_MAX_SECONDS = 1e8
"""For a video of unknown duration. It excludes Unix timestamps."""


class TableTimes:
    """`layout` may still gain roles. Its `video` and `fps` must be final before any time is converted."""

    def __init__(self, table: Table, layout: Layout, context: ReadContext) -> None:
        self._table, self._layout, self._context = table, layout, context
        self.to_seconds = cache(self._convert_to_seconds)

    def is_consistent(self, layout: Layout, max_times: RowValues | float) -> bool:
        """Whether most rows parse, are ordered and end by `max_times`. A typo eliminates no layout."""
        start, end = self.get_bounds(layout)
        if not all(map(self.is_convertible, layout.values())):
            max_times = np.inf
        is_valid = np.isfinite(end) & (start <= end) & (end <= max_times)
        return is_majority(is_valid[~np.isnan(end)])

    def get_bounds(self, layout: Layout) -> tuple[RowValues, RowValues]:
        seconds = {role: self.to_seconds(column) for role, column in layout.items()}
        if "time" in seconds:
            return seconds["time"], seconds["time"]
        start = seconds["start"]
        return start, seconds["end"] if "end" in seconds else start + seconds["duration"]

    def are_equal(self, coarse: Column, fine: Column) -> bool:
        a, b = self.to_seconds(coarse), self.to_seconds(fine)
        return bool(((abs(a - b) < self.get_resolution(coarse)) | np.isnan(a)).all())

    def get_resolution(self, column: Column) -> float:
        """Return the rounding error, in seconds, that the values of `column` can have."""
        if (unit := self.get_unit(column)) == "frames":
            return float(2 / np.nan_to_num(self._fps, nan=_NOMINAL_FPS).min())
        values = np.nan_to_num(self.to_seconds(column), posinf=0) / SECONDS_PER_UNIT[unit]
        decimals = next((count for count in range(3) if np.allclose(values, values.round(count), 0)), 3)
        return SECONDS_PER_UNIT[unit] / 10**decimals

    def is_convertible(self, column: Column) -> bool:
        return self.get_unit(column) != "frames" or not np.isnan(self._fps).all()

    def _convert_to_seconds(self, column: Column) -> RowValues:
        unit = self.get_unit(column)
        values = parse_times(column.cells, unit, self._list_notations([column], unit)[0])
        return values / np.nan_to_num(self._fps, nan=_NOMINAL_FPS) if unit == "frames" else values

    def get_unit(self, *columns: Column) -> str:
        """Return the first unit that a header of `columns` names, or else the default."""
        return next((c.unit for c in columns if c.unit), "frames" if self._context.options.frames else "s")

    def select_notation(self, columns: list[Column]) -> Notation:
        """Return the one notation for all cells of `columns`."""
        notation, *alternatives = self._list_notations(columns, unit := self.get_unit(*columns))
        for column in columns if alternatives else ():
            a, b = (parse_times(column.cells, unit, item) for item in (notation, alternatives[0]))
            for index in np.flatnonzero(abs(a - b) > 0).tolist()[:1]:
                raise InputError(
                    f"{self._table.source}, row {self._table.rows[index][0]}:"
                    f" {quote_text(column.cells[index])}"
                    f" could be {max(a[index], b[index]):g} or {min(a[index], b[index]):g}, and no duration"
                    " excludes either; write the column as plain numbers with a decimal point, such as 1234.5"
                )
        return notation

    def _list_notations(self, columns: list[Column], unit: str) -> list[Notation]:
        cells = [cell for column in columns for cell in column.cells]
        notations, has_default = list_notations(cells, unit, self._table.delimiter == ";")

        def fits_recordings(notation: Notation) -> bool:
            values = parse_times(cells, unit, notation).reshape(len(columns), -1)
            seconds = values / self._fps if unit == "frames" else values
            return not (np.isfinite(seconds) & (seconds > self.max_times)).any()

        return narrow_candidates(notations, fits_recordings)[: 1 if has_default else None]

    @cached_property
    def videos(self) -> list[str]:
        """The video of each row."""
        if "video" not in self._layout:
            return [self._table.default_video] * len(self._table.rows)
        return list(map(cache(unescape_formula), self._layout["video"].cells))

    @cached_property
    def row_fps(self) -> RowValues:
        """The value in each row's fps column, or NaN."""
        values = parse_times(
            self._layout["fps"].cells if "fps" in self._layout else [""] * len(self.videos), "s"
        )
        return np.where(np.isfinite(values) & (values > 0), values, np.nan)

    @cached_property
    def _fps(self) -> RowValues:
        if fps := self._context.options.fps:
            return np.full(len(self.videos), fps)
        return np.where(np.isnan(self.row_fps), self._look_up_videos(self._context.get_fps), self.row_fps)

    @cached_property
    def max_times(self) -> RowValues:
        """The duration of each row's video with a tolerance."""
        return np.nan_to_num(self._look_up_videos(self._context.get_duration) * 1.02 + 0.5, nan=_MAX_SECONDS)

    def _look_up_videos(self, get_value: Callable[[str], float | None]) -> RowValues:
        values: Mapping[str, float] = {video: get_value(video) or np.nan for video in {*self.videos}}
        return np.array([values[video] for video in self.videos])
