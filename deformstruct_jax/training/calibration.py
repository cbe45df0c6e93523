"""Choosing the model's threshold from clicks."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from deformstruct_jax.core.segments import get_centre
from deformstruct_jax.core.types import Timelines, TrainingSet
from deformstruct_jax.evaluation.point_scores import best_threshold
from deformstruct_jax.inference.decoding import rank_candidates
from deformstruct_jax.inference.model import Model
from deformstruct_jax.training.planning import select_videos
from deformstruct_jax.training.unclicked import ClickShares

DEFAULT_THRESHOLD = 0.3
"""For classes that are recognised on unseen recordings as well as on fitted ones."""
_MIN_RECALL = 0.5
_MIN_THRESHOLD, _MAX_THRESHOLD, _THRESHOLD_RATIO = 0.01, 0.95, 1.15
_COUNT_TOLERANCE = 0.02
_SNIPPET_COUNT, _F1_SNIPPET_COUNT = 50_000, 10_000


def calibrate_model(
    model: Model,
    training_set: TrainingSet,
    validation_set: TrainingSet,
    shares: ClickShares,
    out_of_fold_recall: float | None,
) -> tuple[Model, Timelines]:
    """Return `model` with its threshold, and its full ranking in the coded stretches of the videos used.

    Those are the validation videos, or else a sample of the training videos. On fitted videos a wide range of
    thresholds gives the expected count, while scores on unseen videos fall with `out_of_fold_recall`, a
    percentage. So that recall sets the threshold, which moves only as far as the count requires. Without
    `inference.selection`, the threshold maximises F1 on the points.
    """
    config = model.metadata.config.inference
    snippet_count = _SNIPPET_COUNT if config.selection else _F1_SNIPPET_COUNT
    data = validation_set if validation_set.videos else _sample_annotated_videos(training_set, snippet_count)
    outputs = list(model.run_network(data.videos))

    def list_detections(model: Model) -> Timelines:
        return {
            video.name: [
                segment
                for segment in model.decode_segments(output, video)
                if video.is_coded((segment.start + segment.end) / 2)
            ]
            for video, output in outputs
        }

    def count_detections(threshold: float) -> int:
        return sum(
            video.is_coded(centre)
            for video, candidates in ranked
            for centre in get_centre(model.selector.select_candidates(candidates, threshold)[1]).tolist()
        )

    if config.selection:
        ranked = [(video, rank_candidates(output, video, config)) for video, output in outputs]
        recall = max((100 if out_of_fold_recall is None else out_of_fold_recall) / 100, _MIN_RECALL)
        expected_count = _estimate_action_count(data, shares)
        threshold = match_count(count_detections, expected_count, DEFAULT_THRESHOLD * recall)
    else:
        threshold = best_threshold(data.points, list_detections(model))
    model = replace(model, metadata=replace(model.metadata, threshold=threshold))
    return model, list_detections(model)


def match_count(count_detections: Callable[[float], int], expected_count: float, threshold: float) -> float:
    """Return the threshold nearest to `threshold` at which `count_detections` is about `expected_count`.

    If none is within the tolerance, return the nearest one with the smallest error.
    """
    tolerance = max(_COUNT_TOLERANCE * expected_count, math.sqrt(expected_count) / 2)
    errors: dict[float, float] = {}
    direction = 0.0
    while _MIN_THRESHOLD <= threshold <= _MAX_THRESHOLD:
        rounded = round(threshold, 3)
        errors[rounded] = error = count_detections(rounded) - expected_count
        direction = direction or math.copysign(1, error)
        if direction * error <= tolerance:
            break
        threshold *= _THRESHOLD_RATIO**direction
    return min(errors, key=lambda key: abs(errors[key]))


def _estimate_action_count(data: TrainingSet, shares: ClickShares) -> float:
    """Add each training video's unclicked actions. A validation video is assumed to have the mean share."""
    return sum(
        count + sum(shares.unclicked_counts.get(name, {}).values())
        if name in shares.by_video
        else count / shares.share
        for name, count in Counter(point.video for point in data.points).items()
    )


def _sample_annotated_videos(data: TrainingSet, snippet_count: int) -> TrainingSet:
    """Return every n-th video that has points, with n chosen to give about `snippet_count` snippets."""
    videos = select_videos(data, {point.video for point in data.points}).videos
    stride = math.ceil(sum(video.length for video in videos) / snippet_count)
    return select_videos(data, {video.name for video in videos[::stride]})
