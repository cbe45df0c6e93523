import io
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from deformstruct_jax.core import limits
from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.types import Clock
from deformstruct_jax.features.arrays import check_finite, open_video, read_features

ARRAY = np.arange(24).reshape(6, 4)


def serialize_array(array, save=np.save, **members):
    stream = io.BytesIO()
    save(stream, **members) if members else save(stream, array)
    return stream.getvalue()


def write_sparse_array(path, shape):
    np.lib.format.open_memmap(path, mode="w+", dtype="f4", shape=shape)
    return path


@pytest.mark.parametrize(
    ("name", "content"),
    [
        *[("v.npy", serialize_array(ARRAY.astype(dtype))) for dtype in ("f2", "f8", ">f4", "i8", "u1")],
        ("v.npy", serialize_array(np.asfortranarray(ARRAY))),
        ("v.npz", serialize_array(ARRAY, np.savez_compressed)),
        ("v.npz", serialize_array(None, np.savez, feats=ARRAY, other=ARRAY.T)),
        ("v.npz", serialize_array(None, np.savez, pose=ARRAY, times=np.arange(6))),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_read_features_converts_numeric_arrays_to_float32(write_file, name, content):
    video = open_video(write_file(name, content), Clock(2.0))
    assert (video.name, video.length, video.width, video.duration) == ("v", 6, 4, 3.0)
    assert read_features(video).dtype == np.float32
    np.testing.assert_array_equal(read_features(video), ARRAY)
    np.testing.assert_array_equal(read_features(video, 4, 99), ARRAY[4:])


@pytest.mark.parametrize("name", ["v.npy", "v.npz"])
@pytest.mark.parametrize(
    ("shape", "expected_shape"),
    [
        ((40, 1, 1, 16), (40, 16)),
        ((40, 16, 1, 1, 1), (40, 16)),
        ((1, 40, 16), (40, 16)),
        ((1, 1, 1, 16), (1, 16)),
        ((1, 16, 1, 1), (1, 16)),
        ((40, 1, 1), (40, 1)),
    ],
)
def test_read_features_removes_singleton_axes(write_file, name, shape, expected_shape):
    expected = np.arange(np.prod(shape)).reshape(expected_shape)
    content = serialize_array(expected.reshape(shape), np.save if name == "v.npy" else np.savez)
    video = open_video(write_file(name, content), Clock(1.0))
    check_finite(video)
    assert (video.length, video.width) == expected_shape
    np.testing.assert_array_equal(read_features(video), expected)


def test_read_features_loads_only_requested_rows(tmp_path):
    video = open_video(write_sparse_array(tmp_path / "v.npy", (500_000, 512)), Clock(1.0))
    tracemalloc.start()
    crop = read_features(video, 400_000, 400_100)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert crop.shape == (100, 512)
    assert peak_bytes < 2**20


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("v.npy", b"", "damaged or not a NumPy file"),
        ("v.npy", b"1,2,3\n4,5,6\n", "damaged or not a NumPy file"),
        ("v.npy", serialize_array(ARRAY)[:-8], "truncated"),
        ("v.npy", serialize_array(np.array([[{"a": 1}]])), "object values"),
        ("v.npy", serialize_array(ARRAY.astype(str)), "real numbers"),
        ("v.npy", serialize_array(ARRAY.astype(complex)), "complex"),
        ("v.npy", serialize_array(np.zeros(5)), r"shape \[5\]"),
        ("v.npy", serialize_array(np.zeros((5, 2, 3))), r"shape \[5, 2, 3\]"),
        ("v.npy", serialize_array(np.zeros((0, 4))), r"shape \[0, 4\]"),
        ("v.npz", serialize_array(ARRAY, np.savez)[:-30], "damaged"),
        ("v.npz", serialize_array(None, np.savez, rgb=ARRAY, flow=ARRAY), "'rgb', 'flow'"),
        ("v.npz", serialize_array(np.array([[{"a": 1}]]), np.savez), "object values"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_open_video_reports_invalid_file_and_cause(write_file, name, content, cause):
    with pytest.raises(InputError, match=f"{name}.*{cause}"):
        open_video(write_file(name, content), Clock(1.0))


@pytest.mark.parametrize("shape", [(limits.SNIPPETS_PER_VIDEO + 1, 8), (2, limits.FEATURE_WIDTH + 1)])
def test_open_video_rejects_shape_above_limit(tmp_path, shape):
    with pytest.raises(InputError, match="the limit is"):
        open_video(write_sparse_array(tmp_path / "v.npy", shape), Clock(1.0))


@pytest.mark.parametrize("value", [np.nan, -np.inf, 1e300])
def test_check_finite_reports_row_and_column(write_file, monkeypatch, value):
    monkeypatch.setattr("deformstruct_jax.features.arrays._CHUNK_VALUES", 8)
    array = ARRAY.astype(float)
    array[5, 2] = value
    with pytest.raises(InputError, match=r"video clip: row 5 .* column 2"):
        check_finite(open_video(write_file("v.npy", array), Clock(1.0), "clip"))


def test_read_features_rejects_file_truncated_after_opening(write_file):
    video = open_video(write_file("v.npy", ARRAY), Clock(1.0))
    write_file("v.npy", ARRAY[:3])
    with pytest.raises(InputError, match="has changed"):
        read_features(video)


@pytest.mark.parametrize(("suffix", "save"), [(".npy", np.save), (".npz", np.savez_compressed)])
@given(changes=st.lists(st.tuples(st.integers(0, 250), st.integers(0, 255)), min_size=1, max_size=3))
def test_corrupted_file_raises_only_input_error(tmp_path_factory, suffix, save, changes):
    content = bytearray(serialize_array(ARRAY, save))
    for index, value in changes:
        content[index % len(content)] = value
    path = tmp_path_factory.getbasetemp() / f"damaged{suffix}"
    path.write_bytes(content)
    try:
        video = open_video(path, Clock(1.0))
        check_finite(video)
        assert read_features(video).shape == (video.length, video.width)
    except InputError as error:
        assert path.name in str(error)
