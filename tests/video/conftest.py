import json
from fractions import Fraction

import av
import numpy as np
import pytest
from safetensors.numpy import save_file

from deformstruct_jax.video import descriptors
from deformstruct_jax.video.extraction import Extractor


@pytest.fixture(scope="session")
def write_video():
    def write(
        path,
        images,
        times=None,
        fps=25,
        codec="h264",
        options=None,
        title="",
        display_matrix=None,
        audio_duration=0,
        codec_attributes=None,
    ):
        """Encode `images` (RGB arrays or grey levels) at `times` (seconds, rounded to milliseconds)."""
        images = [np.full((48, 64, 3), image, np.uint8) if np.isscalar(image) else image for image in images]
        times = np.arange(len(images)) / fps if times is None else times
        path.parent.mkdir(parents=True, exist_ok=True)
        with av.open(str(path), "w", options=options) as container:
            container.metadata["title"] = title
            stream = container.add_stream(codec, rate=fps, width=64, height=48)
            stream.set_display_matrix(display_matrix)
            for name, value in (codec_attributes or {}).items():
                setattr(stream.codec_context, name, value)
            audio_stream = container.add_stream("aac", rate=8000) if audio_duration else None
            for image, time in zip(images, times, strict=True):
                frame = av.VideoFrame.from_ndarray(image, format="rgb24").reformat(format="yuv420p")
                frame.pts, frame.time_base = round(time * 1000), Fraction(1, 1000)
                container.mux(stream.encode(frame))
            container.mux(stream.encode())
            if audio_stream:
                silence = np.zeros((1, 8000 * audio_duration), np.float32)
                samples = av.AudioFrame.from_ndarray(silence, format="fltp", layout="mono")
                samples.sample_rate, samples.pts = 8000, 0
                container.mux(audio_stream.encode(samples) + audio_stream.encode())
        return path

    return write


@pytest.fixture(scope="session")
def write_backbone():
    def write(directory, seed=0, uses_swiglu=False):
        """Write a one-layer DINOv2 of width 8 with random weights, in Hugging Face's layout."""
        layers = {f"attention.attention.{name}": (8, 8) for name in ("query", "key", "value")}
        layers |= {"attention.output.dense": (8, 8), "norm1": (8,), "norm2": (8,)}
        if uses_swiglu:
            layers |= {"mlp.weights_in": (48, 8), "mlp.weights_out": (8, 24)}
        else:
            layers |= {"mlp.fc1": (32, 8), "mlp.fc2": (8, 32)}
        layers = {f"encoder.layer.0.{name}": shape for name, shape in layers.items()}
        layers |= {"embeddings.patch_embeddings.projection": (8, 3, 14, 14), "layernorm": (8,)}
        shapes = {"embeddings.cls_token": (1, 1, 8), "embeddings.position_embeddings": (1, 26, 8)}
        shapes |= {f"encoder.layer.0.layer_scale{index}.lambda1": (8,) for index in (1, 2)}
        for name, shape in layers.items():
            shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
        rng = np.random.RandomState(
            seed
        )  # A frozen generator: test_dinov2.py stores outputs for these weights.
        tensors = {name: rng.normal(size=shape) / np.prod(shape[1:-1] or 1) for name, shape in shapes.items()}
        directory.mkdir(parents=True, exist_ok=True)
        save_file(
            {name: tensor.astype(np.float32) for name, tensor in tensors.items()},
            directory / "model.safetensors",
        )
        config = {"model_type": "dinov2", "hidden_size": 8, "image_size": 70, "use_swiglu_ffn": uses_swiglu}
        config |= {"num_hidden_layers": 1, "num_attention_heads": 2}
        (directory / "config.json").write_text(json.dumps(config))
        return directory

    return write


@pytest.fixture(scope="session")
def backbone(write_backbone, tmp_path_factory):
    return write_backbone(tmp_path_factory.mktemp("backbone"))


@pytest.fixture
def extractor(backbone):
    """Version 1, which encodes each snippet. test_motion.py covers version 2."""
    return Extractor(rate=5, backbone=str(backbone), size=28, version=1)


@pytest.fixture
def clip(write_video, tmp_path):
    """A two-second video: ten snippets in three batches with `extractor`."""
    return write_video(tmp_path / "clip.mp4", range(0, 250, 5))


@pytest.fixture
def batch_shapes(monkeypatch):
    """The shape of each image batch that is passed to the backbone."""
    shapes, compute_features = [], descriptors.compute_features

    def record_call(model, images, motion):
        shapes.append(images.shape)
        return compute_features(model, images, motion)

    monkeypatch.setattr(descriptors, "compute_features", record_call)
    return shapes
