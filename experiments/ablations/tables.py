"""Each table of the paper as a list of changes to the `paper` recipe, with its reported values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from experiments import activitynet, beoid, gtea, thumos14

BENCHMARKS = {
    module.__name__.rpartition(".")[2]: module.BENCHMARK for module in (thumos14, activitynet, gtea, beoid)
}
MAP_COLUMNS = ("0.3", "0.5", "0.7", "0.3:0.1:0.7")
COST_COLUMNS = ("parameters, M", "GMAC", "step, ms", "memory, MB")


@dataclass(frozen=True)
class Row:
    name: str
    settings: Mapping[str, Any] = field(default_factory=dict)
    paper: Sequence[float] = ()
    """The paper's value in each column."""
    points: str | None = None
    """A key of `points.DISTRIBUTIONS` or "human", to replace the dataset's points."""


@dataclass(frozen=True)
class Table:
    title: str
    rows: Sequence[Row]
    columns: Sequence[str] = MAP_COLUMNS
    """tIoU thresholds, `COST_COLUMNS`, or fields of the `Analysis` that `deformstruct analyse` prints."""


LITERAL_LABELS = {"labels.generator": "transport"}
LITERAL_SCALES = {
    "structure.unit": "video",
    "structure.temperature": 1,
    "structure.anchors": 8,
    "structure.suppression": 0.01,
    "structure.deformation": 1,
}
NO_RSO = {"structure.head": "none"}
QROT = {"structure.enabled": False}
NO_QR = {"model.prototypes": 0}
FULL, WITHOUT_RSO = (76.4, 57.9, 28.0, 54.8), (75.6, 57.4, 27.8, 54.3)

_BASELINE_RESULTS = {
    "thumos14": ((73.1, 54.3, 27.4, 72.3, 52.1), (75.6, 57.4, 27.8, 73.5, 54.3)),
    "activitynet": ((43.3, 28.2, 8.5, 27.7), (43.8, 28.6, 8.9, 28.1)),
    "gtea": ((61.5, 37.9, 18.2, 47.9), (64.2, 40.1, 18.5, 49.1)),
    "beoid": ((73.0, 55.9, 26.7, 59.9), (74.9, 56.7, 27.3, 60.7)),
}


def _build_model_rows(*paper_results: Sequence[float]) -> list[Row]:
    return [
        Row("QROT", QROT, paper_results[0]),
        Row("without RSO", NO_RSO, paper_results[1]),
        Row("in full", {}, paper_results[2]),
    ]


def build_main_table(name: str) -> Table:
    paper = BENCHMARKS[name].paper_results
    rows = _build_model_rows(*_BASELINE_RESULTS[name], tuple(paper.values()))
    return Table(
        f"Tables I to IV: the main comparison, scored as {BENCHMARKS[name].name}", rows, tuple(paper)
    )


def _build_generator_row(name: str, generator: str, *paper: float) -> Row:
    return Row(name, QROT | NO_QR | {"labels.generator": generator}, paper)


def _build_sweep_rows(symbol: str, key: str, paper_results: Mapping[float, Sequence[float]]) -> list[Row]:
    """A scale that the `paper` recipe changes is swept under `LITERAL_SCALES`, in the paper's units."""
    base = LITERAL_SCALES if key in LITERAL_SCALES else {}
    return [Row(f"{symbol} = {value}", base | {key: value}, paper) for value, paper in paper_results.items()]


# fmt: off
TABLES = {
    "main": build_main_table("thumos14"),
    "modules": Table("Table V: pseudo-label generators, then QR, DPA and RSO", [
        _build_generator_row("NPE", "none", 4.5, 1.9, 0.4, 2.2),
        _build_generator_row("FW", "fixed", 35.9, 13.9, 2.4, 16.4),
        _build_generator_row("GW", "gaussian", 12.2, 5.4, 1.3, 5.9),
        _build_generator_row("SF-Net", "growth", 54.3, 31.4, 10.7, 31.6),
        _build_generator_row("GS", "contrast", 71.9, 50.6, 25.0, 49.4),
        _build_generator_row("OT, unconfined", "unconfined"),
        _build_generator_row("OT, literal", "transport"),
        _build_generator_row("OT", "offline_transport", 72.0, 53.4, 25.2, 50.9),
        Row("OT + QR", QROT, (73.1, 54.3, 27.4, 52.1)),
        Row("OT + DPA", NO_QR | NO_RSO, (74.9, 56.7, 22.8, 53.0)),
        Row("OT + QR + DPA", NO_RSO, WITHOUT_RSO),
        Row("OT + QR + DPA + RSO", {}, FULL),
    ]),
    "literal": Table("The paper read literally, against the `paper` recipe", [
        Row("literal", LITERAL_LABELS | LITERAL_SCALES, (54.8,)),
        Row("literal scales", LITERAL_SCALES),
        Row("the recipe", {}),
    ], (MAP_COLUMNS[-1], "pseudo_label_tiou", "inside_rate", "mean_span", "progress_correlation")),
    "weights": Table("Table VI: the three structural loss weights", [
        *_build_sweep_rows("λ_part", "loss.part", {
            0.1: (73.7, 51.9, 20.4, 49.2), 0.5: (75.2, 56.1, 25.5, 53.4),
            1: FULL, 2: (75.5, 56.0, 24.0, 53.3)}),
        *_build_sweep_rows("λ_align", "loss.align", {
            0.1: (75.1, 57.3, 26.0, 53.9), 0.5: FULL,
            1: (75.0, 56.7, 22.3, 52.7), 2: (75.5, 53.8, 21.5, 51.4)}),
        *_build_sweep_rows("λ_rel", "loss.relation", {
            0.1: (76.7, 55.6, 23.8, 53.1), 0.5: (76.5, 57.0, 25.6, 54.0),
            1: FULL, 2: (76.4, 55.6, 25.5, 53.3)}),
    ]),
    "losses": Table("Table VII: removing each structural loss", [
        Row("without L_rel", NO_RSO, WITHOUT_RSO),
        Row("without L_part", {"loss.part": 0}, (75.0, 57.1, 26.8, 53.1)),
        Row("without L_align", {"loss.align": 0}, (75.1, 56.9, 27.1, 53.5)),
        Row("all three", {}, FULL),
    ]),
    "relations": Table("Table VIII: targets of the relation loss", [
        Row("none", NO_RSO, WITHOUT_RSO),
        Row("absolute position", {"structure.relation": "position"}, (75.8, 57.7, 26.6, 53.8)),
        Row("distance only", {"structure.relation": "distance"}, (76.1, 55.2, 22.6, 52.2)),
        Row("randomised", {"structure.relation": "randomised"}, (74.1, 54.1, 21.5, 51.1)),
        Row("RSO", {}, FULL),
    ]),
    "heads": Table("Table IX: a pairwise head against shared coordinates", [
        Row("pairwise", {"structure.head": "pairwise"}, (0.1294, 55.7, 0.201, 53.5)),
        Row("shared", {}, (0.1226, 69.5, 0.397, 54.8)),
    ], ("relation_mae", "order_accuracy", "spearman", MAP_COLUMNS[-1])),
    "parts": Table("Table X: consistency and diversity of the parts", [
        Row("DeformStruct", {}, (0.595, 0.459, 1.57, 24.38, 0.373)),
    ], ("same_part_similarity", "different_part_similarity", "collapse_rate", "near_collapse_rate",
        "mean_distance")),
    "anchors": Table("Table XI: anchor locations", [
        Row("DeformStruct", {}, (90.45, 5.45, 1.11, 2.99)),
    ], ("anchors_own", "anchors_same_class", "anchors_other_class", "anchors_background")),
    "alignment": Table("Table XII: anchors and deformation, without RSO", [
        Row("mined, rigid", NO_RSO | {"structure.deformable": False}, (73.9, 54.1, 23.8, 52.2)),
        Row("mined", NO_RSO, WITHOUT_RSO),
        Row("uniform", NO_RSO | {"structure.anchoring": "uniform"}, (68.4, 50.9, 21.8, 47.8)),
        Row("random", NO_RSO | {"structure.anchoring": "random"}, (68.3, 47.1, 19.1, 45.4)),
    ]),
    "consistency": Table("Table XIII: the parts' layout across instances", [
        Row("DPA", NO_RSO, (87.6, 0.1842, 0.1425, 0.1693)),
        Row("DPA + RSO", {}, (90.8, 0.1517, 0.1098, 0.1326)),
    ], ("inside_rate", "position_dispersion", "gap_dispersion", "span_dispersion", "pseudo_label_tiou")),
    "efficiency": Table("Table XIV: size and cost", _build_model_rows(
        (18.717, 10.04, 30.46, 797.53), (18.930, 10.04, 31.10, 798.04), (18.996, 10.04, 33.53, 798.29),
    ), COST_COLUMNS),
    "points": Table("Table XV: point distributions", [
        Row("as given", {}, FULL),
        Row("random", {}, (71.1, 56.7, 28.3, 53.4), "random"),
        Row("centre-biased", {}, (71.5, 61.6, 30.7, 56.5), "centre"),
        Row("discriminative frame", {}, (76.0, 58.3, 26.3, 54.7), "discriminative"),
        Row("human clicks", {}, (), "human"),
    ]),
    "sensitivity": Table("Table XVI: sensitivity to six settings", [
        *_build_sweep_rows("δ", "structure.suppression", {
            0: (75.3, 56.9, 23.5, 53.4), 0.01: FULL,
            0.05: (74.3, 56.3, 25.7, 53.6), 0.1: (74.6, 54.3, 24.5, 52.0)}),
        *_build_sweep_rows("λ_deform", "structure.deformation", {
            0.5: (75.5, 53.4, 24.1, 51.6), 1: FULL,
            2: (75.3, 57.5, 23.3, 53.5), 4: (74.6, 55.6, 23.3, 52.3)}),
        *_build_sweep_rows("q", "model.prototypes", {
            0: (74.6, 55.5, 25.4, 52.7), 2: (73.7, 55.4, 22.5, 51.8),
            3: FULL, 5: (73.6, 55.2, 22.4, 51.7)}),
        *_build_sweep_rows("N_part", "structure.parts", {
            2: (75.1, 55.9, 23.5, 52.5), 3: FULL,
            4: (75.5, 57.3, 25.2, 53.0), 5: (75.2, 56.1, 26.3, 53.5)}),
        *_build_sweep_rows("K_a", "structure.anchors", {
            3: (73.2, 54.6, 24.5, 52.3), 5: (75.5, 57.8, 26.1, 53.7),
            8: FULL, 10: (75.8, 56.4, 26.0, 53.8)}),
        *_build_sweep_rows("λ_OT", "labels.distance_weight", {
            0.1: (73.5, 53.0, 20.1, 50.3), 0.5: FULL,
            1: (75.1, 56.9, 22.7, 53.0), 2: (74.3, 53.7, 20.6, 50.7)}),
    ]),
}
# fmt: on
