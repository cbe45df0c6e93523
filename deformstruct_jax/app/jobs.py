"""Runs the tasks of `app.worker` in subprocesses, and tracks their progress."""

import pickle
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable
from typing import Literal

import msgspec

from deformstruct_jax.app.tasks import Progress, Task

_LOG_LINE_COUNT = 40


class JobStatus(msgspec.Struct):
    state: Literal["running", "finished", "failed", "cancelled"]
    progress: Progress
    log: list[str]
    """The last lines of the worker's stderr: warnings, and the error of a failed job."""


class Job:
    """One worker process. It exits when its stdin closes, so it does not outlive a killed server."""

    def __init__(self, task: Task, on_success: Callable[[], None] = lambda: None) -> None:
        self._status = JobStatus("running", Progress("starting"), [])
        self._log: deque[str] = deque(maxlen=_LOG_LINE_COUNT)
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-X", "utf8", "-m", "deformstruct_jax.app.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,  # Ctrl+C in the terminal reaches the server only.
        )
        assert self._process.stdin
        self._process.stdin.write(pickle.dumps(task))
        self._process.stdin.flush()
        threading.Thread(target=self._monitor_process, args=(on_success,), daemon=True).start()

    @property
    def is_running(self) -> bool:
        return self._status.state == "running"

    def get_status(self) -> JobStatus:
        return msgspec.structs.replace(self._status, log=list(self._log))

    def cancel_process(self) -> None:
        """Kill the worker and wait for its exit. All of its writes are atomic or resumable."""
        if self.is_running:
            self._status.state = "cancelled"
            self._process.kill()
            self._process.wait()

    def _monitor_process(self, on_success: Callable[[], None]) -> None:
        log_thread = threading.Thread(target=self._read_log, daemon=True)
        log_thread.start()
        with self._process as process:
            for line in process.stdout or ():
                if line.endswith(b"\n"):
                    self._status.progress = msgspec.json.decode(line, type=Progress)
            exit_status = process.wait()
            log_thread.join()
        if not self.is_running:
            return
        if exit_status < 0:
            self._log.append(f"error: signal {-exit_status} terminated the worker; it may be out of memory")
        try:
            if exit_status == 0:
                on_success()
        finally:
            self._status.state = "failed" if exit_status else "finished"

    def _read_log(self) -> None:
        for line in self._process.stderr or ():
            if not line.startswith(b"\r"):  # A progress bar.
                self._log.append(line.decode(errors="replace").rstrip())
