"""A sparse OTT geometry with a fixed number of suppliers per consumer, for linear-time Sinkhorn."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int
from ott.geometry.geometry import Geometry

from deformstruct_jax.model.indexing import sum_rows


@jax.tree_util.register_pytree_node_class
class BandedGeometry(Geometry):
    """The cost from `suppliers[j, k]` to consumer j is `costs[j, k]`; all other pairs have infinite cost."""

    def __init__(
        self,
        costs: Float[Array, "row choice"],
        suppliers: Int[Array, "row choice"],
        supplier_count: int,
        epsilon: float,
    ) -> None:
        super().__init__(epsilon=epsilon)
        self.costs, self.suppliers, self.regularisation = costs, suppliers, epsilon
        self.supplier_count = supplier_count

    @property
    def shape(self) -> tuple[int, int]:
        return self.supplier_count, len(self.costs)

    @property
    def dtype(self) -> jnp.dtype:
        return self.costs.dtype

    def apply_lse_kernel(
        self, f: Array, g: Array, eps: float, vec: Array | None = None, axis: int = 0
    ) -> tuple[Array, Array]:
        """Return ε·log Σ exp((potential − cost)/ε), summed over suppliers (`axis` 0) or consumers (1)."""
        if axis == 0:
            return eps * jax.nn.logsumexp((f[self.suppliers] - self.costs) / eps, axis=1), jnp.ones(())
        exponents = (g[:, None] - self.costs) / eps
        maximum = jnp.full_like(f, -1e30).at[self.suppliers].max(exponents)
        exp_sum = sum_rows(
            jnp.exp(exponents - maximum[self.suppliers]).ravel(), self.suppliers.ravel(), len(f)
        )
        return eps * (jnp.log(exp_sum) + maximum), jnp.ones(())

    def tree_flatten(self) -> tuple[tuple[Array, Array], tuple[int, float]]:
        return (self.costs, self.suppliers), (self.supplier_count, self.regularisation)

    @classmethod
    def tree_unflatten(cls, aux_data: tuple[int, float], children: Any) -> "BandedGeometry":
        costs, suppliers = children
        return cls(costs, suppliers, *aux_data)
