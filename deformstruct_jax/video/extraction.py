"""The video feature extractor. JAX and PyAV are imported only when a video is read."""

import itertools
import math
from collections.abc import Generator, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import msgspec
import numpy as np
from jaxtyping import Float

from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.names import VIDEO_SUFFIXES
from deformstruct_jax.core.options import DataOptions
from deformstruct_jax.core.types import Point, Video
from deformstruct_jax.features.extraction import extract_recordings
from deformstruct_jax.features.extractors import FeatureExtractor, SourceMetadata, register_extractor
from deformstruct_jax.features.rates import choose_rate, estimate_action_duration
from deformstruct_jax.video import decoding
from deformstruct_jax.video.backbones import DEFAULT_BACKBONE, DEFAULT_SIZE, Checkpoint, find_checkpoint
from deformstruct_jax.video.blocks import Block, BlockReader, interpolate_appearance
from deformstruct_jax.video.flow import MOTION_WIDTH
from deformstruct_jax.video.snippets import SnippetReader

if TYPE_CHECKING:
    from deformstruct_jax.video.dinov2 import Dinov2

EXTRACTOR_VERSION = 2
"""Incremented when equal settings give other features. Stored models keep the version that they have."""
CPU_BATCH_SIZE = 4
ACCELERATOR_BATCH_SIZE = 64
MAX_RATE = 240
MAX_DEFAULT_RATES = 15, 30
"""The usual limit of the default rate, and the limit for actions that would span too few snippets."""
MIN_SNIPPETS_PER_ACTION = 4
MAX_SIZE = 1036


@register_extractor
@dataclass(frozen=True)
class Extractor(FeatureExtractor):
    """Computes appearance features with DINOv2, and motion features with optical flow."""

    kind: ClassVar[str] = "video"
    suffixes: ClassVar[frozenset[str]] = VIDEO_SUFFIXES

    rate: float
    """Snippets per second."""
    backbone: str = DEFAULT_BACKBONE
    """A DINOv2 model: a Hugging Face repository or a local directory."""
    size: int = DEFAULT_SIZE
    """Side of the backbone's square input, in pixels."""
    revision: str | None = field(default=None, compare=False)
    """The backbone's commit on Hugging Face."""
    digest: str | None = field(default=None, compare=False)
    """SHA-256 of the weights. If it is set, weights with another digest are rejected."""
    version: int = EXTRACTOR_VERSION
    """Version 1 encodes one frame per snippet in bfloat16, and has no optical flow."""

    def __post_init__(self) -> None:
        if not 0 < self.rate <= MAX_RATE:
            raise InputError(f"rate={self.rate} must be above 0 and at most {MAX_RATE} snippets a second")
        if not 0 < self.size <= MAX_SIZE:
            raise InputError(f"size={self.size} must be above 0 and at most {MAX_SIZE} pixels")

    @classmethod
    def probe_source(cls, path: Path, sample_rate: float | None = None) -> SourceMetadata:
        return SourceMetadata(*decoding.probe_video(path))

    @classmethod
    def read_frame_times(cls, path: Path) -> Float[np.ndarray, " frame"]:
        return decoding.read_frame_times(path)

    @classmethod
    def from_options(
        cls, options: DataOptions, sources: Mapping[Path, SourceMetadata], points: Sequence[Point]
    ) -> Self:
        rate = options.rate or _choose_default_rate(list(sources.values()), points)
        size = DEFAULT_SIZE if options.size is None else options.size
        return cls(rate, options.backbone or DEFAULT_BACKBONE, size)

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        if stored.get("version") not in range(1, EXTRACTOR_VERSION + 1):
            raise InputError(
                f"the features have extractor version {stored.get('version')}, but this release has "
                f"versions 1 to {EXTRACTOR_VERSION}; use the release that extracted them"
            )
        try:
            return msgspec.convert(stored, cls)
        except msgspec.ValidationError as error:
            raise InputError(f"the stored extractor is damaged ({error})") from error

    def to_dict(self) -> dict[str, Any]:
        """Return the settings as JSON values, with the backbone's revision and digest resolved."""
        return {"version": self.version, **asdict(self._pin_weights())}

    def get_cache_key(self) -> tuple[int, float, int, str | None]:
        """Return the values that determine the features. The location of the weights is not among them."""
        return self.version, float(self.rate), self.size, self._pin_weights().digest

    def apply_options(self, options: DataOptions) -> Self:
        """Return a copy that loads the same pretrained weights from `options.backbone`, if that is set."""
        return replace(self, backbone=options.backbone, revision=None) if options.backbone else self

    def get_group_widths(self) -> tuple[int, ...]:
        """Return the widths of appearance and motion. Version 1 has one group."""
        from deformstruct_jax.video.descriptors import get_feature_width

        return () if self.version == 1 else (get_feature_width(self.load_weights()), MOTION_WIDTH)

    def load_weights(self) -> "Dinov2":
        """Return the backbone, which is loaded and validated on the first call."""
        return self._model

    def extract_features(
        self, path: Path, start_index: int = 0
    ) -> Generator[Float[np.ndarray, "snippet feature"], None, float]:
        """Yield batches of features from snippet `start_index` on, and return the decoded duration."""
        if self.version == 1:
            snippets = SnippetReader(path, self.rate, self.size)
            batches = itertools.batched(itertools.islice(snippets, start_index, None), get_batch_size())
            yield from map(self._encode_batch, _prefetch_items(batches))
            return snippets.duration
        reader = BlockReader(path, self.rate, self.size)
        # Interpolation needs the keyframe of the preceding block.
        blocks = itertools.islice(reader, max(start_index // reader.snippets_per_block - 1, 0), None)
        for block_start, features in interpolate_appearance(self._encode_blocks(blocks)):
            if len(remaining := features[max(start_index - block_start, 0) :]):
                yield remaining
        return reader.duration

    def _encode_blocks(
        self, blocks: Iterator[Block]
    ) -> Iterator[tuple[Block, Float[np.ndarray, " feature"]]]:
        for batch in _prefetch_items(itertools.batched(blocks, get_batch_size())):
            inputs = [(block.image, block.speeds.astype(np.float32)) for block in batch]
            yield from zip(batch, self._encode_batch(inputs), strict=True)

    def _encode_batch(
        self, batch: Sequence[tuple[np.ndarray, np.ndarray]]
    ) -> Float[np.ndarray, "image feature"]:
        """Return the features of each pair of an image and its motion map."""
        from deformstruct_jax.video.descriptors import compute_features

        padded_batch = [
            *batch,
            *[batch[-1]] * (get_batch_size() - len(batch)),
        ]  # A fixed shape compiles once.
        images, motion = map(np.stack, zip(*padded_batch, strict=True))
        return np.asarray(compute_features(self.load_weights(), images, motion))[: len(batch)]

    def _find_checkpoint(self) -> Checkpoint:
        checkpoint = find_checkpoint(self.backbone, self.revision)
        if self.digest not in (None, checkpoint.digest):
            raise InputError(
                f"backbone={self.backbone!r}: its weights differ from those of the training features "
                f"(SHA-256 {checkpoint.digest}, expected {self.digest})"
            )
        return checkpoint

    def _pin_weights(self) -> Self:
        """Return a copy with `revision` and `digest` set, which may download the weights."""
        if self.digest:
            return self
        checkpoint = self._find_checkpoint()
        return replace(
            self, backbone=checkpoint.source, revision=checkpoint.revision, digest=checkpoint.digest
        )

    @cached_property
    def _model(self) -> "Dinov2":
        from deformstruct_jax.model.precision import choose_matmul_dtype
        from deformstruct_jax.video.weights import load_dinov2

        dtype = "bfloat16" if self.version == 1 else choose_matmul_dtype()
        model = load_dinov2(self._find_checkpoint().directory, dtype)
        if self.size % model.patch_size:
            raise InputError(f"size={self.size} must be a multiple of the patch size, {model.patch_size}")
        return model


def extract(
    videos: Mapping[str, Path], extractor: Extractor, cache: Path, overwrite: bool = False
) -> tuple[Video, ...]:
    """Return the features of `videos` in their order, extracting those that the directory `cache` lacks.

    `overwrite` allows replacing foreign files, edited features and the features of another video.
    """
    return extract_recordings(videos, extractor, cache, overwrite)


def _choose_default_rate(sources: Sequence[SourceMetadata], points: Sequence[Point]) -> float:
    action_rate = MIN_SNIPPETS_PER_ACTION / (estimate_action_duration(points) or math.inf)
    max_rate = np.clip(action_rate, *MAX_DEFAULT_RATES)
    return choose_rate((source.duration for source in sources), points, max_rate=float(max_rate))


def get_batch_size() -> int:
    """Return the number of images per forward pass on JAX's default backend."""
    import jax

    return CPU_BATCH_SIZE if jax.default_backend() == "cpu" else ACCELERATOR_BATCH_SIZE


def _prefetch_items[Item](items: Iterator[Item]) -> Iterator[Item]:
    """Yield `items`, producing the next one in a thread while the caller processes the current one."""
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(next, items, None)
        while (item := future.result()) is not None:
            future = executor.submit(next, items, None)
            yield item
