"""Probes and decodes video files. Times are seconds from the start of the container, as in a player."""

import functools
import itertools
import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np
from jaxtyping import Float

from deformstruct_jax.core.errors import InputError
from deformstruct_jax.video.extra import import_optional_module
from deformstruct_jax.video.timestamps import PacketTiming, Timeline, sort_by_presentation_time

if TYPE_CHECKING:
    from av import Packet, VideoFrame, VideoStream
    from av.container import InputContainer

logger = logging.getLogger(__name__)

DURATION_TOLERANCE = 0.5
"""Seconds by which an undamaged video may end before its declared duration."""


class VideoMetadata(NamedTuple):
    duration: float
    fps: float
    """The average, if the frame rate is variable."""


class TimedFrame(NamedTuple):
    start: float
    end: float
    frame: "VideoFrame"


class _PacketScan(NamedTuple):
    duration: float
    """End time of the last video packet."""
    missing_duration: float
    """Seconds by which all streams end before the container's declared duration."""


class _VideoReader:
    """The main video stream of an open container. It supports one pass of scanning or decoding."""

    def __init__(self, path: Path, container: "InputContainer") -> None:
        self.av = import_optional_module("av")
        stream = cast("VideoStream | None", container.streams.best("video"))
        if stream is None or stream.codec_context is None:
            raise InputError(f"{path}: has no decodable video stream")
        self.container, self.stream = container, stream
        self.time_base = stream.time_base or 0
        self.start_time = (container.start_time or 0) / self.av.time_base
        flags = self.av.format.Flags
        self.is_raw = bool(container.format.flags & flags.no_timestamps.value)
        self.is_concatenable = bool(container.format.flags & flags.ts_discont.value)
        # The `average_rate` of a raw stream is the demuxer's default of 25, whatever the bitstream says.
        fps = (None if self.is_raw else stream.average_rate) or stream.guessed_rate
        if not fps:
            raise InputError(f"{path}: has no video frames with timestamps")
        self.fps = float(fps)
        # AVI stores only decoding times, and FFmpeg cannot infer presentation times for these codecs.
        self.uses_decoding_times = (
            container.format.name == "avi" and stream.name in ("h264", "hevc") and stream.video_delay > 0
        )

    def get_declared_duration(self) -> float | None:
        """Return the header's duration: that of the video stream if it has one, else the container's."""
        if self.is_raw or self.is_concatenable:  # FFmpeg estimates these from the first and last packets.
            return None
        if self.stream.duration:
            # Stored runs fingerprint this value as the end of a coded span, so its rounding must not change.
            end_timestamp = (self.stream.start_time or 0) + self.stream.duration
            return end_timestamp * float(self.time_base) - self.start_time
        if self.container.duration:
            # Matroska and WebM declare an end timestamp; other formats declare a length.
            is_end_time = "matroska" in self.container.format.name
            return self.container.duration / self.av.time_base - self.start_time * is_end_time
        return None

    def get_video_duration(self) -> float | None:
        """Return the declared duration if it describes the video stream, and not a longer audio stream."""
        has_own_duration = self.stream.duration and self.container.format.name != "asf"
        return self.get_declared_duration() if has_own_duration or len(self.container.streams) == 1 else None

    def scan_packets(self) -> tuple[Float[np.ndarray, " frame"], _PacketScan]:
        """Return the frames' start times and the stream's extent, without decoding."""
        packets: list[PacketTiming] = []
        container_end, keyframe_index = 0.0, None
        with suppress(self.av.FFmpegError):  # `read_frames` reports a truncated container.
            for packet in self.container.demux():
                if packet.pts is not None:
                    packet_end = float((packet.pts + (packet.duration or 0)) * packet.time_base)
                    container_end = max(container_end, packet_end - self.start_time)
                if packet.stream_index != self.stream.index or not packet.size:
                    continue
                if keyframe_index is None and packet.is_keyframe:
                    keyframe_index = len(packets)
                if not packet.is_discard:
                    packets.append(self._get_packet_timing(packet))
        # A capture that starts inside a group of frames does not decode before its first keyframe.
        packets = packets[keyframe_index:] if self.is_raw or self.is_concatenable else packets
        timeline = self._create_timeline()
        starts = [
            timeline.add_frame(packet.presentation_time, packet.duration)[0]
            for packet in sort_by_presentation_time(packets)
        ]
        missing_duration = max(0.0, (self.get_declared_duration() or 0) - container_end)
        return np.array(starts), _PacketScan(timeline.end, missing_duration)

    def decode_frames(self) -> Iterator[TimedFrame | None]:
        """Yield the frames in presentation order, and None for each decoding error."""
        timeline = self._create_timeline()
        for frame in self._decode_packets():
            if frame is None:
                yield None
                continue
            timestamp = self._to_seconds(frame.dts if self.uses_decoding_times else frame.pts)
            if self.uses_decoding_times and timestamp is not None:
                timestamp -= self.stream.video_delay / self.fps
            yield TimedFrame(*timeline.add_frame(timestamp, self._to_duration(frame.duration)), frame)

    def _decode_packets(self) -> Iterator["VideoFrame | None"]:
        self.stream.codec_context.thread_type = "AUTO"
        try:
            for packet in self.container.demux(self.stream):
                try:
                    yield from packet.decode()
                except self.av.FFmpegError:
                    yield None
        except self.av.FFmpegError:
            yield from self.stream.decode(None)  # Demuxing failed: flush the decoder's buffered frames.
            yield None

    def _create_timeline(self) -> Timeline:
        max_time = 2 * (self.get_declared_duration() or math.inf) + DURATION_TOLERANCE
        return Timeline(self.is_concatenable, max_time)

    def _get_packet_timing(self, packet: "Packet") -> PacketTiming:
        return PacketTiming(
            self._to_seconds(packet.dts if self.uses_decoding_times else packet.pts),
            self._to_seconds(packet.dts),
            self._to_duration(packet.duration),
        )

    def _to_seconds(self, timestamp: int | None) -> float | None:
        # One rounding only: at 29.97 fps, frame and sample times tie, and the last bit selects the frame.
        return None if timestamp is None else float(timestamp * self.time_base) - self.start_time

    def _to_duration(self, tick_count: int | None) -> float:
        return float((tick_count or 0) * self.time_base) or 1 / self.fps


@contextmanager
def _open_video(path: Path) -> Iterator[_VideoReader]:
    av = import_optional_module("av")
    try:
        # FFmpeg would parse the start of a relative name such as 12:30.mp4 as a protocol.
        with av.open(str(path.absolute())) as container:
            yield _VideoReader(path, container)
    except av.FFmpegError as error:
        raise InputError(f"{path}: cannot be read as a video ({error.strerror})") from error


def _scan_file(path: Path) -> _PacketScan:
    status = path.stat()
    return _scan_file_version(path.absolute(), status.st_size, status.st_mtime_ns, status.st_ctime_ns)


@functools.lru_cache(maxsize=4096)
def _scan_file_version(path: Path, *_version: int) -> _PacketScan:
    """Memoized, because a scan reads the whole file and one command probes each video several times."""
    with _open_video(path) as reader:
        return reader.scan_packets()[1]


def probe_video(path: Path) -> VideoMetadata:
    """Return the duration and frame rate without decoding: from the header if reliable, else the packets."""
    with _open_video(path) as reader:
        duration = reader.get_video_duration() or _scan_file(path).duration
        if duration <= 0:
            raise InputError(f"{path}: has no video frames with timestamps")
        return VideoMetadata(duration, reader.fps)


def read_frame_times(path: Path) -> Float[np.ndarray, " frame"]:
    """Return the presentation time in seconds of each stored frame, in ascending order.

    Only interlaced video is decoded, because each of its packets may contain a single field.
    """
    with _open_video(path) as reader:
        first_frames = itertools.islice(filter(None, reader.decode_frames()), 1)
        is_interlaced = any(timed.frame.interlaced_frame for timed in first_frames)
    with _open_video(path) as reader:
        if is_interlaced:
            return np.array([timed.start for timed in reader.decode_frames() if timed])
        times = reader.scan_packets()[0]
    if not len(times):
        raise InputError(f"{path}: has no video frames with timestamps")
    return times


def read_frames(path: Path) -> Iterator[TimedFrame]:
    """Yield every decodable frame, at least one, in presentation order. Log a warning if any is lost."""
    end, first_error_time = 0.0, None
    with _open_video(path) as reader:
        if reader.is_raw and not reader.stream.codec_context.framerate:
            message = "warning: %s: the stream stores no frame rate; assuming %g fps, as FFmpeg does"
            logger.warning(message, path, reader.fps)
        expected_duration = reader.get_video_duration()
        if expected_duration is None:
            scan = _scan_file(path)
            is_truncated = scan.missing_duration > DURATION_TOLERANCE
            expected_duration = scan.duration + scan.missing_duration * is_truncated
        for timed in reader.decode_frames():
            if timed:
                end = timed.end
                yield timed
            elif first_error_time is None:
                first_error_time = end
    if not end:
        raise InputError(f"{path}: none of its frames can be decoded")
    if end < expected_duration - DURATION_TOLERANCE:
        message = "warning: %s: no frame decodes after %.2f s of %.2f s; keeping the decoded frames"
        logger.warning(message, path, end, expected_duration)
    elif first_error_time is not None:
        message = "warning: %s: skipped frames that do not decode, the first near %.2f s"
        logger.warning(message, path, first_error_time)
