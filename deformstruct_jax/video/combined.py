"""Extractors that append a video's pose tracks, its sound track, or both, to its own features."""

import itertools
from collections.abc import Generator, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Self

import msgspec
import numpy as np
from jaxtyping import Float

from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.files import hash_file
from deformstruct_jax.core.options import DataOptions
from deformstruct_jax.core.types import Point
from deformstruct_jax.features import spectrum
from deformstruct_jax.features.extractors import FeatureExtractor, SourceMetadata, register_extractor
from deformstruct_jax.features.framing import rebatch_rows
from deformstruct_jax.features.pose import PoseExtractor
from deformstruct_jax.features.pose.files import find_pose_file, list_pose_files
from deformstruct_jax.video.extraction import Extractor
from deformstruct_jax.video.sound import probe_sound, read_sound

_SOUND_BLOCK_LENGTH = 2**16


@dataclass(frozen=True)
class _StoredParts:
    video: dict[str, Any]
    pose: dict[str, Any] | None
    max_frequency: float | None


@dataclass(frozen=True)
class CombinedExtractor(FeatureExtractor):
    """Its source file is the video. Each part keeps its own feature groups."""

    suffixes: ClassVar[frozenset[str]] = Extractor.suffixes
    priority: ClassVar[int] = Extractor.priority - 1
    has_pose: ClassVar[bool] = False
    has_sound: ClassVar[bool] = False

    rate: float
    video: Extractor
    pose: PoseExtractor | None
    max_frequency: float | None
    """The upper edge of the sound's spectrum in Hz."""

    @classmethod
    def probe_source(cls, path: Path, sample_rate: float | None = None) -> SourceMetadata:
        metadata = Extractor.probe_source(path)
        if cls.has_pose:
            PoseExtractor.probe_source(_get_pose_file(path))
        if cls.has_sound:
            probe_sound(path)
        return metadata

    @classmethod
    def read_frame_times(cls, path: Path) -> Float[np.ndarray, " frame"]:
        return Extractor.read_frame_times(path)

    @classmethod
    def list_companions(cls, path: Path) -> list[Path]:
        return list_pose_files(path) if cls.has_pose else []

    @classmethod
    def from_options(
        cls, options: DataOptions, sources: Mapping[Path, SourceMetadata], points: Sequence[Point]
    ) -> Self:
        """Unless `options.rate` is set, take the higher of the rates that video and pose choose."""
        video, pose = Extractor.from_options(options, sources, points), None
        if cls.has_pose:
            pose_sources = {_get_pose_file(path): metadata for path, metadata in sources.items()}
            pose = PoseExtractor.from_options(options, pose_sources, points)
            pose = replace(pose, rate=max(pose.rate, video.rate), sample_rate=None)
            video = Extractor.from_options(replace(options, rate=pose.rate), sources, points)
        return cls(video.rate, video, pose, min(map(probe_sound, sources)) / 2 if cls.has_sound else None)

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        if stored.get("kind") != cls.kind:
            raise InputError(
                f"the features have extractor kind={stored.get('kind')!r}; expected {cls.kind!r}"
            )
        try:
            parts = msgspec.convert(stored, _StoredParts)
        except msgspec.ValidationError as error:
            raise InputError(f"the stored extractor is damaged ({error})") from error
        video = Extractor.from_dict(parts.video)
        pose = PoseExtractor.from_dict(parts.pose or {}) if cls.has_pose else None
        return cls(video.rate, video, pose, parts.max_frequency)

    def to_dict(self) -> dict[str, Any]:
        return {
            "kind": self.kind,
            "rate": self.rate,
            "video": self.video.to_dict(),
            "pose": self.pose.to_dict() if self.pose else None,
            "max_frequency": self.max_frequency,
        }

    def get_cache_key(self) -> Hashable:
        return self.video.get_cache_key(), self.pose and self.pose.get_cache_key(), self.max_frequency

    def apply_options(self, options: DataOptions) -> Self:
        return replace(self, video=self.video.apply_options(options))

    def check_source(self, path: Path) -> None:
        if self.pose:
            self.pose.check_source(_get_pose_file(path))

    def hash_source(self, path: Path) -> str:
        return "+".join(map(hash_file, [path, *self.list_companions(path)]))

    def get_group_widths(self) -> tuple[int, ...]:
        pose_widths = self.pose.get_group_widths() if self.pose else ()
        return *self.video.get_group_widths(), *pose_widths, *(spectrum.GROUP_WIDTHS * self.has_sound)

    def load_weights(self) -> object:
        return self.video.load_weights()

    def extract_features(
        self, path: Path, start_index: int = 0
    ) -> Generator[Float[np.ndarray, "snippet feature"], None, float]:
        """Yield as many snippets as the video decodes to."""
        streams: list[Iterator[np.ndarray]] = []
        if self.pose:
            streams.append(self.pose.extract_features(_get_pose_file(path)))
        if self.max_frequency:
            blocks = rebatch_rows(
                read_sound(path, Extractor.probe_source(path).duration), _SOUND_BLOCK_LENGTH
            )
            streams.append(
                spectrum.compute_spectrum_features(blocks, probe_sound(path), self.rate, self.max_frequency)
            )
        row_streams = [itertools.islice(_repeat_last_row(stream), start_index, None) for stream in streams]
        with closing(self.video.extract_features(path, start_index)) as batches:
            while True:
                try:
                    batch = next(batches)
                except StopIteration as stop:
                    return stop.value
                others = [np.stack([*itertools.islice(rows, len(batch))]) for rows in row_streams]
                yield np.hstack([batch, *others])


@register_extractor
class VideoPoseExtractor(CombinedExtractor):
    kind = "video+pose"
    has_pose = True


@register_extractor
class VideoAudioExtractor(CombinedExtractor):
    kind = "video+audio"
    has_sound = True


@register_extractor
class VideoPoseAudioExtractor(CombinedExtractor):
    kind = "video+pose+audio"
    has_pose = has_sound = True


def _get_pose_file(video: Path) -> Path:
    if pose_file := find_pose_file(video):
        return pose_file
    raise InputError(
        f"{video} has no pose file of the same name beside it; add one, or train with --source video"
    )


def _repeat_last_row(batches: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """Yield each row, and then the last one without end, since a video may decode past its declared end."""
    for batch in batches:
        yield from batch
    yield from itertools.repeat(batch[-1])
