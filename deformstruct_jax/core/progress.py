"""Progress bars that also report to a callback, for programs that run a command."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from tqdm import tqdm

type ProgressCallback = Callable[[str, int, int], object]
"""Receives the stage, the number of completed items and their total."""

_callback: ContextVar[ProgressCallback | None] = ContextVar("progress_callback", default=None)


@contextmanager
def observe_progress(callback: ProgressCallback) -> Iterator[None]:
    """Call `callback` on each update of a stage that starts in this block."""
    token = _callback.set(callback)
    try:
        yield
    finally:
        _callback.reset(token)


def report_stage(stage: str) -> None:
    """Report the start of a stage that has no measurable progress. Its total is 0."""
    if callback := _callback.get():
        callback(stage, 0, 0)


class ProgressBar(tqdm):
    """A tqdm bar named `stage`. It reports to the callback even while the bar itself is disabled."""

    def __init__(self, stage: str, total: int, initial: int = 0, **options: Any) -> None:
        super().__init__(desc=stage, total=total, initial=initial, **options)
        self._stage, self._completed_count, self._callback = stage, initial, _callback.get()
        self.update(0)

    def update(self, n: float | None = 1) -> bool | None:
        self._completed_count += int(n or 0)
        if self._callback:
            self._callback(self._stage, self._completed_count, self.total)
        return super().update(n)
