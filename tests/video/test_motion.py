"""Extractor version 2: optical flow, keyframes and the choice of version and rate."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from deformstruct_jax.cli.main import main
from deformstruct_jax.data.datasets import inspect_dataset, load_dataset
from deformstruct_jax.features.cache import read_feature_metadata
from deformstruct_jax.video import descriptors, flow
from deformstruct_jax.video.blocks import BlockReader
from deformstruct_jax.video.extraction import extract

RIGHT, DOWN, LEFT, UP = range(4)


def generate_scene(frame_count, subject_step, camera_step=0):
    """Return 64 × 48 frames of a textured square on a textured background. Steps are in pixels a frame."""
    noise = gaussian_filter(np.random.default_rng(0).normal(size=(2, 48, 128)), (0, 1.5, 1.5))
    background, subject = (128 + 50 * noise / noise.std()).clip(0, 255).astype(np.uint8)
    frames = []
    for index in range(frame_count):
        frame = np.roll(background, index * camera_step, axis=1)[:, :64].copy()
        top, left = 14 + index * subject_step[1], 22 + index * (subject_step[0] + camera_step)
        frame[top : top + 20, left : left + 20] = subject[:20, :20]
        frames.append(np.dstack([frame] * 3))
    return frames


def read_speeds(path, rate):
    """Return the speed of each snippet, direction and cell."""
    motion = np.concatenate([block.motion for block in BlockReader(path, rate, 28)])
    return (motion**2 - flow.compress_speeds(np.zeros(1)) ** 2).reshape(len(motion), 4, 8, 8)


@pytest.mark.parametrize("camera_step", [0, -1])
@pytest.mark.parametrize(
    ("step", "direction"), [((1, 0), RIGHT), ((0, 1), DOWN), ((-1, 0), LEFT), ((0, -1), UP)]
)
def test_motion_has_direction_of_subject_despite_pan(write_video, tmp_path, step, direction, camera_step):
    path = write_video(tmp_path / "a.mp4", generate_scene(6, step, camera_step), fps=30)
    speeds = read_speeds(path, 5)[0]
    totals = speeds.sum(axis=(1, 2))
    assert totals[direction] > 3 * np.delete(totals, direction).max()
    expected_speed = 30 / (64 if step[0] else 48)
    assert speeds[direction].max() == pytest.approx(expected_speed, rel=0.3)
    assert speeds[:, [0, -1]][:, :, [0, -1]].max() < expected_speed / 5


@pytest.mark.parametrize("fps", [5, 25, 50])
def test_speed_is_per_second_at_any_frame_rate(write_video, tmp_path, fps):
    speeds = read_speeds(write_video(tmp_path / "a.mp4", generate_scene(10, (1, 0)), fps=fps), 15)
    np.testing.assert_allclose(speeds[:, RIGHT].max(axis=(1, 2)), fps / 64, rtol=0.35)


def test_affine_camera_motion_is_removed_and_subject_is_kept():
    rng, expected = np.random.default_rng(0), np.zeros((24, 24, 2))
    expected[4:16, 6:16] = (0.5, -0.3)
    camera = np.stack(np.mgrid[-1:1:24j, -1:1:24j], -1) @ rng.normal(0, 0.05, (2, 2)) + (0.4, 0.2)
    np.testing.assert_allclose(flow.remove_camera_motion(camera + expected), expected, atol=0.01)


@pytest.mark.parametrize(
    ("frame_count", "rate", "expected_length"),
    [(1, 5, 1), (50, 0.25, 1), (50, 5, 10), (51, 5, 11), (50, 60, 120)],
)
def test_snippets_cover_duration(write_video, tmp_path, frame_count, rate, expected_length):
    speeds = read_speeds(write_video(tmp_path / "a.mp4", [90] * frame_count), rate)
    assert len(speeds) == expected_length
    np.testing.assert_allclose(speeds, 0, atol=1e-3)


def test_appearance_is_interpolated_between_keyframes_and_resumes(
    write_video, extractor, tmp_path, batch_shapes
):
    extractor, path = replace(extractor, version=2), write_video(tmp_path / "a.mp4", range(0, 200, 2))
    (video,) = extract({"a": path}, extractor, tmp_path / "cache")
    assert (video.length, video.group_widths, len(batch_shapes)) == (20, (32, 256), 1)
    blocks = list(BlockReader(path, 5, 28))
    np.testing.assert_allclose([block.image.mean() for block in blocks], [25, 75, 125, 175], atol=4)
    images, speeds = zip(*((block.image, block.speeds.astype("f4")) for block in blocks), strict=True)
    keyframes = descriptors.compute_features(extractor.load_weights(), np.stack(images), np.stack(speeds))
    expected = [np.interp(np.arange(20), [2, 7, 12, 17], column) for column in np.asarray(keyframes).T]
    features = np.load(video.files[0])
    np.testing.assert_allclose(features[:, :32], np.transpose(expected), rtol=2e-3, atol=2e-3)
    for start_index in 3, 10, 19:
        resumed = np.concatenate([*extractor.extract_features(path, start_index)])
        np.testing.assert_allclose(resumed, features[start_index:], rtol=2e-3, atol=2e-3)
    assert extract({"a": path}, extractor, tmp_path / "cache") == (video,)


def test_features_of_version_1_are_kept_and_extended(write_video, extractor, backbone, tmp_path):
    paths = {name: write_video(tmp_path / f"videos/{name}.mp4", range(50)) for name in "ab"}
    (video,) = extract({"a": paths["a"]}, extractor, output_directory := tmp_path / "out")
    expected_bytes = video.files[0].read_bytes()
    command = ["extract", str(tmp_path / "videos"), "--out", str(output_directory)]
    command += ["--backbone", str(backbone), "--size", "28"]
    assert main(command) == 0
    (clicks := tmp_path / "clicks.csv").write_text("video,seconds,label\na.mp4,1,x\n")
    dataset = load_dataset(
        tmp_path / "videos", clicks, cache=output_directory, backbone=str(backbone), size=28
    )
    assert dataset.train.extractor == extractor.to_dict()
    assert [item.width for item in dataset.train.videos] == [32, 32]
    assert video.files[0].read_bytes() == expected_bytes
    assert main([*command, "--overwrite"]) == 0
    assert read_feature_metadata(video.files[0]).extractor["version"] == 2


@pytest.mark.parametrize(
    ("sheet", "expected_rate"),
    [
        ("video,seconds,label\na,10,x", 2),
        ("video,seconds,label\na,10,x\na,10.4,y", 15),
        ("video,start,end,label\na,10,11,x", 8),
        ("video,start,end,label\na,10,10.1,x", 30),
    ],
)
def test_default_rate_follows_clicks_and_intervals(write_video, tmp_path, sheet, expected_rate):
    write_video(tmp_path / "videos/a.mp4", range(30), fps=1)
    (tmp_path / "clicks.csv").write_text(sheet)
    assert inspect_dataset(tmp_path / "videos", tmp_path / "clicks.csv").extractor.rate == expected_rate
