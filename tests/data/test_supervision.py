"""Intervals, negatives, coded stretches, subjects and class groups, from a sheet to a `TrainingSet`."""

import json
from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest

from deformstruct_jax import Config, InputError, load_dataset
from deformstruct_jax.batching.sequences import convert_to_timelines, make_sequences
from deformstruct_jax.cli.main import main
from deformstruct_jax.core.diagnostics import Diagnostics
from deformstruct_jax.core.types import Interval, Negative, Point
from deformstruct_jax.data.coded_spans import copy_coded_stretches
from deformstruct_jax.data.supervision import trim_training_set
from deformstruct_jax.formats.writing import write_segments
from deformstruct_jax.training.planning import select_videos
from deformstruct_jax.training.resuming import build_run_metadata
from deformstruct_jax.workdir.manifest import build_manifest
from deformstruct_jax.workdir.metadata import check_run_metadata, write_run_metadata


@pytest.fixture
def write_sheet(write_file):
    return lambda *rows: write_file("sheet.csv", "\n".join(["video,start,end,label,subject,kind", *rows]))


@pytest.fixture
def load_sheet(flat_dataset, write_sheet):
    return lambda *rows, **options: load_dataset(flat_dataset, write_sheet(*rows), rate=1, **options).train


def test_click_inside_interval_of_its_class_is_same_instance(load_sheet, caplog):
    data = load_sheet("a,15,,x", "a,10,20,x", "a,12,12,x", "a,20,,x", "a,21,,x", "b,12,,x")
    assert data.intervals == (Interval("a", 10, 20, "x"),) and "warning" not in caplog.text
    assert data.points == (Point("a", 15, "x"), Point("a", 21, "x"), Point("b", 12, "x"))


def test_intervals_as_points_keeps_only_midpoints(load_sheet):
    data = load_sheet("a,10,20,x", "a,12,18.5,y", intervals_as_points=True)
    assert data.points == (Point("a", 15, "x"), Point("a", 15.25, "y"))
    assert (data.intervals, data.class_groups) == ((), (("x", "y"),))


def test_benchmark_boundaries_and_truth_never_become_intervals(hrpro_dataset):
    dataset = load_dataset(hrpro_dataset)
    assert dataset.truth["a"] and len(dataset.train.points) == 3 and not dataset.train.intervals


def test_negatives_expand_to_classes_and_yield_to_actions(load_sheet, caplog):
    negatives = ["a,30,,x,,negative", "a,20,25,,,Negative", "a,18,22,x,,negative", "b,1,2,z,,negative"]
    data = load_sheet("a,10,20,x", "b,5,,y", *negatives)
    assert data.classes == ("x", "y")
    assert data.negatives == (
        Negative("a", 20, 25, "x"),
        Negative("a", 20, 25, "y"),
        Negative("a", 30, 30, "x"),
    )
    assert "row 6: the negative contains an action of 'x'" in caplog.text
    assert "skipped 1 negative of classes without points" in caplog.text


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("a,5,,x,,negativ", "row 3: the kind 'negativ' is not"),
        ("a,5,,,,coded", "row 3: a coded stretch needs an end"),
        ("a,500,,x,,negative", "row 3: 500 s is outside video a"),
    ],
)
def test_invalid_kinds_are_rejected(load_sheet, row, cause):
    with pytest.raises(InputError, match=cause):
        load_sheet("a,1,,x", row)


def test_each_coded_stretch_is_one_sequence(load_sheet, caplog):
    stretches = ["a,0,10,,,coded", "a,5,20,,,coded", "a,40.5,60,,,coded", "b,0,50,,,coded"]
    data = load_sheet("a,3,,x", "a,30,,x", "a,45,,y", *stretches, coded=["a=90-"])
    assert [video.coded_stretches for video in data.videos] == [((0, 20), (40.5, 60), (90, 100)), ((0, 50),)]
    assert "30 s is outside the coded span" in caplog.text
    assert [
        (
            item.video.name,
            item.origin,
            item.length,
            item.times.tolist(),
            item.labels.tolist(),
            item.first_point,
        )
        for item in make_sequences(data, data.classes)
    ] == [
        ("a", 0, 20, [3], [0], 0),
        ("a", 40, 20, [5], [1], 1),
        ("a", 90, 10, [], [], 2),
        ("b", 0, 50, [], [], 2),
    ]


def test_negatives_mark_only_their_own_rows_at_edges(load_sheet):
    negatives = [f"a,{start},{end},x,,negative" for start, end in [(0, 0), (15, 40), (58, 92), (100, 100)]]
    data = load_sheet("a,3,,x", *negatives, coded=["a=0-20", "a=40-60", "a=90-"])
    assert [
        [(rows.start, rows.stop) for _, rows in sequence.list_negative_rows()]
        for sequence in make_sequences(data, data.classes)[:3]
    ] == [[(0, 1), (15, 20)], [(18, 20)], [(0, 2), (9, 10)]]
    times = [-1, 0, 20, 30, 40, 60.5, 100, 101]
    assert [time for time in times if data.videos[0].is_coded(time)] == [0, 20, 40, 100]


def test_interval_joins_stretches_and_is_clipped_only_if_its_midpoint_is_uncoded(load_sheet):
    data = load_sheet("a,8,22,x", "a,25,32,x", "a,40,52,x", coded=["a=0-10", "a=20-30", "a=50-60"])
    assert data.videos[0].coded_stretches == ((0, 30), (50, 60))
    assert [interval[1:3] for interval in data.intervals] == [(8, 22), (25, 32), (50, 52)]


@pytest.mark.parametrize("seed", range(10))
def test_invariants_hold_for_random_sheets_before_and_after_trimming(load_sheet, seed):
    generator, rows = np.random.default_rng(seed), ["a,0,3,,,coded", "a,1,,x"]
    for kind in generator.choice(["", "", "negative", "coded"], 40):
        start = round(generator.uniform(-0.5, 100.5), 1)
        end = min(start + generator.choice([0.3, 4, 9] if kind == "coded" else [0, 0.3, 9]), 100.9)
        rows.append(f"a,{start},{end},{generator.choice(['x', 'y'])},,{kind}")
    loaded = load_sheet(*rows)
    decoded = copy_coded_stretches(loaded.videos[0], replace(loaded.videos[0], duration=55.0, length=55))
    for data in loaded, trim_training_set(loaded, {"a": decoded}, Diagnostics()):
        video = data.videos[0]
        assert {interval.point for interval in data.intervals} <= set(data.points)
        assert len(set(data.points)) == len(data.points) and data.intervals
        assert all(video.is_coded(point.time) and point.time < video.duration for point in data.points)
        assert all(0 <= item.start <= item.end <= video.duration for item in data.negatives)
        sequences = make_sequences(data, data.classes)
        times = np.concatenate([sequence.convert_to_seconds(sequence.times) for sequence in sequences])
        np.testing.assert_allclose(times, [point.time for point in data.points], atol=0.011)


@pytest.mark.parametrize("suffix", [".csv", ".json"])
def test_given_intervals_are_exported_to_the_digit(load_sheet, tmp_path, suffix):
    data = load_sheet("a,8.5,25.0123456789,x", "a,70,,x", "a,95,100.4,y", coded=["a=0-30", "a=60-"])
    sequences = make_sequences(data, data.classes)
    spans = [sequence.times[:, None] + [-1, 1] for sequence in sequences]
    timelines = convert_to_timelines(sequences, spans, data, data.classes)
    assert [segment[:2] for segment in timelines["a"]] == [(8.5, 25.0123456789), (69, 71), (95, 100.4)]
    assert "25.0123456789" in write_segments(tmp_path / f"out{suffix}", timelines)[0].read_text()


def test_subjects_split_classes_only_if_one_recording_has_several(load_sheet):
    assert load_sheet("a,1,,x,m1", "a,9,,x,M1", "b,1,,x,m2", "b,5,,x,No focal subject").classes == ("x",)
    rows = ["a,1,,x,m1", "a,1,,x,m2", "a,9,,y,m1", "b,1,,x,M1", "b,7,,door", "b,20,,x,,negative"]
    data = load_sheet(*rows)
    assert data.class_groups == (("door",), ("m1 › x", "m1 › y"), ("m2 › x",))
    assert [negative.label for negative in data.negatives] == ["m1 › x", "m2 › x"]
    assert load_sheet(*rows, classes="x").classes == ("m1 › x", "m2 › x")
    assert load_sheet(*rows, ignore_subjects=True).class_groups == (("door", "x", "y"),)


def test_dataset_truth_has_subjects_if_classes_do(flat_dataset, write_sheet, write_file):
    truth = write_file("truth.csv", "video,start,end,label,Animal\na,0,2,x,m1\na,0,2,x,m2")
    for subject, expected in [("m2", ["m1 › x", "m2 › x"]), ("m1", ["x", "x"])]:
        dataset = load_dataset(
            flat_dataset, write_sheet("a,1,,x,m1", f"a,2,,x,{subject}"), rate=1, truth=truth
        )
        assert [segment.label for segment in dataset.truth["a"]] == expected


def test_class_groups_come_from_substantial_overlap_or_option(load_sheet):
    rows = ["a,0,21,sit", "a,20,40,stand", "a,41,60,sit", "a,70,,wave"]
    assert load_sheet(*rows).class_groups == (("sit", "stand", "wave"),)
    assert load_sheet(*rows, "a,15,25,talk").class_groups == (("sit", "stand", "wave"), ("talk",))
    assert load_sheet(*rows, "a,5,,talk").class_groups == (("sit", "stand", "wave"), ("talk",))
    assert load_sheet(*rows, "b,15,25,talk").class_groups == (("sit", "stand", "talk", "wave"),)
    assert load_sheet(*rows, overlap="Sit,stand").class_groups == (("sit", "stand"), ("wave",))
    with pytest.raises(InputError, match="--overlap: nothing is labelled 'run'"):
        load_sheet(*rows, overlap="run")


def test_mutually_overlapping_classes_get_separate_groups(load_sheet):
    data = load_sheet("a,0,20,x", "a,2,19,y", "a,4,12,z", "b,0,5,w")
    assert sorted(name for group in data.class_groups for name in group) == list(data.classes)
    assert not any({*pair} <= {*group} for pair in combinations("xyz", 2) for group in data.class_groups)


def test_annotations_belong_to_run_identity_manifest_and_holdout(load_sheet, tmp_path):
    data = load_sheet("a,10,20,x", "b,5,,x", "b,9,,x,,negative", coded=["a=0-30", "a=50-60"])
    write_run_metadata(tmp_path, build_run_metadata(Config(), data))
    check_run_metadata(tmp_path, build_run_metadata(Config(), data, tmp_path))
    for key, changes in {
        "intervals": {"intervals": (Interval("a", 11, 19, "x"),)},
        "negatives": {"negatives": ()},
        "uncoded_gaps": {"videos": (replace(data.videos[0], uncoded_gaps=()), data.videos[1])},
    }.items():
        with pytest.raises(InputError, match=f"data.{key} was"):
            check_run_metadata(tmp_path, build_run_metadata(Config(), replace(data, **changes), tmp_path))
    first, second = build_manifest(tmp_path, {"train": data.videos}, data, [], {"a": "", "b": ""}).videos
    assert (first.intervals[0].end, first.uncoded_gaps, second.negatives[0].start) == (20, ((30, 50),), 9)
    subset = select_videos(data, {"b"})
    assert (subset.intervals, subset.negatives) == ((), data.negatives)


def test_check_and_points_report_every_kind(flat_dataset, write_sheet, capsys):
    sheet = str(write_sheet("a,1,,x,m1", "a,2,4,x,m2", "a,7,,x,m1,negative", "a,0,10,,,coded"))
    main(["check", str(flat_dataset), "--points", sheet, "--rate", "1"])
    main(["points", sheet])
    output = " ".join(capsys.readouterr().out.split())
    assert "intervals 1 of the points, with fixed boundaries negatives 1 subjects 'm1', 'm2'" in output
    assert "1 point, 1 interval, 1 negative and 1 coded span in 1 video" in output
    main(["points", sheet, "--json"])
    assert json.loads(capsys.readouterr().out) == {
        "points": [{"video": "a", "time": 1, "label": "x", "subject": "m1"}],
        "intervals": [{"video": "a", "start": 2, "end": 4, "label": "x", "subject": "m2"}],
        "negatives": [{"video": "a", "start": 7, "end": 7, "label": "x", "subject": "m1"}],
        "coded": [{"video": "a", "start": 0, "end": 10}],
    }


def test_subjects_that_cannot_generalize_or_are_missing_give_warnings(load_sheet, caplog):
    load_sheet("a,1,,x,left", "a,5,,x,right", "b,1,,x,left", "b,5,,x,right", "b,9,,door")
    assert "warning" not in caplog.text
    load_sheet("a,1,,x,m1", "a,5,,x,m2", "b,1,,x,m3", "b,5,,x,m4", "b,9,,x")
    assert "each occur in one video" in caplog.text and "some rows of 'x' have no subject" in caplog.text


def test_row_with_only_a_video_is_negative_for_every_class(load_sheet, caplog):
    data = load_sheet("a,,,", "a,1,,x", "a,5,,y", "b,,,", "Day 2,,,")
    assert data.negatives == (Negative("b", 0, 50, "x"), Negative("b", 0, 50, "y"))
    assert "row 2 has no time" in caplog.text and "row 6 has no time" in caplog.text
