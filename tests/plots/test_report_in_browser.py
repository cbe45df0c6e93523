import json

from deformstruct_jax.core.files import write_json
from deformstruct_jax.core.types import Segment
from deformstruct_jax.formats.writing import write_segments
from deformstruct_jax.plots.report import write_report
from tests.plots.special_names import MARKUP, SPECIAL_VIDEO_NAME


def open_report(page, workdir):
    page.goto(write_report(workdir).as_uri())


def get_position(canvas, fraction):
    """Return the position in the top row at `fraction` of the time axis."""
    return {"x": fraction * canvas.bounding_box()["width"], "y": 10}


def get_counts(page):
    """Return the counts of the targets' outcomes and of the detections' categories."""
    return [
        list(map(int, page.locator(f"#{group} b").all_text_contents())) for group in ("targets", "detections")
    ]


def get_names(page):
    return page.locator("article h3").all_text_contents()


def wait_until_paused_at(page, selector, seconds):
    page.wait_for_function(
        """([selector, seconds]) => {
            const media = document.querySelector(selector);
            return media.paused && media.played.length && Math.abs(media.currentTime - seconds) < 0.01;
        }""",
        arg=[selector, seconds],
    )


def set_playback_rate(page, rate):
    script = "(all, rate) => all.forEach(media => { media.playbackRate = media.defaultPlaybackRate = rate; })"
    page.eval_on_selector_all("video, audio", script, rate)


def test_page_escapes_text_and_counts_follow_controls(page, workdir):
    open_report(page, workdir)
    assert page.title() == "run <1> · DeformStruct"
    assert page.locator("img, h3 b").count() == 0
    assert page.locator("#classes tbody th").all_text_contents() == [MARKUP, "run"]
    assert get_counts(page) == [[1, 1, 1, 0], [1, 1, 1, 1, 1]]
    assert page.locator(".summary").first.text_content().endswith("4 errors")
    for thousandths, expected in [
        (571, [[1, 1, 1, 0], [1, 1, 1, 1, 0]]),
        (1000, [[0, 0, 0, 3], [0, 0, 0, 0, 0]]),
        (0, [[2, 1, 0, 0], [2, 1, 1, 1, 1]]),
    ]:
        page.fill("#threshold", str(thousandths))
        assert get_counts(page) == expected
    page.select_option("#split", "validation")
    assert page.text_content("#errors h3") == "1 validation recording, checked against the clicks"
    assert get_counts(page) == [[1, 0, 0, 0], [1, 0, 0, 0, 0]]
    page.select_option("#split", "train")
    assert page.is_hidden("#targets") and page.is_hidden("#detections")
    page.select_option("#split", "")
    page.fill("#search", "VIDEOS/<b>zoe")
    assert get_names(page) == [SPECIAL_VIDEO_NAME]


def test_back_restores_controls_counts_and_page(page, workdir):
    def get_state():
        values = page.eval_on_selector_all("#controls :is(input, select)", "all => all.map(e => e.value)")
        return values, get_counts(page), get_names(page)

    open_report(page, workdir)
    page.select_option("#label", "run")
    page.select_option("#order", "errors")
    assert get_names(page)[:2] == [SPECIAL_VIDEO_NAME, "held out"]
    page.click("#next")
    page.press("#threshold", "ArrowRight")
    expected_names = [f"train {index}" for index in range(18, 25)]
    expected = (["571", "", "run", "", "errors"], [[1, 1, 0, 0], [1, 1, 1, 1, 0]], expected_names)
    assert get_state() == expected
    page.goto("about:blank")
    page.go_back()
    assert get_state() == expected
    page.click("#findings a")
    assert get_state() == (
        ["570", "", MARKUP, "test", "errors"],
        [[0, 0, 1, 0], [0, 0, 0, 0, 1]],
        [SPECIAL_VIDEO_NAME],
    )
    page.go_back()
    assert get_state() == expected


def test_moved_project_plays_segment_by_keyboard(page, workdir, tmp_path):
    write_report(workdir)
    moved_workdir = workdir.parent.rename(tmp_path / "moved #2") / workdir.name
    page.goto((moved_workdir / "report.html").as_uri())
    set_playback_rate(page, 8)
    page.evaluate("window.playedTimes = []")
    page.eval_on_selector(
        "audio", "a => { a.onplaying = a.ontimeupdate = () => playedTimes.push(a.currentTime); }"
    )
    page.focus("#order")
    for key in "Tab", "Tab", "ArrowRight", "ArrowDown", "End", "ArrowUp":
        page.keyboard.press(key)
    assert (
        page.locator(".selection").first.text_content()
        == "run · 0:40.00 – 0:43.00 · score 0.600 · badly placed"
    )
    page.keyboard.press("Enter")
    wait_until_paused_at(page, "audio", 43)
    assert 40 <= page.evaluate("Math.min(...playedTimes)") < 43
    assert page.is_visible("audio") and page.is_hidden("video")
    page.keyboard.press("Space")
    page.wait_for_function("() => document.querySelector('audio').currentTime > 44")
    page.keyboard.press("Escape")
    assert page.is_hidden("#player") and page.eval_on_selector("audio", "audio => audio.paused")


def test_player_opens_on_screen_without_moving_or_covering_timeline(page, video_workdir):
    open_report(page, video_workdir)
    set_playback_rate(page, 16)
    for index, alignment in (2, "end"), (4, "start"), (6, "center"):
        canvas = page.locator("canvas").nth(index)
        canvas.evaluate("(canvas, block) => canvas.closest('article').scrollIntoView({block})", alignment)
        bounds = canvas.bounding_box()
        page.mouse.click(bounds["x"] + bounds["width"] * 5 / 60, bounds["y"] + 10)
        wait_until_paused_at(page, "video", 6)
        player = page.locator("#player").bounding_box()
        top, bottom = player["y"], player["y"] + player["height"]
        assert canvas.bounding_box() == bounds and top >= 0 and bottom <= 600
        assert bottom <= bounds["y"] or top >= bounds["y"] + bounds["height"]


def test_nothing_is_cut_off_at_800_pixels(page, workdir):
    open_report(page, workdir)
    page.eval_on_selector_all("details", "all => all.forEach(details => { details.open = true; })")
    overflows = page.eval_on_selector_all("html, .card", "all => all.map(e => e.scrollWidth - e.clientWidth)")
    assert page.locator("table").count() == 4 and max(overflows) <= 0
    canvas = page.locator("canvas").first
    canvas.hover(position=get_position(canvas, 55 / 60))
    tooltip = page.locator(".timeline-tooltip").first
    assert tooltip.text_content() == f"{MARKUP}\n0:52.00 – 0:58.00\nscore 0.570 · background"
    assert tooltip.bounding_box()["x"] + tooltip.bounding_box()["width"] <= 800


def test_timeline_shows_intervals_negatives_and_uncoded_spans(page, points_only_workdir):
    manifest = json.loads((points_only_workdir / "videos.json").read_bytes())
    manifest["videos"][0] |= {
        "intervals": [{"start": 3, "end": 7, "label": "run"}],
        "negatives": [{"start": 12, "end": 14, "label": "run"}],
        "coded": [0, 50],
    }
    write_json(points_only_workdir / "videos.json", manifest)
    open_report(page, points_only_workdir)
    descriptions = []
    for _ in range(4):
        page.locator(".timeline").first.press("ArrowDown")
        descriptions.append(page.locator(".timeline-status").first.text_content())
    assert descriptions == [
        "clicks: run · 0:05.00",
        "intervals: run · 0:03.00 – 0:07.00",
        "negatives: not run · 0:12.00 – 0:14.00",
        "not coded: 0:50.00 – 1:00.00",
    ]


def test_unclicked_detection_is_error_only_if_clicks_are_complete(page, points_only_workdir):
    detections = [Segment(2, 8, "run", 0.9), Segment(22, 28, "run", 0.9), Segment(40, 50, "run", 0.9)]
    write_segments(points_only_workdir / "training_predictions.json", {"train 0": detections})
    write_segments(points_only_workdir / "unclicked.json", {"train 0": detections[2:]})
    for share, finding, error_text in [
        (1, "2 of 3 detections are wrong", "2 errors"),
        (0.4, "1 of 3 detections conflicts with the clicks", "1 error"),
    ]:
        write_json(points_only_workdir / "click_shares.json", {"share": share})
        open_report(page, points_only_workdir)
        assert finding in page.inner_text("#findings")
        assert page.locator(".summary").first.text_content().endswith(error_text)
        assert "unclicked" in page.locator(".timeline-names").first.text_content()
    assert "about 40 % of the actions" in page.inner_text(".headlines")


def test_points_only_report_paginates_and_filters(page, points_only_workdir):
    open_report(page, points_only_workdir)
    assert page.is_hidden("#threshold")
    assert page.locator("#errors").count() == 0
    assert page.locator("tbody tr").last.locator("td").all_text_contents() == ["25", "6.00", "6.00", "6.00"]
    assert page.locator(".summary").all_text_contents() == ["1:00 · 2 clicks"] * 20
    page.click("#next")
    assert get_names(page) == [f"train {index}" for index in range(20, 25)]
    page.select_option("#label", "run")
    assert page.locator(".summary").first.text_content() == "1:00 · 1 click"
