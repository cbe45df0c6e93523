import pytest

from deformstruct_jax.core.errors import InputError

INTERVAL = ("m1", 1.5, 3.25, "groom")


@pytest.mark.parametrize("role", ["time", "start"])
def test_observer_xt_states_are_paired(parse_file, role):
    export = (
        "Time_Relative_sf,Duration_sf,Observation,Behavior,Event_Type\n"
        "1.5,1.75,m1,groom,State start\n2,0,m1,bite,Point\n3.25,0,m1,groom,State stop"
    )
    columns = {role: "Time_Relative_sf", "video": "Observation", "label": "Behavior"}
    assert parse_file(export, columns=columns) == [("m1", 2, "bite"), INTERVAL]


@pytest.mark.parametrize(
    ("header", "start", "stop"),
    [
        ("status", "START", "STOP"),
        ("event", "begin", "end"),
        ("phase", "Onset", "Offset"),
        ("state", "on", "off"),
        ("state", "1", "0"),
        ("type", "started", "stopped"),
        ("event", "press", "release"),
    ],
)
def test_status_column_pairs_rows(parse_file, header, start, stop):
    sheet = f"video,time,duration,{header},label\nm1,1.5,1.75,{start},groom\nm1,3.25,0,{stop},groom"
    assert parse_file(sheet) == [INTERVAL]


def test_status_suffixes_pair_rows_unless_named_by_option(parse_file):
    sheet = "video,time,label\nm1,1.5,groom_start\nm1,3.25,groom_stop"
    assert parse_file(sheet) == [INTERVAL]
    assert parse_file(sheet, ignore=["groom_start"]) == [("m1", 3.25, "groom_stop")]


def test_stop_rows_take_precedence_over_selected_duration(parse_file, caplog):
    sheet = "video,t,d,label,type\nm1,1.5,1.75,groom,State start\nm1,3.25,0,groom,State stop"
    assert parse_file(sheet, columns={"start": "t", "duration": "d"}) == [INTERVAL]
    assert not caplog.text


@pytest.mark.parametrize("template", ["groom_{}", "groom{}", "groom ({})", "{} groom", "{} of groom"])
def test_status_labels_pair_among_points_and_markers(parse_file, caplog, template):
    start, stop = map(template.format, ["Start", "End"])
    sheet = f"video,time,label\nm1,0,trial start\nm1,1.5,{start}\nm1,2,bite\nm1,3.25,{stop}\nm1,5,trial end"
    assert parse_file(sheet) == [
        ("m1", 0, "trial start"),
        ("m1", 2, "bite"),
        ("m1", 5, "trial end"),
        INTERVAL,
    ]
    assert "are paired into intervals" in caplog.text
    assert parse_file(sheet, classes=[start, stop]) == [("m1", 1.5, start), ("m1", 3.25, stop)]


@pytest.mark.parametrize(
    "sheet",
    [
        "video,time,label,position\nk,1,a,start\nk,3,b,end",
        "video,time,label,state\nk,1,a,1\nk,3,b,0",
        "video,time,label,status\nk,1,a,1\nk,3,a,0",
        "video,time,event\nk,1,down\nk,3,up",
        "video,time,label\nk,1,turn on\nk,3,turn off",
    ],
)
def test_values_that_resemble_statuses_do_not_pair_rows(parse_file, sheet):
    assert [row[:-1] for row in parse_file(sheet)] == [("k", 1), ("k", 3)]


def test_pairing_separates_subjects_and_ignores_case(parse_file):
    sheet = "video,time,label,Rat,status\nk,1,a,R,START\nk,2,a,S,START\nk,3,A,r,STOP\nk,4,a,S,STOP"
    assert parse_file(sheet) == [("k", 1, 3, "a"), ("k", 2, 4, "a")]


def test_unknown_status_is_rejected(parse_file):
    with pytest.raises(InputError, match="row 4: 'STPO' is not START, STOP or POINT"):
        parse_file("video,time,label,status\na,1,x,START\na,2,x,STOP\na,3,x,STPO")


@pytest.mark.parametrize(
    ("header", "row_template"),
    [
        ("frame,label", "{frame},{label}"),
        ("video,time,label", "m1,{seconds:.3f},{label}"),
        ("video,time,label", "m1,{seconds:.2f},{label}"),
        ("frame,groom,rear", "{frame},1,0"),
        ("frame,label", "{frame}0,{label}"),
        ("second,label", "{frame},{label}"),
    ],
)
def test_per_frame_table_is_rejected(parse_file, header, row_template):
    rows = [row_template.format(frame=i, seconds=i / 30, label="groom" * (9 < i < 20)) for i in range(30)]
    with pytest.raises(InputError, match="a row for each frame"):
        parse_file("\n".join([header, *rows]), fps=30)


def test_table_sampled_at_5_hz_is_rejected(parse_file):
    with pytest.raises(InputError, match="time step"):
        parse_file("\n".join(["Time;Behaviour", *(f"{index / 5:.2f};groom" for index in range(7, 30))]))


def test_regular_clicks_are_not_a_per_frame_table(parse_file):
    assert len(parse_file("\n".join(["video,time,label", *(f"a,{i / 2},step" for i in range(30))]))) == 30
