"""Decodes a video's sound track, on the same time axis as its frames."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from deformstruct_jax.core import limits
from deformstruct_jax.core.errors import InputError
from deformstruct_jax.features.framing import BATCH_VALUES, SampleBlock
from deformstruct_jax.video.extra import import_optional_module

if TYPE_CHECKING:
    from av.audio.stream import AudioStream
    from av.container import InputContainer

_TIMESTAMP_TOLERANCE = 0.02
"""Seconds by which a timestamp may differ from the sample count, because containers round timestamps."""
_MAX_CONTINUOUS_JUMP = 10.0
"""In a format that can be concatenated, a longer jump of the timestamps is the start of another file."""


def probe_sound(path: Path) -> int:
    """Return the sample rate of the sound track of `path`, or raise `InputError`."""
    with _open_sound(path) as (_, stream):
        return stream.cctx.rate


def read_sound(path: Path, duration: float) -> Iterator[SampleBlock]:
    """Yield the first `duration` seconds in mono. Time without sound is filled with silence."""
    av = import_optional_module("av")
    with _open_sound(path) as (container, stream):
        sample_rate, start_time = stream.cctx.rate, (container.start_time or 0) / av.time_base
        is_concatenable = container.format.flags & av.format.Flags.ts_discont.value
        resampler = av.AudioResampler("flt", "mono", sample_rate)
        sample_count, stop = 0, max(round(duration * sample_rate), 1)
        for frame in container.decode(stream):
            delay = 0.0 if frame.time is None else frame.time - start_time - sample_count / sample_rate
            if is_concatenable and not -1 < delay < _MAX_CONTINUOUS_JUMP:
                start_time, delay = start_time + delay, 0.0
            shift = round(delay * sample_rate) if abs(delay) > _TIMESTAMP_TOLERANCE else 0
            gap = min(max(shift, 0), stop - sample_count)
            yield from _generate_silence(gap)
            sample_count += gap
            for converted in resampler.resample(frame):
                samples = np.nan_to_num(converted.to_ndarray().T[max(-shift, 0) :][: stop - sample_count])
                sample_count += len(samples)
                yield samples
            if sample_count >= stop:
                return
        if not sample_count:
            raise InputError(f"{path}: its sound track is empty")
        yield from _generate_silence(stop - sample_count)


def _generate_silence(sample_count: int) -> Iterator[SampleBlock]:
    for start in range(0, sample_count, BATCH_VALUES):
        yield np.zeros((min(BATCH_VALUES, sample_count - start), 1), "f4")


@contextmanager
def _open_sound(path: Path) -> Iterator[tuple["InputContainer", "AudioStream"]]:
    av = import_optional_module("av")
    try:
        with av.open(str(path.absolute())) as container:
            stream = container.streams.best("audio")
            if stream is None or stream.cctx is None or not stream.cctx.rate:
                raise InputError(f"{path} has no sound track; omit +audio from --source, or remove the video")
            limits.check_signal_size(path, stream.cctx.channels, stream.cctx.rate)
            yield container, stream
    except (av.FFmpegError, ValueError) as error:
        raise InputError(f"{path}: its sound track cannot be decoded ({error})") from error
