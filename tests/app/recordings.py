"""Generated recordings with known actions."""

import csv
from fractions import Fraction

import av
import numpy as np

ACTIONS = [(start, start + 4, ["shake", "tilt"][index % 2]) for index, start in enumerate(range(4, 60, 10))]
DURATION = 64


def write_sensor_table(path, seed):
    """Write noise at 20 Hz, with an oscillation in x or an offset in y during each of `ACTIONS`."""
    times = np.arange(DURATION * 20) / 20
    values = np.random.default_rng(seed).normal(scale=0.05, size=(len(times), 2))
    for start, end, label in ACTIONS:
        is_inside = (start <= times) & (times < end)
        values[is_inside, int(label == "tilt")] += 1 if label == "tilt" else np.sin(25 * times[is_inside])
    np.savetxt(path, np.column_stack([times, values]), "%.3f", ",", header="time,x,y", comments="")


def write_video(path, codec, frame_times, rotation=0, tone_start=None):
    """Write 64 × 48 frames of grey level 10 × index with a white top left corner, and any tone."""
    with av.open(str(path), "w") as output:
        stream = output.add_stream(codec, 10, {"x265-params": "log-level=none"} if codec == "libx265" else {})
        stream.codec_context.width, stream.codec_context.height = 64, 48
        stream.codec_context.time_base = Fraction(1, 10 if path.suffix == ".avi" else 1000)
        if rotation:
            stream.set_display_rotation(rotation)
        audio_stream = output.add_stream("mp2", 48000, layout="mono") if tone_start else None
        for index, time in enumerate(frame_times):
            image = np.full((48, 64, 3), 10 * index, np.uint8)
            image[:16, :16] = 255
            frame = av.VideoFrame.from_ndarray(image)
            frame.pts = round(time / stream.codec_context.time_base)
            output.mux(stream.encode(frame))
        output.mux(stream.encode())
        if audio_stream:
            times = np.arange(round(48000 * (frame_times[-1] - frame_times[0]))) / 48000
            samples = (20000 * np.sin(3000 * times) * (times > tone_start)).astype(np.int16)
            frame = av.AudioFrame.from_ndarray(samples[None], layout="mono")
            frame.sample_rate, frame.pts = 48000, round(48000 * frame_times[0])
            output.mux([*audio_stream.encode(frame), *audio_stream.encode()])


def read_csv_rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))
