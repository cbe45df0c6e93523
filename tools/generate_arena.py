"""Generates cartoon videos of a mouse in an arena, with one click per action, for the README's screenshot."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

import av
import numpy as np
from PIL import Image, ImageDraw

from deformstruct_jax.formats.native import SheetRow, serialize_sheet

FPS, WIDTH, HEIGHT, DURATION = 15, 768, 480, 60
LABELS = ("groom", "rear", "circle")
_ARENA_RADII = np.array([260, 130])


def draw_frame(position: np.ndarray, heading: float, label: str | None, phase: float) -> Image.Image:
    """Draw the mouse at `position`, relative to the centre. `phase` runs from 0 to 1 during an action."""
    image = Image.new("RGB", (WIDTH, HEIGHT), "#2b313b")
    draw = ImageDraw.Draw(image)
    draw.rounded_rectangle((24, 24, WIDTH - 24, HEIGHT - 24), 28, "#e7dfcf", "#b9ae98", 6)
    for x in range(104, WIDTH - 40, 80):
        draw.line((x, 30, x, HEIGHT - 30), "#dbd2bf", 2)
    for y in range(80, HEIGHT - 40, 80):
        draw.line((30, y, WIDTH - 30, y), "#dbd2bf", 2)
    intensity = min(1.0, 5 * phase, 5 * (1 - phase))
    scale, length = (
        1 + 0.6 * intensity * (label == "rear"),
        1 - 0.5 * intensity * (label in ("rear", "groom")),
    )
    wiggle = 12 * np.sin(40 * phase) * (label == "groom")
    axes = scale * np.array([[np.cos(heading), np.sin(heading)], [-np.sin(heading), np.cos(heading)]])

    def draw_disc(along: float, across: float, radius: float, colour: str) -> None:
        centre = position + [WIDTH / 2, HEIGHT / 2] + np.array([along * length, across]) @ axes
        draw.circle(tuple(centre), radius * scale, colour)

    for along in range(-115, -40, 2):
        draw_disc(along, 9 * np.sin(along / 18 + position[0] / 25), 5 + along / 40, "#d59a95")
    for along in range(-24, 56, 2):
        radius = np.interp(along, [-24, -10, 22, 38, 56], [25, 28, 18, 15, 4])
        draw_disc(along, wiggle * max(along, 0) / 56, radius, "#57504d")
    for side in (-1, 1):
        draw_disc(27, 18 * side + wiggle / 2, 9, "#d59a95")
        draw_disc(44, 6 * side + wiggle * 0.8, 2, "#15120f")
    draw_disc(59, wiggle, 3.5, "#d59a95")
    return image


def write_recording(path: Path, rng: np.random.Generator) -> list[SheetRow]:
    """Write one video, and return a click near the middle of each of its actions."""
    edges = np.cumsum(rng.uniform(2.5, 4.5, DURATION))
    spans = edges[: 2 * (np.searchsorted(edges, DURATION - 1) // 2)].reshape(-1, 2)
    labels = rng.permutation(np.resize(LABELS, len(spans))).tolist()
    position, heading = np.zeros(2), rng.uniform(0, 2 * np.pi)
    with av.open(str(path), "w") as output:
        stream = output.add_stream("libx264", FPS, {"preset": "ultrafast"}, width=WIDTH, height=HEIGHT)
        for time in np.arange(DURATION * FPS) / FPS:
            label, phase = None, 0.0
            for (start, end), name in zip(spans, labels, strict=True):
                if start <= time < end:
                    label, phase = name, (time - start) / (end - start)
            if label in (None, "circle"):
                is_near_wall = np.linalg.norm(position / _ARENA_RADII) > 0.7
                inward = np.sin(np.arctan2(-position[1], -position[0]) - heading)
                heading += 0.45 if label else rng.normal(0, 0.05) + 0.2 * np.sign(inward) * is_near_wall
                position += 5 * np.array([np.cos(heading), np.sin(heading)])
            output.mux(stream.encode(av.VideoFrame.from_image(draw_frame(position, heading, label, phase))))
        output.mux(stream.encode())
    times = (spans.mean(axis=1) + rng.uniform(-0.7, 0.7, len(spans))).round(2).tolist()
    return [SheetRow(path.stem, time, time, label) for time, label in zip(times, labels, strict=True)]


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.generate_arena", description=__doc__)
    parser.add_argument(
        "directory", type=Path, metavar="DIR", help="a new directory for videos/ and clicks.csv"
    )
    parser.add_argument("--videos", type=int, default=6, metavar="N", help="the last two get no clicks")
    arguments = parser.parse_args(argv)
    video_directory, rng = arguments.directory / "videos", np.random.default_rng(0)
    video_directory.mkdir(parents=True)
    clicks = [
        write_recording(video_directory / f"generated_{index + 1}.mp4", rng)
        for index in range(arguments.videos)
    ]
    (arguments.directory / "clicks.csv").write_bytes(
        serialize_sheet(row for rows in clicks[:-2] for row in rows)
    )
    return 0


if __name__ == "__main__":
    sys.exit(main())
