"""The sampler, the devices and the compiled step of one run."""

import logging
import math
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from deformstruct_jax.batching.packs import Sampler
from deformstruct_jax.batching.sequences import TrainingSequence, compute_feature_statistics
from deformstruct_jax.batching.shapes import compute_pack_shape
from deformstruct_jax.config import Config
from deformstruct_jax.core.errors import InputError
from deformstruct_jax.inference.network import Weights
from deformstruct_jax.model.compilation import get_device_options
from deformstruct_jax.model.initialisation import initialise_params
from deformstruct_jax.model.prototypes import Prototypes
from deformstruct_jax.runtime import pause_garbage_collection, release_memory
from deformstruct_jax.training.objective import Objective
from deformstruct_jax.training.prototypes import create_bank
from deformstruct_jax.training.state import ParamLayout, State, resize_classes
from deformstruct_jax.training.step import (
    Batch,
    FeatureTable,
    TrainStep,
    compute_learning_rates,
    count_clusters,
    create_initial_state,
)
from deformstruct_jax.training.warm_start import WarmStart, has_reusable_step

log = logging.getLogger(__name__)

_MAX_STEPS_PER_DISPATCH = 16
_HOST_TABLE_BYTES = 2**26
"""The largest feature table on a device that reports no memory limit, such as a CPU."""
_DEVICE_TABLE_FRACTION = 0.25
_TABLE_BYTES_MULTIPLE, _CLASS_COUNT_MULTIPLE = 2**25, 16
"""Padding to these multiples keeps the compiled step the same when recordings or classes are added."""


class Trainer:
    """The schedule begins at `start_step`, and this process at `first_step`, which is later on resuming."""

    def __init__(
        self,
        sequences: Sequence[TrainingSequence],
        class_count: int,
        config: Config,
        first_step: int = 0,
        warm_start: WarmStart | None = None,
    ) -> None:
        self.start_step = warm_start.start_step if warm_start else 0
        self.sequences, self.config, self.first_step = sequences, config, max(first_step, self.start_step)
        shape = warm_start.shape if warm_start else compute_pack_shape(sequences, config)
        self.sampler = Sampler(sequences, shape, config)
        self.mesh = _create_mesh(config.train.packs)
        self._replicated = NamedSharding(self.mesh, PartitionSpec())
        device = self.mesh.local_devices[0]
        width, row_count = sequences[0].video.width, sum(sequence.length for sequence in sequences)
        self._table_shape = (_round_up(row_count, max(_TABLE_BYTES_MULTIPLE // (4 * width), 1)), width)
        memory_limit = (device.memory_stats() or {}).get("bytes_limit", 0)
        table_limit = _DEVICE_TABLE_FRACTION * memory_limit or _HOST_TABLE_BYTES
        self.has_table = 4 * math.prod(self._table_shape) <= table_limit
        # On a CPU, dispatch overhead is negligible, and a compiled loop would delay Ctrl-C.
        max_count = _MAX_STEPS_PER_DISPATCH if device.platform != "cpu" and self.has_table else 1
        common_divisor = math.gcd(config.train.steps, self.first_step)
        self.steps_per_dispatch = max(n for n in range(1, max_count + 1) if common_divisor % n == 0)

        # The seed enters through the state, so runs that differ only in it share one compiled step.
        objective = Objective(config.set({"train.seed": 0}), class_count, shape)
        labels = np.concatenate([sequence.labels for sequence in sequences])
        self._empty_bank = create_bank(labels, count_clusters(config), config.model.width)
        cluster_count = class_count * count_clusters(config)
        self._unused_prototypes = Prototypes(
            np.zeros((cluster_count, config.model.width), "f4"), np.zeros(cluster_count, bool)
        )
        pack = self.sampler.sample_pack(0, 0)
        params = initialise_params(objective, config.train.seed, pack, self._unused_prototypes)
        if warm_start:
            params = warm_start.blend_params(params)
        self._initial_state: Any = create_initial_state(
            params, self._empty_bank, self._table_shape[1], config.train, self.start_step
        )
        if channel_weights := sequences[0].channel_weights:
            statistics = np.vstack([self._initial_state.statistics, channel_weights.detector])
            self._initial_state = self._initial_state._replace(statistics=statistics)
        self.checkpoint_shapes: State = self._get_shapes(self._initial_state)

        self._class_count = self._padded_class_count = class_count
        if has_reusable_step(config):
            self._padded_class_count = _round_up(class_count + 1, _CLASS_COUNT_MULTIPLE) - 1
        padded = resize_classes(self._initial_state, class_count, self._padded_class_count)
        self.train_step = TrainStep(
            objective.clone(class_count=self._padded_class_count),
            ParamLayout.from_params(padded.params),
            self.mesh,
        )
        self._state_shapes = self._get_shapes(self._import_state(self._initial_state))

    def trace_step(self) -> jax.stages.Traced:
        table = jax.ShapeDtypeStruct(self._table_shape, "f4", sharding=self._replicated)
        arguments = self._state_shapes, self.load_batch(0), table if self.has_table else None
        return TrainStep.run_steps.trace(self.train_step, *arguments)

    def compile(self) -> jax.stages.Compiled:
        """Compile the step. Call this before `create_state`: compiling needs more memory than training."""
        with pause_garbage_collection():
            lowered = self.trace_step().lower()
        compiled = lowered.compile(get_device_options())
        del lowered
        release_memory()
        return compiled

    def create_state(self, checkpoint: State | None = None) -> State:
        """Return the state on the devices, from `checkpoint` or else for `start_step`. Call this once."""
        state, self._initial_state = self._initial_state, None
        if checkpoint is None:
            state.statistics[:2] = compute_feature_statistics(self.sequences)
        else:
            state = jax.device_get(checkpoint)
        return self._replicate_arrays(self._import_state(state))

    def export_state(self, state: State) -> State:
        """Return `state` on the host, with parameter trees, as checkpoints store it."""
        state = self.train_step.param_layout.unflatten_state(jax.device_get(state))
        state = resize_classes(state, self._padded_class_count, self._class_count)
        return state._replace(bank=state.bank or self._empty_bank)

    def export_weights(self, state: State) -> Weights:
        """Return the model's weights, on this process's first device."""
        exported, prototypes = self.export_state(state), self._unused_prototypes
        if state.bank:
            prototypes = jax.jit(self.train_step.compute_prototypes)(exported.bank)
        return jax.device_put(Weights(exported.average, prototypes, exported.statistics))

    @cached_property
    def table(self) -> FeatureTable:
        if not self.has_table:
            return None
        table, row = np.zeros(self._table_shape, "f4"), 0
        for sequence in self.sequences:
            table[row : (row := row + sequence.length)] = sequence.read_features()
        return self._replicate_arrays(table)

    def load_batch(self, first_step: int) -> Batch:
        """Return the inputs of one dispatch on their devices. Each host samples only its own packs."""
        is_local = [device in self.mesh.local_devices for device in self.mesh.devices]
        pack_indices = np.flatnonzero(np.repeat(is_local, self.config.train.packs // self.mesh.size)).tolist()
        steps = range(first_step, first_step + self.steps_per_dispatch)
        packs = [self.sampler.sample_pack(step, i, self.has_table) for step in steps for i in pack_indices]
        shape = (len(steps), len(pack_indices))
        stacked = jax.tree.map(lambda *leaves: np.array(leaves).reshape(shape + leaves[0].shape), *packs)
        learning_rates = compute_learning_rates(np.array(steps), self.config.train, self.start_step)
        if self.mesh.size == 1 and self.mesh.devices[0].platform == "cpu":
            # The compiled step reads NumPy arrays faster than they can be transferred one by one.
            return Batch(stacked, learning_rates)
        sharding = NamedSharding(self.mesh, PartitionSpec(None, "packs"))
        return Batch(
            jax.make_array_from_process_local_data(sharding, stacked),
            jax.make_array_from_process_local_data(self._replicated, learning_rates),
        )

    def iterate_batches(self) -> Iterator[Batch]:
        """Yield the batches from `first_step` on, prefetching one."""
        with ThreadPoolExecutor(1) as executor:
            prefetched = executor.submit(self.load_batch, self.first_step)
            for step in range(self.first_step, self.config.train.steps, self.steps_per_dispatch):
                batch = prefetched.result()
                prefetched = executor.submit(self.load_batch, step + self.steps_per_dispatch)
                yield batch

    def _import_state(self, state: State) -> State:
        """The inverse of `export_state`."""
        state = resize_classes(state, self._class_count, self._padded_class_count)
        bank = state.bank if self.config.model.decoder_layers else None
        return self.train_step.param_layout.flatten_state(state._replace(bank=bank))

    def _replicate_arrays(self, tree: Any) -> Any:
        # The step donates its state, so no two leaves may share a buffer.
        return jax.device_put(tree, self._replicated, may_alias=False)

    def _get_shapes(self, state: State) -> State:
        return jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=self._replicated), state
        )


def _round_up(value: int, multiple: int) -> int:
    return math.ceil(value / multiple) * multiple


def _create_mesh(pack_count: int) -> Mesh:
    devices = jax.devices()[: math.gcd(pack_count, jax.device_count())]
    if len(devices) < jax.device_count():
        hint = f"set train.packs to a multiple of {jax.device_count()} to train on every device"
        if jax.process_count() > 1:
            raise InputError(f"train.packs={pack_count}: {hint}")
        log.info("Using %d of %d devices; %s.", len(devices), jax.device_count(), hint)
    return Mesh(devices, ("packs",))
