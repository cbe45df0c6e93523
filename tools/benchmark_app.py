"""Measures the annotation app's latency in Chromium, from a key press until the page shows the edit as saved.

The generated project has 1,000 videos and 100,000 clicks. One video lasts four hours, and has 19,000 of them.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from playwright.sync_api import sync_playwright

from deformstruct_jax.formats.native import SheetRow, serialize_sheet

FPS, LONG_DURATION, SHORT_DURATION = 25, 4 * 3600, 60
RECORDING_COUNT, CLICK_COUNT, LONG_CLICK_COUNT = 1000, 100_000, 19_000

_MEASURE_EDIT = """async (key) => {
    const status = document.getElementById("save-status"), startTime = performance.now();
    document.body.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));
    if (status.dataset.state !== "saving") throw new Error("The key made no edit.");
    await new Promise((resolve) => {
        const observer = new MutationObserver(() => {
            if (status.dataset.state === "saved") resolve(observer.disconnect());
        });
        observer.observe(status, { attributes: true });
    });
    return performance.now() - startTime;
}"""


def write_video(path: Path, duration: int) -> None:
    """Write a black video by repeating one encoded frame."""
    with av.open(str(path), "w") as output:
        stream = output.add_stream("libvpx", FPS, width=32, height=32)
        payload = bytes(stream.encode(av.VideoFrame.from_ndarray(np.zeros((32, 32, 3), np.uint8)))[0])
        for index in range(duration * FPS):
            packet = av.Packet(payload)
            packet.stream, packet.time_base, packet.is_keyframe = stream, Fraction(1, FPS), True
            packet.pts = packet.dts = index
            output.mux(packet)


def write_project(directory: Path) -> None:
    videos, rng = directory / "videos", np.random.default_rng(0)
    videos.mkdir()
    write_video(videos / "long.webm", LONG_DURATION)
    write_video(videos / "short_0.webm", SHORT_DURATION)
    for index in range(1, RECORDING_COUNT - 1):
        os.link(videos / "short_0.webm", videos / f"short_{index}.webm")
    rows = []
    for index in range(CLICK_COUNT):
        is_long = index < LONG_CLICK_COUNT
        name = "long" if is_long else f"short_{index % (RECORDING_COUNT - 1)}"
        click_time = round(rng.uniform(0, LONG_DURATION if is_long else SHORT_DURATION), 3)
        rows.append(SheetRow(name, click_time, click_time, "abcdefgh"[index % 8]))
    (directory / "clicks.csv").write_bytes(serialize_sheet(rows))


def measure_edits(url: str, edit_count: int) -> None:
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        for name in ("short_0", "long"):
            page.goto(f"{url}#recording={name}")
            page.locator("#recording-name", has_text=name).wait_for(timeout=120_000)
            page.locator("#annotations .row").first.wait_for(timeout=120_000)
            page.wait_for_timeout(5000)  # The frame timestamps load in the background.
            latencies = []
            for _ in range(edit_count):
                page.keyboard.press("ArrowRight")
                page.wait_for_timeout(200)
                latencies.append(page.evaluate(_MEASURE_EDIT, "a"))
            median, tail, maximum = np.percentile(latencies, [50, 95, 100])
            print(f"{name}: median {median:.0f} ms, 95th percentile {tail:.0f} ms, maximum {maximum:.0f} ms")


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.benchmark_app", description=__doc__)
    parser.add_argument("--edits", type=int, default=60, metavar="N", help="per recording (default: 60)")
    arguments = parser.parse_args(argv)
    with tempfile.TemporaryDirectory() as directory:
        write_project(Path(directory))
        command = [
            sys.executable,
            "-m",
            "deformstruct_jax",
            "annotate",
            f"{directory}/videos",
            "--no-browser",
        ]
        command += ["--points", f"{directory}/clicks.csv", "--workdir", f"{directory}/run", "--port", "0"]
        start_time = time.monotonic()
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                assert server.stdout
                url = server.stdout.readline().split()[-1]
                print(f"startup: {time.monotonic() - start_time:.1f} s")
                measure_edits(url, arguments.edits)
            finally:
                server.terminate()
    return 0


if __name__ == "__main__":
    sys.exit(main())
