"""Splitting one flat vector into arrays, on the host or in compiled code."""

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from jaxtyping import Shaped


def split_vector(vector: Shaped[Any, " value"], shapes: Sequence[tuple[int, ...]]) -> list[Any]:
    """Split a NumPy or JAX `vector` into consecutive arrays of the given `shapes`."""
    offsets = list(accumulate(map(math.prod, shapes[:-1])))
    pieces = vector.__array_namespace__().split(vector, offsets)
    return [piece.reshape(shape) for piece, shape in zip(pieces, shapes, strict=True)]
