import hashlib
import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from deformstruct_jax.core.errors import InputError
from deformstruct_jax.features.cache import get_feature_path, is_stale, read_feature_metadata
from deformstruct_jax.video import descriptors
from deformstruct_jax.video.extraction import extract

REVERSED_RAMP = range(245, -5, -5)


def read_tree(directory):
    return {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")}


def convert_to_legacy_metadata(feature_path, source, extractor):
    """Rewrite the metadata as release 0.1 wrote it."""
    metadata_path, status = Path(f"{feature_path}.json"), source.stat()
    key = (1, float(extractor.rate), extractor.size, extractor.to_dict()["digest"])
    prefix = repr((key, status.st_size, status.st_mtime_ns)).encode()
    stamp = hashlib.sha256(prefix + source.read_bytes()[status.st_size // 2 :][:65536]).hexdigest()
    metadata = json.loads(metadata_path.read_text()) | {"stamp": stamp}
    names = ("name", "media", "stamp", "length", "width", "rate", "duration", "extractor", "format")
    metadata_path.write_text(json.dumps({name: metadata[name] for name in names}))


@pytest.fixture
def runs_backbone(extractor, batch_shapes, tmp_path):
    """A function that extracts one video as "a", and returns whether the backbone ran."""

    def extract_video(source, extractor=extractor, cache_directory=tmp_path / "cache", overwrite=False):
        batch_shapes.clear()
        (video,) = extract({"a": source}, extractor, cache_directory, overwrite)
        assert video.media == source
        return bool(batch_shapes)

    return extract_video


def test_cache_is_reused_until_content_or_settings_change(
    clip, extractor, tmp_path, runs_backbone, write_video, write_backbone
):
    assert runs_backbone(clip)
    assert not runs_backbone(clip, replace(extractor, rate=5.0))
    os.utime(clip, (0, 0))
    assert not runs_backbone(clip)
    clip = shutil.copy(clip, tmp_path / "copy.mp4")
    assert not runs_backbone(clip)
    assert read_feature_metadata(tmp_path / "cache/a.npy").media == str(clip)
    assert runs_backbone(write_video(clip, REVERSED_RAMP))
    assert runs_backbone(clip, extractor := replace(extractor, rate=4))
    assert not runs_backbone(
        clip, extractor := replace(extractor, backbone=str(write_backbone(tmp_path / "b")))
    )
    write_backbone(tmp_path / "b", seed=1)
    assert runs_backbone(clip, extractor)


@pytest.mark.parametrize("offset", [10_000, 150_000, 299_999])
def test_one_changed_byte_is_detected_despite_equal_size_and_mtime(clip, tmp_path, runs_backbone, offset):
    content = bytearray(clip.read_bytes())
    content += (300_000 - len(content)).to_bytes(4) + b"free"
    clip.write_bytes(content := content.ljust(300_000, b"\0"))
    runs_backbone(clip)
    assert not is_stale(tmp_path / "cache/a.npy", clip)
    content[offset], status = 1, clip.stat()
    clip.write_bytes(content)
    os.utime(clip, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert is_stale(tmp_path / "cache/a.npy", clip)
    assert runs_backbone(clip)


@pytest.mark.parametrize("is_legacy", [False, True])
@pytest.mark.parametrize("is_first_deleted", [False, True])
def test_same_name_from_other_directory_is_refused_without_overwrite(
    write_video, extractor, tmp_path, runs_backbone, is_first_deleted, is_legacy
):
    first = write_video(tmp_path / "day1/cam1.mp4", range(0, 250, 5))
    second = write_video(tmp_path / "day2/cam1.mp4", REVERSED_RAMP)
    runs_backbone(first)
    if is_legacy:
        convert_to_legacy_metadata(tmp_path / "cache/a.npy", first, extractor)
    if is_first_deleted:
        first.unlink()
    expected_tree = read_tree(tmp_path)
    with pytest.raises(InputError, match=r"features of .*day1/cam1\.mp4, not of .*day2/cam1\.mp4"):
        extract({"new": second, "a": second}, extractor, tmp_path / "cache")
    assert read_tree(tmp_path) == expected_tree
    assert runs_backbone(second, overwrite=True)
    assert not is_stale(tmp_path / "cache/a.npy", second)


@pytest.mark.parametrize("transfer", [shutil.move, shutil.copytree])
def test_moved_project_finds_its_videos_and_accepts_replacements(
    write_video, tmp_path, runs_backbone, transfer
):
    runs_backbone(write_video(tmp_path / "old/videos/a.mp4", [0] * 9), cache_directory=tmp_path / "old/cache")
    transfer(tmp_path / "old", tmp_path / "new")
    source = tmp_path / "new/videos/a.mp4"
    feature_path = tmp_path / "new/cache/a.npy"
    assert read_feature_metadata(feature_path).find_source(feature_path) == source
    assert runs_backbone(write_video(source, [99] * 9), cache_directory=tmp_path / "new/cache")


@pytest.mark.parametrize("is_copied", [False, True])
def test_legacy_features_are_reused_and_get_content_hash(clip, extractor, tmp_path, runs_backbone, is_copied):
    runs_backbone(clip)
    convert_to_legacy_metadata(tmp_path / "cache/a.npy", clip, extractor)
    source = shutil.copy(clip, tmp_path / "copy.mp4") if is_copied else clip
    assert not is_stale(tmp_path / "cache/a.npy", source)
    assert not runs_backbone(source)
    os.utime(source, (0, 0))
    assert not runs_backbone(source)


def test_legacy_features_of_transferred_video_are_verified_and_kept(clip, extractor, tmp_path, runs_backbone):
    runs_backbone(clip)
    convert_to_legacy_metadata(feature_path := tmp_path / "cache/a.npy", clip, extractor)
    np.save(feature_path, rounded_differently := np.load(feature_path) * np.float16(1.002))
    os.utime(source := clip.rename(tmp_path / "moved.mp4"), (0, 0))
    assert runs_backbone(source)
    np.testing.assert_array_equal(np.load(feature_path), rounded_differently)
    assert not runs_backbone(source)


def test_legacy_features_of_replaced_video_are_replaced(
    clip, extractor, tmp_path, runs_backbone, write_video
):
    runs_backbone(clip)
    convert_to_legacy_metadata(feature_path := tmp_path / "cache/a.npy", clip, extractor)
    assert is_stale(feature_path, write_video(clip, REVERSED_RAMP))
    runs_backbone(clip)
    runs_backbone(clip, cache_directory=tmp_path / "expected")
    assert feature_path.read_bytes() == (tmp_path / "expected/a.npy").read_bytes()


@pytest.mark.parametrize("name", ["a.npy", "a.npy.json"])
@pytest.mark.parametrize("is_edited", [False, True])
def test_foreign_or_edited_file_needs_overwrite(clip, tmp_path, runs_backbone, name, is_edited):
    if is_edited:
        runs_backbone(clip)
    (tmp_path / "cache").mkdir(exist_ok=True)
    with (tmp_path / "cache" / name).open("wb") as file:
        np.save(file, np.ones((10, 32), np.float16))
    expected_tree = read_tree(tmp_path)
    with pytest.raises(InputError, match=r"a\.npy"):
        runs_backbone(clip)
    assert read_tree(tmp_path) == expected_tree
    assert runs_backbone(clip, overwrite=True)
    assert not runs_backbone(clip)


def test_source_is_never_replaced(clip, tmp_path, runs_backbone):
    source = clip.rename(tmp_path / "a.npy")
    with pytest.raises(InputError, match="is an input"):
        runs_backbone(source, cache_directory=tmp_path, overwrite=True)


def test_features_of_started_run_are_never_replaced(clip, extractor, tmp_path, runs_backbone, write_video):
    runs_backbone(clip, cache_directory=(cache_directory := tmp_path / "run/features"))
    for name in "config.json", "videos.json":
        (tmp_path / "run" / name).write_text("{}")
    expected_tree = read_tree(tmp_path / "run")
    assert not runs_backbone(shutil.copy(clip, tmp_path / "copy.mp4"), cache_directory=cache_directory)
    with pytest.raises(InputError, match="run that was started with another rate"):
        runs_backbone(clip, replace(extractor, rate=1), cache_directory, overwrite=True)
    with pytest.raises(InputError, match=r"clip\.mp4 has changed"):
        runs_backbone(write_video(clip, REVERSED_RAMP), extractor, cache_directory, overwrite=True)
    assert read_tree(tmp_path / "run") == expected_tree


def test_concurrent_extractions_of_same_name_keep_first_and_refuse_second(
    clip, extractor, tmp_path, write_video
):
    sources = [clip, write_video(tmp_path / "other.mp4", REVERSED_RAMP)]
    with ThreadPoolExecutor(2) as executor:
        futures = [executor.submit(extract, {"a": path}, extractor, tmp_path / "cache") for path in sources]
    is_refused = [isinstance(future.exception(), InputError) for future in futures]
    assert sorted(is_refused) == [False, True]
    assert [is_stale(tmp_path / "cache/a.npy", path) for path in sources] == is_refused


@pytest.mark.parametrize(("rate", "remaining_batch_count"), [(5, 1), (6, 3)])
def test_interrupted_extraction_resumes_unless_settings_changed(
    clip, extractor, tmp_path, batch_shapes, monkeypatch, rate, remaining_batch_count
):
    compute_features, cache_directory = descriptors.compute_features, tmp_path / "cache"

    def interrupt_third_batch(*arguments):
        if len(batch_shapes) == 2:
            raise KeyboardInterrupt
        return compute_features(*arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(descriptors, "compute_features", interrupt_third_batch)
        extract({"a": clip}, extractor, cache_directory)
    assert not list(cache_directory.glob("[!.]*"))
    with (cache_directory / ".a.rows").open("ab") as rows_file:
        rows_file.write(bytes(37))  # An incomplete row, as SIGKILL can leave.
    (resumed,) = extract({"a": clip}, replace(extractor, rate=rate), cache_directory)
    assert len(batch_shapes) == 2 + remaining_batch_count
    assert not list(cache_directory.glob(".a*"))
    (expected,) = extract({"a": clip}, replace(extractor, rate=rate), tmp_path / "expected")
    np.testing.assert_array_equal(np.load(resumed.files[0]), np.load(expected.files[0]))


def test_each_name_gets_distinct_file_inside_cache(clip, extractor, tmp_path):
    names = ["../a", "_./a", "/a", "a", "a.b", "x/a", "y/a", "é t é", "C:\\a", ".a", "", "é" * 200]
    videos = extract(dict.fromkeys(names, clip), replace(extractor, rate=1), tmp_path / "cache")
    assert [read_feature_metadata(video.files[0]).name for video in videos] == names
    assert len(list((tmp_path / "cache").rglob("*.npy"))) == len(names)
    assert (tmp_path / "cache/x/a.npy").exists() and (tmp_path / "cache/é t é.npy").exists()


@given(st.text("./\\a:é\0"))
@example("a/../../b")
def test_feature_path_is_inside_cache_and_not_hidden(name):
    parts = get_feature_path(Path("cache"), name).parts
    assert parts[0] == "cache" and not any(part.startswith(".") or "\\" in part for part in parts)


def test_plain_array_has_no_metadata_and_is_not_stale(clip, tmp_path):
    np.save(tmp_path / "a.npy", np.ones((3, 2)))
    assert read_feature_metadata(tmp_path / "a.npy") is None
    assert not is_stale(tmp_path / "a.npy", clip)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format": 2}, "has format 2"),
        ({"length": 9}, r"shape \(10, 32\), but a.npy.json declares \(9, 32\)"),
        ({"rate": "fast"}, r"damaged features.*\$.rate"),
        ({"rate": 0}, "must be positive"),
    ],
)
def test_newer_or_damaged_metadata_is_rejected(clip, extractor, tmp_path, changes, message):
    extract({"a": clip}, extractor, tmp_path)
    metadata_path = tmp_path / "a.npy.json"
    metadata_path.write_text(json.dumps(json.loads(metadata_path.read_text()) | changes))
    with pytest.raises(InputError, match=message):
        read_feature_metadata(tmp_path / "a.npy")
