"""The role and unit that a column's header allows."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice, zip_longest

import numpy as np

from deformstruct_jax.formats.times import SECONDS_PER_UNIT, parse_times

TIME_ROLES = ("time", "start", "end", "duration")

_UNITS = {
    word: unit
    for unit, words in {
        "h": "h hh hr hrs hour hours",
        "min": "m mm min mins minute minutes",
        "s": "s ss sss sec secs second seconds",
        "ms": "ms msec millis millisecond milliseconds",
        "frames": "frame frames",
    }.items()
    for word in words.split()
}
_TIME_QUALIFIERS = "t time in of at mmm number no index idx"
_BOUND_QUALIFIERS = (
    f"{_TIME_QUALIFIERS} action event bout behavior behaviour segment timestamp timecode point"
)

# A header has a role if it contains one of the role's keywords and otherwise only its qualifiers.
_ROLE_WORDS = {
    role: (set(keywords.split()), {*keywords.split(), *qualifiers.split()})
    for role, keywords, qualifiers in [
        (
            "video",
            "media video videoname videoid file filename filepath clip recording movie vid path",
            "name id url",
        ),
        (
            "label",
            "behavior behaviour label class action activity event code annotation category",
            "name id type",
        ),
        ("subject", "subject individual actor participant animal", "name id focal"),
        ("start", "start starts starttime startframe begin onset from", _BOUND_QUALIFIERS),
        ("end", "end ends endtime endframe stop stoptime finish offset to until", _BOUND_QUALIFIERS),
        ("duration", "duration dur length", _TIME_QUALIFIERS),
        (
            "time",
            "time timestamp timecode timepoint point click t",
            f"stamp video event action {_TIME_QUALIFIERS}",
        ),
    ]
}
_EXACT_ROLES = {
    "kind": "kind",
    "origin": "origin",
    **dict.fromkeys(["fps", "fps frame s"], "fps"),
    **dict.fromkeys(["subset", "split", "partition", "set", "data split", "train test"], "subset"),
    **dict.fromkeys(["in", "in point", "in time", "time in", "tmin"], "start"),
    **dict.fromkeys(["out", "out point", "out time", "time out", "tmax"], "end"),
    **dict.fromkeys(["time offset", "time offset s", "video frames", "h", "hh", "m", "mm"], ""),
}
_NUMBERED_TIME_HEADER = re.compile(r"(time|timestamp|start|onset|end|stop|start time|end time) ?\d( \D+)?")
_DOTTED_CLOCK_HEADER = re.compile(r"\b(mm?|min\w*)[.,](ss?|sec\w*)\b(?![.,])", re.IGNORECASE)
_DOTTED_CLOCK = re.compile(r"(\d+)(?:[.,](\d\d?))?")
_SCORE_WORDS = {"score", "scores", "confidence", "conf", "probability", "prob", "likelihood", "certainty"}


@dataclass(eq=False)
class Column:
    """A header and the cells below it, one for each row of the table."""

    header: str
    name: str
    """The value that selects it in `--columns`: the header, with `#NUMBER` appended if that is not unique."""
    words: list[str]
    role: str
    """Empty if the header suggests none."""
    unit: str
    """Empty if the header names none."""
    cells: Sequence[str]

    @property
    def is_bare_unit(self) -> bool:
        """Whether the header is only a unit, such as `seconds`, which can also head a length."""
        return all(word in _UNITS for word in self.words)


def split_words(header: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", header[:100]).casefold())


def get_role(words: list[str]) -> str:
    if (role := _EXACT_ROLES.get(" ".join(words))) is not None:
        return role
    if numbered := _NUMBERED_TIME_HEADER.fullmatch(" ".join(words)):
        words = " ".join(numbered.groups("")).split()
    other_words = {word for word in words if word not in _UNITS}
    has_unit = any(word in _UNITS for word in words)
    for role, (keywords, allowed_words) in _ROLE_WORDS.items():
        if other_words <= allowed_words and (role in TIME_ROLES or not has_unit):  # noqa: SIM102
            if other_words & keywords or (has_unit and role == "time"):
                return role
    return "score" if _SCORE_WORDS.intersection(words) else ""


def build_columns(headers: Sequence[str], rows: Sequence[Sequence[str]]) -> list[Column]:
    """Return a column for each header, followed by the sums of split times, such as `hour+minute`."""
    header_counts = Counter(map(str.casefold, headers))
    columns = []
    transposed = islice(zip_longest(headers, *rows, fillvalue=""), len(headers))
    for number, (header, *cells) in enumerate(transposed, 1):
        if _DOTTED_CLOCK_HEADER.search(header):
            cells = list(map(_convert_dotted_clock, cells))
        words = split_words(header)
        units = [_UNITS[word] for word in words if word in _UNITS] or [
            "frames" * ("frame" in header.casefold())
        ]
        name = header if header and header_counts[header.casefold()] == 1 else f"{header}#{number}"
        # In min:sec and ss.msec, the units describe a notation for seconds.
        columns.append(Column(header, name, words, get_role(words), "s" if "s" in units else units[0], cells))
    groups: dict[tuple[str, ...], list[Column]] = defaultdict(list)
    for column in columns:
        if column.unit in SECONDS_PER_UNIT and (column.role in TIME_ROLES or column.is_bare_unit):
            groups[tuple(word for word in column.words if word not in _UNITS)].append(column)
    return columns + [total for parts in groups.values() if len(parts) > 1 and (total := _sum_parts(parts))]


def _convert_dotted_clock(cell: str) -> str:
    """Rewrite `1.2`, which is `1.20` under a header such as `mm.ss`, as `1:20`."""
    match = _DOTTED_CLOCK.fullmatch(cell)
    return f"{match[1]}:{match[2] or '':0<2}" if match else cell


def _sum_parts(parts: list[Column]) -> Column | None:
    """If `parts` are consecutive fields of one time, clear their roles and return their sum."""
    parts = sorted(parts, key=lambda part: -SECONDS_PER_UNIT[part.unit])
    if f" {' '.join(part.unit for part in parts)} " not in " h min s ms ":
        return None
    values = np.array([parse_times(part.cells, part.unit) for part in parts])
    seconds = np.nan_to_num(values, posinf=0)
    upper_units = np.array([[SECONDS_PER_UNIT[part.unit]] for part in parts[:-1]])
    if (seconds[:-1] % upper_units).any() or (seconds[1:] >= upper_units).any():
        return None
    cells = [f"{total:.6f}" for total in np.where(np.isnan(values).all(0), np.nan, np.nansum(values, 0))]
    name = "+".join(part.name for part in parts)
    total = Column(name, name, ["sum"], parts[-1].role or "time", "s", cells)
    for part in parts:
        part.role = "part"
    return total
