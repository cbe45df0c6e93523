"""Converts decoded frames to square arrays in display orientation."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Int, UInt8

from deformstruct_jax.core.errors import InputError
from deformstruct_jax.video.extra import import_optional_module

if TYPE_CHECKING:
    from av import VideoFrame

TIMESTAMP_PRECISION = 1e-3
"""Seconds. Matroska rounds timestamps to this precision."""

_CONVERTIBLE_COLORSPACES = frozenset({0, 1, 2, 3, 4, 5, 6, 7, 9})
"""H.273 matrix coefficients that libswscale converts. It rejects YCgCo (8) and every code above 9."""
_UNSPECIFIED_COLORSPACE = 2


def read_display_matrix(frame: "VideoFrame") -> Int[np.ndarray, "2 2"]:
    """Return the linear part M of the display matrix: pixel (x, y) is displayed at (x, y) @ M."""
    side_data = frame.side_data.get("DISPLAYMATRIX")
    if side_data is None:
        return np.eye(2, dtype=int)
    return np.frombuffer(bytes(side_data), np.int32).reshape(3, 3)[:2, :2].astype(int)


def orient_image(image: np.ndarray, display_matrix: Int[np.ndarray, "2 2"]) -> np.ndarray:
    """Apply the mirroring and the nearest right-angle rotation of `display_matrix` to `image`."""
    if abs(display_matrix[0, 1]) > abs(display_matrix[0, 0]):
        image, display_matrix = image.swapaxes(0, 1), display_matrix[::-1]
    column_step, row_step = np.where(display_matrix.diagonal() < 0, -1, 1)
    return image[::row_step, ::column_step]


class FrameConverter:
    """Converts frames to square arrays in display orientation, reusing one libswscale context."""

    def __init__(self, size: int, pixel_format: str, interpolation: str) -> None:
        self.reformatter = import_optional_module("av.video.reformatter").VideoReformatter()
        self.options = {"width": size, "height": size, "format": pixel_format, "interpolation": interpolation}
        self.display_matrix: np.ndarray | None = None

    def convert_frame(self, frame: "VideoFrame") -> UInt8[np.ndarray, "size size ..."]:
        if self.display_matrix is None:
            self.display_matrix = read_display_matrix(frame)
        if frame.colorspace not in _CONVERTIBLE_COLORSPACES:
            frame.colorspace = _UNSPECIFIED_COLORSPACE
        resized = self.reformatter.reformat(frame, threads=1, **self.options)
        return orient_image(resized.to_ndarray(), self.display_matrix)


@contextmanager
def translate_conversion_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (import_optional_module("av").FFmpegError, ValueError) as error:
        raise InputError(f"{path}: its frames cannot be converted to RGB ({error})") from error
