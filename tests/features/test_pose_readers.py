import os
import pickle
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import sleap_io

from deformstruct_jax.core import limits
from deformstruct_jax.core.errors import InputError
from deformstruct_jax.features.pose import PoseExtractor, tables
from deformstruct_jax.features.pose.tracks import load_tracks
from tests import pose_files
from tests.pose_files import INDIVIDUALS, PARTS, generate_tracks, make_labels, write_deeplabcut_csv


def read_points(path, individuals=INDIVIDUALS):
    tracks = load_tracks(path)
    parts = [tracks.summary.parts.index(name) for name in PARTS]
    return tracks.read_points(tracks.index_instances(individuals))[:, :, parts][..., [0, 1, 3]]


def assert_same_points(actual, expected):
    np.testing.assert_allclose(actual[..., :2], expected[..., :2], rtol=1e-6)
    np.testing.assert_allclose(actual[..., 2], np.nan_to_num(expected[..., 2]), rtol=1e-6)


def write_analysis(preset):
    return lambda path, tracks: sleap_io.save_analysis_h5(make_labels(tracks), path, preset=preset)


@pytest.mark.parametrize(
    ("name", "write_file"),
    [
        ("a.csv", write_deeplabcut_csv),
        ("a.h5", pose_files.write_deeplabcut_table),
        ("a.h5", pose_files.write_deeplabcut_fixed),
        ("a.slp", lambda path, tracks: sleap_io.save_slp(make_labels(tracks), str(path), verbose=False)),
        ("a.h5", write_analysis("matlab")),
        ("a.h5", write_analysis("standard")),
        ("a.csv", lambda path, tracks: sleap_io.save_csv(make_labels(tracks), path, format="sleap")),
    ],
)
def test_each_format_reproduces_written_points(name, write_file, tmp_path):
    tracks = generate_tracks(20)
    tracks[:2] = tracks[5:8, 1] = tracks[10, 0, 2] = np.nan
    write_file(tmp_path / name, tracks)
    assert PoseExtractor.accepts_source(tmp_path / name)
    assert_same_points(read_points(tmp_path / name), tracks)


@pytest.mark.parametrize(
    "convert_text",
    [
        lambda text: text.replace(",", ";").replace(".", ",").replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace(",", "\t").encode("utf-16"),
        lambda text: f"Session 3\n\n{text}\n,,,\n".encode(),
    ],
)
def test_csv_saved_by_spreadsheet_is_read_in_chunks(convert_text, tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "_CHUNK_LENGTH", 3000)
    path = write_deeplabcut_csv(tmp_path / "a.csv", tracks := generate_tracks(20))
    path.write_bytes(convert_text(path.read_text()))
    assert_same_points(read_points(path), tracks)


def test_unique_body_parts_are_landmarks(tmp_path):
    landmark = pose_files.make_dataframe(generate_tracks(9, 1, 1), ["feeder"], ["single"])
    pd.concat([pose_files.make_dataframe(generate_tracks(9)), landmark], axis=1).to_csv(tmp_path / "a.csv")
    summary = load_tracks(tmp_path / "a.csv").summary
    assert (summary.parts, summary.landmarks, summary.animal_count) == (PARTS, ("feeder",), 2)


@pytest.mark.parametrize(
    "get_track_name", [lambda frame, animal: f"track_{animal}{(frame + 3 * animal) // 7}", lambda *_: None]
)
def test_fragmented_and_untracked_instances_are_linked(get_track_name, tmp_path):
    tracks = generate_tracks(30, 3)
    tracks[:, 2] += 500, 0, 0
    tracks[:12, 2] = tracks[14:, 2] = tracks[20:22, 0] = np.nan  # The third is a brief false detection.
    sleap_io.save_slp(make_labels(tracks, get_track_name), str(tmp_path / "a.slp"), verbose=False)
    points = read_points(tmp_path / "a.slp", ())
    assert_same_points(points[:, np.argsort(points[0, :, 0, 0])], tracks[:, :2])


def test_project_prefers_corrections_and_gives_frame_rate(tmp_path):
    labels = make_labels(tracks := generate_tracks(6))
    tracks[2, 0] = np.c_[tracks[2, 0, :, :2] + 5, np.ones(4)]
    correction = sleap_io.Instance.from_numpy(tracks[2, 0, :, :2], labels.skeleton, track=labels.tracks[0])
    labels[2].instances.insert(0, correction)
    labels.video.backend_metadata.update(fps=20.0, shape=[10, 48, 64, 1])
    sleap_io.save_slp(labels, str(tmp_path / "a.slp"), verbose=False)
    assert_same_points(read_points(tmp_path / "a.slp")[:6], tracks)
    assert PoseExtractor.probe_source(tmp_path / "a.slp") == (0.5, 20)


def test_pickled_column_names_are_not_executed(tmp_path):
    class DirectoryCreator:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "created"),)

    path = pose_files.write_deeplabcut_table(tmp_path / "a.h5", generate_tracks(5))
    with h5py.File(path, "a") as file:
        pickled = np.bytes_(pickle.dumps([DirectoryCreator()], 0))
        file["df_with_missing/table"].attrs["values_block_0_kind"] = pickled
    with pytest.raises(InputError, match=r"a\.h5.*pickle opcode GLOBAL"):
        load_tracks(path)
    assert not (tmp_path / "created").exists()


@pytest.mark.parametrize(
    ("damage_text", "message"),
    [
        (lambda text: "", "is empty"),
        (lambda text: text.partition("\n0,")[0], "contains no poses"),
        (lambda text: text[:-100], "is truncated: line 9"),
        (lambda text: text.replace("\n2,", "\n2,1,"), "is damaged: line 7"),
        (lambda text: text.replace("\n2,", "\n2,x"), "line 7, column 2: 'x"),
        (lambda text: text.replace("\n2,", "\n1,"), "repeats frame numbers"),
        (lambda text: text.replace("\n2,", "\n-2,"), "frame number -2"),
        (lambda text: text.replace("\n2,", "\n900000000,"), "frames; the limit is"),
        (lambda text: text.replace("coords", "axes"), "lacks the row"),
        (lambda text: text.replace(",y,", ",w,", 1), "lacks the column x or y of 'nose'"),
    ],
)
def test_damaged_csv_error_names_file_and_cause(damage_text, message, tmp_path):
    path = write_deeplabcut_csv(tmp_path / "aDLC_resnet50.csv", generate_tracks(5))
    path.write_text(damage_text(path.read_text()))
    assert PoseExtractor.accepts_source(path)
    with pytest.raises(InputError, match=rf"aDLC_resnet50\.csv.*{message}"):
        load_tracks(path)


def test_truncated_hdf5_is_reported_and_foreign_hdf5_is_ignored(tmp_path):
    path = pose_files.write_deeplabcut_table(tmp_path / "a.h5", generate_tracks())
    path.write_bytes(path.read_bytes()[:-999])
    assert PoseExtractor.accepts_source(path)
    with pytest.raises(InputError, match=r"a\.h5.*truncated"):
        load_tracks(path)
    with h5py.File(tmp_path / "calcium.h5", "w") as file:
        file["traces"] = np.zeros(9)
    assert not PoseExtractor.accepts_source(tmp_path / "calcium.h5")


def test_oversized_files_are_refused_from_their_header(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["node_names"] = np.array(PARTS, "S")
        file.create_dataset("tracks", (10**4, 2, 4, 10**7), "f8", chunks=True)
    with pytest.raises(InputError, match=r"a\.h5 has .* points; the limit"):
        load_tracks(tmp_path / "a.h5")
    os.truncate(write_deeplabcut_csv(tmp_path / "a.csv", generate_tracks(5)), limits.POSE_FILE_BYTES + 1)
    with pytest.raises(InputError, match=r"a\.csv is .* MiB; the limit"):
        load_tracks(tmp_path / "a.csv")


@pytest.mark.parametrize(
    "name",
    [
        "mouse1DLC_resnet50_openfieldAug20shuffle1_30000.csv",
        "mouse1DLC_Resnet50_pilotJan1shuffle1_snapshot_200_el_filtered.h5",
        "mouse1DeepCut_resnet101_mazeFeb22shuffle1_450000.h5",
        "mouse1.mp4.predictions.slp",
        "mouse1.mp4.240131_120000.predictions.slp",
        "mouse1.mp4.slp",
        "labels.v001.003_mouse1.analysis.h5",
        "mouse1.analysis.csv",
    ],
)
def test_recording_name_omits_what_trackers_append(name):
    assert PoseExtractor.get_recording_stem(Path(name)) == "mouse1"
