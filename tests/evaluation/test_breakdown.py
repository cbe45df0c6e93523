import math
from collections import Counter
from dataclasses import asdict

import pytest
from hypothesis import given

from deformstruct_jax.core.types import Point, Segment
from deformstruct_jax.evaluation.breakdown import ErrorCounts, count_errors, pseudo_label_tiou
from tests.evaluation import oracles

TRUTH = {"v": [Segment(0, 10, "run"), Segment(20, 30, "sit"), Segment(40, 50, "run")]}


def test_count_errors_assigns_each_category():
    predictions = {
        "v": [
            Segment(0, 9, "run", 0.9),
            Segment(1, 10, "run", 0.8),
            Segment(20, 30, "jump", 0.7),
            Segment(40, 43, "run", 0.6),
            Segment(49.5, 70, "run", 0.5),
            Segment(40, 50, "run", 0.4),
        ]
    }
    assert count_errors(TRUTH, predictions, 0.5) == ErrorCounts(1, 1, 1, 1, 1, missed=2)
    assert count_errors(TRUTH, predictions, 0.0) == ErrorCounts(2, 1, 1, 1, 1, missed=1)
    assert count_errors(TRUTH, predictions, 1.0) == ErrorCounts(0, 0, 0, 0, 0, missed=3)


@given(oracles.timelines, oracles.timelines)
def test_count_errors_matches_reference_implementation(truth, predictions):
    retained = {
        video: [segment for segment in timeline if segment.score >= 0.5]
        for video, timeline in predictions.items()
    }
    expected = Counter(missed=sum(map(len, truth.values())))
    for video, detection, is_correct in oracles.match_detections(truth, retained, 0.5):
        same_class_tiou, other_class_tiou = (
            max(
                (
                    oracles.compute_tiou(detection, segment)
                    for segment in truth.get(video, [])
                    if (segment.label == detection.label) == is_same_class
                ),
                default=0,
            )
            for is_same_class in (True, False)
        )
        if is_correct:
            expected.update(correct=1, missed=-1)
        elif max(same_class_tiou, other_class_tiou) < 0.1:
            expected["background"] += 1
        elif same_class_tiou >= 0.5:
            expected["duplicate"] += 1
        else:
            expected["boundary" if same_class_tiou >= 0.1 and other_class_tiou < 0.5 else "wrong_class"] += 1
    assert Counter(asdict(count_errors(truth, predictions, 0.5))) == expected


def test_pseudo_label_tiou_compares_same_class_only():
    points = [Point("v", 5, "run"), Point("v", 25, "run"), Point("unlabelled", 1, "run")]
    pseudo = {"v": [Segment(2, 10, "run"), Segment(20, 30, "run")], "unlabelled": [Segment(0, 2, "run")]}
    assert pseudo_label_tiou(points, pseudo, TRUTH) == pytest.approx(0.8 / 2)
    assert pseudo_label_tiou([*points, Point("v", 45, "run")], pseudo, TRUTH) == pytest.approx(0.8 / 3)
    assert math.isnan(pseudo_label_tiou(points, pseudo, {}))
