import chex
import jax
import numpy as np
import pytest

from deformstruct_jax.config import RECIPES, ModelConfig
from deformstruct_jax.model.decoder import refine_spans
from deformstruct_jax.model.initialisation import initialise_params
from deformstruct_jax.model.layout import Capacity, build_layout
from deformstruct_jax.model.prototypes import Prototypes
from deformstruct_jax.model.pyramid import Pyramid
from deformstruct_jax.model.queries import compute_prototype_weights, select_queries


def test_pyramid_matches_per_video_convolutions():
    config, lengths = ModelConfig(width=8, levels=3, dtype="float32"), [7, 12]
    layout = build_layout(lengths, Capacity(24, 3, 3), config)
    features = np.random.default_rng(0).normal(size=(24, 5)).astype("f4")
    variables = {"params": initialise_params(Pyramid(config), 0, features, layout)}
    tokens = jax.jit(Pyramid(config).apply)(variables, features, layout)
    kernels = [np.asarray(variables["params"][f"Dense_{level}"]["kernel"]) for level in range(3)]
    kernels = [
        kernels[0].reshape(5, 3, 8).swapaxes(0, 1),
        *(kernel.reshape(3, 8, 8) for kernel in kernels[1:]),
    ]
    for first, length in zip([0, 7], lengths, strict=True):
        x = features[first : first + length]
        for level, kernel in enumerate(kernels):
            padded = np.pad(x, ((1, 1), (0, 0)))
            x = np.array(
                [
                    np.einsum("kc,kcw->w", padded[t : t + 3], kernel)
                    for t in range(0, len(x), 2 if level else 1)
                ]
            )
            x = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)
            is_level = (layout.first == first) & (layout.stride == 2**level)
            np.testing.assert_allclose(np.asarray(tokens)[is_level], x, atol=1e-4)


def test_select_queries_returns_top_tokens_per_sector():
    config = ModelConfig(levels=2, sector=8)
    layout = build_layout([17, 2], Capacity(24, 3, 4), config)
    scores = np.random.default_rng(0).normal(size=len(layout.first)).astype("f4")
    selected_tokens = np.asarray(select_queries(scores, layout, 5)).reshape(4, 5)
    members = [
        (layout.first == 0) & (layout.centre < 9),
        (layout.first == 0) & (layout.centre > 9),
        layout.first == 17,
        np.zeros(len(scores), bool),
    ]
    for tokens, member in zip(selected_tokens, members, strict=True):
        best = sorted(np.flatnonzero(member), key=lambda token: -scores[token])[:5]
        assert tokens.tolist() == best + [-1] * (5 - len(best))


def test_attention_windows_stay_inside_their_video():
    layout = build_layout([40, 16], Capacity(64, 3, 8), ModelConfig(sector=8, attention_sectors=3))
    assert layout.window.tolist() == [
        *([0, 1, 2], [0, 1, 2], [1, 2, 3], [2, 3, 4], [2, 3, 4]),
        *([5, 6, -1], [5, 6, -1], [-1, -1, -1]),
    ]


def test_refine_spans_shifts_centre_and_scales_width():
    np.testing.assert_allclose(
        refine_spans(np.array([[2.0, 6.0]]), np.array([[0.5, np.log(2)]])), [[2, 10]], rtol=1e-6
    )


def test_queries_mix_only_used_prototypes():
    prototypes = Prototypes(np.array([[1.0, 0], [0, 1], [1, 0]]), np.array([True, True, False]))
    weights = compute_prototype_weights(np.array([[5.0, 0], [2, 2]]), prototypes)
    np.testing.assert_allclose(weights, [[1, 0, 0], [0.5, 0.5, 0]], atol=1e-4)


def test_initial_params_follow_seed_and_xavier_bound():
    config = RECIPES["default"].set({"model.levels": 1, "model.context_layers": 1}).model
    inputs = np.ones((8, 300), "f4"), build_layout([8], Capacity(8, 1, 1), config)
    first, repeated, other = (initialise_params(Pyramid(config), seed, *inputs) for seed in (1, 1, 2))
    chex.assert_trees_all_equal(first, repeated)
    kernel = first["Dense_0"]["kernel"]
    reference = jax.nn.initializers.xavier_uniform()(jax.random.key(0), kernel.shape)
    assert (kernel.std(), kernel.max()) == pytest.approx(
        (reference.std().item(), reference.max().item()), rel=0.02
    )
    assert (kernel != other["Dense_0"]["kernel"]).any() and (first["LayerNorm_0"]["scale"] == 1).all()
