"""The paper's statistics of the learned structure (its Tables IX, X, XI and XIII).

The paper gives no formulas for them, so the definitions are ours. Rates are in percent. In inputs, NaN
denotes a part without an anchor; in outputs, a statistic with no samples.
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, fields
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Shaped
from scipy.stats import spearmanr
from tabulate import tabulate

from deformstruct_jax.core.types import Point, Segment
from deformstruct_jax.evaluation.structure_records import PointStructure, VideoStructure

NEAR_COLLAPSE_DISTANCE = 0.05
"""The paper's CR counts pairs of parts within this distance, as a fraction of the interval."""

Coordinates = Float[np.ndarray, "point part"]
Classes = Shaped[np.ndarray, " point"]


def _define_statistic(title: str, paper: str = "-") -> Any:
    return field(default=np.nan, metadata={"title": title, "paper": paper})


@dataclass(frozen=True)
class Analysis:
    """Structure statistics. Field metadata holds the title, and the paper's full-model THUMOS14 value."""

    points: int
    points_in_truth: int
    """Points in a true segment of their class. Anchor shares, inside rate and dispersions use only these."""
    relation_mae: float = _define_statistic("relation MAE", "0.1226")
    order_accuracy: float = _define_statistic("order accuracy, %", "69.5")
    spearman: float = _define_statistic("Spearman ρ", "0.397")
    same_part_similarity: float = _define_statistic("same-part similarity", "0.595")
    different_part_similarity: float = _define_statistic("different-part similarity", "0.459")
    collapse_rate: float = _define_statistic("collapse rate, %", "1.57")
    near_collapse_rate: float = _define_statistic(f"CR at {NEAR_COLLAPSE_DISTANCE}, %", "24.38")
    mean_distance: float = _define_statistic("mean distance", "0.373")
    anchors_own: float = _define_statistic("anchors in the own instance, %", "90.45")
    anchors_same_class: float = _define_statistic("anchors in another of its class, %", "5.45")
    anchors_other_class: float = _define_statistic("anchors in another class, %", "1.11")
    anchors_background: float = _define_statistic("anchors in background, %", "2.99")
    inside_rate: float = _define_statistic("inside rate, %", "90.8")
    mean_span: float = _define_statistic("mean span")
    progress_correlation: float = _define_statistic("progress correlation")
    position_dispersion: float = _define_statistic("position dispersion", "0.1517")
    gap_dispersion: float = _define_statistic("gap dispersion", "0.1098")
    span_dispersion: float = _define_statistic("span dispersion", "0.1326")
    pseudo_label_tiou: float = _define_statistic("pseudo-label tIoU")

    def table(self) -> str:
        """Format each statistic beside the paper's value."""
        values, rows = asdict(self), []
        for statistic in (statistic for statistic in fields(self) if statistic.metadata):
            title, value = statistic.metadata["title"], values[statistic.name]
            formatted = "-" if np.isnan(value) else f"{value:.{1 if title.endswith('%') else 3}f}"
            rows.append([title, formatted, statistic.metadata["paper"]])
        header = ["statistic", "this run", "paper, THUMOS14"]
        return tabulate(rows, header, disable_numparse=True, colalign=["left", "right", "right"])


def pair_differences(coordinates: Coordinates) -> Float[np.ndarray, "point pair"]:
    """Return x_i − x_j for each i < j, where x is a row of `coordinates`."""
    i, j = np.triu_indices(coordinates.shape[1], 1)
    return coordinates[:, i] - coordinates[:, j]


def relation_statistics(p: Coordinates, offsets: Float[np.ndarray, "point part part"]) -> dict[str, float]:
    """Return MAE, order accuracy and Spearman's ρ of `offsets[i, j]` as a prediction of p_i − p_j.

    ρ takes each pair in both directions, which makes it invariant to the order of the parts.
    """
    observed, predicted = pair_differences(p), offsets[:, *np.triu_indices(p.shape[1], 1)]
    is_defined = ~np.isnan(observed + predicted)
    observed, predicted = observed[is_defined], predicted[is_defined]
    has_variance = observed.any() and predicted.any()
    correlation = (
        spearmanr(np.r_[observed, -observed], np.r_[predicted, -predicted])[0] if has_variance else np.nan
    )
    return {
        "relation_mae": _compute_mean(abs(predicted - observed)),
        "order_accuracy": _compute_percentage((np.sign(predicted) == np.sign(observed))[observed != 0]),
        "spearman": float(correlation),
    }


def part_similarities(features: Float[np.ndarray, "point part width"], classes: Classes) -> dict[str, float]:
    """Return the mean cosine similarity of parts i and j of two same-class points, for i = j and i ≠ j."""

    def sum_cross_products(values: Float[np.ndarray, "point part width"]) -> Float[np.ndarray, "part part"]:
        # Σ over a ≠ b of ⟨x_a, x_b⟩ is ⟨Σx, Σx⟩ − Σ⟨x_a, x_a⟩, which is linear in the number of points.
        totals = np.stack([values[classes == label].sum(axis=0) for label in np.unique(classes)])
        return np.einsum("ciw,cjw->ij", totals, totals) - np.einsum("niw,njw->ij", values, values)

    norms = np.linalg.norm(features.astype(float), axis=-1, keepdims=True)
    cosines = sum_cross_products(np.nan_to_num(features / np.maximum(norms, 1e-12)))
    counts, is_diagonal = sum_cross_products(1.0 * ~np.isnan(norms)), np.eye(features.shape[1], dtype=bool)
    return {
        name: float(cosines[mask].sum() / counts[mask].sum()) if counts[mask].any() else np.nan
        for name, mask in (("same_part_similarity", is_diagonal), ("different_part_similarity", ~is_diagonal))
    }


def diversity_statistics(p: Coordinates) -> dict[str, float]:
    """Return the collapse rates and the mean of |p_i − p_j| over the pairs of parts of each point."""
    distances = abs(pair_differences(p))
    distances = distances[~np.isnan(distances)]
    return {
        "collapse_rate": _compute_percentage(distances == 0),
        "near_collapse_rate": _compute_percentage(
            distances <= NEAR_COLLAPSE_DISTANCE + 1e-6
        ),  # p comes from float32
        "mean_distance": _compute_mean(distances),
    }


def own_instance(point: Point, truth: Sequence[Segment]) -> Segment | None:
    """Return the same-class segment of `truth` that contains `point` and has the nearest centre."""
    containing = [
        segment
        for segment in truth
        if segment.label == point.label and segment.start <= point.time < segment.end
    ]
    return min(
        containing, key=lambda segment: abs((segment.start + segment.end) / 2 - point.time), default=None
    )


def anchor_shares(
    anchors: Sequence[Float[np.ndarray, " anchor"]],
    instances: Sequence[Segment],
    truths: Sequence[Sequence[Segment]],
) -> dict[str, float]:
    """Return the percentage of `anchors` in each of four regions; each counts for the first that applies."""
    region_indices: list[int] = []
    for times, instance, truth in zip(anchors, instances, truths, strict=True):
        regions = [[instance], [segment for segment in truth if segment.label == instance.label], truth]
        region_indices.extend(np.select([_is_within(times, segments) for segments in regions], [0, 1, 2], 3))
    names = ("anchors_own", "anchors_same_class", "anchors_other_class", "anchors_background")
    return {name: _compute_percentage(np.array(region_indices) == index) for index, name in enumerate(names)}


def consistency_statistics(positions: Coordinates, instances: Sequence[Segment]) -> dict[str, float]:
    """Return the inside rate and the dispersions of `positions`, with each of `instances` scaled to [0, 1].

    A dispersion is a standard deviation within a class, averaged over classes. Positions are
    clipped to their instance, so that outliers do not dominate it.
    """
    start, end = np.array([instance[:2] for instance in instances]).T[..., None]
    scaled, classes = (
        (positions - start) / (end - start),
        np.array([instance.label for instance in instances]),
    )
    is_complete = ~np.isnan(scaled).any(axis=1)

    def compute_dispersion(values: Float[np.ndarray, "point value"]) -> float:
        groups = [values[is_complete & (classes == label)] for label in np.unique(classes)]
        return _compute_mean(
            np.array([group.std(axis=0, ddof=1).mean() for group in groups if len(group) > 1])
        )

    clipped = scaled.clip(0, 1)
    return {
        "inside_rate": _compute_percentage((scaled == clipped)[~np.isnan(scaled)]),
        "mean_span": _compute_mean(np.ptp(clipped[is_complete], axis=1)),
        "position_dispersion": compute_dispersion(clipped),
        "gap_dispersion": compute_dispersion(abs(pair_differences(clipped))),
        "span_dispersion": compute_dispersion(np.ptp(clipped, axis=1, keepdims=True)),
    }


def compute_progress_correlation(videos: Sequence[VideoStructure]) -> float:
    """Return the mean Spearman correlation of q with time, over true instances of at least three snippets."""
    correlations = []
    for video in videos:
        for instance in video.points[0].truth:
            q = video.coordinates[slice(*np.searchsorted(video.times, instance[:2]))]
            if len(q) >= 3 and not np.isnan(q).any():
                correlations.append(spearmanr(q, np.arange(len(q)))[0] if np.ptp(q) else 0.0)
    return _compute_mean(np.array(correlations))


def summarise(points: Sequence[PointStructure]) -> Analysis:
    """Return every statistic of `points` except `progress_correlation` and `pseudo_label_tiou`."""
    p, offsets = np.stack([point.p for point in points]), np.stack([point.offsets for point in points])
    features, classes = (
        np.stack([structure.features for structure in points]),
        np.array([structure.point.label for structure in points]),
    )
    values = relation_statistics(p, offsets) | part_similarities(features, classes) | diversity_statistics(p)
    instance_pairs = [
        (structure, instance)
        for structure in points
        if (instance := own_instance(structure.point, structure.truth))
    ]
    if instance_pairs:
        structures, instances = zip(*instance_pairs, strict=True)
        values |= anchor_shares(
            [structure.anchors for structure in structures],
            instances,
            [structure.truth for structure in structures],
        )
        values |= consistency_statistics(
            np.stack([structure.positions for structure in structures]), instances
        )
    return Analysis(len(points), len(instance_pairs), **values)


def _is_within(times: Float[np.ndarray, " time"], segments: Sequence[Segment]) -> Bool[np.ndarray, " time"]:
    start, end = np.array([segment[:2] for segment in segments]).T[..., None]
    return ((start <= times) & (times <= end)).any(axis=0)


def _compute_mean(values: np.ndarray) -> float:
    return float(values.mean()) if values.size else np.nan


def _compute_percentage(mask: np.ndarray) -> float:
    return 100 * _compute_mean(mask)
