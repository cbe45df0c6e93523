"""Transcodes recordings that a browser cannot play to WebM, with the timestamps that training uses."""

import heapq
import itertools
from collections.abc import Callable, Iterator
from contextlib import suppress
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import xxhash

from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.files import replace_file_atomically
from deformstruct_jax.video.decoding import TimedFrame, read_frames
from deformstruct_jax.video.extra import import_optional_module
from deformstruct_jax.video.frames import orient_image, read_display_matrix
from deformstruct_jax.video.timestamps import Timeline

if TYPE_CHECKING:
    from av import Packet
    from av.container import InputContainer, OutputContainer

_BROWSER_CODECS = {
    ".mp4": {"h264", "av1", "vp9"},
    ".m4v": {"h264"},
    ".mov": {"h264"},
    ".webm": {"vp8", "vp9", "av1"},
}
_MAX_START_TIME = 0.002
"""Seconds. Browsers disagree on whether a container's start time is subtracted from its timestamps."""
_MAX_SIDE = 960
_TIME_BASE = Fraction(1, 1000)
_SAMPLE_RATE = 48_000
# Frequent keyframes bound the latency of seeking and of stepping backwards.
_VP8_OPTIONS = {
    "deadline": "realtime",
    "lag-in-frames": "0",
    "cpu-used": "8",
    "g": "30",
    "crf": "10",
    "qmax": "36",
    "b": "4M",
}

type _TimedPackets = Iterator[tuple[float, list["Packet"]]]


def is_playable_video(path: Path) -> bool:
    """Return whether common browsers play the video `path`, with the timestamps of `read_frames`."""
    av = import_optional_module("av")
    with suppress(av.FFmpegError), av.open(str(path.absolute())) as container:
        codec = container.streams.best("video").codec_context
        return (
            codec.codec.canonical_name in _BROWSER_CODECS.get(path.suffix.lower(), ())
            and codec.pix_fmt in ("yuv420p", "yuvj420p")
            and abs(container.start_time or 0) / av.time_base <= _MAX_START_TIME
        )
    return False


def get_proxy_path(source: Path, name: str, cache_directory: Path) -> Path:
    """Return a path that changes when `source` is modified, but not when the project is moved."""
    status = source.stat()
    key = f"{name}\n{status.st_size}\n{status.st_mtime_ns}".encode(errors="replace")
    return cache_directory / f"{xxhash.xxh3_128_hexdigest(key)}.webm"


def write_proxy(
    source: Path, output_path: Path, has_video: bool, report_time: Callable[[float], None]
) -> None:
    """Encode `source` as VP8 and Opus. `report_time` receives the number of seconds that are encoded."""
    av = import_optional_module("av")
    try:
        with (
            av.open(str(source.absolute())) as container,
            replace_file_atomically(output_path) as temporary_path,
            av.open(str(temporary_path.absolute()), "w") as output,
        ):
            encoders = [_encode_video(source, container, output)] if has_video else []
            if container.streams.audio and container.streams.audio[0].codec_context:
                encoders.append(_encode_audio(container, output))
            # `merge` starts both generators, which add their streams, before the first packet is muxed.
            for time, packets in heapq.merge(*encoders, key=lambda item: item[0]):
                output.mux(packets)
                report_time(time)
    except av.FFmpegError as error:
        raise InputError(f"{source}: cannot be transcoded for playback ({error.strerror})") from error


def _read_contiguous_frames(source: Path) -> Iterator[TimedFrame]:
    """Yield frames on whole milliseconds from time 0, each lasting until the next, as in feature extraction.

    After a seek, Chromium displays a stale frame if the stored durations leave gaps.
    """
    frames = read_frames(source)
    current = next(frames)._replace(start=0.0)
    for timed in frames:
        if (start := round(timed.start, 3)) > current.start:
            yield current._replace(end=start)
            current = timed._replace(start=start)
    yield current._replace(end=max(current.end, current.start + 0.001))


def _encode_video(source: Path, container: "InputContainer", output: "OutputContainer") -> _TimedPackets:
    av, frames = import_optional_module("av"), _read_contiguous_frames(source)
    first = next(frames)
    matrix = read_display_matrix(first.frame)
    pixel_aspect = float(container.streams.video[0].sample_aspect_ratio or 1)
    size = np.array([first.frame.width * pixel_aspect, first.frame.height])
    width, height = (2 * np.ceil(size * min(1, _MAX_SIDE / size.max()) / 2)).astype(int).tolist()
    stream = output.add_stream("libvpx", round(1 / (first.end - first.start)) or 1, _VP8_OPTIONS)
    encoder = stream.codec_context
    encoder.height, encoder.width = orient_image(np.empty((height, width), bool), matrix).shape
    stream.time_base = encoder.time_base = _TIME_BASE
    reformatter = av.video.reformatter.VideoReformatter()
    pixel_format = "yuv420p" if matrix[0, 0] > 0 and matrix[1, 1] > 0 else "rgb24"
    for start, end, frame in itertools.chain([first], frames):
        frame = reformatter.reformat(frame, width, height, pixel_format)
        if pixel_format == "rgb24":
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(orient_image(frame.to_ndarray(), matrix)))
        frame.time_base, frame.pts = _TIME_BASE, round(start * 1000)
        frame.pict_type = av.video.frame.PictureType.NONE
        packets = stream.encode(frame)
        for packet in packets:  # The encoder has no delay, so each packet is this frame's.
            packet.duration = round((end - start) * 1000)
        yield start, packets
    yield end, stream.encode()


def _encode_audio(container: "InputContainer", output: "OutputContainer") -> _TimedPackets:
    av = import_optional_module("av")
    stream = output.add_stream("libopus", _SAMPLE_RATE, {"compression_level": "0"}, layout="mono")
    timeline = Timeline(bool(container.format.flags & av.format.Flags.ts_discont.value))
    start_time = (container.start_time or 0) / av.time_base
    graph = None
    # Damaged audio ends the sound track, and does not prevent playback of the video.
    with suppress(av.FFmpegError):
        for frame in container.decode(audio=0):
            timestamp = None if frame.time is None else frame.time - start_time
            start, _ = timeline.add_frame(timestamp, frame.samples / frame.sample_rate)
            frame.time_base, frame.pts = Fraction(1, frame.sample_rate), round(start * frame.sample_rate)
            if graph is None:
                graph = av.filter.Graph()
                source = graph.add_abuffer(
                    None, frame.sample_rate, frame.format.name, frame.layout.name, time_base=frame.time_base
                )
                # `async` fills gaps between timestamps with silence, which keeps sound and video in sync.
                resampler = graph.add("aresample", f"{_SAMPLE_RATE}:async=1:first_pts=0")
                graph.link_nodes(source, resampler, graph.add("abuffersink")).configure()
            graph.push(frame)
            with suppress(av.BlockingIOError):
                while True:
                    yield start, stream.encode(graph.pull())
    yield timeline.end, stream.encode()
