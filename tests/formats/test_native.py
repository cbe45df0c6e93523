import pytest
from hypothesis import given
from hypothesis import strategies as st

from deformstruct_jax import InputError, load_truth
from deformstruct_jax.data.preview import read_sheet_rows
from deformstruct_jax.formats.native import (
    Sheet,
    SheetRow,
    is_native_sheet,
    read_native_sheet,
    serialize_sheet,
)

NAMES = st.sampled_from(["groom", "=1+1", 'a,"b"', "Käfig;2", "7"])


@st.composite
def draw_row(draw):
    kind = draw(st.sampled_from(["action", "negative", "coded"]))
    start = draw(st.floats(0, 5000) | st.just(1.234))
    end = start + draw(st.floats(0.01, 100) if kind == "coded" else st.sampled_from([0, 0.1, 12.5]))
    label = "" if kind == "coded" else draw(NAMES)
    return SheetRow(draw(NAMES), start, end, label, "", kind, draw(st.sampled_from(["person", "model"])))


@given(st.lists(draw_row(), min_size=1, max_size=5))
def test_both_readers_return_written_rows(tmp_path_factory, rows):
    path = tmp_path_factory.mktemp("sheet") / "clicks.csv"
    path.write_bytes(serialize_sheet(rows))
    assert read_native_sheet(path).rows == read_sheet_rows(path) == rows


def test_sheet_saved_by_spreadsheet_keeps_extra_columns(write_file):
    text = "Notes;Label;Video;Start;End\r\nschön;groom;m1;1,5;\r\n;rear;m2;1:02;63,25\r\n"
    sheet = read_native_sheet(write_file("clicks.csv", text.encode("cp1252")))
    rows = [SheetRow("m1", 1.5, 1.5, "groom", extra_cells=("schön",)), SheetRow("m2", 62, 63.25, "rear")]
    assert sheet == Sheet(rows, ("Notes",))
    assert read_native_sheet(write_file("copy.csv", serialize_sheet(*sheet))) == sheet


def test_other_tables_and_invalid_rows_are_rejected(write_file):
    assert is_native_sheet(write_file("empty.csv", serialize_sheet([])))
    assert not is_native_sheet(write_file("other.csv", "video,time,label\na,1,x"))
    with pytest.raises(InputError, match="row 3: start='5' must be a time no later than end='4'"):
        read_native_sheet(write_file("clicks.csv", "video,start,end,label\na,1,,x\na,5,4,x"))


def test_unrelated_kind_column_is_ignored(parse_file):
    assert parse_file("video,time,label,kind\na,1,x,social\na,2,y,") == [("a", 1, "x"), ("a", 2, "y")]


def test_truth_omits_negatives_and_lists_coded_videos(write_file):
    sheet = write_file("truth.csv", "video,start,end,label,kind\na,1,2,x,\na,3,4,x,negative\nb,0,9,,coded")
    assert load_truth(sheet) == {"a": [(1, 2, "x", 1)], "b": []}
