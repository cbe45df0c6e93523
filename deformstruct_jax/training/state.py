"""The training state, with parameters as a tree in checkpoints and as two flat vectors on the device."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import jax
import numpy as np
import optax
from jaxtyping import Float, Int

from deformstruct_jax.core.vectors import split_vector
from deformstruct_jax.model.classes import SUPPRESSED_BIAS, select_classes
from deformstruct_jax.model.layout import AnyArray
from deformstruct_jax.training.prototypes import FeatureBank


class State(NamedTuple):
    """Everything needed to resume. Random keys and the data order follow from the seed and `step`."""

    step: Int[AnyArray, ""]
    params: Any
    average: Any
    """The exponential moving average of `params`, which becomes the model."""
    optimiser: optax.OptState
    bank: FeatureBank | None
    """None on the device if the model has no decoder to use it."""
    statistics: Float[AnyArray, "statistic channel"]
    key: AnyArray


class FlatParams(NamedTuple):
    """All parameters in two vectors, so that the optimiser launches a few kernels and not one per leaf."""

    matrices: Any
    """The leaves with weight decay."""
    vectors: Any


@dataclass(frozen=True)
class ParamLayout:
    """Converts between a parameter tree and `FlatParams`."""

    tree: Any
    shapes: tuple[tuple[int, ...], ...]

    @classmethod
    def from_params(cls, params: Any) -> Self:
        leaves, tree = jax.tree.flatten(params)
        return cls(tree, tuple(leaf.shape for leaf in leaves))

    def flatten_params(self, params: Any) -> FlatParams:
        leaves = jax.tree.leaves(params)
        return FlatParams(
            np.concatenate([np.ravel(leaf) for leaf in leaves if leaf.ndim > 1]),
            np.concatenate([np.ravel(leaf) for leaf in leaves if leaf.ndim <= 1]),
        )

    def unflatten_params(self, flat: FlatParams) -> Any:
        matrices = iter(split_vector(flat.matrices, [shape for shape in self.shapes if len(shape) > 1]))
        vectors = iter(split_vector(flat.vectors, [shape for shape in self.shapes if len(shape) <= 1]))
        return self.tree.unflatten(next(matrices if len(shape) > 1 else vectors) for shape in self.shapes)

    def flatten_state(self, state: State) -> State:
        return map_param_trees(self.flatten_params, state)

    def unflatten_state(self, state: State) -> State:
        return jax.tree.map(
            lambda node: self.unflatten_params(node) if isinstance(node, FlatParams) else node,
            state,
            is_leaf=lambda node: isinstance(node, FlatParams),
        )


def map_param_trees(function: Callable[[Any], Any], tree: Any) -> Any:
    """Apply `function` to each parameter-shaped tree in a `State` or a part of one: its only dicts."""
    return jax.tree.map(
        lambda node: function(node) if isinstance(node, dict) else node,
        tree,
        is_leaf=lambda node: isinstance(node, dict),
    )


def resize_classes(state: State, class_count: int, new_count: int) -> State:
    """Keep the first `new_count` classes of `state`, or add classes that never affect the loss."""
    sources = np.where(np.arange(new_count) < class_count, np.arange(new_count), -1)
    return state._replace(
        params=select_classes(state.params, sources, bias_fill=SUPPRESSED_BIAS),
        average=select_classes(state.average, sources, bias_fill=SUPPRESSED_BIAS),
        optimiser=map_param_trees(lambda moments: select_classes(moments, sources), state.optimiser),
    )
