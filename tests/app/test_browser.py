import http.server
import threading
from urllib.parse import urlsplit

import pytest

from tests.app.drivers import wait_until
from tests.app.recordings import ACTIONS, DURATION, read_csv_rows, write_sensor_table, write_video

SET_THRESHOLD = "Object.assign(threshold, { value: 0.4 }).dispatchEvent(new Event('input'))"
MARKUP = "<img src=x onerror=alert(1)>"


def open_page(driver, url):
    driver.open_url(url)
    driver.wait_for_script("document.querySelector('.timeline-names')?.children.length")


def add_class(driver, label):
    driver.click_element("#add-class [name=label]")
    driver.type_text(label)
    driver.press_keys("Enter")
    driver.wait_for_text("#classes", label)


def seek_to(driver, seconds):
    driver.press_keys("Home", *["Shift+ArrowRight"] * (seconds // 2))


def read_saved_rows(driver, directory):
    driver.wait_for_text("#save-status", "Saved to clicks.csv")
    return [list(row.values())[:7] for row in read_csv_rows(directory / "clicks.csv")]


def get_position(driver, fraction, y):
    """Return the viewport position at `fraction` of the timeline's width, `y` pixels above its axis."""
    bounds = driver.evaluate_script("document.querySelector('canvas').getBoundingClientRect().toJSON()")
    return bounds["left"] + fraction * bounds["width"], bounds["bottom"] - 22 - y


def test_loop_from_empty_sheet_to_table_and_moved_project(
    driver, start_server, project_directory, small_configs, format_set_options
):
    server, url = start_server(project_directory, *format_set_options(small_configs["default"]))
    open_page(driver, url)
    assert driver.get_texts("#recordings .name") == ["trial1", "trial2", "trial10"]
    for label in ("shake", "tilt"):
        add_class(driver, label)
    for start, _, label in ACTIONS:
        driver.press_keys(*["Shift+ArrowRight"] * (3 if start == 4 else 5), label[0])
    driver.press_keys("Control+Enter")
    driver.wait_for_script("!document.getElementById('cancel-job').hidden")
    driver.press_keys("PageDown")
    driver.wait_for_text("#recording-name", "trial2")
    seek_to(driver, 6)
    driver.press_keys("s")
    assert read_saved_rows(driver, project_directory)[-1] == [
        "trial2",
        "6.000",
        "",
        "shake",
        "",
        "action",
        "person",
    ]
    driver.wait_for_script("document.getElementById('notice-job')", timeout=300)
    assert "Training finished" in driver.get_texts("#notice-job")[0]

    def decide_item(key):
        """Return the label that the question names, and the rows that the decision adds."""
        driver.wait_for_script("!(accept.disabled || decision.hidden)")
        label, previous_rows = (
            driver.get_texts("#queue [aria-current] .name")[0],
            read_saved_rows(driver, project_directory),
        )
        if key == "drag":
            driver.drag_pointer(get_position(driver, 0.624, 34), get_position(driver, 0.7, 34))
        driver.press_keys({"other": "t" if label == "shake" else "s", "drag": "Enter"}.get(key, key))
        return label, read_saved_rows(driver, project_directory)[len(previous_rows) :]

    driver.press_keys("Control+ArrowRight")
    label, (row,) = decide_item("Enter")
    assert row[2:] == ["", label, "", "action", "model"]
    assert any(start <= float(row[1]) <= end and label == name for start, end, name in ACTIONS)
    label, (row,) = decide_item("Delete")
    assert (row[3], row[5]) == (label, "negative")
    driver.press_keys("Control+z")
    assert row not in read_saved_rows(driver, project_directory)
    label, (click, negative) = decide_item("other")
    assert click[3] != label == negative[3] and (click[6], negative[5]) == ("person", "negative")
    _, (row,) = decide_item("drag")
    assert float(row[2]) > float(row[1]) and row[5:] == ["action", "model"]

    driver.click_element("#results-tab")
    write_sensor_table(project_directory / "new.csv", seed=9)
    driver.upload_file("#upload", project_directory / "new.csv")
    driver.wait_for_text("#notice-job", "has run on all recordings", timeout=300)
    driver.evaluate_script(SET_THRESHOLD)
    summary = read_csv_rows(driver.download_file("[data-file='summary.csv']", "summary.csv"))
    segments = read_csv_rows(driver.download_file("[data-file='segments.csv']", "segments.csv"))
    assert len(summary) == 4 * 2
    for row in summary:
        matches = [
            item for item in segments if (item["video"], item["label"]) == (row["video"], row["label"])
        ]
        assert 2 <= int(row["count"]) == len(matches) <= 4  # The truth has 3.
    assert "part_1" in segments[0]

    server.kill()
    server.wait()
    moved_directory = project_directory.rename(project_directory.with_name("moved"))
    open_page(driver, start_server(moved_directory)[1] + "#view=results&recording=new")
    driver.wait_for_text("#summary", "tilt")
    driver.evaluate_script(SET_THRESHOLD)
    driver.press_keys("ArrowDown")
    driver.wait_for_text("#parts", "Parts at")
    assert len(driver.get_texts("#detections .row")) == sum(row["video"] == "new" for row in segments)


def test_editing_back_killed_server_and_spreadsheet(driver, start_server, project_directory):
    server, url = start_server(project_directory)
    open_page(driver, url)
    for label in ("shake", MARKUP):
        add_class(driver, label)
    driver.press_keys("s", "Shift+ArrowRight", "Shift+s", "Shift+ArrowRight", "Shift+s")
    driver.press_keys("ArrowUp", "o", "Shift+ArrowRight", "Shift+ArrowRight", "]", "Escape")
    driver.drag_pointer(get_position(driver, 0.001, 34), get_position(driver, 0.501, 34))
    interval, click = read_saved_rows(driver, project_directory)
    assert interval[1:4] == ["2.000", "6.000", MARKUP]
    assert float(click[1]) == pytest.approx(DURATION / 2, abs=0.3)
    driver.press_keys("Delete")
    assert read_saved_rows(driver, project_directory) == [interval]

    driver.press_keys("PageDown", "Control+ArrowLeft")
    driver.wait_for_text("#empty-view", "No results yet")
    driver.go_back()
    driver.wait_for_text("#recording-name", "trial2")
    driver.go_back()
    driver.wait_for_text("#annotations", MARKUP)
    assert "token" not in driver.evaluate_script("location.href")
    assert driver.get_texts("nav [aria-current], #recordings [aria-current] .name") == ["Annotate", "trial1"]

    spreadsheet_copy = (project_directory / "clicks.csv").read_bytes()
    server.kill()
    server.wait()
    driver.press_keys("Control+z")
    driver.wait_for_text("#save-status", "1 not saved")
    open_page(driver, start_server(project_directory, port=urlsplit(url).port)[1])
    assert read_saved_rows(driver, project_directory) == [interval, click]

    (project_directory / "clicks.csv").write_bytes(spreadsheet_copy + b"trial1,50,,typed\r\n")
    driver.wait_for_text("#annotations", "typed")
    driver.wait_for_text("#notice-merge", "changed 1 row")
    assert [row[3] for row in read_saved_rows(driver, project_directory)] == [MARKUP, "typed", "shake"]
    other_tab_edit = {"add": [{"video": "trial1", "start": 60, "end": 60, "label": "other tab"}]}
    driver.evaluate_script(
        f"void fetch('api/edits', {{method: 'POST', body: JSON.stringify({other_tab_edit})}})"
    )
    driver.wait_for_text("#annotations", "other tab")
    driver.set_width(800)
    overflow = "[...document.querySelectorAll('body, .layout')].map((e) => e.scrollWidth - e.clientWidth)"
    assert driver.evaluate_script(overflow) == [0, 0]


def test_proxy_frame_stepping_and_access_guards(driver, start_server, tmp_path):
    (tmp_path / "data").mkdir()
    write_video(tmp_path / "data/a.ts", "libx264", [100 + time for time in (0, 0.1, 0.13, 0.4, 0.45, 0.9, 1)])
    # The invalid backbone makes background extraction fail at once, which must not affect annotation.
    url = start_server(tmp_path, "--backbone", str(tmp_path / "data"))[1]
    origin = url.partition("/?")[0]
    driver.open_url(origin)
    driver.wait_for_text("body", "Missing or invalid token")
    open_page(driver, url)
    add_class(driver, "jump")
    driver.wait_for_script("video.readyState >= 2 && video.src.includes('proxy')")
    driver.wait_for_script("performance.getEntries().some(({ name }) => name.includes('api/frames'))")
    read_frame_index = """(() => {
        const context = new OffscreenCanvas(64, 48).getContext("2d");
        context.drawImage(video, 0, 0);
        return Math.round(context.getImageData(40, 40, 1, 1).data[0] / 10);
    })()"""
    for key, index in [
        ("ArrowRight", 1),
        ("ArrowRight", 2),
        ("ArrowRight", 3),
        ("ArrowRight", 4),
        ("ArrowLeft", 3),
    ]:
        driver.press_keys(key)
        driver.wait_for_script(f"!video.seeking && {read_frame_index} === {index}")
    driver.press_keys("j", *[">"] * 6)
    (row,) = read_saved_rows(driver, tmp_path)
    assert 0.4 <= float(row[1]) < 0.41
    assert driver.evaluate_script("video.playbackRate") == 8

    class EmptyPageHandler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(404)

    # A page on another loopback port is same-site, so the browser sends the cookie with its requests.
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), EmptyPageHandler) as other_server:
        threading.Thread(target=other_server.serve_forever, args=[0.01], daemon=True).start()
        driver.open_url(f"http://127.0.0.1:{other_server.server_port}/")
        other_server.shutdown()
    driver.evaluate_script(f"""fetch("{origin}/api/edits", {{
        method: "POST", mode: "no-cors", credentials: "include",
        body: JSON.stringify({{ add: [{{ video: "a", start: 0, end: 0, label: "x" }}] }}),
    }}).catch(() => null)""")
    driver.evaluate_script(f"void (window.player = new Audio('{origin}/api/media?name=a'))")
    assert wait_until(lambda: driver.evaluate_script("player.error?.code"), "the media error")
    assert len(read_csv_rows(tmp_path / "clicks.csv")) == 1
