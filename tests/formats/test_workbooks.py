from datetime import time, timedelta

import openpyxl
import pytest

from deformstruct_jax.core.errors import InputError


def make_workbook(**sheets):
    workbook = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = workbook.create_sheet(title)
        for row in rows:
            sheet.append(row)
    return workbook


def test_cell_types_are_parsed(parse_file, caplog):
    times = ["83,5", time(0, 1, 23, 500_000), timedelta(seconds=83.5)]
    rows = [
        ["Study 4"],
        [],
        ["Video", "Time", "Label"],
        [12, 1.234, 3],
        *(["a", item, "x"] for item in times),
    ]
    workbook = make_workbook(Clicks=rows, Notes=[["coded by Ann"]])
    assert parse_file(workbook) == [("12", 1.234, "3"), *[("a", 83.5, "x")] * 3]
    assert "sheet Notes" in caplog.text


def test_sheet_title_is_default_video(parse_file):
    workbook = make_workbook(a=[["time", "label"], [1, "x"]], b=[["time", "label"], [2, "y"]])
    assert parse_file(workbook) == [("a", 1, "x"), ("b", 2, "y")]


def test_hidden_sheet_is_skipped(parse_file, caplog):
    workbook = make_workbook(new=[["time", "label"], [1, "x"]], old=[["time", "label"], [2, "y"]])
    workbook["old"].sheet_state = "hidden"
    assert parse_file(workbook, "a.xlsx") == [("a", 1, "x")]
    assert "sheet old is hidden" in caplog.text


TYPED_25_30 = (timedelta(hours=25, minutes=30), "[h]:mm:ss")


@pytest.mark.parametrize(
    ("cells", "duration", "expected"),
    [
        ([(time(1, 23), "h:mm")], None, [83]),
        ([(time(1, 23), "h:mm"), (time(0, 1, 23, 500_000), "mm:ss.0")], None, [83, 83.5]),
        ([(time(23, 50), "h:mm"), TYPED_25_30], None, [1430, 1530]),
        ([(time(23, 50), "h:mm"), (TYPED_25_30[0], "h:mm")], 1800, [1430, 1530]),
        ([(time(23, 50), "[h]:mm:ss"), TYPED_25_30], 1800, [1430, 1530]),
        ([TYPED_25_30], 1800, [1530]),
        ([(time(1, 22, 30), "h:mm"), (time(1, 23), "h:mm")], None, [4950, 4980]),
        ([(time(0, 22, 30), "h:mm"), (time(0, 23), "h:mm")], 1800, [1350, 1380]),
        ([(time(1, 22, 30), "h:mm:ss"), (time(1, 23), "h:mm")], 6000, [4950, 4980]),
        ([(time(5, 10), "h:mm"), TYPED_25_30, (time(1, 0, 10), "h:mm:ss")], 4000, [310, 1530, 3610]),
        ([(time(0, 1), "h:mm:ss"), (time(0, 2), "h:mm:ss")], 600, [60, 120]),
    ],
)
def test_time_cells_get_one_notation_per_column(parse_file, cells, duration, expected):
    workbook = make_workbook(clicks=[["video", "time", "label"], *(["a", value, "x"] for value, _ in cells)])
    for row_number, (_, number_format) in enumerate(cells, 2):
        workbook["clicks"].cell(row_number, 2).number_format = number_format
    assert [point[1] for point in parse_file(workbook, durations={"a": duration})] == expected


def test_excel_csv_of_typed_minutes_is_parsed_or_rejected(parse_file):
    assert parse_file("video,start,end,label\na,23:50,25:30:00,x") == [("a", 1430, 1530, "x")]
    with pytest.raises(InputError, match="row 2: '25:30:00' could be 91800 or 1530"):
        parse_file("video,time,label\na,25:30:00,x")
