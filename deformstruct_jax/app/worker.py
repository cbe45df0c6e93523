"""The subprocess of a job. Its stdin is the server's pickled `Task`, and its stdout `Progress` lines."""

import logging
import os
import pickle
import sys
import threading
import time
from functools import partial
from typing import BinaryIO

import msgspec

from deformstruct_jax.app.tasks import Progress, ProxyTask, Task
from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.progress import observe_progress

_REPORT_INTERVAL = 0.1
"""Seconds between two progress lines of one stage."""


class _ProgressWriter:
    def __init__(self, stream: BinaryIO) -> None:
        self._stream, self._stage, self._time = stream, "", 0.0

    def __call__(self, stage: str, done: float, total: float) -> None:
        if stage != self._stage or done == total or time.monotonic() - self._time > _REPORT_INTERVAL:
            self._stage, self._time = stage, time.monotonic()
            self._stream.write(msgspec.json.encode(Progress(stage, done, total)) + b"\n")


def _exit_with_server() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


def _run_task(task: Task, write_progress: _ProgressWriter) -> None:
    if isinstance(task, ProxyTask):
        from deformstruct_jax.app.proxies import write_proxy

        report_time = partial(write_progress, "transcoding", total=task.duration)
        write_proxy(task.source, task.output_path, task.has_video, report_time)
    else:
        from deformstruct_jax.app.model_tasks import TASK_FUNCTIONS

        with observe_progress(write_progress):
            TASK_FUNCTIONS[task.kind](task.settings)


def main() -> int:
    task = pickle.load(sys.stdin.buffer)
    logging.basicConfig(format="%(message)s")
    threading.Thread(target=_exit_with_server, daemon=True).start()
    if sys.platform != "win32":
        os.nice(5)  # Playback and edits take precedence.
    with open(os.dup(sys.stdout.fileno()), "wb", buffering=0) as stream:
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # Any other output goes to the log.
        try:
            _run_task(task, _ProgressWriter(stream))
        except (InputError, OSError) as error:
            print(f"error: {error}", file=sys.stderr)
            return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
