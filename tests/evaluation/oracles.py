"""Hypothesis strategies for timelines, and loop-based reference implementations of the metrics."""

from hypothesis import strategies as st

from deformstruct_jax.core.types import Point, Segment

videos, labels = st.sampled_from(["a", "b"]), st.sampled_from(["run", "sit"])
# Few distinct values, so that equal scores, touching ends and exact thresholds are common.
segments = st.builds(
    lambda start, length, label, score: Segment(start, start + length, label, score / 8),
    st.integers(0, 12),
    st.integers(0, 8),
    labels,
    st.integers(1, 8),
)
timelines = st.dictionaries(videos, st.lists(segments, min_size=3, max_size=12), min_size=1)
points = st.lists(st.builds(Point, videos, st.integers(0, 16), labels), min_size=3, max_size=10)


def compute_tiou(a, b):
    """Return the tIoU of segments with integer boundaries, by counting seconds."""
    a, b = set(range(a.start, a.end)), set(range(b.start, b.end))
    return len(a & b) / max(len(a | b), 1)


def rank_detections(timelines):
    return sorted(
        ((video, segment) for video in timelines for segment in timelines[video]),
        key=lambda pair: -pair[1].score,
    )


def match_detections(truth, predictions, threshold):
    """Yield (video, detection, is_correct) in rank order. Ties in tIoU go to the earlier true segment."""
    unmatched = {
        video: sorted(truth[video], key=lambda segment: (segment.start, -segment.score)) for video in truth
    }
    for video, detection in rank_detections(predictions):
        candidates = [
            segment
            for segment in unmatched.get(video, [])
            if segment.label == detection.label and compute_tiou(segment, detection) >= threshold
        ]
        if candidates:
            unmatched[video].remove(max(candidates, key=lambda segment: compute_tiou(segment, detection)))
        yield video, detection, bool(candidates)


def compute_average_precision(weights, target_count):
    precision = [sum(map(bool, weights[: rank + 1])) / (rank + 1) for rank in range(len(weights))]
    return 100 * sum(weight * max(precision[rank:]) for rank, weight in enumerate(weights)) / target_count
