"""Counting the multiply-adds of a jaxpr. XLA's cost analysis ignores the trip counts of loops."""

import math

from jax.extend.core import Jaxpr, jaxprs_in_params


def count_multiply_adds(program: Jaxpr) -> int:
    """Count the multiply-adds in `program`. A conditional counts as its cheapest branch."""
    total = 0
    for equation in program.eqns:
        inner = [count_multiply_adds(part) for part in jaxprs_in_params(equation.params)]
        if equation.primitive.name == "dot_general":
            (contracted, _), _ = equation.params["dimension_numbers"]
            left, result = (
                getattr(value.aval, "shape", ()) for value in (equation.invars[0], equation.outvars[0])
            )
            total += math.prod(result) * math.prod(left[axis] for axis in contracted)
        elif equation.primitive.name == "cond":
            total += min(inner)
        else:
            total += sum(inner) * equation.params.get("length", 1)
    return total
