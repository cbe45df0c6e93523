"""The snippets of extractor version 1, each with one RGB image and one map of luma differences."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from jaxtyping import Float, UInt8

from deformstruct_jax.core.types import Clock
from deformstruct_jax.video.decoding import read_frames
from deformstruct_jax.video.frames import TIMESTAMP_PRECISION, FrameConverter, translate_conversion_errors

if TYPE_CHECKING:
    from av import VideoFrame

MOTION_SAMPLE_RATE = 16
"""Approximate number of frames per second between which motion is measured, at any frame rate."""
MOTION_SIZE = 96


class Snippet(NamedTuple):
    image: UInt8[np.ndarray, "size size 3"]
    """The frame displayed at the snippet's midpoint, in display orientation and resized to a square."""
    motion: Float[np.ndarray, "motion motion"]
    """Mean absolute luma difference between consecutive sampled frames, from 0 to 1."""


class SnippetReader:
    """Iterates over the ⌈duration · rate⌉ snippets of a video in constant memory."""

    def __init__(self, path: Path, rate: float, size: int) -> None:
        self.path, self.size = path, size
        self.samples_per_snippet = 2 * max(1, round(MOTION_SAMPLE_RATE / rate / 2))
        """Even, so that one sample lies at the snippet's midpoint."""
        self.sample_clock = Clock(rate * self.samples_per_snippet)
        self.duration = 0.0
        """Seconds decoded so far."""

    def __iter__(self) -> Iterator[Snippet]:
        converter = FrameConverter(self.size, "rgb24", "BICUBIC")
        differences = self._compute_differences()
        with translate_conversion_errors(self.path):
            for middle_frame, total in differences:
                sample_count = 1
                for frame, difference in itertools.islice(differences, self.samples_per_snippet - 1):
                    if sample_count <= self.samples_per_snippet // 2:
                        middle_frame = frame
                    total, sample_count = total + difference, sample_count + 1
                yield Snippet(converter.convert_frame(middle_frame), total / (255 * sample_count))

    def _compute_differences(self) -> Iterator[tuple["VideoFrame", Float[np.ndarray, "motion motion"]]]:
        """Yield each sampled frame with its absolute luma difference to the next. The last one repeats it."""
        converter = FrameConverter(MOTION_SIZE, "gray", "AREA")
        samples = (
            (frame, converter.convert_frame(frame).astype(np.float32)) for frame in self._sample_frames()
        )
        frame, luma = next(samples)
        difference = np.zeros_like(luma)
        for next_frame, next_luma in samples:
            difference = np.abs(next_luma - luma)
            yield frame, difference
            frame, luma = next_frame, next_luma
        yield frame, difference

    def _sample_frames(self) -> Iterator["VideoFrame"]:
        """Yield the frame displayed at each tick of `sample_clock`. A frame lasts until the next starts."""
        frames = read_frames(self.path)
        current = next(frames)
        yield current.frame
        sample_index = 1
        for next_timed_frame in itertools.chain(frames, [None]):
            self.duration = next_timed_frame.start if next_timed_frame else current.end
            while self.sample_clock.to_seconds(sample_index) < self.duration - TIMESTAMP_PRECISION:
                yield current.frame
                sample_index += 1
            current = next_timed_frame or current
