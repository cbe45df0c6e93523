"""Optical flow between frames, and the motion features of a flow field."""

import numpy as np
from jaxtyping import Float, UInt8

from deformstruct_jax.video.extra import import_optional_module

FLOW_IMAGE_SIZE = 96
FIELD_SIZE = 24
GRID_SIZE = 8
MOTION_WIDTH = 4 * GRID_SIZE**2

_CELL_SIGMA = 0.6
"""The standard deviation of a grid cell's Gaussian window, in cells."""
_CAMERA_FIT_ITERATIONS = 4
_MIN_RESIDUAL_SCALE = 1e-3
_SPEED_FLOOR = 0.01
"""Added before the square root, which would otherwise amplify the flow's noise in static regions."""

type Field = Float[np.ndarray, "row column 2"]
"""Rightward and downward velocity, in frame widths and frame heights per second."""


class FlowEstimator:
    """Dense Inverse Search (Kroeger et al., 2016), without variational refinement."""

    def __init__(self) -> None:
        self._cv2 = import_optional_module("cv2")
        self._search = self._cv2.DISOpticalFlow_create(self._cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
        self._search.setFinestScale(0)

    def compute_field(
        self, first: UInt8[np.ndarray, "size size"], second: UInt8[np.ndarray, "size size"], seconds: float
    ) -> Field:
        """Return the velocity from the luma image `first` to `second`, which is `seconds` later."""
        flow = self._search.calc(np.ascontiguousarray(first), np.ascontiguousarray(second), None)
        field = self._cv2.resize(flow, (FIELD_SIZE, FIELD_SIZE), interpolation=self._cv2.INTER_AREA)
        return field / (len(first) * seconds)


_POSITIONS = (np.arange(FIELD_SIZE) + 0.5) / FIELD_SIZE
_AFFINE_BASIS = np.stack([np.ones((FIELD_SIZE,) * 2), *np.meshgrid(_POSITIONS, _POSITIONS)], -1).reshape(
    -1, 3
)
_CELL_WEIGHTS = np.exp(
    -0.5 * ((_POSITIONS * GRID_SIZE - 0.5 - np.arange(GRID_SIZE)[:, None]) / _CELL_SIGMA) ** 2
)
_CELL_WEIGHTS /= _CELL_WEIGHTS.sum(axis=1, keepdims=True)


def remove_camera_motion(field: Field) -> Field:
    """Subtract the dominant affine motion: pan, tilt, zoom and roll.

    The fit starts at the median and is reweighted with the Geman-McClure loss, so that a subject that covers
    less than half of the frame is an outlier.
    """
    vectors = field.reshape(-1, 2)
    residuals = vectors - np.median(vectors, axis=0)
    for _ in range(_CAMERA_FIT_ITERATIONS):
        lengths = np.hypot(*residuals.T)
        scale = 2 * np.median(lengths) + _MIN_RESIDUAL_SCALE
        weighted_basis = _AFFINE_BASIS.T / (1 + (lengths / scale) ** 2) ** 2
        parameters = np.linalg.solve(weighted_basis @ _AFFINE_BASIS, weighted_basis @ vectors)
        residuals = vectors - _AFFINE_BASIS @ parameters
    return residuals.reshape(field.shape)


def pool_directions(field: Field) -> Float[np.ndarray, "4 grid grid"]:
    """Return the mean rightward, downward, leftward and upward speed in each cell of the grid."""
    components = np.moveaxis(field, -1, 0)
    return _CELL_WEIGHTS @ np.concatenate([components, -components]).clip(0) @ _CELL_WEIGHTS.T


def compress_speeds(speeds: Float[np.ndarray, "*shape"]) -> Float[np.ndarray, "*shape"]:
    return np.sqrt(speeds + _SPEED_FLOOR)
