"""SLEAP's project files (.slp) and its analysis exports (HDF5 and CSV).

sleap-io reads the tables of a project. It would load an export whole, as one Python object for each instance,
so exports are streamed here. No video that a file refers to is opened.
"""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from deformstruct_jax.core import limits
from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.extras import import_extra_module
from deformstruct_jax.core.text import normalize_text
from deformstruct_jax.features.pose.instances import (
    CHANNELS,
    CHUNK_VALUE_COUNT,
    UNTRACKED,
    InstanceChunk,
    PoseReader,
    check_limit,
    check_shape,
    flatten_frames,
    gather_columns,
)
from deformstruct_jax.features.pose.tables import TableHead, read_table_chunks

if TYPE_CHECKING:
    import h5py

_PROJECT_TABLES = ("frames", "instances", "points", "pred_points")
_FIRST_UNKNOWN_FORMAT = 3
_AXES = ("frame", "track", "node", "xy")
_MATLAB_AXES = ("track", "xy", "node", "frame")


def open_sleap_project(path: Path, file: "h5py.File") -> PoseReader:
    """Read the one video that has instances. A user's instance replaces the prediction that it corrects."""
    slp = import_extra_module("sleap_io.io.slp", "pose")
    if (format_id := file["metadata"].attrs["format_id"]) >= _FIRST_UNKNOWN_FORMAT:
        raise InputError(f"{path} has SLP format {format_id:g}, which is too new; export an analysis file")
    byte_count = sum(file[name].nbytes for name in _PROJECT_TABLES)
    check_limit(
        path, byte_count, limits.SLEAP_PROJECT_BYTES, "bytes of tables (analysis exports may be larger)"
    )
    frames, instances, *point_tables = (slp.read_hdf5_dataset(str(path), name) for name in _PROJECT_TABLES)
    starts, stops = (frames[name].astype(int) for name in ("instance_id_start", "instance_id_end"))
    counts = stops - starts
    check_limit(path, np.abs(counts).sum(), limits.POSE_INSTANCES, "instances")
    instances = instances[np.repeat(stops - np.cumsum(counts), counts) + np.arange(counts.sum())]
    frames = np.repeat(frames, counts)
    if not len(instances):
        raise InputError(f"{path} contains no poses")
    for noun, indices in ("videos", frames["video"]), ("skeletons", instances["skeleton"]):
        if (count := len(np.unique(indices))) > 1:
            raise InputError(f"{path} has poses of {count} {noun}; export one analysis file for each video")
    parts = slp.read_skeletons(str(path))[int(instances["skeleton"][0])].node_names
    track_names = [track.name for track in slp.read_tracks(str(path))]
    backend = json.loads(file["videos_json"][int(frames["video"][0])]).get("backend") or {}

    frame_numbers, tracks = frames["frame_idx"].astype(int), instances["track"].astype(int)
    is_user = instances["instance_type"] == slp.InstanceType.USER
    keys = frame_numbers * (len(track_names) + 1) + tracks
    is_replaced = np.isin(instances["instance_id"], instances["from_predicted"][is_user])
    is_replaced |= np.isin(keys, keys[is_user & (tracks != UNTRACKED)])

    def read_chunks() -> Iterator[InstanceChunk]:
        step = max(CHUNK_VALUE_COUNT // (len(CHANNELS) * len(parts)), 1)
        for is_selected, table in zip((is_user, ~is_user & ~is_replaced), point_tables, strict=True):
            selected = np.flatnonzero(is_selected)
            for rows in (selected[start : start + step] for start in range(0, len(selected), step)):
                records = table[instances["point_id_start"][rows, None].astype(int) + np.arange(len(parts))]
                points = np.full((*records.shape, len(CHANNELS)), np.nan)
                for channel, name in enumerate(("x", "y", "z", "score")):
                    if name in table.dtype.names:
                        points[..., channel] = np.where(records["visible"], records[name], np.nan)
                yield InstanceChunk(frame_numbers[rows], tracks[rows], points)

    frame_count = int((backend.get("shape") or [0])[0])
    parts = tuple(map(normalize_text, parts))
    return PoseReader(parts, track_names, read_chunks(), frame_count=frame_count, fps=backend.get("fps"))


def open_sleap_analysis(path: Path, file: "h5py.File") -> PoseReader:
    coordinates, scores = file["tracks"], file.get("point_scores")
    default_axes = _MATLAB_AXES if file.attrs.get("transpose", True) else ("frame", "node", "xy", "track")
    axes = json.loads(coordinates.attrs["dims"]) if "dims" in coordinates.attrs else default_axes
    frame_count, track_count, part_count, _ = (coordinates.shape[axes.index(axis)] for axis in _AXES)
    check_shape(path, frame_count, track_count, part_count)
    parts, track_names = (
        [normalize_text(name.decode()) for name in file[key][:]] for key in ("node_names", "track_names")
    )
    if len(parts) != part_count:
        raise InputError(f"{path} is damaged: it names {len(parts)} body parts, but stores {part_count}")

    def read_frames(dataset: "h5py.Dataset", rows: slice) -> np.ndarray:
        names = [axis for axis in axes if axis in _AXES[: dataset.ndim]]
        values = dataset[tuple(rows if name == "frame" else slice(None) for name in names)]
        return values.transpose([names.index(axis) for axis in _AXES[: dataset.ndim]])

    def read_chunks() -> Iterator[InstanceChunk]:
        step = max(CHUNK_VALUE_COUNT // max(len(CHANNELS) * track_count * part_count, 1), 1)
        for start in range(0, frame_count, step):
            rows = slice(start, min(start + step, frame_count))
            points = np.full((rows.stop - start, track_count, part_count, len(CHANNELS)), np.nan)
            points[..., :2] = read_frames(coordinates, rows)
            if scores is not None:
                points[..., -1] = read_frames(scores, rows)
            chunk = flatten_frames(np.arange(start, rows.stop), points)
            yield chunk if track_names else chunk._replace(tracks=np.full_like(chunk.tracks, UNTRACKED))

    return PoseReader(tuple(parts), track_names, read_chunks(), frame_count=frame_count)


def open_sleap_csv(path: Path, head: TableHead) -> PoseReader:
    names = head.rows[0]
    indices = {name.casefold(): index for index, name in enumerate(names)}
    parts = tuple(name[:-2] for name in names if name.casefold().endswith(".x"))
    columns = np.array(
        [
            [indices.get(f"{part}.{axis}".casefold(), -1) for axis in ("x", "y", "z", "score")]
            for part in parts
        ]
    )
    if len(set(parts)) < len(parts) or not parts or (columns[:, 1] < 0).any():
        raise InputError(f"{path} is damaged: each body part needs one column PART.x and one PART.y")
    text_columns = set(range(len(names))) - {indices["frame_idx"], *columns.flat}
    track_names: list[str] = []

    def read_chunks() -> Iterator[InstanceChunk]:
        track_indices: dict[str, int] = {}
        for table in read_table_chunks(path, head, 1, sorted(text_columns)):
            tracks = np.full(len(table), UNTRACKED)
            if "track" in indices:
                cells = table[indices["track"]].str.strip()
                for name in cells.dropna().unique():
                    track_indices.setdefault(name, len(track_indices))
                tracks = cells.map(track_indices).fillna(UNTRACKED).to_numpy(int)
            values = table.drop(columns=text_columns).reindex(columns=table.columns).to_numpy(float)
            yield InstanceChunk(values[:, indices["frame_idx"]], tracks, gather_columns(values, columns))
        track_names.extend(track_indices)

    return PoseReader(parts, track_names, read_chunks())
