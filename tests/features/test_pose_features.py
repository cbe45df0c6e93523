from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.options import DataOptions
from deformstruct_jax.core.types import Clock
from deformstruct_jax.data.datasets import load_dataset
from deformstruct_jax.features.display import read_display
from deformstruct_jax.features.pose import PoseExtractor, geometry, snippets
from deformstruct_jax.inference.inputs import open_inputs
from tests.pose_files import (
    INDIVIDUALS,
    PARTS,
    generate_tracks,
    make_dataframe,
    write_deeplabcut_csv,
    write_deeplabcut_table,
)


def create_extractor(*paths):
    sources = {path: PoseExtractor.probe_source(path, 30) for path in paths}
    return PoseExtractor.from_options(DataOptions(rate=10, sample_rate=30), sources, [])


def extract_features(path, extractor=None, start_index=0):
    return np.vstack([*(extractor or create_extractor(path)).extract_features(path, start_index)])


@settings(max_examples=8)
@given(st.integers(0, 99), st.sampled_from([1, 2, 6]), st.floats(-4, 4), st.floats(0.01, 20))
def test_features_ignore_position_heading_and_scale(tmp_path_factory, seed, animal_count, angle, scale):
    tracks, directory = generate_tracks(60, animal_count, seed=seed), tmp_path_factory.mktemp("pose")
    tracks[10:13, 0, 1], tracks[15:55, 0, 2, 2] = np.nan, 0.01
    landmark = generate_tracks(60, 1, 1)
    features = []
    for name, factor, offset in ("a.csv", 1, 0), ("b.csv", scale * np.exp(1j * angle), scale * (90 - 500j)):
        table = pd.concat(
            [
                make_dataframe(tracks, PARTS, [f"mouse{number}" for number in range(animal_count)]),
                make_dataframe(landmark, ["feeder"], ["single"]),
            ],
            axis=1,
        )
        points = (table.iloc[:, 0::3].to_numpy() + 1j * table.iloc[:, 1::3].to_numpy()) * factor + offset
        table.iloc[:, 0::3], table.iloc[:, 1::3] = points.real, points.imag
        table.to_csv(directory / name)
        features.append(extract_features(directory / name))
    assert features[0].std(axis=0).min() > 0
    np.testing.assert_allclose(*features, atol=2e-3)


def test_descriptors_of_two_rigid_animals_match_geometry():
    """One faces the other's tail across a gap of 3 that closes by 0.5 per frame."""
    points = np.zeros((3, 2, 2, 3))
    points[:, 0, :, 0], points[:, 1, :, 0] = [[0.5, -1.5], [1, -1], [1.5, -0.5]], [6, 4]
    bodies = geometry.locate_bodies(points, geometry.build_skeleton(["nose", "tail"], 9), 1, 1.0)
    motion = np.sinh(geometry.describe_motion(bodies, 1, 1.0)[1, 0])
    np.testing.assert_allclose(motion, [0.5, 0.5, 0, 0, 0.5, 0, 0, 0, 0], atol=0.01)
    interaction = geometry.describe_interaction(bodies)[1]
    np.testing.assert_allclose(interaction[0, :5], [1 / 10, 1 / 26, 1 / 26, 1 / 10, np.log(3.2)])
    np.testing.assert_allclose(interaction[:, 5], [1, -1], atol=0.01)


def test_only_short_gaps_are_interpolated():
    points = np.arange(12.0)[:, None, None] * [[1, 2, 3]]
    gapped, expected = points.copy(), points.copy()
    gapped[[0, 2, 3, 5, 6, 7, 11]] = expected[[0, 5, 6, 7, 11]] = np.nan
    np.testing.assert_allclose(geometry.interpolate_gaps(gapped, 2), expected)


@given(st.integers(0, 99), st.floats(0.02, 4), st.integers(1, 40))
def test_snippet_means_equal_overlap_weighted_frames(seed, frame_length, block_length):
    rng = np.random.default_rng(seed)
    frames, edges = rng.normal(size=(37, 2)), np.cumsum([0, *rng.uniform(0.5, 1.5, 37)]) * frame_length
    starts = np.arange(np.ceil(edges[-1]))[:, None]
    overlaps = (np.minimum(edges[1:], starts + 1) - np.maximum(edges[:-1], starts)).clip(min=0)
    blocks = np.split(frames, range(block_length, 37, block_length))
    expected = overlaps @ frames / overlaps.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(np.vstack([*snippets.average_frames(blocks, edges)]), expected, atol=1e-5)


def test_unreliable_coordinates_have_no_effect(tmp_path):
    tracks = generate_tracks(150)
    tracks[10:14, 0, 0, 2] = tracks[30:120, 1, :, 2] = tracks[:, 0, 1, 2] = 0.02
    expected = extract_features(write_deeplabcut_csv(tmp_path / "a.csv", tracks))
    tracks[tracks[..., 2] < 0.1, :2] = 0
    assert np.isfinite(expected).all()
    np.testing.assert_array_equal(
        extract_features(write_deeplabcut_csv(tmp_path / "b.csv", tracks)), expected
    )


def test_block_length_and_resuming_do_not_change_features(tmp_path, monkeypatch):
    tracks = generate_tracks(200)
    tracks[25:50, 0, 1] = tracks[60:110, 1, 0] = np.nan
    expected = extract_features(path := write_deeplabcut_csv(tmp_path / "a.csv", tracks))
    monkeypatch.setattr(snippets, "_BLOCK_VALUE_COUNT", 1)
    np.testing.assert_allclose(extract_features(path, start_index=23), expected[23:], atol=1e-5)


def test_parts_and_animals_are_matched_by_name(tmp_path):
    path = write_deeplabcut_csv(tmp_path / "a.csv", tracks := generate_tracks())
    extractor = create_extractor(path)
    reordered = np.concatenate([tracks[:, ::-1, ::-1], tracks[:, :, :1]], axis=2)
    other = write_deeplabcut_csv(tmp_path / "b.csv", reordered, [*PARTS[::-1], "paw"], INDIVIDUALS[::-1])
    np.testing.assert_allclose(extract_features(other, extractor), extract_features(path), atol=1e-6)
    for arguments, message in [
        ((tracks[:, :, :3], PARTS[:3]), "lacks the body parts 'tail'"),
        ((tracks[:, :1], PARTS, ()), "has 1 animal, but the training recordings have 2"),
        ((tracks, PARTS, INDIVIDUALS, ("x", "y", "z")), "has 3D coordinates"),
    ]:
        with pytest.raises(InputError, match=rf"c\.csv {message}"):
            extractor.check_source(write_deeplabcut_csv(tmp_path / "c.csv", *arguments))


def test_varying_animal_counts_give_features_without_animal_order(tmp_path):
    tracks = generate_tracks(30, 3)
    path = write_deeplabcut_csv(tmp_path / "a.csv", tracks, PARTS, ["a", "b", "c"])
    single_path = write_deeplabcut_csv(tmp_path / "b.csv", tracks[:, :1], PARTS, ())
    extractor = create_extractor(path, single_path)
    swapped = extract_features(
        write_deeplabcut_csv(tmp_path / "c.csv", tracks[:, ::-1], PARTS, ["a", "b", "c"]), extractor
    )
    np.testing.assert_allclose(swapped, extract_features(path, extractor), atol=1e-5)
    assert extract_features(single_path, extractor).shape == swapped.shape


@pytest.mark.parametrize(("animal_count", "part_count"), [(1, 1), (2, 1), (1, 200), (4, 40), (30, 8)])
def test_width_is_bounded_and_equals_group_widths(animal_count, part_count, tmp_path):
    names = [[f"name{number}" for number in range(count)] for count in (part_count, animal_count)]
    path = write_deeplabcut_csv(tmp_path / "a.csv", generate_tracks(7, animal_count, part_count), *names)
    features = extract_features(path)
    assert features.shape == (3, sum(create_extractor(path).get_group_widths()))
    assert features.shape[1] < 2000 and np.isfinite(features).all() and features.std(axis=0).any()


def test_display_shows_centres_and_distance(tmp_path):
    path = write_deeplabcut_csv(tmp_path / "a.csv", tracks := generate_tracks())
    display = read_display(path, 0.99, 1.99, 2, DataOptions(sample_rate=30))
    centres = tracks[30:, :, :, :2].mean(axis=2)
    values = np.c_[centres.reshape(30, 4), np.linalg.norm(centres[:, 0] - centres[:, 1], axis=1)]
    assert display.channels[-1] == "resident to intruder"
    np.testing.assert_allclose(display.maximum, values.reshape(2, 15, 5).max(axis=1), rtol=1e-5)


def test_deeplabcut_output_directory_loads_and_stores_frame_rate(tmp_path):
    data, scorer = tmp_path / "data", "DLC_resnet50_cageJan1shuffle1_1000"
    for name in f"mouse1{scorer}", f"mouse1{scorer}_filtered", f"mouse2{scorer}", "CollectedData_AB":
        write_deeplabcut_csv(data / f"{name}.csv", generate_tracks())
    write_deeplabcut_table(data / f"mouse2{scorer}.h5", generate_tracks())
    (data / f"mouse2{scorer}_labeled.mp4").touch()
    (data / "clicks.csv").write_text("video,seconds,label\nmouse1.mp4,1,sniff\nmouse2,0.5,sniff\n")
    with pytest.raises(InputError, match="stores no frame rate; pass --sample-rate"):
        load_dataset(data, "clicks.csv", cache=tmp_path / "cache")
    training = load_dataset(data, "clicks.csv", cache=tmp_path / "cache", sample_rate=30).train
    assert [(video.name, video.media.name, video.duration) for video in training.videos] == [
        ("mouse1", f"mouse1{scorer}_filtered.csv", 2),
        ("mouse2", f"mouse2{scorer}.h5", 2),
    ]
    options = DataOptions()
    for expected_duration in 2, 1:
        with open_inputs(data / f"mouse1{scorer}.csv", Clock(10), training.extractor, options) as (video,):
            assert (video.duration, video.width) == (expected_duration, training.videos[0].width)
        options = replace(options, sample_rate=60)
