"""A cross-fitted ridge classifier of snippets, which cannot memorise its training labels."""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np
from jaxtyping import Float, Int
from scipy.linalg import cho_factor, cho_solve
from scipy.ndimage import gaussian_filter1d

_FOLD_COUNT = 10
_RANDOM_FEATURE_COUNT = 256
_RIDGE = 0.1
_SMOOTHING_RADIUS = 4
_BLOCK_LENGTH, _CACHED_BLOCK_COUNT = 4096, 4
_MAX_CACHED_ROWS = 65_536


class CrossFittedClassifier:
    """Least squares on random ReLU features. Each snippet is scored by weights fitted without its fold.

    Only a sequence longer than 1 / `_FOLD_COUNT` of the set is split between folds. The Gram matrices do not
    depend on the targets, so `fit` costs one triangular solve per fold. The design matrix is computed in
    blocks, so memory does not grow with it. `point_rows` are the snippets that `predict_points` scores.
    """

    def __init__(
        self,
        sequences: Sequence[Float[np.ndarray, "time component"]],
        point_rows: Sequence[Int[np.ndarray, " point"]],
        class_count: int,
        seed: int,
    ) -> None:
        rng, component_count = np.random.default_rng(seed), sequences[0].shape[1]
        weights = rng.normal(0, 0.8, (2 * component_count, _RANDOM_FEATURE_COUNT)).astype("f4")
        bias = rng.normal(0, 0.5, _RANDOM_FEATURE_COUNT).astype("f4")
        self._lengths = [len(values) for values in sequences]
        self._get_design = lru_cache(None if sum(self._lengths) <= _MAX_CACHED_ROWS else _CACHED_BLOCK_COUNT)(
            lambda index, start, stop: _compute_design(sequences[index], start, stop, weights, bias)
        )
        self._fold_length = math.ceil(sum(self._lengths) / _FOLD_COUNT)
        self._first_fold = np.cumsum([0, *(math.ceil(n / self._fold_length) for n in self._lengths)])

        size = 2 * component_count + _RANDOM_FEATURE_COUNT + 1
        grams, point_designs, point_folds = np.zeros((_FOLD_COUNT, size, size)), [], []
        for index, rows in enumerate(point_rows):
            for fold, block, design in self._iterate_blocks(index):
                point_designs.append(design[rows[(block.start <= rows) & (rows < block.stop)] - block.start])
                point_folds += [fold] * len(point_designs[-1])
                design = design.astype(float)
                grams[fold] += design.T @ design
        self._point_design, self._point_folds = np.concatenate(point_designs), np.array(point_folds)
        total = grams.sum(axis=0)
        variance = np.mean(np.diag(total)[:-1] - total[-1, :-1] ** 2 / total[-1, -1])
        ridge = np.diag(np.append(np.full(size - 1, _RIDGE * variance), 0) + 1e-3)
        self._factors = [cho_factor(total - gram + ridge, check_finite=False) for gram in grams]
        self._moments = np.zeros((_FOLD_COUNT, size, class_count + 1))
        self._solutions = np.zeros(self._moments.shape, "f4")
        self.class_frequencies = np.ones(class_count + 1)
        """The mean of the targets of the last `fit`. The last class is background."""

    def add_targets(self, index: int, targets: Float[np.ndarray, "time class+1"]) -> None:
        """Accumulate the `targets` of sequence `index` for the next `fit`."""
        for fold, block, design in self._iterate_blocks(index):
            self._moments[fold] += design.T @ targets[block].astype("f4")

    def fit(self) -> None:
        """Fit the targets added since the last call."""
        total = self._moments.sum(axis=0)
        for fold, factor in enumerate(self._factors):
            self._solutions[fold] = cho_solve(factor, total - self._moments[fold], check_finite=False)
        self.class_frequencies = total[-1] / total[-1].sum()
        self._moments[:] = 0

    def predict_sequence(self, index: int) -> Float[np.ndarray, "time class+1"]:
        blocks = [design @ self._solutions[fold] for fold, _, design in self._iterate_blocks(index)]
        return np.concatenate(blocks).clip(0, 1)

    def predict_points(self) -> Float[np.ndarray, "point class+1"]:
        """Return the probabilities at `point_rows`, concatenated over the sequences."""
        predictions = self._point_design @ self._solutions
        return predictions[self._point_folds, np.arange(len(self._point_folds))].clip(0, 1)

    def _iterate_blocks(self, index: int) -> Iterator[tuple[int, slice, Float[np.ndarray, "time feature"]]]:
        """Yield the fold, the rows and the design matrix of each block of sequence `index`."""
        length = self._lengths[index]
        for fold, fold_start in enumerate(range(0, length, self._fold_length), self._first_fold[index]):
            fold_stop = min(fold_start + self._fold_length, length)
            for start in range(fold_start, fold_stop, _BLOCK_LENGTH):
                stop = min(start + _BLOCK_LENGTH, fold_stop)
                yield fold % _FOLD_COUNT, slice(start, stop), self._get_design(index, start, stop)


def _compute_design(
    values: Float[np.ndarray, "time component"],
    start: int,
    stop: int,
    weights: Float[np.ndarray, "input hidden"],
    bias: Float[np.ndarray, " hidden"],
) -> Float[np.ndarray, "row feature"]:
    """Return rows [`start`, `stop`) of: `values`, their Gaussian smoothing, ReLU features of both, and 1."""
    margin = min(start, _SMOOTHING_RADIUS)
    context = values[start - margin : stop + _SMOOTHING_RADIUS].astype("f4")
    smoothed = gaussian_filter1d(context, 1.0, axis=0, mode="nearest", radius=_SMOOTHING_RADIUS)
    inputs = np.hstack([context, smoothed])[margin : margin + stop - start]
    hidden = np.maximum(inputs @ weights + bias, 0)
    return np.hstack([inputs * (values.shape[1] ** 0.5 / 2), hidden, np.ones_like(inputs[:, :1])])
