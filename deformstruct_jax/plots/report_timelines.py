"""The JSON data that the report's script renders.

A recording has lanes. A lane is a list of rows, each [start, end, class index]; a click has start == end.
Rows of `detections` are sorted by descending score and continue with it. If the recording has a `reference`,
they end with their `DetectionCategory`, and its true segments or clicks end with `target_scores`.

Scores are integer thousandths. Matching is computed here, so the script only compares scores and counts.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from deformstruct_jax.core.types import Segment, Timelines
from deformstruct_jax.evaluation.breakdown import MATCH_TIOU
from deformstruct_jax.evaluation.ranking import (
    RankedSegments,
    collect_labels,
    convert_points_to_timelines,
    group_rows,
    rank_segments,
)
from deformstruct_jax.plots.report_media import MediaLink
from deformstruct_jax.plots.report_outcomes import SPLITS, SplitOutcomes
from deformstruct_jax.pseudo_labels.unclicked.shares import TARGET_PROBABILITY
from deformstruct_jax.workdir.manifest import ManifestEntry
from deformstruct_jax.workdir.results import RunResults

_OUTCOME_DESCRIPTIONS = {
    "truth": {
        "targets": [
            ("found", f"tIoU ≥ {MATCH_TIOU:g}"),
            ("badly placed", "right class, low tIoU"),
            ("mislabelled", "detected, other class"),
            ("missed", "not detected"),
        ],
        "detections": [
            ("correct", "matches an action"),
            ("badly placed", "right class, low tIoU"),
            ("wrong class", "overlaps other class"),
            ("duplicate", "action already found"),
            ("background", "overlaps no action"),
        ],
    },
    "clicks": {
        "targets": [
            ("found", "has its own detection"),
            ("merged", "shares a detection"),
            ("mislabelled", "detected, other class"),
            ("missed", "not detected"),
        ],
        "detections": [
            ("correct", "has one click"),
            ("merged", "has several clicks"),
            ("wrong class", "click of other class"),
            ("duplicate", "click already found"),
            ("no click", "wrong or unclicked"),
        ],
    },
}
"""By reference: the name and definition of each `TargetOutcome` and each `DetectionCategory`."""


def get_natural_key(text: str) -> list[str | int]:
    """Return a case-insensitive sort key that compares runs of digits as numbers."""
    parts = re.split(r"(\d{1,30})", text.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


def list_classes(run: RunResults) -> list[str]:
    return sorted(collect_labels(*_collect_sources(run).values()), key=get_natural_key)


def _collect_sources(run: RunResults) -> dict[str, Timelines]:
    points = convert_points_to_timelines([point for split in SPLITS for point in run.list_points(split)])
    clicks = {video.name: points.get(video.name, []) for video in run.videos if video.split != "test"}
    sources = {"clicks": clicks, "pseudo": run.pseudo, "detections": run.detections, "truth": run.truth}
    sources["unclicked"] = {
        name: likely_segments
        for name, segments in run.unclicked.items()
        if (likely_segments := [segment for segment in segments if segment.score >= TARGET_PROBABILITY])
    }
    for lane in "intervals", "negatives":
        sources[lane] = {
            video.name: [Segment(span.start, span.end, span.label) for span in spans]
            for video in run.videos
            if (spans := getattr(video, lane))
        }
    return sources


def _list_uncoded_spans(video: ManifestEntry) -> list[tuple[float, float]]:
    start, end = video.coded or (0, video.duration)
    return [span for span in [(0, start), *video.uncoded_gaps, (end, video.duration)] if span[0] < span[1]]


def _quantize_scores(scores: Float[np.ndarray, "*shape"], threshold: float) -> Int[np.ndarray, "*shape"]:
    """Return thousandths, or -1 for -inf. Each stays on its side of the rounded `threshold`."""
    thousandths, boundary = np.floor(scores * 1000 + 1e-6).clip(-1), round(threshold * 1000)
    quantized = np.where(
        scores >= threshold, thousandths.clip(min=boundary), thousandths.clip(max=boundary - 1)
    )
    return quantized.astype(int)


def _build_lanes(
    segments: RankedSegments, video_names: list[str], *extra_columns: Int[np.ndarray, " segment"]
) -> dict[str, list[tuple[float, ...]]]:
    columns = [*segments.spans.round(3).T, segments.class_indices, *extra_columns]
    return {
        name: list(zip(*(column[rows].tolist() for column in columns), strict=True))
        for name, rows in zip(video_names, group_rows(segments.video_indices, len(video_names)), strict=True)
    }


def build_page_data(
    run: RunResults, classes: list[str], outcomes: Sequence[SplitOutcomes], links: Mapping[str, MediaLink]
) -> dict[str, Any]:
    lanes: dict[str, dict[str, Any]] = {}
    for lane, timelines in _collect_sources(run).items():
        ranked = rank_segments(timelines, list(timelines), classes)
        scores = [_quantize_scores(ranked.scores, run.threshold)] if lane == "detections" else []
        lanes[lane] = _build_lanes(ranked, list(timelines), *scores)
    references: dict[tuple[str, str], str] = {}
    for entry in outcomes:
        detection_scores = _quantize_scores(entry.detections.scores, run.threshold)
        target_scores = _quantize_scores(entry.target_scores, run.threshold)
        lanes["detections"] |= _build_lanes(
            entry.detections, entry.video_names, detection_scores, entry.categories
        )
        target_lane = "truth" if entry.reference == "truth" else "clicks"
        lanes[target_lane] |= _build_lanes(entry.targets, entry.video_names, *target_scores.T)
        references |= {(entry.split, name): entry.reference for name in entry.video_names}
    videos = sorted(run.videos, key=lambda video: (SPLITS.index(video.split), get_natural_key(video.name)))
    return {
        "classes": classes,
        "outcomes": _OUTCOME_DESCRIPTIONS,
        "threshold": round(run.threshold * 1000),
        "recordings": [
            {
                "name": video.name,
                "split": video.split,
                "duration": video.duration,
                "uncoded": _list_uncoded_spans(video),
                "reference": references.get((video.split, video.name)),
                "media": links[video.name]._asdict() if video.name in links else None,
                **{lane: rows[video.name] for lane, rows in lanes.items() if video.name in rows},
            }
            for video in videos
        ],
    }
