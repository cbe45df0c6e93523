import json
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.types import Clock, Point
from deformstruct_jax.features.cache import read_feature_metadata
from deformstruct_jax.features.extractors import find_extractor_type, restore_extractor
from deformstruct_jax.features.rates import choose_rate
from deformstruct_jax.video import descriptors
from deformstruct_jax.video.extraction import Extractor, extract
from deformstruct_jax.video.snippets import SnippetReader
from deformstruct_jax.video.weights import load_dinov2


def extract_rows(clip, extractor, cache_directory):
    (video,) = extract({"a": clip}, extractor, cache_directory)
    return np.load(video.files[0])


def test_each_row_has_features_of_its_snippet(clip, extractor, backbone, tmp_path, batch_shapes):
    (video,) = extract({"a": clip}, extractor, tmp_path / "cache")
    assert (video.name, video.length, video.width, video.clock, video.media) == ("a", 10, 32, Clock(5), clip)
    assert video.duration == pytest.approx(2)
    assert batch_shapes == [(4, 28, 28, 3)] * 3
    model = load_dinov2(backbone)
    for row, snippet in zip(np.load(video.files[0], mmap_mode="r"), SnippetReader(clip, 5, 28), strict=True):
        expected = descriptors.compute_features(model, *(np.stack([array] * 4) for array in snippet))[0]
        np.testing.assert_allclose(row, expected, rtol=1e-3, atol=1e-4)
    metadata = read_feature_metadata(video.files[0])
    assert (metadata.to_video(video.files[0]), metadata.extractor) == (video, extractor.to_dict())


def test_accelerator_uses_larger_batches(clip, extractor, tmp_path, batch_shapes, monkeypatch):
    expected = extract_rows(clip, extractor, tmp_path / "cpu")
    monkeypatch.setattr("jax.default_backend", lambda: "gpu")
    np.testing.assert_allclose(
        extract_rows(clip, extractor, tmp_path / "gpu"), expected, rtol=1e-2, atol=1e-2
    )
    assert batch_shapes[3:] == [(64, 28, 28, 3)]


def test_extractor_is_registered(clip, extractor):
    assert find_extractor_type(clip) is Extractor
    assert restore_extractor(extractor.to_dict()) == extractor
    assert list(extractor.to_dict()) == ["version", "rate", "backbone", "size", "revision", "digest"]


def test_failures_are_named_after_other_videos_are_extracted(clip, extractor, tmp_path):
    (tmp_path / "text.mp4").write_text("not a video")
    content = clip.read_bytes()
    start, end = content.index(b"mdat") + 4, content.index(b"moov") - 4
    (tmp_path / "zeroed.mp4").write_bytes(content[:start] + bytes(end - start) + content[end:])
    videos = {name: tmp_path / f"{name}.mp4" for name in ("text", "zeroed", "clip")}
    with pytest.raises(InputError, match=r"(?s)2 of 3 .*text\.mp4: cannot be read.*zeroed\.mp4: none of its"):
        extract(videos, extractor, tmp_path / "cache")
    assert sorted(path.name for path in (tmp_path / "cache").glob("[!.]*")) == [
        "clip.npy",
        "clip.npy.json",
    ]


@pytest.mark.parametrize("version", [1, 2])
def test_conversion_error_names_file(clip, extractor, tmp_path, write_video, monkeypatch, version):
    extractor = replace(extractor, version=version)
    monkeypatch.setattr("deformstruct_jax.video.frames._CONVERTIBLE_COLORSPACES", range(256))
    videos = {"a": write_video(tmp_path / "a.mp4", [0], codec_attributes={"colorspace": 8}), "b": clip}
    with pytest.raises(InputError, match=r"a\.mp4: its frames cannot be converted"):
        extract(videos, extractor, tmp_path / "cache")
    assert (tmp_path / "cache/b.npy").exists()


def test_snippet_limit_is_checked_before_backbone_lookup(write_video, tmp_path):
    video = write_video(tmp_path / "long.mkv", [0, 0], times=[0, 5000])
    with pytest.raises(InputError, match=r"long\.mkv .* 1,200,0.. snippets"):
        extract({"long": video}, Extractor(240, str(tmp_path / "absent")), tmp_path / "cache")


def test_restored_extractor_locates_and_verifies_weights(clip, write_backbone, tmp_path, monkeypatch):
    monkeypatch.chdir(write_backbone(tmp_path / "weights").parent)
    original = Extractor(rate=5, backbone="weights", size=28)
    expected = extract_rows(clip, original, tmp_path / "1")
    restored = Extractor.from_dict(json.loads(json.dumps(original.to_dict())))
    monkeypatch.chdir(tmp_path / "1")
    np.testing.assert_array_equal(extract_rows(clip, restored, tmp_path / "2"), expected)

    shutil.move(tmp_path / "weights", tmp_path / "moved")
    with pytest.raises(InputError, match="weights': no such directory"):
        extract_rows(clip, restored, tmp_path / "3")
    restored = replace(restored, backbone=str(tmp_path / "moved"))
    np.testing.assert_array_equal(extract_rows(clip, restored, tmp_path / "3"), expected)

    write_backbone(tmp_path / "moved", seed=1)
    with pytest.raises(InputError, match="weights differ from those of the training features"):
        extract_rows(clip, restored, tmp_path / "4")


def test_invalid_settings_are_rejected_before_any_write(clip, extractor, tmp_path):
    for changes, message in [
        ({"rate": 0}, "rate=0 must be above 0"),
        ({"rate": float("nan")}, "rate=nan"),
        ({"size": 30}, "multiple of the patch size, 14"),
        ({"backbone": str(tmp_path)}, "has no config.json"),
        ({"backbone": "./no/such/directory"}, "not a directory"),
    ]:
        with pytest.raises(InputError, match=message):
            extract({"a": clip}, replace(extractor, **changes), tmp_path / "cache")
    assert not (tmp_path / "cache").exists()


def test_from_dict_rejects_newer_or_incomplete_settings(extractor):
    with pytest.raises(InputError, match="extractor version 3"):
        Extractor.from_dict(extractor.to_dict() | {"version": 3})
    with pytest.raises(InputError, match="stored extractor is damaged"):
        Extractor.from_dict({"version": 1})


@pytest.mark.parametrize(
    ("duration", "gap", "rate"),
    [(0.1, None, 10), (6.4, None, 5), (600, None, 2), (8 * 3600, None, 0.25), (600, 2, 4), (600, 60, 2)],
)
def test_default_rate_depends_on_durations_and_point_gaps(duration, gap, rate):
    # Simultaneous points, and points in different videos, define no gap.
    times = [("a", 0), ("a", 0), ("b", 0.01), ("a", gap)] if gap else []
    points = [Point(video, time, "x") for video, time in times]
    assert choose_rate([duration / 9, duration, duration * 9], points, max_rate=10) == rate


def test_import_loads_neither_jax_nor_optional_packages():
    code = (
        "import sys, deformstruct_jax.video.extraction, deformstruct_jax.video.files;"
        "assert not {'jax', 'av', 'huggingface_hub', 'safetensors', 'cv2'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
