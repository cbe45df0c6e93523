"""Matrix products in float32, or with bfloat16 operands. Sums, activations and times are always float32."""

import re
from functools import cache
from pathlib import Path

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from deformstruct_jax.config import Precision

Left = Float[Array, "*batch row inner"]
Right = Float[Array, "*batch inner column"]
Product = Float[Array, "*batch row column"]

_CPU_INFO_PATH = Path("/proc/cpuinfo")


def read_cpu_flags() -> list[str]:
    """Return the CPU's instruction sets on Linux, and an empty list elsewhere."""
    text = _CPU_INFO_PATH.read_text() if _CPU_INFO_PATH.exists() else ""
    match = re.search(r"^(?:flags|Features)\s*:(.*)", text, re.MULTILINE)
    return match[1].split() if match else []


@cache
def choose_matmul_dtype() -> Precision:
    """Return bfloat16 if the default device has instructions for it. Emulation is slower than float32."""
    device = jax.local_devices()[0]
    if device.platform == "cpu":
        is_native = "avx512_bf16" in read_cpu_flags()
    else:
        # NVIDIA GPUs before Ampere have compute capabilities 5.x to 7.x.
        is_native = not str(getattr(device, "compute_capability", "")).startswith(("5.", "6.", "7."))
    return "bfloat16" if is_native else "float32"


def multiply_matrices(a: Left, b: Right, dtype: str = "float32") -> Product:
    """Return a·b with operands of `dtype`. Plain `@` would round float32 operands on a GPU or TPU."""
    if (choose_matmul_dtype() if dtype == "auto" else dtype) == "bfloat16":
        return _multiply_rounded(a, b)
    return jnp.matmul(a, b, precision=jax.lax.Precision.HIGHEST)


def _multiply_bfloat16(a: Left, b: Right) -> Product:
    return jnp.matmul(a.astype(jnp.bfloat16), b.astype(jnp.bfloat16), preferred_element_type=jnp.float32)


def _multiply_transposed(a: Float[Array, "*batch inner row"], b: Right) -> Product:
    """Return aᵀ·b."""
    if jax.default_backend() != "cpu":
        return _multiply_bfloat16(a.mT, b)
    # XLA's fast CPU kernels reject a transposed left operand. A padding row forces it to be materialised.
    padding = jnp.zeros((*a.shape[:-2], 1, a.shape[-2]), a.dtype)
    return _multiply_bfloat16(jnp.concatenate([a.mT, padding], axis=-2), b)[..., :-1, :]


def _compute_cotangents(operands: tuple[Left, Right], cotangent: Product) -> tuple[Left, Right]:
    a, b = operands
    a_cotangent = jnp.einsum(
        "...rc,...ic->...ri",
        cotangent.astype(jnp.bfloat16),
        b.astype(jnp.bfloat16),
        preferred_element_type=jnp.float32,
    )
    if a.shape[-1] <= b.shape[-1]:
        return a_cotangent, _multiply_transposed(a, cotangent)
    return a_cotangent, _multiply_transposed(cotangent, a).mT


_multiply_rounded = jax.custom_vjp(_multiply_bfloat16)
_multiply_rounded.defvjp(
    lambda a, b: (_multiply_bfloat16(a, b), (a.astype(jnp.bfloat16), b)), _compute_cotangents
)
