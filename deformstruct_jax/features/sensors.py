"""The sensor feature extractor, for tables and arrays of samples such as an accelerometer's."""

import logging
import math
import re
from collections import Counter
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median_low
from typing import ClassVar, Self

import numpy as np
from jaxtyping import Float

from deformstruct_jax.core.diagnostics import format_names
from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.options import DataOptions
from deformstruct_jax.core.types import Point
from deformstruct_jax.features import sensor_features
from deformstruct_jax.features.bursts import EXCERPT_LENGTH, compute_deviation_power, measure_burst_duration
from deformstruct_jax.features.cache import get_metadata_path
from deformstruct_jax.features.display import Display, decimate_samples
from deformstruct_jax.features.extractors import SourceMetadata, register_extractor
from deformstruct_jax.features.framing import SampleBlock, skip_rows
from deformstruct_jax.features.rates import choose_rate
from deformstruct_jax.features.sensor_files import SensorFile, is_array, open_sensor_file
from deformstruct_jax.features.settings import DataclassExtractor
from deformstruct_jax.features.table_layout import read_layout

logger = logging.getLogger(__name__)

_MAX_VALUE = 6e4
"""Within the range of float16."""
_MAX_VALUES_PER_SNIPPET = 2**22


@dataclass(frozen=True)
class Channel:
    """A column and its offset and scale, which keep any unit within the range and precision of float16."""

    name: str
    centre: float
    scale: float


@register_extractor
@dataclass(frozen=True)
class SensorExtractor(DataclassExtractor):
    """Computes the level, variation, spectrum and correlation of each channel."""

    kind: ClassVar[str] = "sensor"
    suffixes: ClassVar[frozenset[str]] = frozenset({".csv", ".tsv", ".txt", ".npy"})
    priority: ClassVar[int] = -10

    rate: float
    grid_rate: float
    """Samples per second to which every file is resampled: the median of the training files."""
    channels: tuple[Channel, ...]
    sample_rate: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        min_rate = self.grid_rate * len(self.channels) / _MAX_VALUES_PER_SNIPPET
        if not min_rate <= self.rate <= 1.05 * self.grid_rate:
            raise InputError(
                f"rate={self.rate:g} must be from {min_rate:.2g} to the sample rate, {self.grid_rate:g}"
            )

    @classmethod
    def accepts_source(cls, path: Path, sample_rate: float | None = None) -> bool:
        if is_array(path):
            return bool(sample_rate) and not get_metadata_path(path).exists()
        try:
            read_layout(path, sample_rate)
        except (InputError, OSError):
            return False
        return True

    @classmethod
    def probe_source(cls, path: Path, sample_rate: float | None = None) -> SourceMetadata:
        file = open_sensor_file(path, sample_rate)
        return SourceMetadata(file.duration, None)

    @classmethod
    def read_display(
        cls, path: Path, start: float, end: float, bin_count: int, sample_rate: float | None = None
    ) -> Display:
        file = open_sensor_file(path, sample_rate)
        return decimate_samples(file.read_chunks(), file.channels, start, end, bin_count)

    @classmethod
    def from_options(
        cls, options: DataOptions, sources: Mapping[Path, SourceMetadata], points: Sequence[Point]
    ) -> Self:
        files = {str(path): open_sensor_file(path, options.sample_rate) for path in sources}
        grid_rate = float(f"{median_low(file.sample_rate for file in files.values()):.3g}")
        extractor = cls(
            options.rate or grid_rate, grid_rate, _choose_channels([*files.values()]), options.sample_rate
        )
        channel_names = format_names((channel.name for channel in extractor.channels), 16)
        logger.info("sensor channels at %g samples a second: %s", grid_rate, channel_names)
        if options.rate:
            return extractor
        duration = measure_burst_duration(
            [point for point in points if point.video in files],
            lambda name, time: extractor._read_envelope(files[name], time),
        )
        durations = (file.duration for file in files.values())
        rate = choose_rate(durations, points, max_rate=grid_rate, action_duration=duration)
        return replace(extractor, rate=rate)

    def check_source(self, path: Path) -> None:
        self._find_columns(open_sensor_file(path, self.sample_rate))

    def get_group_widths(self) -> tuple[int, ...]:
        return sensor_features.get_group_widths(len(self.channels), self.grid_rate / self.rate)

    def extract_features(
        self, path: Path, start_index: int = 0
    ) -> Generator[Float[np.ndarray, "snippet feature"], None, float]:
        file = open_sensor_file(path, self.sample_rate)
        rows = sensor_features.compute_sensor_features(self._read_grid(file), self.grid_rate / self.rate)
        yield from skip_rows(rows, start_index)
        return file.duration

    def _find_columns(self, file: SensorFile) -> list[int]:
        """Return the index in `file` of each channel: by name, or by position if either side has no names."""
        names = [channel.name for channel in self.channels]
        indices = {_get_channel_key(name): index for index, name in enumerate(file.channels)}
        if _is_unnamed(file.channels) or _is_unnamed(names):
            if len(file.channels) != len(names):
                raise InputError(
                    f"{file.path} has {len(file.channels)} channels, but the training files have {len(names)}"
                )
            indices = {_get_channel_key(name): index for index, name in enumerate(names)}
        indices = {name: index for name, index in indices.items() if not math.isnan(file.centres[index])}
        if missing := [name for name in names if _get_channel_key(name) not in indices]:
            raise InputError(
                f"{file.path} has no values for {format_names(missing)}, which the training files have;"
                f" its numeric columns are {format_names(file.channels)}"
            )
        return [indices[_get_channel_key(name)] for name in names]

    def _read_grid(self, file: SensorFile) -> Iterator[SampleBlock]:
        columns = self._find_columns(file)
        centres, scales = np.array([(channel.centre, channel.scale) for channel in self.channels]).T
        chunks = (
            (times, ((values[:, columns] - centres) / scales).clip(-_MAX_VALUE, _MAX_VALUE))
            for times, values in file.read_chunks()
        )
        return sensor_features.resample_chunks(chunks, file.sample_rate, self.grid_rate, file.duration)

    def _read_envelope(
        self, file: SensorFile, time: float
    ) -> tuple[Float[np.ndarray, " time"], float, float]:
        """Implement `EnvelopeReader`, at no more than 400 values a second. `check_source` reports errors."""
        stride = math.ceil(self.grid_rate / 400)
        start = max(int(time * self.grid_rate) - 256 * stride, 0)
        blocks, length = [np.zeros((0, len(self.channels)))], 0
        try:
            for block in skip_rows(self._read_grid(file), start):
                blocks.append(block[-length % stride :: stride, :-1])
                if (length := length + len(block)) >= EXCERPT_LENGTH * stride:
                    break
        except InputError:
            pass
        envelope = compute_deviation_power(np.concatenate(blocks)[:EXCERPT_LENGTH])
        return envelope, start / self.grid_rate, self.grid_rate / stride


def _get_channel_key(name: str) -> str:
    """Return a key that is equal for `Acc X` and `acc_x`."""
    return re.sub(r"[ _]", "", name.casefold())


def _is_unnamed(names: Sequence[str]) -> bool:
    return all(name == str(number) for number, name in enumerate(names, 1))


def _choose_channels(files: Sequence[SensorFile]) -> tuple[Channel, ...]:
    """Return the channels that have values in at least half of `files`, or else those of the first.

    The statistics are rounded coarsely, so that similar sets of files give the same extractor.
    """
    entries = [
        {
            _get_channel_key(name): (name, centre, deviation)
            for name, centre, deviation in zip(file.channels, file.centres, file.deviations, strict=True)
            if not math.isnan(centre)
        }
        for file in files
    ]
    counts = Counter(key for entry in entries for key in entry)
    channels = []
    for key in [key for key, count in counts.items() if 2 * count >= len(files)] or entries[0]:
        names, centres, deviations = zip(*(entry[key] for entry in entries if key in entry), strict=True)
        deviation = np.median(deviations) or max(deviations) or np.std(centres) or 1.0
        scale = 1000.0 ** round(math.log(min(deviation, 1e300), 1000))
        centre_step = 10.0 ** round(math.log10(min(64 * deviation, 1e300)))
        channels.append(Channel(names[0], round(np.median(centres) / centre_step) * centre_step, scale))
    return tuple(channels)
