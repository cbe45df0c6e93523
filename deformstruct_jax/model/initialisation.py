"""Parameter initialisation on the host with NumPy, which avoids compiling `Module.init`."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax.errors import ScopeParamNotFoundError, ScopeParamShapeError
from jaxtyping import Array, Float

type Shape = tuple[int, ...]
type Initialiser = Callable[[np.random.Generator, Shape], Float[np.ndarray, "..."]]


@jax.tree_util.register_static
@dataclass(frozen=True)
class ParamSpec:
    initialiser: Initialiser
    shape: Shape


def sample_xavier(random: np.random.Generator, shape: Shape) -> Float[np.ndarray, "input output"]:
    return random.uniform(-1, 1, shape) * math.sqrt(6 / sum(shape))


def make_normal(deviation: float) -> Initialiser:
    return lambda random, shape: random.normal(0, deviation, shape)


def make_constant(value: float) -> Initialiser:
    return lambda random, shape: np.full(shape, value)


ZEROS, ONES = make_constant(0), make_constant(1)


def declare_param(module: nn.Module, name: str, initialiser: Initialiser, shape: Shape) -> Array:
    """Like `module.param`, but `module.init` stores a `ParamSpec` for `initialise_params` to sample."""
    if module.is_initializing():
        module.put_variable("params", name, ParamSpec(initialiser, shape))
        return jnp.zeros(shape)
    value: Array | None = module.get_variable("params", name)
    path = "/".join(module.path)
    if value is None:
        raise ScopeParamNotFoundError(name, path)
    if value.shape != shape:
        raise ScopeParamShapeError(name, path, value.shape, shape)
    return value


def initialise_params(module: nn.Module, seed: int, *inputs: Any) -> Any:
    """Return the parameters of `module` as float32 NumPy arrays. Only the shapes of `inputs` are used."""
    specs = jax.eval_shape(lambda *arrays: module.init(jax.random.key(0), *arrays)["params"], *inputs)
    random = np.random.default_rng(seed)
    return jax.tree.map(
        lambda spec: spec.initialiser(random, spec.shape).astype("f4"),
        specs,
        is_leaf=lambda node: isinstance(node, ParamSpec),
    )
