import msgspec
import pytest
from hypothesis import given

from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.types import Point, Segment
from deformstruct_jax.data.datasets import load_dataset
from deformstruct_jax.evaluation.point_scores import PointScores, best_threshold, score_points
from tests.evaluation import oracles

CLICKS = [Point("v", time, "x") for time in (11, 34, 52)]


def match_points(points, detections):
    """Return each detection in rank order, with the same-class points inside it and its recall weight."""
    rows, previous_matches = [], []
    for video, segment in oracles.rank_detections(detections):
        inside = [
            index
            for index, point in enumerate(points)
            if point.video == video and segment.start <= point.time <= segment.end
        ]
        contained = {index for index in inside if points[index].label == segment.label}
        rows.append(
            (
                segment,
                contained,
                1 / len(inside) if len(contained) == 1 and contained not in previous_matches else 0,
            )
        )
        previous_matches.append(contained)
    return rows


@given(oracles.points, oracles.timelines)
def test_score_points_matches_reference_implementation(points, detections):
    scores, rows = score_points(points, detections, threshold=0.5), match_points(points, detections)
    labels = [point.label for point in points]
    assert scores.ap == pytest.approx(
        {
            label: oracles.compute_average_precision(
                [weight for segment, _, weight in rows if segment.label == label], labels.count(label)
            )
            for label in labels
        }
    )
    for label, counts in [*scores.classes.items(), (None, scores.overall)]:
        retained = [
            (contained, weight > 0)
            for segment, contained, weight in rows
            if segment.score >= 0.5 and label in (segment.label, None)
        ]
        assert counts.clicks == sum(label in (other, None) for other in labels)
        assert counts.covered == len({click for contained, _ in retained for click in contained})
        assert counts.detections == len(retained)
        assert counts.with_one_click == sum(len(contained) == 1 for contained, _ in retained)
        assert counts.right == sum(is_correct for _, is_correct in retained)


@given(oracles.points, oracles.timelines)
def test_best_threshold_maximizes_f1(points, detections):
    rows = match_points(points, detections)

    def compute_f1(threshold):
        retained = [weight > 0 for segment, _, weight in rows if segment.score >= threshold]
        return 2 * sum(retained) / (len(retained) + len(points))

    assert compute_f1(best_threshold(points, detections)) == max(
        compute_f1(segment.score) for segment, _, _ in rows
    )


def test_best_threshold_is_midpoint_of_adjacent_scores():
    detections = {"v": [Segment(10, 15, "x", 0.9), Segment(30, 35, "x", 0.8), Segment(0, 5, "x", 0.4)]}
    assert best_threshold(CLICKS, detections) == pytest.approx(0.6)
    assert best_threshold(CLICKS, {}) == 0.5


def test_point_map_penalizes_long_short_and_duplicate_segments():
    def compute_point_map(spans):
        return score_points(CLICKS, {"v": [Segment(*span, "x") for span in spans]}).point_map

    correct_spans = [(10, 15), (30, 35), (50, 55)]
    assert compute_point_map(correct_spans) == 100
    assert compute_point_map([(0, 60)] * 3) == 0
    assert compute_point_map([(time + 0.1, time + 0.2) for time, _ in correct_spans]) == 0
    assert compute_point_map([(time - 0.5, time + 0.5) for time in range(60)]) < 10
    assert compute_point_map(sorted(correct_spans * 3)) == pytest.approx(100 * (1 + 2 / 4 + 3 / 7) / 3)


def test_point_map_penalizes_whole_video_segments():
    clicks = [Point("v", time, label) for time, label in enumerate("wxyz")]
    assert score_points(clicks, {"v": [Segment(0, 9, label) for label in "wxyz"]}).point_map == 25


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("gtea", [11, 42, 97, 63, 28]),
        ("captaincook", [19, 50, 97, 71, 44]),
        ("hapt", [17, 52, 100, 76, 48]),
        ("hapt_sparse", [20, 47, 100, 97, 85]),
    ],
)
def test_point_map_of_scaled_true_segments(shared_directory, name, expected):
    """`expected` is the table in docs/evaluation.md."""
    directory = shared_directory / "data" / name
    data = load_dataset(directory, points=directory / "point_labels/clicks.csv")

    def compute_point_map(factor):
        def scale_segment(segment):
            margin = (factor - 1) * (segment.end - segment.start) / 2
            return segment._replace(start=segment.start - margin, end=segment.end + margin)

        detections = {
            video.name: list(map(scale_segment, data.truth[video.name])) for video in data.train.videos
        }
        return score_points(data.train.points, detections).point_map

    assert [compute_point_map(factor) for factor in (0.25, 0.5, 1, 2, 4)] == pytest.approx(expected, abs=0.6)


def test_point_scores_format_and_round_trip():
    scores = score_points(
        CLICKS, {"v": [Segment(10, 40, "x", 0.9), Segment(50, 54, "x", 0.8), Segment(0, 1, "y", 0.1)]}
    )
    assert [line.split() for line in scores.table().splitlines()[2:]] == [
        ["x", "3", "3", "2", "1", "17.00", "16.67"],
        ["y", "0", "0", "0", "0", "-", "-"],
        ["all", "3", "3", "2", "1", "17.00", "16.67"],
    ]
    assert msgspec.json.decode(msgspec.json.encode(scores), type=PointScores) == scores


def test_score_points_rejects_empty_points():
    with pytest.raises(InputError, match="no clicks"):
        score_points([], {"v": []})
