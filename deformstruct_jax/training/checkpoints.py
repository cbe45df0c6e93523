"""Orbax checkpoints of the training state. Each is deleted once its successor is complete."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import orbax.checkpoint as ocp
from orbax.checkpoint.checkpoint_managers import LatestN

from deformstruct_jax.core.errors import InputError
from deformstruct_jax.training.state import State
from deformstruct_jax.workdir.paths import CHECKPOINT_DIRECTORY


class Checkpoints:
    def __init__(self, workdir: Path) -> None:
        self.directory = (workdir / CHECKPOINT_DIRECTORY).resolve()
        options = ocp.CheckpointManagerOptions(
            preservation_policy=LatestN(1), enable_async_checkpointing=False, cleanup_tmp_directories=True
        )
        self._manager = ocp.CheckpointManager(self.directory, options=options)

    @property
    def latest_step(self) -> int:
        """The step of the latest checkpoint, or 0 if there is none."""
        return self._manager.latest_step() or 0

    def restore(self, shapes: State) -> State:
        """Restore the latest state with the shardings of `shapes`, whichever devices saved it."""
        with self._translate_errors("is damaged; delete it to train from step 0"):
            return self._manager.restore(self.latest_step, args=ocp.args.StandardRestore(shapes))

    def save(self, step: int, state: State) -> None:
        with self._translate_errors("could not be written; free disk space and repeat the command to resume"):
            self._manager.save(step, args=ocp.args.StandardSave(state))

    def close(self) -> None:
        self._manager.close()

    @contextmanager
    def _translate_errors(self, message: str) -> Iterator[None]:
        try:
            yield
        except (ValueError, KeyError, OSError) as error:
            cause = str(error).partition(" [")[0][-300:]
            raise InputError(f"{self.directory}: {message} ({cause})") from None
