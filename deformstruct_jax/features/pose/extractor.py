"""The pose feature extractor."""

import itertools
import math
import re
from collections import Counter
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Self

import numpy as np
from jaxtyping import Float

from deformstruct_jax.core.diagnostics import format_count, format_names
from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.files import hash_file
from deformstruct_jax.core.options import DataOptions
from deformstruct_jax.core.types import Point
from deformstruct_jax.features.display import MAX_CHANNEL_COUNT, Display, SampleChunk, decimate_samples
from deformstruct_jax.features.extractors import (
    DEFAULT_KIND,
    SourceMetadata,
    get_registered_type,
    register_extractor,
)
from deformstruct_jax.features.framing import skip_rows
from deformstruct_jax.features.pose import files, geometry
from deformstruct_jax.features.pose.snippets import FeatureLayout, compute_pose_features
from deformstruct_jax.features.pose.tracks import PoseSummary, load_tracks, summarize_tracks
from deformstruct_jax.features.rates import choose_rate
from deformstruct_jax.features.settings import DataclassExtractor

MIN_DEFAULT_RATE = 10.0
_MAX_ORDERED_ANIMALS = 4
_GENERIC_NAME = re.compile(r"[\D]*\d+|")
"""Names such as track_0 or mouse2, which need not mean the same role in every recording."""
_FRAME_COUNT_TOLERANCE, _MIN_FRAME_COUNT_TOLERANCE = 0.02, 5
_DISPLAY_VALUE_COUNT = 2**18


@register_extractor
@dataclass(frozen=True)
class PoseExtractor(DataclassExtractor):
    """Computes posture, motion and interaction from tracked body parts."""

    kind: ClassVar[str] = "pose"
    suffixes: ClassVar[frozenset[str]] = files.POSE_SUFFIXES
    priority: ClassVar[int] = 10
    stem_suffix_pattern: ClassVar[re.Pattern[str]] = files.STEM_SUFFIX_PATTERN

    rate: float
    layout: FeatureLayout
    dimension_count: int = 2
    sample_rate: float | None = None
    """Frames per second of a file that has neither a frame rate nor a video beside it."""

    @classmethod
    def accepts_source(cls, path: Path, sample_rate: float | None = None) -> bool:
        return files.is_pose_file(path)

    @classmethod
    def get_recording_stem(cls, path: Path) -> str:
        return files.get_recording_stem(path)

    @classmethod
    def select_sources(cls, paths: Sequence[Path]) -> list[Path]:
        return files.select_pose_files(paths)

    @classmethod
    def probe_source(cls, path: Path, sample_rate: float | None = None) -> SourceMetadata:
        summary = summarize_tracks(path)
        if video := files.find_video(path):
            duration, fps = metadata = get_registered_type(DEFAULT_KIND).probe_source(video)
            expected_count = duration * (fps or 0)
            excess = summary.frame_count - expected_count
            tolerance = max(_FRAME_COUNT_TOLERANCE * expected_count, _MIN_FRAME_COUNT_TOLERANCE)
            is_mismatched = (abs(excess) if summary.is_dense else excess) > tolerance
            # The header's frame rate is nominal if the frame rate varies.
            if (
                is_mismatched
                and abs(summary.frame_count - (count := len(_read_video_times(video)))) > tolerance
            ):
                raise InputError(
                    f"{path} has {summary.frame_count:,} frames, but its video {video.name} has {count:,};"
                    " one is truncated, or they are different recordings"
                )
            return metadata
        if not (fps := summary.fps or sample_rate):
            raise InputError(
                f"{path} stores no frame rate; pass --sample-rate FPS, or put its video beside it"
            )
        return SourceMetadata(summary.frame_count / fps, fps)

    @classmethod
    def read_frame_times(cls, path: Path) -> Float[np.ndarray, " frame"] | None:
        video = files.find_video(path)
        return _read_video_times(video) if video else None

    @classmethod
    def read_display(
        cls, path: Path, start: float, end: float, bin_count: int, sample_rate: float | None = None
    ) -> Display:
        """Show the coordinates of each animal's centre, and the distance between each two animals."""
        tracks, times = load_tracks(path), cls._read_frame_edges(path, sample_rate)[:-1]
        names = _name_animals(tracks.summary)[: MAX_CHANNEL_COUNT // 8]
        index = tracks.index_instances()[: len(times), : len(names)]
        pairs = list(itertools.combinations(range(len(names)), 2))
        channels = [f"{name} {axis}".strip() for name in names for axis in "xy"]
        channels += [f"{names[first]} to {names[second]}" for first, second in pairs]

        def read_chunks() -> Iterator[SampleChunk]:
            step = max(_DISPLAY_VALUE_COUNT // (len(names) * len(tracks.summary.parts)), 1)
            for offset in range(int(np.searchsorted(times, start)), len(index), step):
                points = tracks.read_points(index[offset : offset + step])[:, :, : len(tracks.summary.parts)]
                centres = geometry.compute_finite_mean(points[..., :3], axis=2)
                distances = [np.linalg.norm(centres[:, a] - centres[:, b], axis=1) for a, b in pairs]
                values = np.column_stack([centres[..., :2].reshape(len(points), -1), *distances])
                yield times[offset : offset + len(points)], values

        return decimate_samples(read_chunks(), channels, start, end, bin_count)

    @classmethod
    def from_options(
        cls, options: DataOptions, sources: Mapping[Path, SourceMetadata], points: Sequence[Point]
    ) -> Self:
        """Take the most frequent skeleton, so that `check_source` names the files that deviate from it."""
        summaries = [summarize_tracks(path) for path in sorted(sources)]
        keys = [
            (frozenset(item.parts), frozenset(item.landmarks), item.dimension_count) for item in summaries
        ]
        reference = summaries[keys.index(Counter(keys).most_common(1)[0][0])]
        individuals = _name_animals(reference)
        if len(individuals) > _MAX_ORDERED_ANIMALS or not all(
            _has_animals(s, individuals) for s in summaries
        ):
            individuals = ()
        has_roles = all(set(item.track_names) >= set(individuals) for item in summaries) and not any(
            map(_GENERIC_NAME.fullmatch, individuals)
        )
        is_pooled = not individuals or (len(individuals) > 1 and not has_roles)
        frame_rates = [source.fps for source in sources.values() if source.fps]
        has_common_fps = math.isclose(min(frame_rates), max(frame_rates), rel_tol=1e-3)
        rate = options.rate or choose_rate(
            (source.duration for source in sources.values()),
            points,
            min_rate=MIN_DEFAULT_RATE,
            max_rate=min(frame_rates),
        )
        return cls(
            rate,
            FeatureLayout(reference.parts, reference.landmarks, individuals, is_pooled),
            reference.dimension_count,
            options.sample_rate or (frame_rates[0] if has_common_fps else None),
        )

    def check_source(self, path: Path) -> None:
        summary, layout = summarize_tracks(path), self.layout
        missing = [name for name in layout.parts if name not in summary.parts]
        if missing := missing + [name for name in layout.landmarks if name not in summary.landmarks]:
            raise InputError(
                f"{path} lacks the body parts {format_names(missing)} of the training recordings;"
                f" it has {format_names(summary.parts + summary.landmarks)}"
            )
        if summary.dimension_count != self.dimension_count:
            raise InputError(
                f"{path} has {summary.dimension_count}D coordinates,"
                f" but the training recordings have {self.dimension_count}D"
            )
        if layout.individuals and not _has_animals(summary, layout.individuals):
            raise InputError(
                f"{path} has {format_count(summary.animal_count, 'animal')},"
                f" but the training recordings have {len(layout.individuals)}"
            )

    def hash_source(self, path: Path) -> str:
        """Include the frame rate, which may come from another file."""
        fps = self.sample_rate
        with suppress(InputError):
            if video := files.find_video(path):
                fps = get_registered_type(DEFAULT_KIND).probe_source(video).fps
        return f"{hash_file(path)}@{fps or 0:.4g}"

    def get_group_widths(self) -> tuple[int, ...]:
        return self.layout.compute_group_widths()

    def extract_features(
        self, path: Path, start_index: int = 0
    ) -> Generator[Float[np.ndarray, "snippet feature"], None, float]:
        self.check_source(path)
        frame_edges = self._read_frame_edges(path, self.sample_rate)
        rows = compute_pose_features(load_tracks(path), self.layout, frame_edges * self.rate)
        yield from skip_rows(rows, start_index)
        return float(frame_edges[-1])

    @classmethod
    def _read_frame_edges(cls, path: Path, sample_rate: float | None) -> Float[np.ndarray, " frame+1"]:
        """Return the start of each frame and the end of the last, in seconds."""
        duration = cls.probe_source(path, sample_rate).duration
        if (times := cls.read_frame_times(path)) is not None:
            return np.append(times[times < duration], duration)
        return np.linspace(0, duration, summarize_tracks(path).frame_count + 1)


def _read_video_times(video: Path) -> Float[np.ndarray, " frame"]:
    return np.asarray(get_registered_type(DEFAULT_KIND).read_frame_times(video))


def _name_animals(summary: PoseSummary) -> tuple[str, ...]:
    """Return the names of the tracks if each is one animal, else numbers."""
    if len(summary.track_names) == summary.animal_count:
        return summary.track_names
    return tuple(f"animal {number}" for number in range(1, summary.animal_count + 1))


def _has_animals(summary: PoseSummary, individuals: Sequence[str]) -> bool:
    """Return whether the file shows as many animals, or lists them by name although some are absent."""
    is_listed = set(summary.track_names) >= set(individuals) and summary.animal_count < len(individuals)
    return is_listed or summary.animal_count == len(individuals)
