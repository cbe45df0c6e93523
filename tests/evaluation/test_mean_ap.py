from statistics import harmonic_mean

import msgspec
import numpy as np
import pytest
from hypothesis import given

from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.files import write_json
from deformstruct_jax.core.types import Segment
from deformstruct_jax.data.datasets import load_truth, read_results
from deformstruct_jax.evaluation.mean_ap import DEFAULT_TIOUS, Metrics, evaluate, parse_tious
from deformstruct_jax.evaluation.ranking import find_overlapping_pairs, rank_segments
from tests.evaluation import oracles


def test_evaluate_reproduces_activitynet_evaluator(shared_directory):
    detections = read_results(shared_directory / "data/reference/hrpro_on_gtea.json")
    metrics = evaluate(load_truth(shared_directory / "data/gtea"), detections)
    assert metrics.map == pytest.approx([56.91, 52.37, 49.28, 44.14, 38.12, 35.01, 23.19], abs=0.01)
    assert metrics.average_map == pytest.approx(42.72, abs=0.01)


@given(oracles.timelines, oracles.timelines)
def test_evaluate_matches_reference_implementation(truth, predictions):
    tious = (0.1, 0.25, 0.5, 1.0)
    labels = [segment.label for timeline in truth.values() for segment in timeline]
    evaluated = {video: timeline for video, timeline in predictions.items() if video in truth}
    expected = {
        label: [
            oracles.compute_average_precision(
                [
                    is_correct
                    for _, segment, is_correct in oracles.match_detections(truth, evaluated, tiou)
                    if segment.label == label
                ],
                labels.count(label),
            )
            for tiou in tious
        ]
        for label in set(labels)
    }
    metrics = evaluate(truth, predictions, tious)
    assert metrics.ap == {label: pytest.approx(ap) for label, ap in expected.items()}
    assert metrics.map == pytest.approx(np.mean(list(expected.values()), axis=0))
    assert metrics.average_map == pytest.approx(np.mean(list(expected.values())))
    assert set(metrics.videos_without_truth) == predictions.keys() - truth.keys()
    for tiou, precision, recall, f1 in zip(tious, metrics.precision, metrics.recall, metrics.f1, strict=True):
        outcomes = [
            is_correct
            for _, segment, is_correct in oracles.match_detections(truth, evaluated, tiou)
            if segment.label in labels
        ]
        assert precision == pytest.approx(100 * np.mean(outcomes or [0]))
        assert recall == pytest.approx(100 * sum(outcomes) / len(labels))
        assert f1 == pytest.approx(harmonic_mean([precision, recall]))


@given(oracles.timelines, oracles.timelines)
def test_find_overlapping_pairs_matches_exhaustive_search(first, second):
    detections, targets = (
        rank_segments(timelines, ["a", "b"], ["run", "sit"]) for timelines in (first, second)
    )
    is_overlapping = (
        (detections.spans[:, :1] <= targets.spans[:, 1])
        & (detections.spans[:, 1:] >= targets.spans[:, 0])
        & (detections.video_indices[:, None] == targets.video_indices)
    )
    for same_class, expected in (
        (False, is_overlapping),
        (True, is_overlapping & (detections.class_indices[:, None] == targets.class_indices)),
    ):
        assert (
            sorted(np.transpose(find_overlapping_pairs(detections, targets, same_class)).tolist())
            == np.argwhere(expected).tolist()
        )


def test_detection_matches_second_best_unmatched_segment():
    truth = {"v": [Segment(0, 10, "x"), Segment(8, 20, "x")]}
    predictions = {"v": [Segment(0, 10, "x", 0.9), Segment(0, 12, "x", 0.8)]}
    assert evaluate(truth, predictions, [0.2, 0.21]).map == (100, 50)


def test_evaluate_counts_undetected_class_and_excludes_class_without_truth(tmp_path):
    truth = {"v": [Segment(0, 1, "007"), Segment(2, 3, "unseen")]}
    metrics = evaluate(truth, {"v": [Segment(0, 1, "007", 0.001), Segment(2, 3, "extra", 0.9)]})
    assert metrics.average_map == 50
    assert metrics.classes_without_truth == ("extra",)
    lines = metrics.table(per_class=True).splitlines()
    assert lines[2].split() == ["007", *["100.00"] * 8]
    assert lines[-1].endswith("extra")
    write_json(tmp_path / "metrics.json", metrics)
    assert msgspec.json.decode((tmp_path / "metrics.json").read_bytes(), type=Metrics) == metrics


def test_mean_over_averages_threshold_subset():
    metrics = evaluate({"v": [Segment(0, 10, "x")]}, {"v": [Segment(0, 4, "x")]})
    assert metrics.mean_over(np.linspace(0.3, 0.7, 5)) == 40
    assert metrics.mean_over(parse_tious("0.1:0.1:0.5")) == 80


def test_evaluate_accepts_empty_predictions_and_rejects_empty_truth():
    assert evaluate({"v": [Segment(0, 1, "x")]}, {}).average_map == 0
    with pytest.raises(InputError, match="no true segments"):
        evaluate({"v": []}, {"v": [Segment(0, 1, "x")]})


def test_parse_tious_accepts_ranges_and_lists():
    assert parse_tious("0.1:0.1:0.7") == DEFAULT_TIOUS
    assert parse_tious("0.5:0.05:0.95") == tuple(n / 100 for n in range(50, 100, 5))
    assert parse_tious("0.7, 0.5") == (0.5, 0.7)
    assert parse_tious("1") == (1,)


@pytest.mark.parametrize(
    "text", ["", "half", "0", "50", "nan", "0.1:0.7", "0.1:0:0.7", "0.7:0.1:0.1", "0.1:1e-12:1"]
)
def test_parse_tious_rejects_invalid_text(text):
    with pytest.raises(InputError, match="first:step:last"):
        parse_tious(text)


def test_evaluate_matches_names_across_case_directory_and_suffix():
    truth = {"day1/k": [Segment(1, 5, "fall")], "m": [Segment(1, 5, "Fall")]}
    predictions = {"K.mp4": [Segment(1, 5, "FALL")], "videos/m.MOV": [Segment(1, 5, "fall")]}
    metrics = evaluate(truth, predictions)
    assert (metrics.average_map, len(metrics.ap)) == (100, 1)
    assert metrics.classes_without_truth == metrics.videos_without_truth == ()


def test_evaluate_distinguishes_equal_stems_in_different_directories():
    timeline = [Segment(1, 5, "fall")]
    metrics = evaluate({"day1/k": timeline}, {"day2/k": timeline})
    assert (metrics.average_map, metrics.videos_without_truth) == (0, ("day2/k",))
    one_video, two_videos = {"k": timeline}, {"day1/k": timeline, "day2/k": timeline}
    for truth, predictions in (one_video, two_videos), (two_videos, one_video):
        with pytest.raises(InputError, match=r"'day1/k', 'day2/k'"):
            evaluate(truth, predictions)


def test_metrics_decode_version_1_file():
    stored = b'{"average_map":50.0,"tious":[0.5],"map":[50.0],"ap":{"x":[50.0]},"classes_without_truth":[]}'
    table = msgspec.json.decode(stored, type=Metrics).table()
    assert table.splitlines()[-1].split() == ["mAP", "50.00", "50.00"]
