"""Training batches: random crops packed into one fixed shape, as a pure function of seed and step."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from deformstruct_jax.batching.sequences import TrainingSequence
from deformstruct_jax.batching.shapes import PackShape, compute_sampling_probabilities
from deformstruct_jax.config import Config
from deformstruct_jax.model.layout import AnyArray, Layout, build_layout, count_sectors

_MIN_POSITIVE_FRACTION = 0.5
"""The minimum fraction of crops that contain a point."""


class Points(NamedTuple):
    """A pack's points in temporal order, padded."""

    row: Int[AnyArray, " point"]
    """−1 for padding."""
    label: Int[AnyArray, " point"]
    global_index: Int[AnyArray, " point"]
    """The point's index in the training set."""
    span: Float[AnyArray, "point 2"]
    """The point's pseudo-segment from an offline generator, or its given interval; otherwise empty."""


class Pack(NamedTuple):
    features: Float[AnyArray, "row channel"] | Int[AnyArray, " row"]
    """The features, or their indices into the concatenation of all sequences."""
    layout: Layout
    points: Points
    loss_weights: Float[AnyArray, " row"]
    """The weight of each snippet as background. It is below 1 where an action may lack a click."""


class Crop(NamedTuple):
    """Snippets [start, stop) of `sequence`, resampled to `length` rows."""

    sequence: TrainingSequence
    start: int
    stop: int
    length: int
    table_offset: int = 0
    """The index of the sequence's first snippet in the concatenation of all sequences."""


class Sampler:
    """Fills each pack with crops until no rows, sectors or point slots remain.

    Crops are uniform over the snippets. If fewer than `_MIN_POSITIVE_FRACTION` of those would contain a
    point, some are replaced by crops around a uniformly sampled point, so that rare actions are trained on.
    """

    def __init__(self, sequences: Sequence[TrainingSequence], shape: PackShape, config: Config) -> None:
        self.sequences, self.shape, self.config = sequences, shape, config
        lengths = np.array([sequence.length for sequence in sequences])
        self._probabilities = compute_sampling_probabilities(lengths, shape.max_crop_length)
        self._table_offsets = (np.cumsum(lengths) - lengths).tolist()
        self._points = [(index, time) for index, sequence in enumerate(sequences) for time in sequence.times]
        positive_fraction = self._probabilities @ [
            _compute_positive_fraction(sequence, shape.max_crop_length) for sequence in sequences
        ]
        self._point_crop_probability = 1 - (1 - _MIN_POSITIVE_FRACTION) / (
            1 - min(positive_fraction, _MIN_POSITIVE_FRACTION)
        )

    def sample_crops(self, step: int, pack_index: int) -> list[Crop]:
        random = np.random.default_rng([self.config.train.seed, step, pack_index])
        free_rows, video_count, free_sectors = self.shape.capacity
        free_slots, crops = self.shape.point_count, []
        for index in random.choice(len(self.sequences), video_count, p=self._probabilities).tolist():
            sector_limit = (free_sectors + 1) * self.config.model.sector - 1
            max_length = min(free_rows, sector_limit, self.shape.max_crop_length)
            time = None
            if self._point_crop_probability and random.random() < self._point_crop_probability:
                index, time = self._points[random.integers(len(self._points))]
            crop = self._sample_crop(self.sequences[index], max_length, time, random)
            crop = _truncate_crop(crop, free_slots)
            crops.append(crop._replace(table_offset=self._table_offsets[index]))
            free_rows -= crop.length
            free_sectors -= int(count_sectors(crop.length, self.config.model))
            free_slots -= len(crop.sequence.find_visible_points(crop.start, crop.stop))
            if free_rows < min(16, self.shape.capacity.snippets // 8) or free_sectors <= 0 or free_slots <= 0:
                break
        return crops

    def sample_pack(self, step: int, pack_index: int, as_indices: bool = False) -> Pack:
        return assemble_pack(self.sample_crops(step, pack_index), self.shape, self.config, as_indices)

    def _sample_crop(
        self, sequence: TrainingSequence, max_length: int, time: float | None, random: np.random.Generator
    ) -> Crop:
        """Sample a crop of at most `max_length` rows, which contains `time` unless that is None."""
        stretch = self.config.train.stretch ** random.uniform(-1, 1)
        size = max(min(round(sequence.length * random.uniform(0.9, 1)), int(max_length / stretch)), 1)
        if time is None:
            # Clipping a wider range samples the ends of a video about as often as its middle.
            start = int(random.integers(-size // 2, sequence.length - size // 2))
        else:
            start = int(time) - int(random.integers(size))
        start = min(max(start, 0), sequence.length - size)
        return Crop(sequence, start, start + size, min(max(round(size * stretch), 1), max_length))


def assemble_pack(crops: Sequence[Crop], shape: PackShape, config: Config, as_indices: bool = False) -> Pack:
    """Concatenate `crops`. With `as_indices`, no features are read, and the device gathers them."""
    row_count, slot_count = shape.capacity.snippets, shape.point_count
    channel_count = crops[0].sequence.video.width
    features = np.zeros(row_count, "i4") if as_indices else np.zeros((row_count, channel_count), "f4")
    points = Points(
        np.full(slot_count, -1, "i4"),
        np.zeros(slot_count, "i4"),
        np.zeros(slot_count, "i4"),
        np.zeros((slot_count, 2), "f4"),
    )
    loss_weights, row, slot = np.ones(row_count, "f4"), 0, 0
    for sequence, start, stop, length, table_offset in crops:
        # Nearest-neighbour resampling preserves the distribution of each snippet's features.
        snippets = ((np.arange(length) + 0.5) * (stop - start) / length).astype(int)
        if as_indices:
            features[row : row + length] = table_offset + start + snippets
        else:
            features[row : row + length] = sequence.read_features(start, stop)[snippets]
        visible = sequence.find_visible_points(start, stop)[: slot_count - slot]
        slots, scale = slice(slot, slot + len(visible)), length / (stop - start)
        points.row[slots] = row + ((sequence.times[visible] - start) * scale).clip(0, length - 1)
        points.label[slots] = sequence.labels[visible]
        points.global_index[slots] = sequence.first_point + visible
        spans = np.nan_to_num(sequence.given_spans) if sequence.spans is None else sequence.spans
        points.span[slots] = ((spans[visible] - start) * scale).clip(0, length)
        if sequence.loss_weights is not None:
            loss_weights[row : row + length] = sequence.loss_weights[start + snippets]
        row, slot = row + length, slots.stop
    layout = build_layout([crop.length for crop in crops], shape.capacity, config.model)
    return Pack(features, layout, points, loss_weights)


def _compute_positive_fraction(sequence: TrainingSequence, crop_length: int) -> float:
    """Return the approximate fraction of uniform crops of `sequence` that contain a point."""
    covered_length = np.diff(sequence.times, prepend=-np.inf).clip(max=crop_length).sum()
    return min(covered_length / sequence.length, 1)


def _truncate_crop(crop: Crop, slot_count: int) -> Crop:
    """End `crop` before the first point that has no slot, so that no action is trained as background."""
    sequence, start, stop, length, _ = crop
    visible = sequence.find_visible_points(start, stop)
    if len(visible) <= slot_count:
        return crop
    end = int(np.clip(sequence.times[visible[slot_count - 1 : slot_count + 1]].mean(), start + 1, stop))
    return Crop(sequence, start, end, max(round(length * (end - start) / (stop - start)), 1))
