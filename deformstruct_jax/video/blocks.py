"""Splits a video into blocks of snippets: motion features for each snippet, and one keyframe per block."""

import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from jaxtyping import Float, UInt8

from deformstruct_jax.video import flow
from deformstruct_jax.video.decoding import read_frames
from deformstruct_jax.video.frames import TIMESTAMP_PRECISION, FrameConverter, translate_conversion_errors

if TYPE_CHECKING:
    from av import VideoFrame

KEYFRAME_RATE = 1
"""Approximate number of frames per second that the backbone encodes."""
_SAMPLE_RATE = 15
"""Approximate rate at which flow is split by direction. Within one sample, opposite motions cancel."""
_MIN_FLOW_RATE = 30
"""Frames are skipped only above about this rate: the flow search fails on large displacements."""


class Block(NamedTuple):
    start_index: int
    """The index of the first snippet in the video."""
    motion: Float[np.ndarray, "snippet feature"]
    image: UInt8[np.ndarray, "size size 3"]
    """The keyframe: the frame at the block's midpoint, or the last frame if the video ends earlier."""
    image_position: float
    """The keyframe's time in snippets."""
    speeds: Float[np.ndarray, "row column"]
    """The mean speed over the block, relative to the camera's motion."""


class _FlowInterval(NamedTuple):
    end: float
    frame: "VideoFrame"
    field: flow.Field


class BlockReader:
    """Iterates over blocks that contain the ⌈duration · rate⌉ snippets of a video, in constant memory."""

    def __init__(self, path: Path, rate: float, size: int) -> None:
        self.path, self.rate, self.size = path, rate, size
        self.snippets_per_block = max(1, round(rate / KEYFRAME_RATE))
        self.samples_per_snippet = max(1, round(_SAMPLE_RATE / rate))
        self.duration = 0.0
        """Seconds decoded so far."""

    def __iter__(self) -> Iterator[Block]:
        converter, samples = FrameConverter(self.size, "rgb24", "BICUBIC"), self._sample_fields()
        block_length = self.snippets_per_block * self.samples_per_snippet
        with translate_conversion_errors(self.path):
            for start_index in itertools.count(0, self.snippets_per_block):
                directions, speeds = [], np.zeros((flow.FIELD_SIZE, flow.FIELD_SIZE))
                for index, (frame, field) in enumerate(itertools.islice(samples, block_length)):
                    if index <= block_length // 2:
                        keyframe, position = frame, start_index + (index + 0.5) / self.samples_per_snippet
                    field = flow.remove_camera_motion(field)
                    directions.append(flow.pool_directions(field).ravel())
                    speeds += np.linalg.norm(field, axis=-1)
                if not directions:
                    return
                means = [
                    np.mean(rows, axis=0) for rows in itertools.batched(directions, self.samples_per_snippet)
                ]
                image = converter.convert_frame(keyframe)
                motion = flow.compress_speeds(np.stack(means))
                yield Block(start_index, motion, image, position, speeds / len(directions))

    def _sample_fields(self) -> Iterator[tuple["VideoFrame", flow.Field]]:
        """Yield the last frame and the time-averaged field of each sample, at any frame rate."""
        sample_rate = self.rate * self.samples_per_snippet
        index, time, displacement = 0, 0.0, np.zeros((flow.FIELD_SIZE, flow.FIELD_SIZE, 2))
        for end, frame, field in self._compute_intervals():
            while (sample_end := (index + 1) / sample_rate) <= end:
                yield frame, (displacement + field * (sample_end - time)) * sample_rate
                index, time, displacement = index + 1, sample_end, np.zeros_like(displacement)
            time, displacement = end, displacement + field * (end - time)
        if (remaining_seconds := time - index / sample_rate) > TIMESTAMP_PRECISION or not index:
            yield frame, displacement / remaining_seconds

    def _compute_intervals(self) -> Iterator[_FlowInterval]:
        """Yield the flow from each used frame to the next. The last field lasts until the video ends."""
        converter, estimator = FrameConverter(flow.FLOW_IMAGE_SIZE, "gray", "AREA"), flow.FlowEstimator()
        min_seconds = 0.6 / max(self.rate, _MIN_FLOW_RATE)
        frames = read_frames(self.path)
        start, self.duration, frame = next(frames)
        luma, field = converter.convert_frame(frame), np.zeros((flow.FIELD_SIZE, flow.FIELD_SIZE, 2))
        for next_start, self.duration, next_frame in frames:
            if next_start - start >= min_seconds:
                next_luma = converter.convert_frame(next_frame)
                field = estimator.compute_field(luma, next_luma, next_start - start)
                yield _FlowInterval(next_start, frame, field)
                start, frame, luma = next_start, next_frame, next_luma
        yield _FlowInterval(self.duration, frame, field)


def interpolate_appearance(
    encoded_blocks: Iterable[tuple[Block, Float[np.ndarray, " appearance"]]],
) -> Iterator[tuple[int, Float[np.ndarray, "snippet feature"]]]:
    """Yield each block's start index and features: appearance, linear between keyframes, and then motion."""
    previous: list[tuple[Block, np.ndarray]] = []
    for current, following in itertools.pairwise(itertools.chain(encoded_blocks, [None])):
        assert current is not None
        block = current[0]
        blocks, vectors = zip(*previous, current, *([following] if following else []), strict=True)
        positions = [neighbour.image_position for neighbour in blocks]
        centres = block.start_index + 0.5 + np.arange(len(block.motion))
        weights = np.stack([np.interp(centres, positions, unit) for unit in np.eye(len(blocks))], axis=1)
        yield block.start_index, np.hstack([weights @ np.stack(vectors), block.motion], dtype=np.float32)
        previous = [current]
