"""Sheets in which several columns fit one role."""

import csv
import io
import random
import shlex

import pytest

from deformstruct_jax.core.errors import InputError

RECORDINGS = {"durations": {"k": 100, "m1": 6}, "video_fps": 30}


def parse_suggestions(error):
    """Return the `columns` option of each `--columns` that `error` prints."""
    commands = (text.removesuffix(" or ") for text in str(error).split("--columns ")[1:])
    return [dict(item.split("=", 1) for item in shlex.split(command)) for command in commands]


@pytest.mark.parametrize("recordings", [{}, RECORDINGS])
@pytest.mark.parametrize(
    ("sheet", "expected"),
    [
        ("video,start,end,label,video-frames\nm1,3.0,4.0,jump,180", ("m1", 3, 4, "jump")),
        ("video,start,end,label,video-frames\nm1,5.0,6.0,jump,180", ("m1", 5, 6, "jump")),
        ("video,start,end,label,frames\nm1,3.0,4.0,jump,30", ("m1", 3, 4, "jump")),
        ("video,start,finish,label\nk,5,10,fall", ("k", 5, 10, "fall")),
        ("video,time,end time,label\nk,5,10,fall", ("k", 5, 10, "fall")),
        ("video,starttime,endtime,label\nk,5,10,fall", ("k", 5, 10, "fall")),
        ("video,start,length,label\nk,5,5,fall", ("k", 5, 10, "fall")),
        ("video,start min,start sec,end min,end sec,label\nk,0,55,1,5,fall", ("k", 55, 65, "fall")),
        ("video,start,end,start frame,end frame,label\nk,1,2,30,60,fall", ("k", 1, 2, "fall")),
        ("video,time,from,to,label\nk,5,Ann,Bo,fall", ("k", 5, "fall")),
        ("video,time,event,category\nk,5,1,fall", ("k", 5, "fall")),
        ("Video #,File name,time,label\n1,k.mp4,5,fall", ("k", 5, "fall")),
        ("video,path,time,label\nk,C:/v/k.mp4,5,fall", ("k", 5, "fall")),
        ("video,hour,minute,label\nk,1,2,fall", ("k", 3720, "fall")),
        ("video,h,m,s,label\nk,1,2,3.5,fall", ("k", 3723.5, "fall")),
        ("video,minutes,seconds,label\nk,1.5,90,fall", ("k", 90, "fall")),
        ("video,time,time (ms),label\nk,1:23,83500,fall", ("k", 83.5, "fall")),
        ("video,timestamp,time,label\nk,2024-05-01 10:15,5,fall", ("k", 5, "fall")),
        ("video,timestamp,time,label,class\nk,,5,fall,", ("k", 5, "fall")),
        ("video,timestamp,time,label\nk,1714557600,5,fall", ("k", 5, "fall")),
        ("video,In Point,Out Point,label\nk,5,10,fall", ("k", 5, 10, "fall")),
        ("video,time,bout end,label\nk,5,10,fall", ("k", 5, 10, "fall")),
        ("video,event start,event end,label\nk,5,10,fall", ("k", 5, 10, "fall")),
        ("video,time (mm.ss),label\nk,1.2,fall", ("k", 80, "fall")),
        ("video,time (mm:ss.ms),label\nk,1:20.5,fall", ("k", 80.5, "fall")),
    ],
)
def test_cells_determine_layout(parse_file, sheet, expected, recordings):
    assert parse_file(sheet, **recordings) == [expected]


@pytest.mark.parametrize(
    ("sheet", "expected"),
    [
        ("video,time,video time,label\nk,10:15,83.5,fall", ("k", 83.5, "fall")),
        ("video,time,start,end,label\nk,10:15,83.5,90,fall", ("k", 83.5, 90, "fall")),
        ("video,time,time,label\nk,615,83.5,fall", ("k", 83.5, "fall")),
        ("video,hour,minute,time,label\nk,10,15,83.5,fall", ("k", 83.5, "fall")),
        ("video,time,duration,label\nk,50,100,fall", ("k", 50, "fall")),
        ("video,onset,label,weight\nk,5,fall,250", ("k", 5, "fall")),
        ("clip,recording,time,label\nintro,k,5,fall", ("k", 5, "fall")),
    ],
)
def test_recordings_or_suggested_option_determine_layout(parse_file, sheet, expected):
    assert parse_file(sheet, **RECORDINGS) == [expected]
    with pytest.raises(InputError, match="can be read in 2 ways") as exc_info:
        parse_file(sheet)
    results = [parse_file(sheet, columns=columns) for columns in parse_suggestions(exc_info.value)]
    assert results.count([expected]) == 1


@pytest.mark.parametrize(
    ("sheet", "candidates"),
    [
        ("video,time,video time,label\nk,5,8,fall", "'time', 'video time'"),
        ("video,time,frame,label\nk,5,900,fall", "'frame', 'time'"),
        ("video,time,duration,label\nk,5,5,fall", "'time', 'duration'"),
        ("video,start,Ende,label\nk,5,10,fall", "'start', 'Ende'"),
        ("video,time,behavior,category\nk,5,run,play\nk,9,run,escape", "'behavior', 'category'"),
        ("video,time,event,category\nk,5,slip,fall", "'event', 'category'"),
        ("video,time,offset,label\nk,5,10,fall", "'time', 'offset'"),
        ("video,time,label,annotation\nk,5,1,unsure", "'label', 'annotation'"),
    ],
)
def test_ambiguous_layout_error_lists_working_options(parse_file, sheet, candidates):
    with pytest.raises(InputError, match=f"clicks.csv: the columns {candidates}") as exc_info:
        parse_file(sheet, **RECORDINGS)
    first, second = (
        parse_file(sheet, columns=item, **RECORDINGS) for item in parse_suggestions(exc_info.value)
    )
    assert first != second


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("category", ["care", "move", "care"]),
        ("code", ["g", "r", "g"]),
        ("annotation", ["unsure", "", ""]),
        ("age", ["30", "30", "30"]),
    ],
)
def test_dependent_column_does_not_compete(parse_file, header, cells):
    expected = [("k", 5, "groom"), ("k", 9, "run"), ("k", 12, "groom")]
    rows = [
        f"{cell},{video},{time},{label}" for cell, (video, time, label) in zip(cells, expected, strict=True)
    ]
    assert parse_file("\n".join([f"{header},video,onset,behavior", *rows])) == expected


def test_unrecognized_column_names_videos_unless_file_name_does(parse_file):
    sheet = "Observation,time,label\nm1,5,fall"
    assert parse_file(sheet, **RECORDINGS) == [("m1", 5, "fall")]
    assert parse_file(sheet, "k.csv", **RECORDINGS) == [("k", 5, "fall")]


def test_one_mistyped_click_does_not_select_true_boundaries(parse_file):
    sheet = "video,time,start,end,label\nk,2,1,3,x\nk,5,4,6,x\nk,800,7,9,x"
    assert parse_file(sheet, **RECORDINGS) == [("k", 2, "x"), ("k", 5, "x"), ("k", 800, "x")]
    assert parse_file(sheet, content="truth")[0] == ("k", 1, 3, "x")


@pytest.mark.parametrize("content", ["points", "truth"])
@pytest.mark.parametrize("header", ["start_frame,stop_frame", "start,end", "time,duration", "label,video"])
def test_benchmark_point_file_gives_only_points(parse_file, header, content):
    sheet = f"class,{header},video_id,point\nfall,invalid,2,k,60"
    assert parse_file(sheet, content=content, **RECORDINGS) == [("k", 2, "fall")]


@pytest.mark.parametrize("header", ["score", "confidence", "det_conf", "Probability", "p", "Sicherheit", ""])
def test_results_score_column_is_found(parse_file, header):
    sheet = f",video,start,end,label,{header}\n0,k,20,25,fall,0.01\n1,k,1,5,fall,0.99"
    assert parse_file(sheet, content="results") == [("k", 20, 25, "fall", 0.01), ("k", 1, 5, "fall", 0.99)]


@pytest.mark.parametrize(("headers", "cells"), [("rank", "2"), ("p,q", "0.1,0.2"), ("score,conf", "0.1,0.2")])
def test_results_with_unclear_score_column_are_rejected(parse_file, headers, cells):
    with pytest.raises(InputError, match=f"'{headers.split(',')[0]}'.*score"):
        parse_file(f"video,start,end,label,{headers}\nk,1,5,fall,{cells}", content="results")


NOTES = ["", "ok", 'said "hi"', "a, b; c", "two\nlines", "=1+1", "start"]
UNRELATED_COLUMNS = {
    "notes": lambda rng: rng.choice(NOTES),
    "status": lambda rng: rng.choice(["done", "to check"]),
    "date": lambda rng: f"2024-05-{rng.randint(10, 28)}",
    "video frames": lambda rng: 3000,
    "class id": lambda rng: rng.randint(0, 5),
    "Video #": lambda rng: rng.randint(1, 5),
    "score": lambda rng: rng.random(),
    "timestamp": lambda rng: f"{rng.randint(10, 23)}:{rng.randint(10, 59)}:{rng.randint(10, 59)}",
}
COMPETING_COLUMNS = {
    "t": lambda rng: round(rng.uniform(0, 100), 3),
    "frame": lambda rng: rng.randint(0, 9000),
    "category": lambda rng: rng.choice(["social", "alone"]),
    "clip": lambda rng: rng.choice(["intro", "main"]),
}


def generate_sheet(rng, extra_columns):
    """Return a sheet with shuffled columns, random quoting and some of `extra_columns`, and its true rows."""
    time_headers = rng.choice([["Time"], ["video time"], ["start", "end"], ["Onset (s)", "Offset (s)"]])
    extra_headers = rng.sample(sorted(extra_columns), rng.randint(0, 4))
    headers = [rng.choice(["video", "File name"]), *time_headers, rng.choice(["label", "Behaviour"])]
    expected = []
    for _ in range(rng.randint(4, 9)):
        start = rng.randint(0, 9000) / 100
        times = [start, round(start + rng.randint(10, 900) / 100, 2)][: len(time_headers)]
        expected.append(("k", *times, rng.choice(["fall", "sit, then stand", 'a "b"', "café; thé"])))
    rows = [
        headers + extra_headers,
        *([*row, *(extra_columns[name](rng) for name in extra_headers)] for row in expected),
    ]
    order = rng.sample(range(len(rows[0])), len(rows[0]))
    quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC])
    writer = csv.writer(text := io.StringIO(), delimiter=rng.choice(",;\t|"), quoting=quoting)
    writer.writerows([row[index] for index in order] for row in rows)
    return text.getvalue(), expected


def test_unrelated_columns_order_and_quoting_do_not_change_rows(parse_file):
    for seed in range(200):
        sheet, expected = generate_sheet(random.Random(seed), UNRELATED_COLUMNS)
        assert parse_file(sheet, **RECORDINGS) == expected, sheet


@pytest.mark.parametrize("recordings", [{}, RECORDINGS])
def test_competing_columns_give_true_rows_or_suggest_true_layout(parse_file, recordings):
    def list_results(sheet, columns):
        try:
            return [parse_file(sheet, columns=columns, **recordings)]
        except InputError as error:
            return [rows for item in parse_suggestions(error) for rows in list_results(sheet, item)]

    for seed in range(100):
        sheet, expected = generate_sheet(random.Random(seed), UNRELATED_COLUMNS | COMPETING_COLUMNS)
        assert expected in list_results(sheet, {}), sheet


@pytest.mark.parametrize("header", ["time 2", "Time2", "time.1", "time 2 (s)"])
def test_numbered_time_column_is_a_candidate(parse_file, header):
    text = f"video,time,{header},label\nk,1,4,x\nk,7,9,x"
    with pytest.raises(InputError, match="can be read in 2 ways"):
        parse_file(text)
    assert parse_file(text, columns={"start": "time", "end": header}) == [("k", 1, 4, "x"), ("k", 7, 9, "x")]
