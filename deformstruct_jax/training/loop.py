"""The training loop: progress, the log, checkpoints and the divergence check."""

import logging
import math
import time
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import jax
import numpy as np
from jax.experimental import multihost_utils

from deformstruct_jax.batching.sequences import TrainingSequence
from deformstruct_jax.config import Config
from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.files import write_json
from deformstruct_jax.core.progress import ProgressBar, report_stage
from deformstruct_jax.inference.network import Weights
from deformstruct_jax.training.checkpoints import Checkpoints
from deformstruct_jax.training.step import Terms
from deformstruct_jax.training.trainer import Trainer
from deformstruct_jax.training.warm_start import WarmStart
from deformstruct_jax.workdir.log import TrainingLog
from deformstruct_jax.workdir.paths import PACK_SHAPE_FILE

log = logging.getLogger(__name__)

_MAX_CHECKPOINT_INTERVAL_SECONDS = 240
_MAX_CHECKPOINT_OVERHEAD = 0.03
_SYNCHRONISATION_STEPS = 20
_FALLBACK_WARNING = (
    "\nStep %d used fallback pseudo-labels: Sinkhorn did not converge, or the segments collapsed to "
    "single snippets. Training continues, and label_fallbacks in log.jsonl marks every such step."
)


def fit_weights(
    sequences: Sequence[TrainingSequence],
    class_count: int,
    config: Config,
    workdir: Path,
    log_directory: Path,
    warm_start: WarmStart | None = None,
) -> Weights:
    """Train to `train.steps`, resuming from the latest checkpoint in `workdir` if there is one."""
    with closing(Checkpoints(workdir)) as checkpoints:
        first_step, last_step = checkpoints.latest_step, config.train.steps
        trainer = Trainer(sequences, class_count, config, first_step, warm_start)
        if first_step:
            log.info("Resuming at step %d of %d.", first_step, last_step)
        elif warm_start:
            log.info("Starting from the previous model, at step %d of %d.", trainer.start_step, last_step)
        if first_step == last_step:
            return trainer.export_weights(
                trainer.create_state(checkpoints.restore(trainer.checkpoint_shapes))
            )
        write_json(log_directory / PACK_SHAPE_FILE, trainer.sampler.shape)
        report_stage("compiling")
        run_steps = trainer.compile()
        state = trainer.create_state(checkpoints.restore(trainer.checkpoint_shapes) if first_step else None)
        schedule, step = _CheckpointSchedule(last_step), trainer.first_step
        completed_count, total_count = step - trainer.start_step, last_step - trainer.start_step
        with ProgressBar("training", total_count, completed_count, unit="step", mininterval=1) as bar:
            monitor, pending = _Monitor(trainer, TrainingLog(log_directory, completed_count), bar), []
            for batch in trainer.iterate_batches():
                state, terms = run_steps(state, batch, trainer.table)
                pending.append(terms)
                previous_step, step = step, step + trainer.steps_per_dispatch
                is_due = schedule.is_due(previous_step, step)
                # Terms are read one dispatch late, so that the host does not block the device.
                while len(pending) > (not is_due):
                    monitor.record_terms(pending.pop(0))
                if is_due:
                    start_time = time.monotonic()
                    checkpoints.save(step, trainer.export_state(state))
                    schedule.record_save(start_time)
    return trainer.export_weights(state)


class _CheckpointSchedule:
    """Saves at the last step, every four minutes, and every tenth of the run unless that costs over 3 %."""

    def __init__(self, last_step: int) -> None:
        self._last_step, self._saved_at, self._save_seconds = last_step, time.monotonic(), 0.0

    def is_due(self, previous_step: int, step: int) -> bool:
        def crosses_multiple(period: int) -> bool:
            return step // period > previous_step // period

        if step == self._last_step:
            return True
        elapsed = time.monotonic() - self._saved_at
        crosses_decile = crosses_multiple(max(self._last_step // 10, 1))
        is_overhead_acceptable = self._save_seconds <= _MAX_CHECKPOINT_OVERHEAD * elapsed
        is_due = (crosses_decile and is_overhead_acceptable) or elapsed > _MAX_CHECKPOINT_INTERVAL_SECONDS
        if jax.process_count() == 1:
            return is_due
        # Processes must save together, so they use the decision of process 0.
        should_synchronise = crosses_decile or crosses_multiple(_SYNCHRONISATION_STEPS)
        return should_synchronise and bool(multihost_utils.broadcast_one_to_all(np.array(is_due)))

    def record_save(self, start_time: float) -> None:
        self._saved_at = time.monotonic()
        self._save_seconds = self._saved_at - start_time


class _Monitor:
    """Checks each step's terms, and writes them to the log and the progress bar."""

    def __init__(self, trainer: Trainer, training_log: TrainingLog, bar: ProgressBar) -> None:
        self._trainer, self._training_log, self._bar = trainer, training_log, bar
        self._step, self._start_time, self._has_warned = trainer.first_step, time.monotonic(), False

    def record_terms(self, terms: Terms) -> None:
        for row in zip(*(column.tolist() for column in jax.device_get(terms).values()), strict=True):
            self._step += 1
            values = dict(zip(terms, row, strict=True))
            self._check_finite(values)
            self._training_log.append_step(self._step, values, time.monotonic() - self._start_time)
            if values.get("label_fallbacks") and not self._has_warned:
                log.warning(_FALLBACK_WARNING, self._step)
                self._has_warned = True
            self._bar.set_postfix(loss=f"{values['loss']:.3f}", refresh=False)
            self._bar.update()

    def _check_finite(self, values: dict[str, float]) -> None:
        if non_finite := [name for name, value in values.items() if not math.isfinite(value)]:
            video_names = {
                crop.sequence.video.name
                for pack_index in range(self._trainer.config.train.packs)
                for crop in self._trainer.sampler.sample_crops(self._step - 1, pack_index)
            }
            raise InputError(
                f"training diverged at step {self._step}: {', '.join(non_finite)} not finite, on the videos "
                f"{', '.join(sorted(video_names))}. The last valid checkpoint is kept. "
                "Try a lower train.learning_rate in a new work directory"
            )
