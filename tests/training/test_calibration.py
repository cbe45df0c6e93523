import json
from itertools import pairwise

import numpy as np
import pytest

from deformstruct_jax.batching.sequences import TrainingSequence
from deformstruct_jax.core.types import Clock, Video
from deformstruct_jax.training.calibration import match_count
from deformstruct_jax.training.cross_validation import cross_validate_classes, predict_out_of_fold
from tools.total_errors import measure_run


@pytest.mark.parametrize(
    ("expected_count", "expected_range"), [(100, (0.3, 0.3)), (200, (0.08, 0.1)), (40, (0.7, 0.9))]
)
def test_threshold_moves_only_as_far_as_count_requires(expected_count, expected_range):
    scores = np.repeat([0.9, 0.7, 0.1, 0.02], [40, 60, 100, 500])
    threshold = match_count(lambda value: np.sum(scores >= value), expected_count, 0.3)
    assert expected_range[0] <= threshold <= expected_range[1]
    assert np.sum(scores >= threshold) == expected_count


def test_unreachable_count_keeps_initial_threshold():
    assert match_count(lambda _: 0, 50, 0.3) == 0.3


def test_closed_form_equals_refitting_without_each_fold():
    rng = np.random.default_rng(0)
    labels, folds = np.arange(60) % 3, rng.integers(5, size=60)
    features = rng.normal(size=(60, 4)) + labels[:, None]
    distances = np.square(features[:, None] - features).sum(axis=-1)
    kernel, expected = np.exp(-distances / distances.mean()), np.zeros(60, int)
    for is_held_out in folds == np.arange(5)[:, None]:
        gram = kernel[~is_held_out][:, ~is_held_out]
        weights = np.linalg.solve(gram + 0.2 * np.eye(len(gram)), np.eye(3)[labels[~is_held_out]])
        expected[is_held_out] = (kernel[is_held_out][:, ~is_held_out] @ weights).argmax(axis=1)
    assert predict_out_of_fold(features, labels, folds).tolist() == expected.tolist()


@pytest.mark.parametrize(("video_count", "expected_folds"), [(4, "recordings"), (1, "time blocks")])
def test_scores_separate_visible_and_invisible_classes(video_count, expected_folds, tmp_path):
    rng, sequences = np.random.default_rng(0), []
    starts = np.arange(10, 4800 // video_count, 20)
    for index in range(video_count):
        labels = rng.integers(2, size=len(starts))
        labels[0] = 0 if index else 2
        features = rng.normal(size=(4800 // video_count, 8))
        features[starts[labels == 0, None] + np.arange(6), :4] += 3
        np.save(path := tmp_path / f"{index}.npy", features.astype("f4"))
        video = Video(str(index), (path,), len(features), 8, Clock(1), len(features))
        sequences.append(TrainingSequence(video, 0, len(features), starts + 3.0, labels, 0))
    spans = [starts[:, None] + np.array([0.0, 6.0])] * video_count
    scores = cross_validate_classes(sequences, spans, ["visible", "noise", "single"], np.zeros(3, int))
    visible, noise, single = scores.classes.values()
    assert visible.recall > 95 and visible.precision > 90
    assert noise.recall < 70 and noise.confused_with == ""
    assert (single.clicks, single.recall, scores.folds) == (1, None, expected_folds)
    assert ("Too few recordings" in scores.format_table()) == (video_count == 1)


def test_default_run_stores_scores_and_predicts_disjoint_segments(get_trained_run):
    workdir, result = get_trained_run("default")
    stored = json.loads((workdir / "class_scores.json").read_bytes())
    assert tuple(stored["classes"]) == result.model.metadata.classes
    timelines = [
        sorted(segment for segment in timeline if segment.score >= result.model.metadata.threshold)
        for timeline in result.predictions.values()
    ]
    assert all(a.end <= b.start for timeline in timelines for a, b in pairwise(timeline))
    true_count = sum(item.true for item in result.metrics.totals.count.values())
    assert measure_run(workdir)[1] == sum(map(len, timelines)) / true_count > 0
