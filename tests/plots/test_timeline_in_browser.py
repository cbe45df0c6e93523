"""The timeline module on its own, 100 s long and 500 px wide."""

from importlib.resources import files

import pytest

from deformstruct_jax.plots.timeline_script import read_timeline_script

TEMPLATES = files("deformstruct_jax.plots") / "templates"
SETUP_SCRIPT = """
window.events = [];
const recordEvent = (name) => (...values) => events.push([name, ...values.filter((value) => !value?.items)]);
window.timeline = new Timeline(document.querySelector("div"), {
  duration: 100, onSeek: recordEvent("seek"), onEdit: recordEvent("edit"), onCreate: recordEvent("create"),
});
timeline.setLanes([
  { name: "editable", isEditable: true, items: [{ start: 10, end: 10 }, { start: 40, end: 60 }] },
  { name: "fixed", items: [] },
]);
timeline.drawCanvas();
"""
EDITABLE_Y, FIXED_Y, AXIS_Y = 10, 34, 56


@pytest.fixture
def drag_pointer(page):
    """Load the timeline, and return a function that drags between two percentages of its width."""
    style, script = (TEMPLATES / "timeline.css").read_text("utf-8"), read_timeline_script()
    page.set_content(
        f'<style>{style}</style><div style="width: 604px"></div>'
        f'<script type="module">{script}{SETUP_SCRIPT}</script>'
    )
    bounds = page.locator("canvas").bounding_box()

    def drag_pointer(start, end, y, key=None):
        page.mouse.move(bounds["x"] + 5 * start, bounds["y"] + y)
        page.mouse.down()
        page.mouse.move(bounds["x"] + 5 * end, bounds["y"] + y)
        if key:
            page.keyboard.press(key)
        page.mouse.up()

    return drag_pointer


def get_range(page):
    return pytest.approx(page.evaluate("timeline.visibleRange"))


def test_drag_reports_edits_within_recording(page, drag_pointer):
    for start, end in (10, 20), (40, 30), (50, 99), (90, 80):
        drag_pointer(start, end, EDITABLE_Y)
    drag_pointer(50, 55, EDITABLE_Y, key="Escape")
    drag_pointer(70, 70, FIXED_Y)
    point, interval = {"start": 10, "end": 10}, {"start": 40, "end": 60}
    assert page.evaluate("events") == [
        ["edit", point, {"start": 20, "end": 20}],
        ["edit", interval, {"start": 30, "end": 60}],
        ["edit", interval, {"start": 80, "end": 100}],
        ["create", {"start": 80, "end": 90}],
        ["seek", 70],
    ]


def test_view_zooms_pans_and_follows_playhead(page, drag_pointer):
    drag_pointer(20, 40, FIXED_Y)
    assert get_range(page) == [20, 40]
    drag_pointer(75, 25, AXIS_Y)
    assert get_range(page) == [30, 50]
    page.keyboard.press("Shift+ArrowRight")
    assert get_range(page) == [35, 55]
    page.evaluate("[54, 55.5].forEach(time => timeline.setPlayhead(time))")
    assert get_range(page) == [53.5, 73.5]
    page.evaluate("timeline.panView(-1), timeline.setPlayhead(56)")
    assert get_range(page) == [33.5, 53.5]
    page.keyboard.press("0")
    assert get_range(page) == [0, 100]


def test_canvas_calls_are_bounded_by_width(page, drag_pointer):
    call_count, selected_start = page.evaluate(
        """() => {
            const starts = Array.from({ length: 100000 }, (_, index) => ((index * 7919) % 100000) * 0.144);
            timeline.setDuration(14400);
            timeline.setLanes([{ name: "a", items: starts.map((start) => ({ start, end: start + 0.2 })) }]);
            let callCount = 0;
            timeline.canvas.getContext("2d").fillRect = () => callCount++;
            timeline.drawCanvas();
            timeline.selectAdjacentItem(Infinity);
            return [callCount, timeline.selectedItem.start];
        }"""
    )
    assert 500 <= call_count <= 4 * 510 and selected_start == pytest.approx(14399.856)
