"""The trained structure branch, applied to the actions of one whole video."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from deformstruct_jax.config import Config
from deformstruct_jax.core.types import Clock, Segment, SegmentWithParts
from deformstruct_jax.evaluation.ranking import RankedSegments, find_overlapping_pairs
from deformstruct_jax.inference.network import NetworkOutput
from deformstruct_jax.model.compilation import INFERENCE_OPTIONS
from deformstruct_jax.model.layout import pad_to_bucket
from deformstruct_jax.structure.branch import StructureBranch
from deformstruct_jax.structure.intervals import Instances

_MAX_PART_WINDOW = 96


def compute_structure(
    params: Any,
    encoded: Float[np.ndarray, "time width"],
    point_rows: Int[np.ndarray, " point"],
    spans: Float[np.ndarray, "point 2"],
    config: Config,
) -> tuple[Any, Float[np.ndarray, " time"]]:
    """Return the `Structure` at `point_rows` in NumPy arrays, and q at every snippet, or NaN."""
    length = len(encoded)
    instances = Instances(
        pad_to_bucket(point_rows.astype("i4"), 256, -1),
        pad_to_bucket(spans.astype("f4"), 256, 0),
        pad_to_bucket(np.zeros(length, "i4"), 1024, -1),
        pad_to_bucket(np.full(length, length, "i4"), 1024, 0),
    )
    structure = _apply_branch(params, pad_to_bucket(encoded, 1024, 0), instances, config)
    structure = jax.device_get(structure)
    coordinates = np.full(length, np.nan) if structure.coordinates is None else structure.coordinates[:length]
    per_point = structure._replace(coordinates=None)
    return jax.tree.map(lambda values: values[: len(point_rows)], per_point), coordinates


@partial(jax.jit, static_argnames="config", compiler_options=INFERENCE_OPTIONS)
def _apply_branch(
    params: Any, encoded: Float[Array, "row width"], instances: Instances, config: Config
) -> Any:
    branch = StructureBranch(config, min(config.structure.longest_interval, len(encoded)))
    return branch.apply({"params": params}, encoded, instances)


def find_spans_at_points(
    output: NetworkOutput, times: Float[np.ndarray, " point"], labels: Int[np.ndarray, " point"]
) -> Float[np.ndarray, "point 2"]:
    """Return the segment that the model detects at each of the ascending `times`.

    It is the best candidate that contains the point, preferably of its class, cut at the neighbouring points.
    A point in no candidate gets its own snippet.
    """
    spans = np.floor(times)[:, None] + np.array([0.0, 1.0])
    candidate_indices, point_indices = find_overlapping_pairs(
        RankedSegments(np.zeros_like(output.labels), output.labels, output.spans, output.scores),
        RankedSegments(np.zeros_like(labels), labels, np.c_[times, times], np.ones(len(times))),
        same_class=False,
    )
    ranks = output.scores[candidate_indices] + (output.labels[candidate_indices] == labels[point_indices])
    order = np.argsort(-ranks, kind="stable")
    contained_indices, best_positions = np.unique(point_indices[order], return_index=True)
    spans[contained_indices] = output.spans[candidate_indices[order[best_positions]]]
    bounds = np.r_[0, times, len(output.encoded)]
    before, after = (
        bounds[np.searchsorted(times, times - 1, "right")],
        bounds[np.searchsorted(times, times + 1) + 1],
    )
    return spans.clip(before[:, None], after[:, None])


def add_parts(
    segments: Sequence[Segment], params: Any, output: NetworkOutput, clock: Clock, config: Config
) -> list[Segment]:
    """Return `segments` as `SegmentWithParts`, with the parts searched inside each segment."""
    window = min(config.structure.longest_interval, _MAX_PART_WINDOW)
    config = config.set({"structure.search": "segment", "structure.longest_interval": window})
    spans = clock.to_snippets(np.array([segment[:2] for segment in segments]).reshape(-1, 2))
    centres = spans.mean(axis=1).astype(int).clip(0, len(output.encoded) - 1)
    structure, _ = compute_structure(params, output.encoded, centres, spans, config)
    rows = np.take_along_axis(structure.intervals.rows, structure.alignment.indices, axis=1)
    times = clock.to_seconds(np.clip(rows + 0.5, spans[:, :1], spans[:, 1:])).round(4)
    parts = np.where(structure.alignment.assignment >= 0, times, np.array(None)).tolist()
    return [SegmentWithParts.from_segment(*pair) for pair in zip(segments, parts, strict=True)]
