import av
import numpy as np
import pytest

from deformstruct_jax.app.proxies import is_playable_video, write_proxy
from deformstruct_jax.video.decoding import read_frame_times
from tests.app.recordings import write_video

REGULAR_TIMES = [index / 10 for index in range(12)]
VARIABLE_TIMES = [0, 0.1, 0.13, 0.4, 0.45, 0.9, 1.0]


def transcode_video(source):
    """Return the path of the proxy, and its frames' timestamps and grey images."""
    proxy = source.with_name("proxy.webm")
    write_proxy(source, proxy, True, lambda _: None)
    with av.open(str(proxy)) as container:
        frames = list(container.decode(video=0))
    return proxy, [frame.time for frame in frames], [frame.to_ndarray(format="gray") for frame in frames]


@pytest.mark.parametrize(
    ("name", "codec", "times"),
    [
        ("a.avi", "mpeg4", REGULAR_TIMES),
        ("a.mp4", "libx265", VARIABLE_TIMES),
        ("a.ts", "libx264", [100 + time for time in VARIABLE_TIMES]),
    ],
)
def test_proxy_keeps_each_frame_at_its_time(tmp_path, name, codec, times):
    write_video(tmp_path / name, codec, times)
    assert not is_playable_video(tmp_path / name)
    _, proxy_times, images = transcode_video(tmp_path / name)
    assert proxy_times == pytest.approx(np.subtract(times, times[0]), abs=1e-3)
    assert [round(image[30:, 30:].mean() / 10) for image in images] == list(range(len(times)))


def test_proxy_applies_rotation(tmp_path):
    write_video(tmp_path / "a.mp4", "libx264", REGULAR_TIMES, rotation=90)
    assert is_playable_video(tmp_path / "a.mp4")
    image = transcode_video(tmp_path / "a.mp4")[2][0]
    assert image.shape == (64, 48)
    assert image[-8, 8] > 200  # A counter-clockwise rotation moves the top left corner to the bottom left.


def test_proxy_keeps_sound_in_sync(tmp_path):
    write_video(tmp_path / "a.ts", "libx264", [100 + time for time in REGULAR_TIMES], tone_start=0.5)
    proxy, proxy_times, _ = transcode_video(tmp_path / "a.ts")
    assert proxy_times[1:] == pytest.approx(read_frame_times(tmp_path / "a.ts")[1:], abs=1e-3)
    with av.open(str(proxy)) as container:
        loud_frame = next(frame for frame in container.decode(audio=0) if frame.to_ndarray().max() > 0.2)
    assert loud_frame.time == pytest.approx(proxy_times[5], abs=0.03)
