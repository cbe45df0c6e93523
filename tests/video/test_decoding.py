import sys
import wave
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest

from deformstruct_jax.core.errors import InputError
from deformstruct_jax.video.decoding import probe_video, read_frame_times, read_frames
from deformstruct_jax.video.snippets import SnippetReader

RAMP = [5 * index for index in range(50)]
"""Grey levels of a two-second video: frame i has level 5·i."""
MIDPOINT_INDICES = [6, 18, 31, 43]
"""The frames of RAMP that are displayed at 0.25, 0.75, 1.25 and 1.75 s."""


def read_frame_indices(path, rate=2):
    return [round(snippet.image.mean() / 5) for snippet in SnippetReader(path, rate, 28)]


def read_packet_positions(path):
    with av.open(str(path)) as container:
        return [packet.pos for packet in container.demux(video=0) if packet.size]


@pytest.mark.parametrize("start", [0, 7])
@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".ts"])
def test_snippet_image_is_frame_at_midpoint(write_video, tmp_path, caplog, suffix, start):
    path = write_video(tmp_path / f"a{suffix}", RAMP, times=start + np.arange(50) / 25)
    assert probe_video(path) == pytest.approx((2, 25))
    assert read_frame_indices(path) == MIDPOINT_INDICES
    assert read_frame_indices(path, rate=1) == [12, 37]
    assert not caplog.records


def test_variable_frame_rate_is_sampled_by_timestamp(write_video, tmp_path):
    times = [0, 0.04, 0.08, 0.12, 0.6, 1.6, 1.64, 1.72, 1.96]
    path = write_video(tmp_path / "a.mkv", [25 * index for index in range(9)], times=times)
    assert read_frame_indices(path) == [5 * index for index in (3, 4, 4, 7)]


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".ts", ".avi"])
def test_frame_times_account_for_dropped_frames(write_video, tmp_path, suffix):
    times = np.r_[0:30, 75:180] / 30
    codec = "mpeg4" if suffix == ".avi" else "h264"
    path = write_video(tmp_path / f"m1{suffix}", range(len(times)), times=times, fps=30, codec=codec)
    assert read_frame_times(path)[60] == pytest.approx(3.5)
    np.testing.assert_allclose(read_frame_times(path), times, atol=1e-3)


def test_frame_times_of_interlaced_video_count_frames(write_video, tmp_path):
    path = write_video(tmp_path / "a.ts", RAMP, codec_attributes={"options": {"flags": "+ildct"}})
    assert next(read_frames(path)).frame.interlaced_frame
    np.testing.assert_allclose(read_frame_times(path), np.arange(50) / 25, atol=1e-6)


def test_frame_times_exclude_frames_trimmed_by_edit_list(write_video, tmp_path):
    path = write_video(tmp_path / "a.mp4", RAMP, times=np.arange(-10, 40) / 25)
    np.testing.assert_allclose(read_frame_times(path), np.arange(40) / 25, atol=1e-6)
    assert len(list(read_frames(path))) == 40


def test_avi_with_reordered_h264_frames_is_not_delayed(write_video, tmp_path):
    path = write_video(tmp_path / "a.avi", RAMP)
    np.testing.assert_allclose([timed.start for timed in read_frames(path)], np.arange(50) / 25, atol=1e-6)
    np.testing.assert_allclose(read_frame_times(path), np.arange(50) / 25, atol=1e-6)


def test_probe_measures_live_recording_without_declared_duration(write_video, tmp_path):
    path = write_video(tmp_path / "a.webm", RAMP, codec="libvpx", options={"live": "1"})
    assert probe_video(path).duration == pytest.approx(2)


@pytest.mark.parametrize("fps", [10, 30])
@pytest.mark.parametrize(("suffix", "codec"), [(".h264", "h264"), (".h265", "hevc")])
def test_raw_stream_uses_frame_rate_of_bitstream(write_video, tmp_path, caplog, suffix, codec, fps):
    path = write_video(tmp_path / f"a{suffix}", RAMP[:30], fps=fps, codec=codec)
    assert probe_video(path) == pytest.approx((30 / fps, fps))
    np.testing.assert_allclose(read_frame_times(path), np.arange(30) / fps, atol=1e-6)
    assert read_frame_indices(path, rate=fps / 10) == [5, 15, 25]
    assert not caplog.records


def test_raw_stream_without_frame_rate_warns_of_assumed_rate(write_video, tmp_path, caplog):
    attributes = {"options": {"x265-params": "vui-timing-info=0"}}
    path = write_video(tmp_path / "a.h265", RAMP, fps=30, codec="hevc", codec_attributes=attributes)
    assert list(read_frames(path))[-1].end == pytest.approx(probe_video(path).duration) == 2
    assert "stores no frame rate; assuming 25 fps" in caplog.text


def test_ntsc_frame_times_are_correctly_rounded(write_video, tmp_path):
    fps = Fraction(30000, 1001)
    path = write_video(tmp_path / "a.mp4", range(64), times=np.arange(64) / float(fps), fps=fps)
    assert [timed.start for timed in read_frames(path)] == [float(index / fps) for index in range(64)]


@pytest.mark.parametrize("starts", [(0, 0), (500, 3), (3, 500), (0, 0, 0)])
@pytest.mark.parametrize(("suffix", "codec"), [(".ts", "h264"), (".mpg", "mpeg2video")])
def test_concatenated_files_play_in_sequence(write_video, tmp_path, caplog, suffix, codec, starts):
    parts = [
        write_video(tmp_path / f"part{suffix}", RAMP, start + np.arange(50) / 25, codec=codec).read_bytes()
        for start in starts
    ]
    path = tmp_path / f"joined{suffix}"
    path.write_bytes(b"".join(parts))
    assert probe_video(path).duration == pytest.approx(2 * len(starts))
    np.testing.assert_allclose(read_frame_times(path), np.arange(50 * len(starts)) / 25, atol=1e-6)
    assert read_frame_indices(path) == MIDPOINT_INDICES * len(starts)
    assert not caplog.records


def test_dropped_frames_after_discontinuity_keep_their_gap(write_video, tmp_path):
    times = np.r_[0:10, 35:50] / 25
    path = write_video(tmp_path / "a.ts", RAMP[:25], times)
    path.write_bytes(path.read_bytes() * 2)
    np.testing.assert_allclose([timed.start for timed in read_frames(path)], [*times, *times + 2], atol=1e-6)


@pytest.mark.parametrize(
    ("suffix", "codec"), [(".mkv", "h264"), (".mp4", "h264"), (".flv", "h264"), (".wmv", "wmv2")]
)
def test_longer_audio_does_not_extend_duration_or_warn(write_video, tmp_path, caplog, suffix, codec):
    path = write_video(tmp_path / f"a{suffix}", RAMP, codec=codec, audio_duration=5)
    *_, last_frame = read_frames(path)
    assert probe_video(path).duration == pytest.approx(last_frame.end) == pytest.approx(2, abs=0.15)
    assert not caplog.records


@pytest.mark.parametrize(
    ("a", "b", "c", "d"),
    [(x, 0, 0, y) for x in (1, -1) for y in (1, -1)] + [(0, x, y, 0) for x in (1, -1) for y in (1, -1)],
)
def test_image_and_motion_follow_display_matrix(write_video, tmp_path, a, b, c, d):
    """ISO 14496-12 displays (x, y), measured here from the centre, at (a·x + c·y, b·x + d·y)."""
    marked = np.zeros((48, 64, 3), np.uint8)
    marked[:12, 16:32] = 255
    x, y = -0.5, -1.5  # The marked cell of a 4 × 4 grid.
    matrix = [a << 16, b << 16, 0, c << 16, d << 16, 0, 0, 0, 1 << 30]
    path = write_video(tmp_path / "a.mp4", [0] * 5 + [marked] * 20, display_matrix=matrix)
    (snippet,) = SnippetReader(path, 1, 28)
    for image in snippet.image[..., 0], snippet.motion:
        cells = image.reshape(4, len(image) // 4, 4, -1).mean((1, 3))
        assert np.unravel_index(cells.argmax(), (4, 4)) == (b * x + d * y + 1.5, a * x + c * y + 1.5)


@pytest.mark.parametrize(
    ("tag", "values"),
    [
        ("colorspace", [0, 3, *range(7, 18)]),
        ("color_trc", [3, 9, 10, 16, 18]),
        ("color_primaries", [3, 10, 22]),
    ],
)
def test_unusual_colour_tags_decode(write_video, tmp_path, tag, values):
    for value in values:
        path = write_video(tmp_path / f"{value}.mp4", [100, 100], codec_attributes={tag: value})
        assert read_frame_indices(path) == [20], value


@pytest.mark.parametrize("fps", [10, 50])
def test_motion_is_independent_of_frame_rate(write_video, tmp_path, fps):
    path = write_video(tmp_path / "a.mp4", [255 * (index / fps >= 1.2) for index in range(2 * fps)], fps=fps)
    motion = [snippet.motion.mean() for snippet in SnippetReader(path, 2, 28)]
    assert motion == pytest.approx([0, 0, 1 / 8, 0], abs=0.02)


@pytest.mark.parametrize(("frame_count", "snippet_count"), [(1, 1), (25, 1), (26, 2)])
def test_snippet_count_is_rounded_up(write_video, tmp_path, frame_count, snippet_count):
    reader = SnippetReader(write_video(tmp_path / "a.mp4", RAMP[:frame_count]), 1, 28)
    assert len(list(reader)) == snippet_count
    assert reader.duration == pytest.approx(frame_count / 25)


def test_truncated_file_keeps_decoded_frames_and_warns(write_video, tmp_path, caplog):
    path = write_video(tmp_path / "a.mp4", RAMP, codec="mpeg4", options={"movflags": "faststart"})
    path.write_bytes(path.read_bytes()[: read_packet_positions(path)[25]])
    assert read_frame_indices(path) == [6, 18]
    assert caplog.messages == [
        f"warning: {path}: no frame decodes after 1.00 s of 2.00 s; keeping the decoded frames"
    ]


@pytest.mark.parametrize("audio_duration", [0, 2])
def test_truncated_matroska_file_warns(write_video, tmp_path, caplog, audio_duration):
    path = write_video(tmp_path / "a.mkv", RAMP, codec="mpeg4", audio_duration=audio_duration)
    path.write_bytes(path.read_bytes()[: read_packet_positions(path)[25]])
    assert len(list(read_frames(path))) == 25
    assert "no frame decodes after 1." in caplog.text


def test_corrupt_packets_do_not_shift_later_frames(write_video, tmp_path, caplog):
    path = write_video(tmp_path / "a.mp4", RAMP, codec="mpeg4")
    expected = read_frame_indices(path)
    content, (start, end) = bytearray(path.read_bytes()), read_packet_positions(path)[15:17]
    content[start:end] = b"\xff" * (end - start)
    path.write_bytes(content)
    assert read_frame_indices(path)[2:] == expected[2:]
    assert "skipped frames that do not decode, the first near 0.60 s" in caplog.text


def test_read_frames_accepts_colon_in_name_and_latin1_tag(write_video, tmp_path, monkeypatch):
    path = write_video(tmp_path / "cam:1 é.avi", RAMP, codec="mpeg4", title="cafe")
    path.write_bytes(path.read_bytes().replace(b"cafe", "café".encode("latin-1")))
    monkeypatch.chdir(tmp_path)
    assert len(list(read_frames(Path(path.name)))) == 50


@pytest.mark.parametrize("name", ["a.mp4", "a.h264", "a.ts"])
@pytest.mark.parametrize("content", [b"", b"not a video", None])
def test_probe_error_names_unreadable_file(tmp_path, name, content):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name}: (cannot be read as a video|has no .*video)"):
        probe_video(tmp_path / name)


def test_probe_rejects_audio_only_file(tmp_path):
    with wave.open(str(tmp_path / "a.avi"), "wb") as audio:
        audio.setparams((1, 2, 8000, 0, "NONE", ""))
        audio.writeframes(bytes(16000))
    with pytest.raises(InputError, match="has no decodable video stream"):
        probe_video(tmp_path / "a.avi")


def test_missing_extra_error_gives_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(InputError, match=r'package av: run `pip install "\.\[video\]"`'):
        probe_video(Path("a.mp4"))
