"""The review queue: a pure function from a model's outputs and the annotations to ranked questions."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from deformstruct_jax.app.outputs import Detection, ModelOutputs
from deformstruct_jax.app.sheet import Annotation
from deformstruct_jax.core.segments import compute_tiou
from deformstruct_jax.core.subjects import split_class_name
from deformstruct_jax.core.types import Segment

_CONFIDENT = 0.7
"""The minimum confidence of a likely action. A detection at the model's threshold has confidence 0.5."""
_CERTAIN = 0.95
_OVERLAP_PENALTY = 0.25
"""The factor on the value of a proposal at the time of an annotation or of a more confident proposal."""
_MAX_DISPUTED_CONFIDENCE = 0.1
_MAX_POOL_SIZE = 20_000


class ReviewItem(NamedTuple):
    reason: Literal["unclicked", "doubtful", "disputed"]
    video: str
    start: float
    end: float
    time: float
    """The time of the click that accepting the item adds or keeps."""
    label: str
    score: float
    click: Annotation | None = None
    """The disputed click."""
    rival: str | None = None
    """The class that the model prefers at a disputed click, if any."""


class _Span(NamedTuple):
    video: str
    start: float
    end: float
    label: str
    score: float = 1.0
    confidence: float = 1.0


def rank_review_items(
    outputs: ModelOutputs, annotations: Iterable[Annotation], item_count: int
) -> list[ReviewItem]:
    """Return at most `item_count` items, in descending order of their expected value for training.

    Only classes with a click or an interval, and recordings in `outputs.training_names`, are considered.
    """
    names = set(outputs.training_names)
    rows = [row for row in annotations if row.video in names]
    actions = [row for row in rows if row.kind == "action" and row.label]
    # A model that was trained on one subject has classes without it.
    labels = sorted({row.label for row in actions})
    class_names = {split_class_name(label)[1]: label for label in labels} | {label: label for label in labels}
    threshold = min(max(outputs.threshold, 0.01), 0.99)

    def list_spans(timelines: Mapping[str, Sequence[Segment | Detection]], pivot: float = 0.5) -> list[_Span]:
        """The odds of a span's confidence are those of its score, divided by those of `pivot`."""
        return [
            _Span(name, start, end, class_names[label], score, weight / (weight + (1 - score) * pivot))
            for name in sorted(names & timelines.keys())
            for start, end, label, score in (segment[:4] for segment in timelines[name])
            if label in class_names and (weight := score * (1 - pivot))
        ]

    detections, pseudo_labels = list_spans(outputs.detections, threshold), list_spans(outputs.pseudo_labels)
    pseudo_labels = _select_rows(pseudo_labels, _find_overlaps(pseudo_labels, actions))
    candidates = _score_disputed_clicks(detections, list_spans(outputs.disputed), pseudo_labels, actions)
    proposals, disputed = (
        detections + list_spans(outputs.unclicked),
        [item.click for _, item in candidates if item.click],
    )
    proposals = _select_rows(proposals, ~_find_overlaps(proposals, disputed, by_label=False))
    candidates += _score_proposals(proposals, pseudo_labels, actions, rows)
    return _select_diverse_items(candidates, actions, item_count)


def _score_proposals(
    proposals: Sequence[_Span],
    pseudo_labels: Sequence[_Span],
    actions: Sequence[Annotation],
    rows: Sequence[Annotation],
) -> list[tuple[float, ReviewItem]]:
    """Return the value and the item of each proposal that no annotation has answered."""
    midpoints, negatives = _get_midpoints(proposals), [row for row in rows if row.kind == "negative"]
    confidences = np.array([proposal.confidence for proposal in proposals])
    is_clicked, is_detected = _find_overlaps(proposals, actions), confidences >= 0.5
    extents: list[_Span | Annotation] = [
        *actions,
        *pseudo_labels,
        *_select_rows(proposals, is_clicked & is_detected),
    ]
    # One decision answers the proposals of every class at its time.
    decisions = _get_midpoints([*negatives, *(row for row in actions if row.origin != "person")])
    is_answered = (
        is_clicked
        | _find_overlaps(midpoints, [*extents, *negatives])
        | _find_overlaps(proposals, decisions, by_label=False)
    )
    is_contested = (
        _find_overlaps(proposals, actions, by_label=False)
        | _find_overlaps(midpoints, extents, by_label=False)
        | (~is_detected & _find_overlaps(midpoints, _select_rows(proposals, is_detected), by_label=False))
    )
    is_certain = confidences > _CERTAIN
    is_contested |= ~is_certain & _find_overlaps(midpoints, _select_rows(proposals, is_certain))
    # An improbable proposal rarely yields a click, and a certain one teaches little.
    values = confidences * (1 - 0.9 * confidences) * np.where(is_contested, _OVERLAP_PENALTY, 1)
    # Training skips a click outside the coded stretches of a recording that has any.
    stretches = [row for row in rows if row.kind == "coded"]
    coded_names = {row.video for row in stretches}
    is_trainable = _find_overlaps(midpoints, stretches, by_label=False) | np.array(
        [proposal.video not in coded_names for proposal in proposals], bool
    )
    indices = np.flatnonzero(is_trainable & ~is_answered)
    candidates = []
    for index in indices[np.argsort(-values[indices], kind="stable")[:_MAX_POOL_SIZE]]:
        video, start, end, label, score, confidence = proposals[index]
        reason: Literal["unclicked", "doubtful"] = "unclicked" if confidence >= _CONFIDENT else "doubtful"
        time = round(midpoints[index].start, 3)
        candidates.append((values[index], ReviewItem(reason, video, start, end, time, label, score)))
    return candidates


def _score_disputed_clicks(
    detections: Sequence[_Span],
    disputes: Sequence[_Span],
    pseudo_labels: Sequence[_Span],
    actions: Sequence[Annotation],
) -> list[tuple[float, ReviewItem]]:
    """Return the unconfirmed training clicks that the labeller disputes or the model does not detect."""
    detections = [span for span in detections if span.confidence > _MAX_DISPUTED_CONFIDENCE]
    undetected = _select_rows(pseudo_labels, ~_find_overlaps(_get_midpoints(pseudo_labels), detections))
    clicks = [row for row in actions if row.start == row.end and row.origin == "person"]
    is_undetected = _find_overlaps(clicks, undetected) & ~_find_overlaps(clicks, detections)
    is_disputed = _find_overlaps(clicks, disputes, by_label=False) & ~_find_overlaps(clicks, disputes)
    clicks = _select_rows(clicks, is_undetected | (is_disputed & _find_overlaps(clicks, pseudo_labels)))
    rivals, rivals_by_video = [*disputes, *detections], defaultdict(list)
    for rival in _select_rows(rivals, _find_overlaps(rivals, clicks, by_label=False)):
        rivals_by_video[rival.video].append(rival)
    class_counts, candidates = Counter(row.label for row in actions), []
    for click in clicks:
        video, time, label = click.video, click.start, click.label
        covering = (
            span for span in rivals_by_video[video] if span.start <= time <= span.end and span.label != label
        )
        best = max(covering, key=lambda span: span.confidence, default=_Span(video, time, time, "", 0, 0))
        item = ReviewItem(
            "disputed", video, best.start, best.end, time, label, best.score, click, best.label or None
        )
        # Most disputed clicks are correct, especially those of a class with few other examples.
        reliability = class_counts[label] / (class_counts[label] + 10)
        candidates.append((reliability * (0.03 + 0.12 * best.confidence**4), item))
    return candidates


def _select_diverse_items(
    candidates: Sequence[tuple[float, ReviewItem]], actions: Sequence[Annotation], item_count: int
) -> list[ReviewItem]:
    """Select greedily. A value falls with the number of examples that its class and its recording have."""
    if not candidates:
        return []
    values, items = np.array([value for value, _ in candidates]), [item for _, item in candidates]
    spans = np.array([(item.start, item.end) for item in items])
    times = np.array([item.time for item in items])
    labels, videos = (
        np.unique([getattr(row, field) for row in (*items, *actions)], return_inverse=True)[1]
        for field in ("label", "video")
    )
    label_counts, video_counts = (
        np.bincount(indices[len(items) :], minlength=indices.max() + 1) for indices in (labels, videos)
    )
    labels, videos, selected = labels[: len(items)], videos[: len(items)], []
    for _ in range(item_count):
        weights = (1 + label_counts)[labels] ** -0.5 * (1 + video_counts)[videos] ** -0.25
        if not values[index := int(np.argmax(values * weights))]:
            break
        selected.append(items[index])
        label_counts[labels[index]] += 1
        video_counts[videos[index]] += 1
        values[
            (videos == videos[index])
            & (
                ((spans[:, 0] <= times[index]) & (times[index] <= spans[:, 1]))
                | ((spans[index, 0] <= times) & (times <= spans[index, 1]))
                | (compute_tiou(spans, spans[index]) > 0.3)
            )
        ] = 0
    return selected


def _get_midpoints(rows: Sequence[_Span | Annotation]) -> list[_Span]:
    return [_Span(row.video, time := (row.start + row.end) / 2, time, row.label) for row in rows]


def _select_rows[Row](rows: Sequence[Row], mask: Bool[np.ndarray, " row"]) -> list[Row]:
    return [rows[index] for index in np.flatnonzero(mask)]


def _find_overlaps(
    queries: Sequence[_Span | Annotation], targets: Sequence[_Span | Annotation], by_label: bool = True
) -> Bool[np.ndarray, " query"]:
    """Return whether each closed span of `queries` intersects a target of its recording, and of its label."""
    if not queries or not targets:
        return np.zeros(len(queries), bool)
    rows, indices = [*queries, *targets], dict[object, int]()
    groups = np.array([indices.setdefault((row.video, by_label and row.label), len(indices)) for row in rows])
    spans: Float[np.ndarray, "row 2"] = np.array([[row.start for row in rows], [row.end for row in rows]]).T
    # Shifting each group to its own range of the time axis allows one binary search for all groups.
    query_spans, target_spans = np.split(spans + groups[:, None] * (np.ptp(spans) + 1), [len(queries)])
    starts, ends = target_spans[np.argsort(target_spans[:, 0])].T
    max_ends = np.append(-np.inf, np.maximum.accumulate(ends))
    return max_ends[np.searchsorted(starts, query_spans[:, 1], side="right")] >= query_spans[:, 0]
