"""Query Reformation's k-means, which tracks the encoder with one Lloyd iteration per training step."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from deformstruct_jax.model.indexing import sum_rows
from deformstruct_jax.model.layout import AnyArray
from deformstruct_jax.model.prototypes import Prototypes


class FeatureBank(NamedTuple):
    """The latest encoder feature of every training point. Class c has clusters c·q to c·q + q − 1."""

    features: Float[AnyArray, "point width"]
    seen: Bool[AnyArray, " point"]
    cluster: Int[AnyArray, " point"]


def create_bank(labels: Int[np.ndarray, " point"], clusters_per_class: int, width: int) -> FeatureBank:
    """Return an empty bank, with each class's points assigned to its clusters round-robin."""
    order = np.argsort(labels, kind="stable")
    rank = np.empty_like(labels)
    rank[order] = np.arange(len(labels)) - np.searchsorted(labels[order], labels[order])
    cluster = labels * clusters_per_class + rank % clusters_per_class
    return FeatureBank(
        np.zeros((len(labels), width), "f4"), np.zeros(len(labels), bool), cluster.astype("i4")
    )


def compute_prototypes(bank: FeatureBank, cluster_count: int) -> Prototypes:
    sizes = jnp.zeros(cluster_count).at[bank.cluster].add(bank.seen)
    totals = sum_rows(bank.features, bank.cluster, cluster_count)
    return Prototypes(totals / jnp.maximum(sizes, 1)[:, None], sizes > 0)


def update_bank(
    bank: FeatureBank,
    prototypes: Prototypes,
    clusters_per_class: int,
    indices: Int[Array, " sample"],
    features: Float[Array, "sample width"],
) -> FeatureBank:
    """Assign each stored point to its class's nearest centre, then store `features` at `indices`.

    An index of −1 is ignored, and a repeated index stores the mean of its features.
    """
    first_cluster = bank.cluster // clusters_per_class * clusters_per_class
    candidates = first_cluster[:, None] + jnp.arange(clusters_per_class)
    distances = jnp.sum((prototypes.centres[candidates] - bank.features[:, None]) ** 2, axis=-1)
    nearest = first_cluster + jnp.where(prototypes.used[candidates], distances, jnp.inf).argmin(axis=1)
    indices = jnp.where(indices >= 0, indices, len(bank.seen))
    counts = jnp.zeros((len(bank.seen), 1)).at[indices].add(1, mode="drop")
    means = sum_rows(features, indices, len(bank.seen)) / jnp.maximum(counts, 1)
    return FeatureBank(
        jnp.where(counts > 0, means, bank.features),
        bank.seen | (counts[:, 0] > 0),
        jnp.where(bank.seen, nearest, bank.cluster),
    )
