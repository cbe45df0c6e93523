import numpy as np

from deformstruct_jax.app.outputs import Detection, ModelOutputs
from deformstruct_jax.app.review import ReviewItem, rank_review_items
from deformstruct_jax.app.sheet import Annotation, SheetContent
from deformstruct_jax.core.types import Segment
from tools.simulate_review import build_changes, choose_answer


def make_outputs(detections, **fields):
    timelines = {name: [Detection(*row) for row in rows] for name, rows in detections.items()}
    return ModelOutputs(0.3, (), {}, [name for name in detections if name != "test"], timelines, **fields)


def make_click(video, time, label, origin="person"):
    return Annotation(video, time, time, label, "action", origin)


def test_queue_has_three_reasons_and_omits_answered_detections():
    rows = [(0, 4, "a", 0.9), (10, 14, "a", 0.9), (20, 24, "a", 0.25), (30, 34, "a", 0.8), (40, 44, "a", 0.9)]
    rows += [(50, 54, "a", 0.9), (70, 74, "a", 0.9), (60, 64, "deleted", 0.9)]
    pseudo_labels = {"v": [Segment(0, 4, "a"), Segment(40, 44, "b")]}
    outputs = make_outputs({"v": rows, "test": rows}, pseudo_labels=pseudo_labels)
    annotations = [
        make_click("v", 1, "a"),
        make_click("v", 41, "b"),
        Annotation("v", 30, 34, "a", "negative"),
    ]
    annotations += [Annotation("v", 49, 53, "a"), Annotation("v", 0, 65, "", "coded")]
    items = rank_review_items(outputs, annotations, 10)
    expected = [(12, "unclicked", "a", None), (22, "doubtful", "a", None), (41, "disputed", "b", "a")]
    assert sorted((item.time, item.reason, item.label, item.rival) for item in items) == expected


def test_labeller_candidates_and_disputes_are_listed_until_confirmed():
    timelines = {"pseudo_labels": [0, 4, "a"], "disputed": [0, 4, "b", 0.9], "unclicked": [10, 14, "b", 0.8]}
    outputs = make_outputs(
        {"v": [(0, 4, "a", 0.9)]}, **{key: {"v": [Segment(*row)]} for key, row in timelines.items()}
    )
    for origin, expected in [("person", [(12, None), (1, "b")]), ("confirmed", [(12, None)])]:
        items = rank_review_items(outputs, [make_click("v", 1, "a", origin), make_click("v", 30, "b")], 10)
        assert [(item.time, item.rival) for item in items] == expected


def test_rare_classes_uncertain_items_and_unvisited_recordings_come_first():
    clicks = [make_click("v", 100 + index, "common") for index in range(5)] + [make_click("v", 200, "rare")]

    def get_first_item(detections):
        return rank_review_items(make_outputs(detections), clicks, 1)[0]

    assert get_first_item({"v": [(0, 4, "common", 0.5), (10, 14, "rare", 0.4)]}).label == "rare"
    assert (
        get_first_item({"v": [(0, 4, "rare", 0.99), (10, 14, "rare", 0.4), (20, 24, "rare", 0.02)]}).time
        == 12
    )
    assert get_first_item({"v": [(0, 4, "rare", 0.5)], "w": [(0, 4, "rare", 0.5)]}).video == "w"


def test_no_item_is_asked_again_after_any_answer():
    rng, sheet, asked = np.random.default_rng(0), SheetContent(), []
    detections = {
        name: [
            (start, start + rng.uniform(1, 9), str(rng.choice(["a", "b"])), rng.random())
            for start in rng.uniform(0, 300, 150).tolist()
        ]
        for name in ("v", "w")
    }
    sheet.apply_changes([make_click("v", 400, "a"), make_click("v", 410, "b")], [])
    while items := rank_review_items(make_outputs(detections), sheet.list_annotations(), 10):
        for item in items:
            assert not any(
                other.video == item.video and item.start <= other.time <= item.end for other in asked
            )
            sheet.apply_changes(*build_changes(item, ["a", "b", None][rng.integers(3)]))
            asked.append(item)
    assert len(asked) > 50


def test_simulated_user_answers_from_truth():
    truth = [Segment(0, 4, "a"), Segment(10, 14, "b")]
    spans = [(1, 5), (9, 14), (3, 9)]
    items = [ReviewItem("doubtful", "v", start, end, (start + end) / 2, "a", 0.5) for start, end in spans]
    assert [choose_answer(item, truth) for item in items] == ["a", "b", None]
