"""Choosing the columns of a table: list what the headers allow, and eliminate what the data contradicts."""

import shlex
from collections.abc import Sequence
from itertools import product

import numpy as np

from deformstruct_jax.core.diagnostics import format_names
from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.names import get_stem
from deformstruct_jax.core.text import normalize_text
from deformstruct_jax.formats.candidates import (
    has_split_names,
    is_determined,
    is_majority,
    is_numeric,
    narrow_candidates,
    narrow_labels,
    narrow_subjects,
)
from deformstruct_jax.formats.columns import TIME_ROLES, Column
from deformstruct_jax.formats.events import is_status_column, parse_status
from deformstruct_jax.formats.kinds import has_non_action_kinds
from deformstruct_jax.formats.registry import ReadContext
from deformstruct_jax.formats.table_times import Layout, TableTimes
from deformstruct_jax.formats.tables import Table
from deformstruct_jax.formats.times import parse_times

_MAX_CANDIDATES = 8
"""For one role. It bounds the number of layouts compared."""


class TableInterpreter:
    """Selects a table's layout and the notation of its times, or raises InputError with the candidates."""

    def __init__(self, table: Table, columns: list[Column], context: ReadContext) -> None:
        self._table, self._columns, self._context = table, columns, context
        self.layout: Layout = {}
        self.times = TableTimes(table, self.layout, context)

    def select_layout(self, known_layout: Layout) -> Layout:
        """`known_layout` is that of a recognized tool, or empty. `--columns` overrides it."""
        by_name = {column.name.casefold(): column for column in self._columns}
        selected = {
            role: by_name[key]
            for role, name in self._context.options.columns.items()
            if (key := normalize_text(name).casefold()) in by_name
            and (role != "time" or self._context.content == "points")
        }
        has_selected_time = not selected.keys().isdisjoint(TIME_ROLES)
        self.layout |= {
            r: c for r, c in known_layout.items() if not (has_selected_time and r in TIME_ROLES)
        } | selected
        if not known_layout:
            self._add_candidates(
                "video", self._narrow_videos(self._list_unused("video") or self._find_unnamed_videos())
            )
            self._add_candidates("subject", narrow_subjects(self._list_unused("subject")))
        self._add_candidates("kind", [c for c in self._list_unused("kind") if has_non_action_kinds(c.cells)])
        self._add_candidates("origin", self._list_unused("origin")[:1])
        labels = [self.layout["label"]] if "label" in self.layout else self._list_unused("label")
        labels = narrow_candidates(labels, lambda column: not is_numeric(column))
        self._add_candidates(
            "status", [column for column in self._list_unused() if is_status_column(column, labels)]
        )
        self._add_candidates("fps", self._list_unused("fps")[:1])
        self._add_candidates("subset", narrow_candidates(self._list_unused("subset"), has_split_names)[:1])
        if self._context.content != "spans":
            self._add_candidates("label", narrow_labels(self._list_unused("label")))
        if has_selected_time or self.layout.keys().isdisjoint(TIME_ROLES):
            self.layout |= self._select_times()
        if "status" in self.layout and "STOP" in map(parse_status, set(self.layout["status"].cells)):
            self.layout.pop("duration", None)  # The stop rows give the ends.
        if self._context.content == "results" and "score" not in self.layout:
            self._add_candidates("score", self._list_unused("score") or self._find_unnamed_score())
        return self.layout

    def _list_unused(self, role: str | None = None) -> list[Column]:
        """Return the non-empty, unassigned columns whose header suggests `role`, or all of them for None."""
        columns = [c for c in self._columns if role in (None, c.role) and c not in self.layout.values()]
        return [column for column in columns if any(column.cells)]

    def _add_candidates(self, role: str, candidates: list[Column]) -> None:
        if candidates and role not in self.layout:
            distinct = {tuple(column.cells): column for column in candidates}
            self.layout |= self._require_one([{role: column} for column in distinct.values()])

    def _require_one(self, layouts: Sequence[Layout]) -> Layout:
        if len(layouts) == 1:
            return layouts[0]
        names = dict.fromkeys(column.name for layout in layouts for column in layout.values())
        selections = (
            {**self._context.options.columns, **{r: c.name for r, c in layout.items()}} for layout in layouts
        )
        commands = [
            f"--columns {' '.join(f'{r}={shlex.quote(n)}' for r, n in item.items())}" for item in selections
        ]
        raise InputError(
            f"{self._table.source}: the columns {format_names(names)} can be read in {len(layouts)} ways;"
            f" choose {' or '.join(commands[:_MAX_CANDIDATES])}"
        )

    def _has_recording_names(self, column: Column) -> bool:
        return any(map(self._context.get_duration, list(dict.fromkeys(column.cells))[:100]))

    def _find_unnamed_videos(self) -> list[Column]:
        """Return the unrecognized columns that name recordings, unless the file itself is named after one."""
        if self._context.get_duration(self._table.default_video):
            return []
        columns = self._list_unused("") + self._list_unused("subject")
        return [c for c in columns if not is_numeric(c) and self._has_recording_names(c)]

    def _narrow_videos(self, columns: list[Column]) -> list[Column]:
        columns = narrow_candidates(columns, self._has_recording_names)
        columns = narrow_candidates(columns, lambda c: any(get_stem(cell) != cell for cell in c.cells))
        columns = narrow_candidates(
            columns, lambda c: not (is_numeric(c) and ("id" in c.words or "#" in c.header))
        )
        if columns[1:] and len({tuple(map(get_stem, column.cells)) for column in columns}) == 1:
            return [max(columns, key=lambda column: sum(map(len, column.cells)))]  # Directories disambiguate.
        return columns

    def _find_unnamed_score(self) -> list[Column]:
        """Return the one unrecognized numeric column of fractions. Any other one could be a score too."""
        columns = [
            c for c in self._list_unused("") if is_numeric(c) and not {"id", "index", "idx"} & {*c.words}
        ]
        columns = [c for c in columns if c.header or not all(map(str.isdigit, c.cells))]  # Not a row index.
        values = [parse_times(column.cells, "s") for column in columns]
        if columns and not (
            len(columns) == 1 and (abs(values[0] - 0.5) <= 0.5).all() and (values[0] % 1).any()
        ):
            raise InputError(
                f"{self._table.source}: {format_names(column.name for column in columns)} could hold the"
                " scores; rename the score column to 'score', or delete these columns if there is none"
            )
        return columns

    def _select_times(self) -> Layout:
        selected = {role: self.layout[role] for role in TIME_ROLES if role in self.layout}
        times, starts, ends, durations = (
            [selected[role]] if role in selected else self._narrow_times(role) for role in TIME_ROLES
        )
        if "time" in selected:  # The interval serves the rows that have no time.
            return ({"start": starts[0], "end": ends[0]} if len(starts) == len(ends) == 1 else {}) | selected
        if "start" in selected or (selected and starts):
            times = []
        if "duration" not in selected and (ends or "status" in self.layout):
            durations = []
        tails = [{"duration": column} for column in durations] or [{"end": column} for column in ends]
        intervals = [{"start": start} | tail for start in starts or times for tail in tails]
        points = [{"time": column} for column in times + ([] if tails else starts)]
        layouts = (intervals if selected and intervals else points + intervals) or tails[:1] or [{}]
        layouts = narrow_candidates(layouts, lambda layout: self.times.is_consistent(layout, np.inf))
        layouts = narrow_candidates(
            layouts, lambda layout: self._context.content == "points" or "start" in layout
        )
        layouts = narrow_candidates(
            self._merge_layouts(layouts),
            lambda layout: self.times.is_consistent(layout, self.times.max_times),
        )
        layout = self._require_one(layouts)
        if not selected and "status" not in self.layout and layout.get("time") in starts:
            # A start suggests an end, whose header may be unrecognized.
            ends = [c for c in self._list_unused("") if is_numeric(c) and not self._is_per_video(c)]
            interval_layouts = [{"start": layout["time"], "end": column} for column in ends]
            self._require_one(
                [
                    layout,
                    *(
                        other
                        for other in interval_layouts
                        if self.times.is_consistent(other, self.times.max_times)
                    ),
                ]
            )
        return layout

    def _narrow_times(self, role: str) -> list[Column]:
        """Return the plausible columns for `role`. Of those with equal times, keep the most precise."""
        columns = self._list_unused(role)
        if len(columns) > _MAX_CANDIDATES:
            self._require_one([{role: column} for column in columns])
        columns = narrow_candidates(
            columns, lambda column: self.times.is_consistent({"time": column}, np.inf)
        )
        columns = narrow_candidates(
            columns, lambda column: self.times.is_consistent({"time": column}, self.times.max_times)
        )
        columns = narrow_candidates(columns, self.times.is_convertible)
        distinct: list[Column] = []
        for column in sorted(columns, key=self.times.get_resolution) if columns[1:] else columns:
            if not any(self.times.are_equal(column, other) for other in distinct):
                distinct.append(column)
        return distinct

    def _merge_layouts(self, layouts: list[Layout]) -> list[Layout]:
        """Resolve each pair of a point layout and an interval layout that describe the same actions."""
        merged, redundant = [], []
        for point, interval in product(layouts, repeat=2):
            if "time" not in point or "start" not in interval:
                continue
            column, (start, end) = point["time"], self.times.get_bounds(interval)
            time, tolerance = self.times.to_seconds(column), self.times.get_resolution(column) + 1e-9
            is_comparable = (
                len({self.times.is_convertible(column), self.times.is_convertible(interval["start"])}) == 1
            )
            is_present = ~np.isnan(time + end)
            is_inside = is_comparable and is_majority(((start <= time) & (time <= end))[is_present])
            is_length = is_comparable and is_majority((abs(end - start - time) <= tolerance)[is_present])
            if column is interval["start"]:
                if "duration" in interval:
                    durations = interval["duration"]
                    if self._is_per_video(durations) and not (time > self.times.to_seconds(durations)).any():
                        redundant.append(interval)
                elif interval["end"].words != ["offset"]:  # Beside a time, an offset can be a clock's.
                    redundant.append(point)
            elif not is_present.any() or (is_inside and not (is_length and column.is_bare_unit)):
                redundant += [point, interval]
                merged.append(point | interval)
            elif is_length or (column.is_bare_unit and column.words[0].endswith("s")):
                redundant.append(point)
        return merged + [layout for layout in layouts if layout not in redundant]

    def _is_per_video(self, column: Column) -> bool:
        """Whether `column` repeats one value for each video, as a video's duration does."""
        return len({*self.times.videos}) < len(self.times.videos) and is_determined(
            column.cells, self.times.videos
        )
