"""Directories of small video files, which are probed but not extracted."""

from fractions import Fraction

import numpy as np
import pytest

from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.options import DataOptions
from deformstruct_jax.core.types import Segment
from deformstruct_jax.data.datasets import inspect_dataset, load_dataset, load_truth
from deformstruct_jax.data.preview import read_annotations

av = pytest.importorskip("av")


def write_video(path, fps, frame_indices):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w") as container:
        stream = container.add_stream("mpeg4", rate=fps, width=32, height=32)
        for index in frame_indices:
            frame = av.VideoFrame.from_ndarray(np.zeros((32, 32, 3), "u1"))
            frame.pts, frame.time_base = index, Fraction(1, fps)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


@pytest.fixture
def video_dataset(tmp_path, write_file):
    """Three videos of 4 s, at 10, 5 and 5 frames per second."""
    for name, fps in {"train/a": 10, "train/b": 5, "test/c": 5}.items():
        write_video(tmp_path / f"videos/{name}.mp4", fps, range(4 * fps))
    write_file("videos/truth.json", {"database": {"c": {"annotations": [{"segment": [1, 2], "label": "x"}]}}})
    return tmp_path / "videos"


def test_inspect_converts_frames_with_fps_of_each_video(video_dataset, write_file):
    clicks = write_file("clicks.csv", "video,frame,label\na.mp4,10,x\nb.mp4,10,x")
    inspection = inspect_dataset(video_dataset, clicks)
    assert inspection.dataset.train.points == (("a", 1, "x"), ("b", 2, "x"))
    assert [video.duration for video in inspection.dataset.train.videos] == pytest.approx([4, 4])
    assert inspection.dataset.truth == load_truth(video_dataset) == {"c": [Segment(1, 2, "x")]}
    assert not inspection.diagnostics.has_errors


def test_load_dataset_raises_errors_before_extraction(video_dataset, write_file, write_clicks, tmp_path):
    write_file("videos/train/broken.mp4", "not a video")
    with pytest.raises(InputError, match=r"(?s)broken\.mp4.*9 s is outside video a"):
        load_dataset(video_dataset, write_clicks("a,9,x"), cache=tmp_path / "cache")
    assert not (tmp_path / "cache").exists()


@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
@pytest.mark.parametrize(("options", "time", "end"), [({}, 3.5, 6.0), ({"fps": 30}, 2.0, 4.5)])
def test_frame_numbers_use_stored_timestamps_unless_fps_is_given(
    tmp_path, write_file, suffix, options, time, end
):
    directory = tmp_path / "videos"
    write_video(directory / f"m1.{suffix}", 30, [*range(30), *range(75, 180)])
    clicks = write_file("videos/clicks.csv", "video,frame,label\nm1,60,flash")
    truth = write_file("videos/t.csv", "video,start_frame,end_frame,label\nm1,60,135,flash")
    dataset = inspect_dataset(directory, clicks, DataOptions(truth=truth, **options)).dataset
    assert dataset.train.points == (("m1", pytest.approx(time), "flash"),)
    assert dataset.truth["m1"][0][:2] == pytest.approx((time, end), abs=2e-3)
    assert load_truth(truth, **options) == dataset.truth
    for data in (None, directory):
        assert read_annotations([clicks], data, **options)[0] == list(dataset.train.points)


def test_constant_rate_video_has_exact_frame_times(tmp_path, write_file):
    write_video(tmp_path / "m1.mkv", 30, range(9))
    clicks = write_file("clicks.csv", "video,frame,label\nm1,1,flash")
    assert read_annotations([clicks])[0] == [("m1", 1 / 30, "flash")]
