"""The prototypes of Query Reformation, which are stored with a model's weights."""

from typing import NamedTuple

from jaxtyping import Array, Bool, Float


class Prototypes(NamedTuple):
    """Cluster centres of the points' encoder features. A class with few points leaves some unused."""

    centres: Float[Array, "prototype width"]
    used: Bool[Array, " prototype"]
