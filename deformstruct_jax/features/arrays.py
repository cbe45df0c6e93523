"""Feature files: one [snippet, feature] array in an .npy or .npz file. Pickled objects are never loaded."""

import math
import tokenize
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np
from jaxtyping import Float32, Shaped

from deformstruct_jax.core import limits
from deformstruct_jax.core.diagnostics import format_names
from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.types import Clock, Video

FEATURE_SUFFIXES = (".npy", ".npz")

_MEMBER_NAMES = ("features.npy", "feats.npy")
_CHUNK_VALUES = 2**22
_STREAM_LENGTH_TOLERANCE = 2
"""Snippets by which the streams of one video may differ: optical flow has one frame fewer than RGB."""


def open_video(path: Path, clock: Clock, name: str | None = None) -> Video:
    """Create a `Video` from the header of the feature file `path`. `name` defaults to the file's stem."""
    path = Path(path)
    length, width = read_feature_shape([path])
    return Video(name or path.stem, (path,), length, width, clock, compute_covered_duration(length, clock))


def compute_covered_duration(length: int, clock: Clock) -> float:
    """Return the seconds that `length` snippets cover. Windows extend `clock.offset` beyond both ends."""
    return clock.to_seconds(float(length)) + clock.offset


def read_feature_shape(files: Sequence[Path]) -> tuple[int, int]:
    """Return the length and width of `files` concatenated along the feature axis."""
    lengths, widths = zip(*map(_read_shape, files), strict=True)
    if max(lengths) - min(lengths) > _STREAM_LENGTH_TOLERANCE:
        sizes = " but ".join(f"{file} has {length}" for file, length in zip(files, lengths, strict=True))
        raise InputError(f"{sizes} snippets; the streams of one video must have equal lengths")
    return min(lengths), sum(widths)


def read_features(
    video: Video, start: int = 0, stop: int | None = None
) -> Float32[np.ndarray, "snippet feature"]:
    """Return the snippets [`start`, `stop`). Only those rows of an .npy file are read."""
    start, stop, _ = slice(start, stop).indices(video.length)
    streams = [_load_array(file) for file in video.files]
    row_count, width = min(map(len, streams)), sum(stream.shape[-1] for stream in streams)
    if row_count <= (video.length - 1) * video.pooling or width != video.width:
        raise InputError(f"{video.files[0]} has changed since it was first read")
    parts = [stream[start * video.pooling : min(stop * video.pooling, row_count)] for stream in streams]
    if video.pooling > 1:
        parts = [_average_rows(part, video.pooling) for part in parts]
    return np.concatenate(parts, axis=1, dtype=np.float32)


def check_finite(video: Video) -> None:
    """Raise `InputError` for NaN, infinity and values that overflow float32."""
    for file in video.files:
        array = _load_array(file)[: video.length * video.pooling]
        chunk_rows = max(_CHUNK_VALUES // array.shape[1], 1)
        for start in range(0, len(array), chunk_rows):
            with np.errstate(over="ignore"):
                is_finite = np.isfinite(array[start : start + chunk_rows].astype(np.float32, copy=False))
            if not is_finite.all():
                row, column = np.argwhere(~is_finite)[0] + (start, 0)
                raise InputError(
                    f"video {video.name}: row {row} of {file} contains {array[row, column]} in column"
                    f" {column} (zero-based); features must be finite float32 numbers"
                )


def load_signal_array(path: Path) -> Shaped[np.ndarray, "sample channel"]:
    """Memory-map the raw signal in the .npy file `path`. An array with one axis is one channel."""
    array = _load_array(path)
    if array.dtype.kind not in "fiub" or array.ndim not in (1, 2) or not array.size:
        raise InputError(
            f"{path} has {array.dtype.name} values of shape {list(array.shape)}; expected real numbers in a"
            " non-empty [samples, channels]"
        )
    return array.reshape(len(array), -1)


def _average_rows(rows: Shaped[np.ndarray, "row feature"], factor: int) -> Shaped[np.ndarray, "mean feature"]:
    """Return the mean of each `factor` rows, and of the remainder, without copying `rows`."""
    full_rows, remainder = np.split(rows, [len(rows) - len(rows) % factor])
    means = full_rows.reshape(-1, factor, rows.shape[1]).mean(axis=1, dtype=float)
    return np.vstack([means, remainder.mean(axis=0, dtype=float)]) if len(remainder) else means


def _squeeze_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Remove axes of size 1, such as pooled spatial axes or a batch axis, until two axes remain."""
    sizes = list(shape)
    while len(sizes) > 2 and 1 in sizes:
        del sizes[sizes.index(1, 1) if 1 in sizes[1:] else 0]
    return tuple(sizes)


def _load_array(path: Path) -> Shaped[np.ndarray, "snippet feature"]:
    with _translate_read_errors(path):
        if _is_archive(path):
            with zipfile.ZipFile(path) as archive, archive.open(_find_member(archive, path)) as stream:
                array = np.lib.format.read_array(stream, allow_pickle=False)
        else:
            array = np.asarray(np.lib.format.open_memmap(path, "r"))
    return array.reshape(_squeeze_shape(array.shape))


def _read_shape(path: Path) -> tuple[int, int]:
    with _translate_read_errors(path):
        if _is_archive(path):
            with (
                zipfile.ZipFile(path) as archive,
                archive.open(name := _find_member(archive, path)) as stream,
            ):
                stored_shape, dtype = _read_header(stream)
                stored_bytes = archive.getinfo(name).file_size - stream.tell()
        else:
            with path.open("rb") as stream:
                stored_shape, dtype = _read_header(stream)
                stored_bytes = path.stat().st_size - stream.tell()
    if dtype.kind not in "fiub":
        raise InputError(f"{path} contains {dtype.name} values; features must be real numbers")
    shape = _squeeze_shape(stored_shape)
    if len(shape) != 2 or min(shape) < 1:
        raise InputError(f"{path} has shape {list(stored_shape)}; expected a non-empty [snippets, width]")
    length, width = shape
    limits.check_snippet_count(path, length)
    if width > limits.FEATURE_WIDTH:
        raise InputError(f"{path} has feature width {width:,}; the limit is {limits.FEATURE_WIDTH:,}")
    expected_bytes = math.prod(shape) * dtype.itemsize
    if _is_archive(path) and expected_bytes > limits.PACKED_FEATURE_BYTES:
        raise InputError(
            f"{path} is {expected_bytes // 2**20:,} MiB uncompressed; the limit is"
            f" {limits.PACKED_FEATURE_BYTES // 2**20:,} MiB, so save it as .npy"
        )
    if stored_bytes < expected_bytes:
        raise InputError(f"{path} is truncated: its array has {stored_bytes:,} of {expected_bytes:,} bytes")
    return length, width


def _is_archive(path: Path) -> bool:
    return path.suffix.lower() == ".npz"


def _read_header(stream: IO[bytes]) -> tuple[tuple[int, ...], np.dtype]:
    is_version_1 = np.lib.format.read_magic(stream) == (1, 0)
    reader = np.lib.format.read_array_header_1_0 if is_version_1 else np.lib.format.read_array_header_2_0
    shape, _, dtype = reader(stream)
    return shape, dtype


def _find_member(archive: zipfile.ZipFile, path: Path) -> str:
    """Return the array named `features` or `feats`, or else the only one with two axes."""
    names = [name for name in archive.namelist() if name.endswith(".npy")]
    if known_names := [name for name in _MEMBER_NAMES if name in names]:
        return known_names[0]
    shapes = {}
    for name in names:
        with archive.open(name) as stream:
            shapes[name] = _read_header(stream)[0]
    matrices = (
        [name for name in names if len(shapes[name]) == 2]
        or [name for name in names if len(_squeeze_shape(shapes[name])) == 2]
        or names
    )
    if len(matrices) != 1:
        array_names = format_names(name.removesuffix(".npy") for name in names)
        raise InputError(f"{path} contains the arrays {array_names}; name the one to use 'features'")
    return matrices[0]


@contextmanager
def _translate_read_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from None
    except (
        *(ValueError, TypeError, EOFError, SyntaxError, tokenize.TokenError),
        *(RuntimeError, zipfile.BadZipFile, zlib.error),
    ) as error:
        raise InputError(f"{path} is damaged or not a NumPy file: {str(error)[:100]}") from None
