"""Generated pose tracks, and writers for the formats of DeepLabCut and SLEAP."""

import pickle

import h5py
import numpy as np
import pandas as pd

PARTS = ("nose", "ear", "neck", "tail")
INDIVIDUALS = ("resident", "intruder")


def generate_tracks(frame_count=60, animal_count=2, part_count=4, seed=0):
    """Return [frame, animal, part, (x, y, confidence)] of bodies that walk, turn and deform."""
    rng = np.random.default_rng(seed)

    def sample_walk(step, *shape):
        return np.cumsum(rng.normal(0, step, (frame_count, animal_count, *shape)), axis=0)

    body = np.linspace(20, -20, part_count) + 1j * rng.normal(0, 5, part_count) + sample_walk(0.3, part_count)
    centres = 300 + 300j + 60 * np.arange(animal_count)[:, None] + sample_walk(1, 1) + 1j * sample_walk(1, 1)
    points = centres + body * np.exp(1j * sample_walk(0.1, 1))
    return np.stack([points.real, points.imag, rng.uniform(0.8, 1, points.shape)], axis=-1)


def make_dataframe(tracks, parts=PARTS, individuals=INDIVIDUALS, coordinates=("x", "y", "likelihood")):
    """Return DeepLabCut's table, in its single-animal layout if `individuals` is empty."""
    levels = {"scorer": ["DLC"], "individuals": individuals, "bodyparts": parts, "coords": coordinates}
    levels = {name: values for name, values in levels.items() if values}
    columns = pd.MultiIndex.from_product(levels.values(), names=list(levels))
    return pd.DataFrame(tracks.reshape(len(tracks), -1), columns=columns)


def write_deeplabcut_csv(path, tracks, *arguments):
    path.parent.mkdir(parents=True, exist_ok=True)
    make_dataframe(tracks, *arguments).to_csv(path)
    return path


def write_deeplabcut_table(path, tracks):
    """Write the datasets and attributes of `DataFrame.to_hdf(format="table")` that describe the data."""
    table = make_dataframe(tracks)
    records = np.zeros(len(table), [("index", "i8"), ("values_block_0", "f8", table.shape[1])])
    records["index"], records["values_block_0"] = table.index, table
    with h5py.File(path, "w") as file:
        group = file.create_group("df_with_missing")
        group.attrs["pandas_type"] = np.bytes_("frame_table")
        group.attrs["info"] = np.bytes_(pickle.dumps({1: {"names": list(table.columns.names)}}, 0))
        group["table"] = records
        group["table"].attrs["values_block_0_kind"] = np.bytes_(pickle.dumps(list(table.columns), 0))
    return path


def write_deeplabcut_fixed(path, tracks):
    """Write those of `DataFrame.to_hdf(format="fixed")`."""
    table = make_dataframe(tracks)
    with h5py.File(path, "w") as file:
        group = file.create_group("tracks")
        group.attrs.update(pandas_type=np.bytes_("frame"), nblocks=1, block0_items_nlevels=4)
        group["axis1"], group["block0_values"] = table.index, table
        for prefix in "axis0", "block0_items":
            for index, level in enumerate(table.columns.levels):
                group[f"{prefix}_level{index}"] = np.array(list(level), "S")
                group[f"{prefix}_level{index}"].attrs["name"] = np.bytes_(level.name)
                group[f"{prefix}_label{index}"] = table.columns.codes[index]
    return path


def make_labels(tracks, get_track_name=lambda frame, animal: INDIVIDUALS[animal]):
    """Return sleap-io's `Labels`, without the instances that have no points."""
    import sleap_io

    skeleton, video = sleap_io.Skeleton(list(PARTS)), sleap_io.Video("absent.mp4", open_backend=False)
    named_tracks, frames = {None: None}, []
    for frame, animals in enumerate(tracks):
        instances = []
        for animal, points in enumerate(animals):
            name = get_track_name(frame, animal)
            if np.isfinite(points).any():
                track = named_tracks.setdefault(name, sleap_io.Track(name or ""))
                instances.append(
                    sleap_io.PredictedInstance.from_numpy(
                        points[:, :2], skeleton, point_scores=points[:, 2], score=1.0, track=track
                    )
                )
        if instances:
            frames.append(sleap_io.LabeledFrame(video, frame, instances[:: 1 if frame % 2 == 0 else -1]))
    return sleap_io.Labels(frames)
