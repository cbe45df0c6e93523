"""Reports the progress of feature extraction: as a bar on a terminal, and as lines in a log file."""

import logging
import time
from collections.abc import Mapping
from typing import Self

from tqdm import tqdm

from deformstruct_jax.core.diagnostics import format_count
from deformstruct_jax.core.progress import ProgressBar

logger = logging.getLogger(__name__)

LOG_INTERVAL_SECONDS = 15.0


class ExtractionProgress:
    """A context manager that counts snippets. Unless stderr is a terminal, it logs a line per interval."""

    def __init__(self, snippet_counts: Mapping[str, int], rate: float) -> None:
        """`snippet_counts` has the expected count of each recording."""
        recording_count = format_count(len(snippet_counts), "recording")
        logger.info("extracting features of %s at %g snippets a second", recording_count, rate)
        self._expected_counts, self._total = snippet_counts, sum(snippet_counts.values())
        self._row_counts = dict.fromkeys(snippet_counts, 0)
        self._row_count = self._finished_count = 0
        self._bar = ProgressBar("features", self._total, unit="snippet", disable=None)
        self._start_time = self._log_time = time.monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.close()

    def set_row_count(self, name: str, row_count: int) -> None:
        row_count = min(row_count, self._expected_counts[name])
        increment, self._row_counts[name] = row_count - self._row_counts[name], row_count
        self._row_count += increment
        self._bar.update(increment)
        now, is_complete = time.monotonic(), self._finished_count == len(self._row_counts)
        if (
            self._bar.disable
            and self._row_count
            and (is_complete or now - self._log_time >= LOG_INTERVAL_SECONDS)
        ):
            self._log_time, elapsed = now, now - self._start_time
            logger.info(
                "features: %d%%, %d of %d recordings, %s elapsed, %s left",
                *(100 * self._row_count / self._total, self._finished_count, len(self._row_counts)),
                *map(tqdm.format_interval, (elapsed, elapsed * (self._total / self._row_count - 1))),
            )

    def finish_recording(self, name: str) -> None:
        """Count all snippets of `name`, even if it failed or another process extracted it."""
        self._finished_count += 1
        self.set_row_count(name, self._expected_counts[name])
