"""Maps a DINOv2 checkpoint in Hugging Face's layout to the parameters of `dinov2.py`."""

import math
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import msgspec
import numpy as np
from jax.typing import DTypeLike

from deformstruct_jax.core.errors import InputError
from deformstruct_jax.video.backbones import CONFIG_FILE, WEIGHTS_FILE
from deformstruct_jax.video.dinov2 import Affine, Block, Dinov2
from deformstruct_jax.video.extra import import_optional_module


class BackboneConfig(msgspec.Struct):
    """The fields of config.json that determine the forward pass, with the defaults of `transformers`."""

    model_type: str
    num_hidden_layers: int = 12
    num_attention_heads: int = 12
    layer_norm_eps: float = 1e-6
    use_swiglu_ffn: bool = False
    hidden_act: str = "gelu"


def load_dinov2(folder: Path, dtype: DTypeLike = jnp.bfloat16) -> Dinov2:
    """Load the checkpoint in `folder`. `dtype` applies to the blocks' matrices; the rest is float32."""
    safetensors = import_optional_module("safetensors")
    try:
        config = msgspec.json.decode((folder / CONFIG_FILE).read_bytes(), type=BackboneConfig)
    except msgspec.DecodeError as error:
        raise InputError(f"{folder / CONFIG_FILE}: invalid model configuration ({error})") from error
    if (config.model_type, config.hidden_act) != ("dinov2", "gelu"):
        raise InputError(
            f"{folder / CONFIG_FILE}: the backbone must be a dinov2 model with gelu, "
            f"not {config.model_type} with {config.hidden_act}"
        )
    try:
        tensors = import_optional_module("safetensors.numpy").load_file(folder / WEIGHTS_FILE)
        # A fine-tuned classifier keeps its backbone under this prefix.
        tensors = {
            name.removeprefix("dinov2."): np.asarray(tensor, np.float32) for name, tensor in tensors.items()
        }
        return jax.device_put(_build_parameters(config, tensors, dtype))
    except safetensors.SafetensorError as error:
        raise InputError(f"{folder / WEIGHTS_FILE}: damaged weights ({error})") from error
    except KeyError as error:
        raise InputError(f"{folder / WEIGHTS_FILE}: missing tensor {error}") from error


def _build_parameters(config: BackboneConfig, tensors: dict[str, Any], dtype: DTypeLike) -> Dinov2:
    def read_affine(name: str, scale: np.ndarray | float = 1.0) -> Affine:
        weight = tensors[f"{name}.weight"].T * scale
        return Affine(weight.astype(dtype) if weight.ndim == 2 else weight, tensors[f"{name}.bias"] * scale)

    def read_block(name: str) -> Block:
        input_name, output_name = ("weights_in", "weights_out") if config.use_swiglu_ffn else ("fc1", "fc2")
        return Block(
            attention_norm=read_affine(f"{name}.norm1"),
            query=read_affine(f"{name}.attention.attention.query"),
            key=read_affine(f"{name}.attention.attention.key"),
            value=read_affine(f"{name}.attention.attention.value"),
            attention_out=read_affine(
                f"{name}.attention.output.dense", tensors[f"{name}.layer_scale1.lambda1"]
            ),
            mlp_norm=read_affine(f"{name}.norm2"),
            mlp_in=read_affine(f"{name}.mlp.{input_name}"),
            mlp_out=read_affine(f"{name}.mlp.{output_name}", tensors[f"{name}.layer_scale2.lambda1"]),
        )

    projection = "embeddings.patch_embeddings.projection"
    kernel = tensors[f"{projection}.weight"]  # [width, channel, y, x]
    positions = tensors["embeddings.position_embeddings"][0]
    side = math.isqrt(len(positions) - 1)
    return Dinov2(
        patch_embedding=Affine(
            kernel.transpose(2, 3, 1, 0).reshape(-1, len(kernel)), tensors[f"{projection}.bias"]
        ),
        class_token=tensors["embeddings.cls_token"][0, 0] + positions[0],
        positions=positions[1:].reshape(side, side, -1),
        blocks=tuple(read_block(f"encoder.layer.{index}") for index in range(config.num_hidden_layers)),
        norm=read_affine("layernorm"),
        patch_size=kernel.shape[-1],
        head_count=config.num_attention_heads,
        epsilon=config.layer_norm_eps,
        uses_swiglu=config.use_swiglu_ffn,
    )
