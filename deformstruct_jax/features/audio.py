"""The audio feature extractor, for the formats that libsndfile reads."""

import logging
import math
import re
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np
from jaxtyping import Float

from deformstruct_jax.core import limits
from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.options import DataOptions
from deformstruct_jax.core.types import Point
from deformstruct_jax.features import spectrum
from deformstruct_jax.features.bursts import EXCERPT_LENGTH, measure_burst_duration
from deformstruct_jax.features.display import Display, SampleChunk, decimate_samples
from deformstruct_jax.features.extractors import SourceMetadata, register_extractor
from deformstruct_jax.features.framing import BATCH_VALUES, SampleBlock, frame_samples, skip_rows
from deformstruct_jax.features.rates import choose_rate
from deformstruct_jax.features.settings import DataclassExtractor

if TYPE_CHECKING:
    from soundfile import SoundFile

logger = logging.getLogger(__name__)

_ENVELOPE_RATE = 200.0
_MIN_DEFAULT_RATE = 10.0
_MAX_DEFAULT_RATE = 100.0
"""Exceeded only for events that would span under 4 snippets."""
_MAX_AMPLITUDE = 2.0**32
_TRUNCATION_NOTE = re.compile(r"(data|SSND) : \d+ \(should be")
"""In libsndfile's log of a WAV or AIFF header."""


@register_extractor
@dataclass(frozen=True)
class AudioExtractor(DataclassExtractor):
    """Computes the levels of 64 frequency bands above their noise floor."""

    kind: ClassVar[str] = "audio"
    suffixes: ClassVar[frozenset[str]] = frozenset(
        {".wav", ".flac", ".mp3", ".ogg", ".opus", ".aif", ".aiff", ".w64"}
    )

    rate: float
    max_frequency: float
    """The upper edge of the last band in Hz: the lowest Nyquist frequency of the training files."""

    @classmethod
    def probe_source(cls, path: Path, sample_rate: float | None = None) -> SourceMetadata:
        with _open_audio(path) as file:
            return SourceMetadata(file.frames / file.samplerate, None)

    @classmethod
    def read_display(
        cls, path: Path, start: float, end: float, bin_count: int, sample_rate: float | None = None
    ) -> Display:
        with _open_audio(path) as file:
            channels = [f"channel {number}" for number in range(1, file.channels + 1)]
            waveform = decimate_samples(_read_timed_blocks(file, start, end), channels, start, end, bin_count)
            max_frequency, column_rate = file.samplerate / 2, bin_count / (end - start)
            length = round(spectrum.get_window_seconds(column_rate, max_frequency) * file.samplerate)
            # Each column is the maximum of its frames, so that a short event shows at any zoom.
            frames_per_column = math.ceil(file.samplerate / column_rate / length)
            hop = file.samplerate / column_rate / frames_per_column
            power, frame_index = np.full((bin_count, spectrum.BAND_COUNT), spectrum.MIN_POWER), 0
            for frames in frame_samples(_read_blocks(file, start, end), hop, length):
                columns = (frame_index + np.arange(len(frames))) // frames_per_column
                band_power = spectrum.compute_band_power(frames, file.samplerate, max_frequency)
                np.maximum.at(power, columns.clip(max=bin_count - 1), band_power)
                frame_index += len(frames)
        frequencies = spectrum.compute_band_edges(max_frequency)[1:-1]
        return waveform._replace(frequencies=frequencies, spectrogram=10 * np.log10(power))

    @classmethod
    def from_options(
        cls, options: DataOptions, sources: Mapping[Path, SourceMetadata], points: Sequence[Point]
    ) -> Self:
        max_frequency = min(map(_read_sample_rate, sources)) / 2
        if options.rate:
            return cls(options.rate, max_frequency)
        duration = measure_burst_duration(
            [point for point in points if Path(point.video) in sources],
            lambda name, time: _read_envelope(Path(name), time, max_frequency),
        )
        rate = choose_rate(
            (source.duration for source in sources.values()),
            points,
            min_rate=_MIN_DEFAULT_RATE,
            max_rate=min(max(_MAX_DEFAULT_RATE, 6 / (duration or math.inf)), max_frequency / 16),
            action_duration=duration,
        )
        return cls(rate, max_frequency)

    def get_group_widths(self) -> tuple[int, ...]:
        return spectrum.GROUP_WIDTHS

    def extract_features(
        self, path: Path, start_index: int = 0
    ) -> Generator[Float[np.ndarray, "snippet feature"], None, float]:
        with _open_audio(path) as file:
            if file.samplerate / 2 < 0.9 * self.max_frequency:
                logger.warning(
                    "warning: %s has no frequencies above %g Hz, but the training files reach %g Hz",
                    *(path, file.samplerate / 2, self.max_frequency),
                )
            if _TRUNCATION_NOTE.search(file.extra_info):
                message = "warning: %s is shorter than its header declares; it ends at %g s"
                logger.warning(message, path, file.frames / file.samplerate)
            sample_count = 0

            def count_samples() -> Iterator[SampleBlock]:
                nonlocal sample_count
                for block in _read_blocks(file):
                    sample_count += len(block)
                    yield block

            rows = spectrum.compute_spectrum_features(
                count_samples(), file.samplerate, self.rate, self.max_frequency
            )
            yield from skip_rows(rows, start_index)
            if not sample_count:
                raise InputError(f"{path} is damaged: no sample decodes")
            return sample_count / file.samplerate


@contextmanager
def _open_audio(path: Path) -> Iterator["SoundFile"]:
    """Open `path`, and translate libsndfile's errors from the block to `InputError`."""
    import soundfile

    if not path.stat().st_size:
        raise InputError(f"{path} is empty")
    try:
        with soundfile.SoundFile(path) as file:
            if not file.frames:
                raise InputError(f"{path} contains no samples")
            limits.check_signal_size(path, file.channels, file.samplerate)
            yield file
    except soundfile.LibsndfileError as error:
        raise InputError(f"{path} is damaged or not an audio file: {error.error_string}") from None


def _read_sample_rate(path: Path) -> int:
    with _open_audio(path) as file:
        return file.samplerate


def _read_blocks(file: "SoundFile", start: float = 0.0, end: float = math.inf) -> Iterator[SampleBlock]:
    """Yield the samples of the seconds [`start`, `end`)."""
    index, stop = (math.ceil(min(time * file.samplerate, file.frames)) for time in (start, end))
    if index < stop:
        file.seek(index)
    while index < stop:
        block = file.read(min(BATCH_VALUES // file.channels, stop - index), "float32", always_2d=True)
        if not len(block):
            return
        if not (is_valid := (np.abs(block) <= _MAX_AMPLITUDE).all(axis=1)).all():
            time = (index + is_valid.argmin()) / file.samplerate
            raise InputError(f"{file.name} is damaged: the sample at {time:.3f} s is NaN or out of range")
        index += len(block)
        yield block


def _read_timed_blocks(file: "SoundFile", start: float, end: float) -> Iterator[SampleChunk]:
    index = math.ceil(start * file.samplerate)
    for block in _read_blocks(file, start, end):
        yield (index + np.arange(len(block))) / file.samplerate, block
        index += len(block)


def _read_envelope(
    path: Path, time: float, max_frequency: float
) -> tuple[Float[np.ndarray, " time"], float, float]:
    """Implement `EnvelopeReader` by the mean power over the noise floor. Extraction reports any damage."""
    start, batches = max(time - 5, 0.0), [np.zeros(0)]
    with suppress(InputError), _open_audio(path) as file:
        blocks = _read_blocks(file, start, start + EXCERPT_LENGTH / _ENVELOPE_RATE)
        for rows in spectrum.compute_spectrum_features(
            blocks, file.samplerate, _ENVELOPE_RATE, max_frequency
        ):
            batches.append(np.exp(rows[:, : spectrum.BAND_COUNT]).mean(axis=1))
    return np.concatenate(batches), start, _ENVELOPE_RATE
