"""Maps container timestamps to monotonic presentation times in seconds."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

MAX_FORWARD_JUMP = 10.0
"""Seconds. A longer gap in a concatenable format is a discontinuity, as in FFmpeg (`dts_delta_threshold`)."""
MAX_BACKWARD_JUMP = 0.5
"""Seconds. A shorter backward step is a misordered frame, and does not shift later timestamps."""


class PacketTiming(NamedTuple):
    """Seconds from the start of the container. A value that the container omits is None."""

    presentation_time: float | None
    decoding_time: float | None
    duration: float


@dataclass
class Timeline:
    """Assigns an interval [start, end) to each frame. Frames must be added in presentation order."""

    allows_discontinuities: bool
    """Whether files of this format can be concatenated bytewise, as MPEG-TS files can."""
    max_time: float = math.inf
    """Later timestamps are treated as corrupt."""
    start: float = 0.0
    end: float = 0.0
    offset: float = 0.0

    def add_frame(self, timestamp: float | None, duration: float) -> tuple[float, float]:
        """Return the frame's interval. It starts at the last `end` if `timestamp` is absent or invalid."""
        time = self.end if timestamp is None else timestamp + self.offset
        is_continuous = self.start - MAX_BACKWARD_JUMP <= time <= self.end + MAX_FORWARD_JUMP
        if self.allows_discontinuities and self.end and not is_continuous:
            self.offset += self.end - time
            time = self.end
        self.start = time if self.start <= time <= self.max_time else self.end
        self.end = self.start + duration
        return self.start, self.end


def sort_by_presentation_time(packets: Sequence[PacketTiming]) -> Iterator[PacketTiming]:
    """Sort `packets`, given in decoding order, within each run of ascending decoding times."""
    decoding_times = np.array([packet.decoding_time for packet in packets], float)  # None becomes NaN.
    boundaries = [0, *np.flatnonzero(np.diff(decoding_times) < 0) + 1]
    for start, stop in itertools.pairwise([*boundaries, len(packets)]):
        run = packets[start:stop]
        has_timestamps = all(packet.presentation_time is not None for packet in run)
        yield from sorted(run, key=lambda packet: packet.presentation_time or 0) if has_timestamps else run
