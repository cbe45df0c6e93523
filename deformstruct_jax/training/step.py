"""The compiled function that advances the training state."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh, PartitionSpec
from jaxtyping import Array, Float, Int

from deformstruct_jax.batching.packs import Pack
from deformstruct_jax.config import Config, TrainConfig
from deformstruct_jax.model.compilation import TRAINING_OPTIONS
from deformstruct_jax.model.detector import standardise_features, weight_channels
from deformstruct_jax.model.layout import AnyArray
from deformstruct_jax.model.prototypes import Prototypes
from deformstruct_jax.training.augmentation import augment_pack
from deformstruct_jax.training.objective import Objective, ObjectiveOutput
from deformstruct_jax.training.prototypes import FeatureBank, compute_prototypes, update_bank
from deformstruct_jax.training.state import FlatParams, ParamLayout, State

type Terms = dict[str, Float[Array, "..."]]
type FeatureTable = Float[Array, "snippet channel"] | None
"""The features of all training sequences, or None if each pack carries its own."""


class Batch(NamedTuple):
    """The inputs of one dispatch. The first axis of each leaf is the step."""

    packs: Pack
    learning_rate: Float[AnyArray, "*step"]
    """An input and not a constant, so that runs of any length share one compiled step."""


def compute_learning_rates(
    steps: Int[np.ndarray, " step"], config: TrainConfig, start_step: int = 0
) -> Float[np.ndarray, " step"]:
    """Evaluate the schedule that runs from `start_step` to `config.steps`.

    `step` is constant, then a tenth for the last 5 %. `cosine` is a half cosine with a 5 % warm-up.
    """
    progress = (steps - start_step + 0.5) / (config.steps - start_step)
    if config.schedule == "step":
        factors = np.where(progress < 0.95, 1.0, 0.1)
    else:
        factors = np.minimum(progress / 0.05, (1 + np.cos(np.pi * progress)) / 2)
    return (config.learning_rate * factors).astype("f4")


def make_optimiser(config: TrainConfig, learning_rate: Any = 0.0) -> optax.GradientTransformation:
    mask = FlatParams(matrices=True, vectors=False)
    # Checkpoints store the step count of a schedule.
    adam = optax.adamw(lambda _: learning_rate, weight_decay=config.weight_decay, mask=mask)
    return optax.chain(optax.clip_by_global_norm(config.clip), adam)


def create_initial_state(
    params: Any, bank: FeatureBank, channel_count: int, config: TrainConfig, step: int
) -> State:
    """Return a state on the host as checkpoints store it, with zeros for the feature statistics."""
    layout = ParamLayout.from_params(params)
    flat = layout.flatten_params(params)
    optimiser = jax.tree.map(
        lambda leaf: np.zeros(leaf.shape, leaf.dtype), jax.eval_shape(make_optimiser(config).init, flat)
    )
    statistics, key = np.zeros((2, channel_count), "f4"), np.array([0, config.seed], "u4")
    return layout.unflatten_state(State(np.array(step, "i4"), flat, flat, optimiser, bank, statistics, key))


def count_clusters(config: Config) -> int:
    """Return the k-means clusters per class. The bank keeps one even without Query Reformation."""
    return max(config.model.prototypes, 1)


@dataclass(frozen=True)
class TrainStep:
    objective: Objective
    param_layout: ParamLayout
    mesh: Mesh

    def compute_prototypes(self, bank: FeatureBank) -> Prototypes:
        return compute_prototypes(bank, self.objective.class_count * count_clusters(self.objective.config))

    @partial(jax.jit, static_argnums=0, donate_argnums=1, compiler_options=TRAINING_OPTIONS)
    def run_steps(self, state: State, batch: Batch, table: FeatureTable) -> tuple[State, Terms]:
        """Apply one update per step of `batch`. The mesh shards the second axis of its packs."""
        return jax.lax.scan(partial(self._update_state, table), state, batch)

    def _update_state(self, table: FeatureTable, state: State, batch: Batch) -> tuple[State, Terms]:
        config, packs, bank = self.objective.config, batch.packs, state.bank
        prototypes = self.compute_prototypes(bank) if bank else None
        keys = jax.random.split(jax.random.fold_in(state.key, state.step), len(packs.features))
        replicated, sharded = PartitionSpec(), PartitionSpec("packs")
        gradient, output = jax.shard_map(
            self._compute_gradient,
            mesh=self.mesh,
            in_specs=(replicated, replicated, replicated, replicated, sharded, sharded),
            out_specs=(replicated, sharded),
            check_vma=False,
        )(state.params, prototypes, state.statistics, table, packs, keys)

        transformation = make_optimiser(config.train, batch.learning_rate)
        updates, optimiser = transformation.update(gradient, state.optimiser, state.params)
        params = optax.apply_updates(state.params, updates)
        # The decay warms up, so that the average also suits runs of a few hundred steps.
        decay = jnp.minimum(config.train.ema, state.step / (state.step + 10.0))
        average = optax.incremental_update(params, state.average, 1 - decay)

        if bank and prototypes:
            indices = jnp.where(packs.points.row >= 0, packs.points.global_index, -1).ravel()
            point_features = output.point_features.reshape(len(indices), -1)
            bank = update_bank(bank, prototypes, count_clusters(config), indices, point_features)
        terms = jax.tree.map(jnp.mean, output.terms) | {
            "learning_rate": batch.learning_rate,
            "gradient_norm": optax.tree.norm(gradient),
        }
        return State(state.step + 1, params, average, optimiser, bank, state.statistics, state.key), terms

    def _compute_gradient(
        self,
        params: FlatParams,
        prototypes: Prototypes | None,
        statistics: Float[Array, "statistic channel"],
        table: FeatureTable,
        packs: Pack,
        keys: Array,
    ) -> tuple[FlatParams, ObjectiveOutput]:
        """Return the gradient averaged over all devices' packs, and the outputs for this device's `packs`."""

        def compute_loss(flat: FlatParams, pack: Pack, key: Array) -> Any:
            variables = {"params": self.param_layout.unflatten_params(flat)}
            return self.objective.apply(variables, pack, prototypes, rngs={"variants": key})

        def add_gradient(total: FlatParams, item: tuple[Pack, Array]) -> tuple[FlatParams, ObjectiveOutput]:
            pack, key = item
            features = pack.features if table is None else table[pack.features]
            pack = pack._replace(features=standardise_features(features, statistics))
            pack = augment_pack(pack, key, self.objective.config)
            pack = pack._replace(features=weight_channels(pack.features, statistics))
            gradient, output = jax.grad(compute_loss, has_aux=True)(params, pack, key)
            return optax.tree.add(total, gradient), output

        total, outputs = jax.lax.scan(add_gradient, optax.tree.zeros_like(params), (packs, keys))
        gradient = optax.tree.scale(1 / len(keys), total)
        return jax.lax.pmean(gradient, "packs") if self.mesh.size > 1 else gradient, outputs
