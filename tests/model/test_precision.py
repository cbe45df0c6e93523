from types import SimpleNamespace

import jax
import numpy as np
import pytest

from deformstruct_jax.config import ModelConfig
from deformstruct_jax.model import layers, precision
from deformstruct_jax.model.initialisation import initialise_params
from deformstruct_jax.model.precision import multiply_matrices


@pytest.mark.parametrize("shapes", [[(7, 3), (3, 5)], [(7, 5), (5, 3)], [(2, 4, 7, 5), (2, 4, 5, 3)]])
def test_rounded_products_and_their_gradients_are_exact_on_small_integers(shapes):
    random = np.random.default_rng(0)
    a, b = (random.integers(-9, 9, shape).astype("f4") for shape in shapes)
    cotangent = random.integers(-9, 9, (a @ b).shape).astype("f4")
    product, pull_back = jax.vjp(jax.jit(lambda a, b: multiply_matrices(a + 1e-4 * a, b, "bfloat16")), a, b)
    a_cotangent, b_cotangent = pull_back(cotangent)
    assert product.dtype == "float32" and (product == a @ b).all() and (b_cotangent == a.mT @ cotangent).all()
    np.testing.assert_allclose(a_cotangent, 1.0001 * (cotangent @ b.mT), rtol=1e-6)


def test_blocked_feed_forward_matches_unblocked(monkeypatch):
    block = layers.FeedForward(ModelConfig(hidden=16, dtype="float32"))
    x = np.random.default_rng(0).normal(size=(23, 8)).astype("f4")
    params = {"params": initialise_params(block, 0, x)}

    def compute_gradients():
        return jax.jit(jax.value_and_grad(lambda *args: (block.apply(*args) ** 3).sum(), (0, 1)))(params, x)

    expected = compute_gradients()
    monkeypatch.setattr(layers, "_CACHE_VALUE_COUNT", 80)
    for a, b in zip(jax.tree.leaves(compute_gradients()), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(a, b, atol=1e-4)


@pytest.mark.parametrize(
    ("device", "cpu_flags", "expected"),
    [
        ({"platform": "cpu"}, "avx2 fma", "float32"),
        ({"platform": "cpu"}, "avx2 avx512f avx512_bf16", "bfloat16"),
        ({"platform": "gpu", "compute_capability": "7.5"}, "avx512_bf16", "float32"),
        ({"platform": "gpu", "compute_capability": "9.0"}, "avx2", "bfloat16"),
        ({"platform": "tpu"}, "avx2", "bfloat16"),
    ],
)
def test_matmul_dtype_follows_device(device, cpu_flags, expected, monkeypatch, tmp_path):
    (tmp_path / "cpuinfo").write_text(f"flags : {cpu_flags}\n")
    monkeypatch.setattr(precision, "_CPU_INFO_PATH", tmp_path / "cpuinfo")
    monkeypatch.setattr(jax, "local_devices", lambda: [SimpleNamespace(**device)])
    assert precision.choose_matmul_dtype.__wrapped__() == expected
