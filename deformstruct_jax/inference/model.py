"""A trained model: serialization and prediction."""

import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from pathlib import Path
from typing import Any

import jax
import numpy as np

from deformstruct_jax.config import Config, flatten_mapping
from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.files import read_versioned_json, replace_file_atomically, write_json
from deformstruct_jax.core.migrations import FORMAT_VERSION
from deformstruct_jax.core.options import DataOptions
from deformstruct_jax.core.types import Clock, Segment, Timelines, Video
from deformstruct_jax.features.pooling import pool_video
from deformstruct_jax.inference.decoding import convert_to_segments, rank_candidates, trim_to_evidence
from deformstruct_jax.inference.inputs import Input, open_inputs
from deformstruct_jax.inference.network import NetworkOutput, Weights, infer_videos
from deformstruct_jax.inference.selection import Selector
from deformstruct_jax.model.prototypes import Prototypes
from deformstruct_jax.workdir.paths import (
    COMMITTED_UPDATE_DIRECTORY,
    MODEL_DIRECTORY,
    MODEL_METADATA_NAME,
    MODEL_WEIGHTS_NAME,
)


@dataclass(frozen=True)
class ModelMetadata:
    """Config, classes, clock, threshold and feature extractor, serialized as model.json."""

    config: Config
    classes: tuple[str, ...]
    clock: Clock
    threshold: float
    extractor: dict[str, Any] | None = None
    class_groups: tuple[tuple[str, ...], ...] = ()
    """`TrainingSet.class_groups`. Empty for a model of format version 1."""
    class_orders: tuple[tuple[int, ...], ...] = ()
    """The class indices of each training sequence's actions, in order of time."""
    version: int = FORMAT_VERSION


@dataclass(frozen=True)
class Model:
    metadata: ModelMetadata
    weights: Weights

    def set(self, changes: Mapping[str, Any] | Iterable[str]) -> "Model":
        """Return a copy with `changes` to its settings, such as `{"inference.window": 8192}`."""
        return replace(self, metadata=replace(self.metadata, config=self.metadata.config.set(changes)))

    def predict(
        self,
        inputs: Input | Sequence[Input],
        *,
        threshold: float | None = None,
        clock: Clock | None = None,
        backbone: str | None = None,
        sample_rate: float | None = None,
        cache: str | Path | None = None,
        parts: bool = False,
    ) -> Timelines:
        """Return segments by descending score for feature files, videos, directories or `Video` objects.

        A [snippet, feature] array is read like an .npy file named `array`, or in a list `array_INDEX`.

        `threshold` defaults to the one chosen in training; 0 keeps the whole ranked list. `clock` gives
        the timing of feature files, if it differs from that of the training features. With `parts`, each
        segment is a `SegmentWithParts`. `cache` is a directory that keeps extracted features for later calls.
        """
        metadata = self.metadata
        if parts and not metadata.config.structure.enabled:
            raise InputError("parts need a model that was trained with structure.enabled=true")
        min_score = metadata.threshold if threshold is None else threshold
        options = DataOptions(backbone=backbone, sample_rate=sample_rate)
        with open_inputs(inputs, clock or metadata.clock, metadata.extractor, options, cache) as videos:
            timelines: Timelines = {video.name: [] for video in videos}
            for video, output in self.run_network(videos):
                segments = self.decode_segments(output, video)
                segments = [segment for segment in segments if segment.score >= min_score]
                if parts:
                    from deformstruct_jax.inference.parts import add_parts

                    params = self.weights.params["structure"]
                    segments = add_parts(segments, params, output, video.clock, metadata.config)
                timelines[video.name] = segments
        return timelines

    @cached_property
    def selector(self) -> Selector:
        metadata = self.metadata
        groups = {name: index for index, group in enumerate(metadata.class_groups) for name in group}
        group_indices = np.array([groups.get(name, 0) for name in metadata.classes])
        return Selector.from_orders(
            metadata.class_orders, group_indices, metadata.config.inference.order_weight
        )

    def decode_segments(self, output: NetworkOutput, video: Video) -> list[Segment]:
        """Return the full ranking. With `inference.selection`, only selected segments reach the threshold."""
        metadata = self.metadata
        candidates = rank_candidates(output, video, metadata.config.inference)
        if metadata.config.inference.selection and metadata.threshold > 0:
            candidates = self.selector.rescore_candidates(candidates, metadata.threshold)
            candidates = trim_to_evidence(
                candidates, metadata.threshold, output.probabilities, video.clock, self.selector.group_indices
            )
        return convert_to_segments(candidates, metadata.classes)

    def run_network(self, videos: Sequence[Video]) -> Iterator[tuple[Video, NetworkOutput]]:
        """Yield each video with the network's raw output. The video is pooled as in training."""
        videos = [pool_video(video, self.metadata.config.model.pooling) for video in videos]
        width = self.weights.statistics.shape[1]
        for video in videos:
            if video.width != width:
                raise InputError(
                    f"{video.files[0]}: has {video.width} features per snippet, but the model takes {width}"
                )
        yield from infer_videos(self.weights, videos, self.metadata.config, len(self.metadata.classes))

    def save(self, directory: Path) -> None:
        params, prototypes, statistics = jax.device_get(self.weights)
        arrays = {"params": params, "prototypes": prototypes._asdict(), "statistics": statistics}
        with replace_file_atomically(directory / MODEL_WEIGHTS_NAME) as temporary_path:
            np.savez(
                temporary_path, **{key.replace(".", "/"): value for key, value in flatten_mapping(arrays)}
            )
        write_json(directory / MODEL_METADATA_NAME, self.metadata)


def load_model(folder: str | Path) -> Model:
    """Load the model in `folder`, which is a work directory or a copy of its `model` directory."""
    directory = Path(folder)
    if (directory / COMMITTED_UPDATE_DIRECTORY).is_dir():
        directory /= COMMITTED_UPDATE_DIRECTORY
    if not (directory / MODEL_METADATA_NAME).is_file():
        directory /= MODEL_DIRECTORY
    if not (directory / MODEL_METADATA_NAME).is_file():
        raise InputError(f"{folder}: contains no trained model; pass the work directory of a finished run")
    metadata = read_versioned_json(directory / MODEL_METADATA_NAME, ModelMetadata)
    try:
        with np.load(directory / MODEL_WEIGHTS_NAME, allow_pickle=False) as archive:
            arrays = _nest_arrays(archive)
        weights = Weights(arrays["params"], Prototypes(**arrays["prototypes"]), arrays["statistics"])
        return Model(metadata, jax.device_put(weights))
    except (zipfile.BadZipFile, ValueError, TypeError, EOFError, KeyError) as error:
        raise InputError(f"{directory / MODEL_WEIGHTS_NAME}: is damaged ({error})") from None


def _nest_arrays(arrays: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """Split each key at slashes, as Flax's `unflatten_dict` does, without the time to import Flax."""
    tree: dict[str, Any] = {}
    for key, array in arrays.items():
        *parents, name = key.split("/")
        reduce(lambda node, parent: node.setdefault(parent, {}), parents, tree)[name] = array
    return tree
