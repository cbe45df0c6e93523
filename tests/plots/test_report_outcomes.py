from dataclasses import replace

import numpy as np
import pytest

from deformstruct_jax.core.types import Segment
from deformstruct_jax.evaluation.breakdown import count_errors
from deformstruct_jax.evaluation.point_scores import score_points
from deformstruct_jax.plots.report_outcomes import compute_outcomes
from deformstruct_jax.plots.report_timelines import build_page_data
from deformstruct_jax.workdir.manifest import ManifestEntry, ManifestPoint
from deformstruct_jax.workdir.results import read_run_results

CLASSES = ["a", "b"]


@pytest.fixture
def build_run(workdir):
    """Return a function that builds a validation split, with a click in the middle of each action."""

    def build_run(actions, detections, has_truth, threshold=0.5):
        videos = [
            ManifestEntry(name, "validation", 100, [], 1, 0, points=[
                ManifestPoint((start + end) / 2, label) for start, end, label, _ in segments
            ])
            for name, segments in actions.items()
        ]  # fmt: skip
        fields = {"videos": videos, "detections": detections, "threshold": threshold, "pseudo": {}}
        return replace(read_run_results(workdir), truth=actions if has_truth else {}, **fields)

    return build_run


def count_totals(run):
    (outcomes,) = compute_outcomes(run, CLASSES)
    counts = outcomes.count_outcomes(run.threshold, by="video")
    return {name: values.sum() for name, values in counts._asdict().items()}


@pytest.mark.parametrize(
    ("has_truth", "detection", "expected"),
    [
        (True, (0, 9, "a"), (1, 0, 1, 0)),
        (True, (0, 3, "a"), (0, 1, 1, 1)),
        (True, (0, 25, "a"), (0, 1, 1, 1)),
        (True, (0, 10, "b"), (0, 1, 1, 1)),
        (True, (50, 60, "a"), (0, 0, 2, 1)),
        (False, (4, 6, "a"), (1, 0, 1, 0)),
        (False, (0, 30, "a"), (0, 2, 0, 1)),
        (False, (0, 10, "b"), (0, 1, 1, 1)),
        (False, (0, 3, "a"), (0, 0, 2, 1)),
    ],
)
def test_partly_found_action_is_not_missed(build_run, has_truth, detection, expected):
    actions = {"v": [Segment(0, 10, "a"), Segment(20, 30, "a")]}
    totals = count_totals(build_run(actions, {"v": [Segment(*detection)]}, has_truth))
    assert (totals["found"], totals["partial"], totals["missed"], totals["wrong"]) == expected


def test_counts_agree_with_evaluation(build_run):
    rng = np.random.default_rng(0)

    def draw_segments(count):
        rows = rng.uniform([0, 1, 0], [80, 20, 1], (count, 3))
        return [
            Segment(start, start + length, str(rng.choice(CLASSES)), score) for start, length, score in rows
        ]

    for _ in range(10):
        actions = {name: draw_segments(count) for name, count in [("u", 0), ("v", 8), ("w", 5)]}
        detections = {name: draw_segments(15) for name in "wuv"}
        truth_totals = count_totals(build_run(actions, detections, has_truth=True))
        expected = count_errors(actions, detections, 0.5)
        assert truth_totals["found"] == truth_totals["detections"] - truth_totals["wrong"] == expected.correct
        assert truth_totals["partial"] + truth_totals["missed"] == expected.missed
        click_run = build_run(actions, detections, has_truth=False)
        click_totals = count_totals(click_run)
        overall = score_points(click_run.list_points("validation"), detections, 0.5).overall
        assert (click_totals["found"], click_totals["detections"]) == (overall.right, overall.detections)


@pytest.mark.parametrize("threshold", [0.5704, 0.5706])
def test_quantized_scores_keep_side_of_threshold(build_run, threshold):
    detections = {"v": [Segment(0, 1, "a", threshold + 1e-5), Segment(2, 3, "a", threshold - 1e-5)]}
    data = build_page_data(build_run({"v": []}, detections, False, threshold), CLASSES, [], {})
    assert [row[3] >= data["threshold"] for row in data["recordings"][0]["detections"]] == [True, False]
