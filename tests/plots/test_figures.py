from dataclasses import replace
from math import nan

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

from deformstruct_jax.core.types import Point, Segment
from deformstruct_jax.evaluation.structure_records import PointStructure, TransportPlan, VideoStructure
from deformstruct_jax.plots import figures, progress, timelines

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

LABEL = r"_costs $5 or \frac$"
"""Invalid mathtext, whose leading underscore would also exclude it from an automatic legend."""

POINT = PointStructure(
    point=Point(LABEL, 12.0, LABEL),
    interval=(10.0, 14.0),
    segment=(11.0, 14.0),
    times=np.array([10.5, 11.5, 12.5, 13.5]),
    resonance=np.array([1.0, 3, 4, 2]),
    anchors=np.array([12.5, 11.5]),
    responses=np.array([[0.1, 0.2, 0.3, 0.9], [0.5, 0.5, 0.5, 0.5], [0.8, 0.4, 0.2, 0.1]]),
    scores=np.array([[0.7, 0.6], [0.5, 0.4], [0.3, 0.65]]),
    assignment=np.array([0, -1, 1]),
    positions=np.array([13.5, nan, 10.5]),
    stiffness=np.ones((3, 2)),
    p=np.array([1, nan, 0]),
    q=np.array([0.75, nan, 0.25]),
    offsets=np.zeros((3, 3)),
    features=np.ones((3, 2)),
    truth=[Segment(11, 13, LABEL), Segment(13, 20, "other"), Segment(30, 40, LABEL)],
)


def render_plot(plot, *arguments, **options):
    ax = Figure().subplots()
    assert plot(*arguments, ax=ax, **options) is ax
    ax.figure.draw_without_rendering()
    return ax


def get_marker_positions(ax):
    positions = [tuple(xy) for line in ax.lines if line.get_marker() == "o" for xy in line.get_xydata()]
    return [xy for xy in positions if not np.isnan(xy).any()]


def test_frame_has_nan_row_for_unassigned_part():
    columns = ["part", "anchor", "position", "shift", "resonance", "response", "score", "p", "q"]
    assert_allclose(
        POINT.frame()[columns],
        [
            [1, 12.5, 13.5, 1, 4, 0.9, 0.7, 1, 0.75],
            [2, *[nan] * 8],
            [3, 11.5, 10.5, -1, 3, 0.8, 0.65, 0, 0.25],
        ],
    )


def test_plot_scores_sorts_assignment_by_anchor_time():
    ax = render_plot(figures.plot_scores, POINT)
    assert_allclose(ax.images[0].get_array(), [[0.6, 0.7], [0.4, 0.5], [0.65, 0.3]])
    assert [tuple(box.get_center()) for box in ax.patches] == [(1, 0), (0, 2)]
    assert LABEL in ax.get_title("left")


def test_plots_mark_anchors_and_positions():
    assert get_marker_positions(render_plot(figures.plot_resonance, POINT)) == [(12.5, 4), (11.5, 3)]
    ax = render_plot(figures.plot_responses, POINT)
    assert get_marker_positions(ax) == [(12.5, 0.3), (13.5, 0.9), (11.5, 0.4), (10.5, 0.8)]
    assert [(bar.get_x(), bar.get_width()) for bar in ax.patches] == [(11, 2), (13, 7)]
    ax = render_plot(figures.plot_shifts, replace(POINT, truth=[]))
    assert [text.get_text() for text in ax.texts] == ["+1 s", "−1 s"]


def test_plots_centre_coordinates_and_pair_differences():
    assert get_marker_positions(render_plot(figures.plot_coordinates, POINT)) == [
        (0.5, 0),
        (0.25, 1),
        (-0.5, 0),
        (-0.25, 1),
    ]
    offsets = [
        collection.get_offsets() for collection in render_plot(figures.plot_differences, POINT).collections
    ]
    assert np.ma.concatenate(offsets).compressed().tolist() == [1, 0.5]


@pytest.mark.parametrize(("truth", "expected"), [(POINT.truth, [0.25, 0.75]), ([], [1 / 6, 0.5, 5 / 6])])
def test_progress_plots_use_truth_or_else_detected_segment(truth, expected):
    video = VideoStructure(LABEL, (replace(POINT, truth=truth),), POINT.times, np.array([0.1, 0.2, 0.6, 0.9]))
    assert_allclose(render_plot(progress.plot_video_progress, video).lines[0].get_ydata(), video.coordinates)
    curve = render_plot(progress.plot_class_progress, [video], LABEL).lines[0]
    assert_allclose(curve.get_xydata().T, [expected, [0.2, 0.6, 0.9][: len(expected)]])


def test_plot_timelines_stacks_overlaps_and_disables_mathtext():
    rows = {LABEL: [Segment(0, 4, LABEL), Segment(3, 5, "b"), Segment(6, 8, "b")], "empty": []}
    ax = render_plot(timelines.plot_timelines, rows, title=LABEL)
    boxes = [path.get_extents().bounds for bars in ax.collections for path in bars.get_paths()]
    assert_allclose(boxes, [(0, -0.35, 4, 0.35), (3, 0, 2, 0.35), (6, -0.35, 2, 0.7)])
    assert [text.get_text() for text in ax.get_legend().get_texts()] == [LABEL, "b"]


def test_plot_transport_stacks_shares_of_one_snippet():
    plan = TransportPlan(
        points=(Point(LABEL, 0.5, LABEL), Point(LABEL, 2.5, "b")),
        edges=np.arange(5.0),
        background=np.array([0, 0, 0, 1.0]),
        seeds=np.array([False, False, False, True]),
        suppliers=np.array([[0, 0], [0, 1], [1, 1], [-1, -1]]),
        shares=np.array([[1, 0], [0.75, 0.25], [1, 0], [1, 0]]),
        converged=False,
        segments=[Segment(0, 2, LABEL), Segment(2, 3, "b")],
        truth=[],
    )
    ax = render_plot(timelines.plot_transport, plan)
    assert [values.tolist() for values in ax.patches[1].get_data()] == [[1, 1], [1, 2, 3], [0.75, 0]]
    assert ax.collections[0].get_paths()[0].get_extents().intervalx.tolist() == [3, 4]
    assert "did not converge" in ax.get_title("left")
