"""Synthetic files in the layouts of BORIS's exports."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from deformstruct_jax.core.errors import InputError
from deformstruct_jax.data.preview import read_annotations

OLD_PREAMBLE = """Observation id,trial 1,,
,,,
Media file(s),,,
,,,
{players}
,,,
Observation date,2019-05-02 10:00:00,,
Time offset (s),0.0,,
independent variables,,,
variable,value,,
time,morning,,
,,,
Time,Media file path,Total length,FPS,Subject,Behavior,Behavioral category,Comment,Status
"""
OLD_EXPORT = OLD_PREAMBLE.format(players="Player #1,C:\\study\\a.mp4,,") + (
    "2.000,C:\\study\\a.mp4,100.0,25.0,Ann,groom,care,,START\n"
    "3.500,C:\\study\\a.mp4,100.0,25.0,Ann,bite,,hard,POINT\n"
    "6.000,C:\\study\\a.mp4,100.0,25.0,Ann,groom,care,,STOP\n"
)
NEW_COLUMNS = [
    *("Observation id", "Observation date", "Description", "Observation duration", "Observation type"),
    *("Source", "Time offset (s)", "Media duration (s)", "FPS", "Subject", "Behavior", "Behavioral category"),
    *("Behavior type", "Time", "Media file name", "Image index", "Image file path", "Comment"),
]
EVENTS = [("groom", "START", 2, "a"), ("bite", "POINT", 3.5, "a"), ("groom", "STOP", 6, "a")]
EXPECTED_EVENTS = [("a", 3.5, "bite"), ("a", 2, 6, "groom")]


def make_tabular_export(events, videos=(("a", 100),), deleted_columns=(), offset=0, observation="trial 1"):
    common_cells = {
        "Observation id": observation,
        "Source": f"player #1:{';'.join(f'C:/v/{name}.mp4' for name, _ in videos)}|player #2:C:/v/side.mp4",
        "Media duration (s)": f"{';'.join(f'{seconds:.3f}' for _, seconds in videos)}|9.000",
        "Time offset (s)": offset,
        "FPS": "25.000",
    }
    rows = [
        common_cells
        | {"Behavior": label, "Behavior type": kind, "Time": time, "Media file name": f"C:/v/{video}.mp4"}
        for label, kind, time, video in events
    ]
    columns = [column for column in NEW_COLUMNS if column not in deleted_columns]
    return (
        "\n".join(
            ",".join(map(str, line))
            for line in [columns, *([row.get(c, "NA") for c in columns] for row in rows)]
        )
        + "\n"
    )


def test_old_tabular_export_is_parsed(parse_file):
    assert parse_file(OLD_EXPORT) == EXPECTED_EVENTS


@pytest.mark.parametrize(
    "deleted_columns",
    [(), ("Source",), ("Media file name",), ("Source", "Media file name", "Observation id")],
)
def test_new_tabular_export_tolerates_deleted_columns(parse_file, deleted_columns):
    assert (
        parse_file(make_tabular_export(EVENTS, deleted_columns=deleted_columns), "a.csv") == EXPECTED_EVENTS
    )


def test_missing_behavior_type_is_reported(parse_file, caplog):
    assert len(parse_file(make_tabular_export(EVENTS, deleted_columns=["Behavior type"]))) == 3
    assert "each row counts as a point" in caplog.text


@pytest.mark.parametrize("media", ["Media file", "Media file name"])
def test_aggregated_export_is_parsed(parse_file, media):
    export = (
        f"Observation id\t{media}\tSubject\tBehavior\tBehavior type\tStart (s)\tStop (s)\tDuration (s)\n"
        "1\tD:\\a.mp4\tAnn\tgroom\tSTATE\t2.000\t6.000\t4.000\n"
        "1\tD:\\a.mp4\tAnn\tbite\tPOINT\t3.500\tNA\tNA\n"
        "2\tD:\\b.mp4\tAnn\tbite\tPOINT\t9.000\t9.000\tNA\n"
    )
    assert parse_file(export, "all.tsv") == [EXPECTED_EVENTS[0], ("b", 9, "bite"), EXPECTED_EVENTS[1]]


def test_time_offset_is_subtracted(parse_file):
    assert (
        parse_file(
            make_tabular_export(
                [(label, kind, time + 60, video) for label, kind, time, video in EVENTS], offset=60
            )
        )
        == EXPECTED_EVENTS
    )


def test_unpaired_events_are_reported_by_row(parse_file, caplog):
    events = [("run", "STOP", 0.5, "a"), ("groom", "START", 1, "a"), *EVENTS, ("run", "START", 9, "a")]
    assert parse_file(make_tabular_export(events)) == EXPECTED_EVENTS
    assert len(caplog.messages) == 3
    for row, kind in [(2, "STOP"), (3, "START"), (7, "START")]:
        assert f"clicks.csv, row {row}: the {kind}" in caplog.text


def test_subjects_and_modifiers_pair_separately(parse_file):
    rows = ["1,Ann,,START", "2,Bo,,START", "3,Ann,fast,START", "4,Bo,,STOP", "5,Ann,,STOP", "6,Ann,fast,STOP"]
    export = "Behavior,Time,Subject,Modifier #1,Behavior type\n" + "\n".join(f"run,{row}" for row in rows)
    assert [row[1:3] for row in parse_file(export)] == [(1, 5), (2, 4), (3, 6)]


@given(st.lists(st.integers(1, 5), min_size=1, max_size=6), st.randoms())
def test_touching_states_pair_in_any_row_order(tmp_path_factory, lengths, random):
    edges = [sum(lengths[:count]) for count in range(len(lengths) + 1)]
    spans = [(edges[index], edges[index + 1]) for index in range(len(lengths))]
    events = [
        ("run", kind, time, "a") for span in spans for kind, time in zip(("START", "STOP"), span, strict=True)
    ]
    random.shuffle(events)
    path = tmp_path_factory.getbasetemp() / "shuffled.csv"
    path.write_text(make_tabular_export(events))
    assert sorted(interval[1:3] for interval in read_annotations([path])[1]) == spans


@pytest.mark.parametrize("deleted_columns", [(), ("Source",), ("Media file name",)])
def test_cumulative_times_are_split_by_video(parse_file, deleted_columns):
    events = [("run", "START", 90, "a"), ("run", "STOP", 110, "b"), ("bite", "POINT", 175, "c")]
    export = make_tabular_export(events, [("a", 100), ("b", 50), ("quiet", 20), ("c", 30)], deleted_columns)
    assert parse_file(export) == [("c", 5, "bite"), ("a", 90, 100, "run"), ("b", 0, 10, "run")]


def test_playlist_without_names_is_rejected(parse_file):
    with pytest.raises(InputError, match="2 videos that the file does not name"):
        parse_file(make_tabular_export(EVENTS, [("a", 4), ("b", 9)], ("Source", "Media file name")))


SAMPLES = {
    "old.csv": OLD_EXPORT,
    "new.csv": make_tabular_export(EVENTS, [("a", 4), ("b", 9)]),
    "sheet.csv": "video;start;end;label\na;1,5;1:02;jump\nb;7;;run\n",
    "labels.txt": "0.5\t1.25\tcall\n\\\t200.0\t900.0\n3\t3\tpeep\n",
}
FRAGMENTS = st.sampled_from([*',;\t\n"\\:.-|<>\x00/09²', "", "NA", "1e99", "START", "player #1:", "9" * 400])


@pytest.mark.parametrize("name", SAMPLES)
@given(edits=st.lists(st.tuples(st.integers(0, 1500), st.integers(0, 12), FRAGMENTS), min_size=1, max_size=4))
def test_corrupt_text_gives_valid_rows_or_input_error(tmp_path_factory, name, edits):
    text = SAMPLES[name]
    for position, length, fragment in edits:
        position %= len(text) + 1
        text = text[:position] + fragment + text[position + length :]
    path = tmp_path_factory.getbasetemp() / name
    path.write_text(text, encoding="utf-8")
    try:
        points, intervals = read_annotations([path])
    except InputError as error:
        assert name in str(error)
    else:
        assert all(math.isfinite(point.time) and point.label for point in points)
        assert all(math.isfinite(end - start) and start < end for _, start, end, _ in intervals)


def test_missing_playlist_durations_come_from_recordings(parse_file):
    rows = "4,/v/a.mp4,150,25,,bite,,,POINT\n120,/v/b.mp4,150,25,,bite,,,POINT\n"
    for players in ("Player #1,/v/a.mp4\nPlayer #1,/v/b.mp4", ""):
        export = OLD_PREAMBLE.format(players=players) + rows
        assert parse_file(export, durations={"a": 100, "b": 50}) == [("a", 4, "bite"), ("b", 20, "bite")]
        with pytest.raises(InputError, match=r"cumulative across 'a', 'b'.*duration of 'a'"):
            parse_file(export)


def test_times_that_cannot_be_cumulative_are_per_video(parse_file):
    rows = ["1,m1.mp4,x,START", "2,m1.mp4,x,STOP", "3,m2.mp4,x,START", "4,m2.mp4,x,STOP"]
    export = "\n".join(["Time,Media file path,Behavior,Status", *rows])
    assert parse_file(export, durations={"m1": 6, "m2": 6}) == [("m1", 1, 2, "x"), ("m2", 3, 4, "x")]


def test_row_outside_inferred_playlist_video_is_rejected(parse_file):
    with pytest.raises(InputError, match=r"row 3: .* 8 s is not in 'a'"):
        parse_file("Media file name,Behavior,Time\na,x,4\na,x,8\nb,x,9", durations={"a": 6, "b": 6})


@pytest.mark.parametrize("error", [-0.001, 0, 0.001])
def test_interval_at_playlist_boundary_stays_in_one_video(parse_file, error):
    videos = [("a", 60.1), ("b", 60.2 + error), ("c", 60)]
    events = [("rest", "START", 120.3, "c"), ("rest", "STOP", 130.3, "c")]
    ((video, start, end, _),) = parse_file(make_tabular_export(events, videos))
    assert (video, start, end) == ("c", pytest.approx(0, abs=0.002), pytest.approx(10, abs=0.002))


@pytest.mark.parametrize(
    "variable",
    ["Timepoint", "Time", "Minutes", "Frame", "Start", "End", "Duration", "Video", "Class", "Status"],
)
def test_independent_variable_is_ignored(parse_file, variable):
    export = make_tabular_export(EVENTS).replace("FPS,", f"FPS,{variable},").replace("25.000,", "25.000,5,")
    assert parse_file(export) == EXPECTED_EVENTS
    aggregated = f"Observation id,{variable},Behavior,Behavior type,Start (s),Stop (s),Media file name\n"
    assert parse_file(aggregated + "1,5,groom,STATE,2,6,a.mp4") == EXPECTED_EVENTS[1:]


def test_header_omitted_for_variable_named_time_is_restored(parse_file):
    export = make_tabular_export(EVENTS).replace(",Time,", ",").replace("Comment\n", "Comment,\n")
    assert parse_file(export.replace("FPS,", "FPS,Time,").replace("25.000,", "25.000,5,")) == EXPECTED_EVENTS


def test_directory_of_exports_is_read_recursively(tmp_path, caplog):
    for number in range(200):
        (directory := tmp_path / f"week{number % 3}").mkdir(exist_ok=True)
        export = make_tabular_export([("bite", "POINT", number, f"v{number}")], [(f"v{number}", 300)])
        (directory / f"{number}.csv").write_text(export)
    (tmp_path / "README.txt").write_text("Coded by Ann in May.")
    (tmp_path / "~$open.xlsx").write_text("lock")
    (tmp_path / "._0.csv").write_bytes(b"\xff")
    points, _ = read_annotations([tmp_path])
    assert sorted(points) == sorted((f"v{number}", number, "bite") for number in range(200))
    assert len(caplog.messages) == 1
    assert "README.txt" in caplog.text
