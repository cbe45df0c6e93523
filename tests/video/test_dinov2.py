import json

import jax
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from deformstruct_jax.core.errors import InputError
from deformstruct_jax.video.descriptors import compute_cell_means, compute_features
from deformstruct_jax.video.dinov2 import compute_bicubic_matrix, encode_images
from deformstruct_jax.video.weights import load_dinov2

# From Dinov2Model of transformers 5.27.1: class token of image 0, and patch (1, 0) of image 1.
GELU_TOKENS = (
    [-0.94962, -0.51768, -2.11902, 0.25065, 1.06761, -2.20276, -0.66684, 0.48826],
    [-1.01174, -0.48375, -1.97421, 0.31651, 1.17527, -1.82891, -0.76767, 0.46953],
)
SWIGLU_TOKENS = (
    [-0.86172, -0.02554, -1.2183, -0.18381, -0.2056, 0.04998, 0.33311, 0.3206],
    [-1.88021, -0.05316, -1.38655, -0.18025, -1.59707, 0.04899, 0.39307, 0.03617],
)


@pytest.mark.parametrize(("uses_swiglu", "expected"), [(False, GELU_TOKENS), (True, SWIGLU_TOKENS)])
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 2e-5), ("bfloat16", 5e-2)])
def test_forward_pass_matches_transformers(write_backbone, tmp_path, uses_swiglu, expected, dtype, tolerance):
    images = np.random.RandomState(1).randint(0, 256, (2, 28, 42, 3)).astype(np.uint8)
    class_tokens, patch_tokens = jax.jit(encode_images)(
        load_dinov2(write_backbone(tmp_path, uses_swiglu=uses_swiglu), dtype), images
    )
    np.testing.assert_allclose(class_tokens[0], expected[0], atol=tolerance)
    np.testing.assert_allclose(patch_tokens[1, 1, 0], expected[1], atol=tolerance)


def test_float32_products_request_highest_precision(backbone):
    images, motion = np.zeros((1, 28, 28, 3), np.uint8), np.zeros((1, 96, 96), np.float32)
    lines = compute_features.lower(load_dinov2(backbone), images, motion).as_text().splitlines()
    products = [line for line in lines if "dot_general" in line]
    assert {("bf16" in line, "HIGHEST" in line) for line in products} == {(True, False), (False, True)}


def test_bicubic_resampling_matches_pytorch():
    np.testing.assert_allclose(
        compute_bicubic_matrix(5, 3) @ [0, 1, 4, 9, 16], [0.148149, 4, 14.074071], atol=1e-5
    )
    np.testing.assert_array_equal(compute_bicubic_matrix(5, 5), np.eye(5))


def test_cell_means_weight_split_pixels_by_area():
    corner_and_centre = np.array([[[9.0, 0, 0], [0, 9, 0], [0, 0, 0]]])
    np.testing.assert_allclose(compute_cell_means(corner_and_centre, 2), [[[5, 1], [1, 1]]], rtol=1e-3)


def test_patch_tokens_are_pooled_by_motion_and_uniformly_without_it(backbone):
    model = load_dinov2(backbone)
    images = np.random.default_rng(0).integers(0, 256, (4, 28, 28, 3), np.uint8)
    motion = np.zeros((4, 96, 96), np.float32)
    motion[0, :48, 48:] = 1
    features = np.asarray(compute_features(model, images, motion))
    class_tokens, patch_tokens = map(np.asarray, jax.jit(encode_images)(model, images))
    np.testing.assert_allclose(features[:, :8], class_tokens, atol=1e-3)
    np.testing.assert_allclose(features[0, 8:16], patch_tokens[0, 0, 1], atol=1e-3)
    np.testing.assert_allclose(features[1, 8:16], patch_tokens[1].mean((0, 1)), atol=1e-3)
    np.testing.assert_array_equal(np.flatnonzero(features[0, 16:] > -1), [2, 3, 6, 7])


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("config.json", "{", "config.json: invalid model configuration"),
        ("config.json", json.dumps({"model_type": "vit"}), "must be a dinov2 model with gelu, not vit"),
        ("config.json", json.dumps({"model_type": "dinov2"}), "missing tensor 'encoder.layer.1"),
        ("model.safetensors", "version https://git-lfs", "model.safetensors: damaged weights"),
    ],
)
def test_load_error_names_invalid_checkpoint_file(write_backbone, tmp_path, file, content, message):
    (write_backbone(tmp_path) / file).write_text(content)
    with pytest.raises(InputError, match=message):
        load_dinov2(tmp_path)


def test_load_accepts_bfloat16_classifier_checkpoint(write_backbone, tmp_path):
    weights = write_backbone(tmp_path) / "model.safetensors"
    tensors = load_file(weights)
    save_file(
        {f"dinov2.{name}": tensor.astype(jax.numpy.bfloat16) for name, tensor in tensors.items()}, weights
    )
    np.testing.assert_allclose(load_dinov2(tmp_path).norm.bias, tensors["layernorm.bias"], rtol=2**-8)
