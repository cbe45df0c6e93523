import pytest
from hypothesis import given
from hypothesis import strategies as st

from deformstruct_jax.core import limits
from deformstruct_jax.core.diagnostics import Diagnostics
from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.options import DataOptions
from deformstruct_jax.data.preview import read_annotations
from deformstruct_jax.formats.reading import read_annotation_rows
from deformstruct_jax.formats.times import parse_time

EXPECTED_POINTS = [("a", 83.5, "jump"), ("b", 7.0, "café au lait")]

EQUIVALENT_SHEETS = {
    "clean": "video,time,label\na,83.5,jump\nb,7,café au lait\n",
    "order and case": "LABEL,Video Name,Seconds\njump,a,83.5\ncafé au lait,b,7",
    "other names": "FileName,Timestamp (s),Behaviour,Notes\na,83.5,jump,ok\nb,7,café au lait,\n",
    "semicolons": "video;time;label\na;83,5;jump\nb;7;café au lait\n",
    "quoted comma": 'video,time,label\na,"83,5",jump\nb,7,"café au lait"\n',
    "tabs": "video\ttime\tlabel\na\t83.5\tjump\nb\t7\tcafé au lait\n",
    "clock": "video,time,label\na,1:23.5,jump\nb,0:07,café au lait\n",
    "long clock": "clip;time (hh:mm:ss);class\na;00:01:23,500;jump\nb;00:00:07.000;café au lait\n",
    "milliseconds": "video,time_ms,label\na,83500,jump\nb,7000,café au lait\n",
    "ss.msec": "video,Begin Time - ss.msec,label\na,83.500,jump\nb,7.000,café au lait\n",
    "a click in its interval": "video,start,end,seconds,label\na,80,90,83.5,jump\nb,6,9,7,café au lait\n",
    "a note with no header": "video,time,label,\na,83.5,jump,unsure\nb,7,café au lait,\n",
    "frames": "video,frame,fps,label\na,167,2,jump\nb,175,25,café au lait\n",
    "seconds before frames": "video,frame,sec,label\na,9,83.5,jump\nb,9,7,café au lait\n",
    "names before ids": "video,time,class_id,class\na,83.5,0,jump\nb,7,1,café au lait\n",
    "bom and crlf": "\ufeffvideo,time,label\r\na,83.5,jump\r\nb,7,café au lait\r\n",
    "titles and blanks": "sep=,\nAnn, May\n\n,,\nvideo,time,label\n\na,83.5,jump\n,,\nb,7,café au lait\n",
    "padding": ", video , time , label ,\n, a , 83.5 s, jump ,\n,b,7,café  au\xa0lait,\n",
    "paths": "video,time,label\nC:\\Users\\me\\a.MP4,83.5,jump\n./clips/b.npy,7,café au lait\n",
    "header twice": "video,time,label\na,83.5,jump\nvideo,time,label\nb,7,café au lait\n",
    "decomposed accents": "video,time,label\na,83.5,jump\nb,7,cafe\u0301 au lait\n",
    "full-width digits": "video,time,label\na,８３．５,jump\nb,7,café au lait\n",
    "full-width digits, no header": "a,８３．５,jump\nb,7,café au lait\n",
    "minutes and seconds": "video,min,sec,label\na,1,23.5,jump\nb,0,7,café au lait\n",
    "multi-line note": 'video,time,label,notes\na,83.5,jump,"fast,\nthen slow"\nb,7,café au lait,\n',
    "workflow status": "Media file,Time,Behavior,Status\na,83.5,jump,done\nb,7,café au lait,started\n",
    "point events": "video,time,behavior,behavior type\na,83.5,jump,POINT\nb,7,café au lait,POINT\n",
    "on and off": "video,time,label,light\na,83.5,jump,on\nb,7,café au lait,off\n",
    "SF-Net": "a,83.500000,jump\r\n\r\nb,7.000000,café au lait\r\n\r\n",
}


@pytest.mark.parametrize("form", EQUIVALENT_SHEETS)
def test_equivalent_sheet_gives_expected_points(parse_file, caplog, form):
    assert parse_file(EQUIVALENT_SHEETS[form]) == EXPECTED_POINTS
    assert not caplog.records


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("video,time,label\na,soon,jump", "row 2: 'soon' is not a time"),
        ("video,time,label\na,1:75,jump", "'1:75' is not a time"),
        ("video,time,label\na,00:01:23:12,jump", "is not a time"),
        ("video,time,label\na,inf,jump", "is not a time"),
        ("video,time,label\na,1_7,jump", "is not a time"),
        ("video,frame,label\na,1:23,jump", "not a frame number"),
        ("video,frame,label\na,12,jump", "counts frames.*--fps"),
        ("video,time,label\na,83,5,jump", "row 2: 4 cells under 3 columns"),
        ('video,time,label\na,"1,234",jump\na,2.5,jump', "could be 1234 or 1.234"),
        ("video;time;label\na;1.234;jump\na;2,5;jump", "could be 1234 or 1.234"),
        ("video;time;label\na;1,234;jump\na;20;jump", "could be 1234 or 1.234"),
        ("video,time,label\na,1,jump\n,2,jump", "row 3: the video's name is missing"),
        ('video,time,label\na,1,"jump\na,2,run', "quotation mark"),
        ("video,start,end,label\na,5,3,jump", "the end, 3, comes before the start, 5"),
        ("video,start,end,label\na,,3,jump", "the start is missing"),
        ("video,start_frame,end (s),label\na,1,3,jump", "both start and end in frames"),
        ("video,start,end,label\na,1,2,jump\na,-1,-1,skip", "row 3: the time -1 is negative"),
        ("video,time (ms),label\na,-1,skip", "row 2: the time -0.001 is negative"),
        ("video,start,end,label\na,-1,5,skip", "row 2: the time -1 is negative"),
        ('video,time,label,notes\na,5,x,"fast\na,6,x,\na,7,x,\na,8,x,\n', "row 2: .*quotation mark"),
        ('video,time,label,notes\na,5,x,"fast\na,6,x\na,7,x,slow"\na,8,x,\n', "row 2: .*quotation mark"),
        ('notes,video,time,label\n"fast,a,5,x\n,a,6,x\n', "row 2: .*quotation mark"),
        ('video,time,label\na,"1,234",x\na,"2,500",x', "row 2: '1,234' could be 1234 or 1.234"),
        ("video,time,what\na,1,jump", "'what' with --columns label=HEADER"),
        ("Film,Wann,Was\na,1,jump", "'Film', 'Wann', 'Was'.*--columns"),
        ("video,time,label\na,1,jump\n" + "a,2,\n" * 4, "4 of 5 rows have a time but no label"),
        (b"video,time,label\na,1,\x81\xe9", "not text in UTF-8"),
        (bytes(range(128)), "neither a header"),
    ],
)
def test_invalid_sheet_error_names_file_and_cause(parse_file, content, cause):
    with pytest.raises(InputError, match=f"clicks.csv.*{cause}"):
        parse_file(content)


@pytest.mark.parametrize(
    ("name", "cause"),
    [("a.xlsx", "not an XLSX workbook"), ("a.xls", "save it as"), ("a.boris", "export its events")],
)
def test_unsupported_file_error_suggests_conversion(parse_file, name, cause):
    with pytest.raises(InputError, match=f"{name}.*{cause}"):
        parse_file(EQUIVALENT_SHEETS["clean"], name)


@pytest.mark.parametrize("content", ["", "video,time,label\n"])
def test_empty_file_is_rejected(tmp_path, content):
    (path := tmp_path / "clicks.csv").write_text(content)
    with pytest.raises(InputError, match=r"no annotations in .*clicks\.csv"):
        read_annotations([path])


def test_unambiguous_cells_determine_decimal_mark(parse_file):
    assert [row[1] for row in parse_file("video;time;label\na;1,234;x\na;2,5;x\na;1.000,5;x")] == [
        1.234,
        2.5,
        1000.5,
    ]


def test_large_integers_default_to_seconds(parse_file):
    sheet = "video,time,label\na,4500,jump"
    assert parse_file(sheet, fps=25) == [("a", 4500, "jump")]
    assert parse_file(sheet, fps=25, frames=True) == [("a", 180, "jump")]


def test_columns_option_selects_headers(parse_file):
    columns = {"video": "film", "time": "Wann", "label": "Was"}
    assert parse_file("Film,Wann,Was,time\na,1,jump,9", columns=columns) == [("a", 1, "jump")]


def test_sheet_mixes_points_and_intervals(parse_file):
    expected = [("a", 1, "tap"), ("a", 7, "tap"), ("a", 2, 4, "run")]
    assert parse_file("video,start,end,label\na,1,,tap\na,2,4,run\na,7,7,tap") == expected
    assert parse_file("video,onset,duration,label\na,1,NA,tap\na,2,2,run\na,7,0,tap") == expected
    assert parse_file("video,time,start,stop,label\na,1,,,tap\na,,2,4,run\na,7,6,9,tap") == expected


def test_audacity_video_defaults_to_file_name(parse_file):
    labels = '0.500000\t1.250000\t"big" call\n\\\t200.0\t900.0\n3.000000\t3.000000\tpeep, short\n'
    assert parse_file(labels, "bird.wav.txt") == [
        ("bird", 3, "peep, short"),
        ("bird", 0.5, 1.25, '"big" call'),
    ]


def test_skipped_rows_are_reported(parse_file, caplog):
    assert (
        parse_file(EQUIVALENT_SHEETS["clean"] + "b,,jump\nchecked by Ann\n,90.5,Total\n") == EXPECTED_POINTS
    )
    assert [f"row {row} has no" in line for row, line in zip((4, 5, 6), caplog.messages, strict=True)] == [
        True
    ] * 3


def test_unlabelled_table_gets_default_label(parse_file, caplog):
    assert parse_file("video,time\na,1") == [("a", 1, "action")]
    assert "has no labels" in caplog.text


def test_duplicate_file_names_keep_directories(tmp_path):
    rows = "video,time,label\nD:\\day1\\a.mp4,1,x\nD:\\day2\\a.mp4,2,x\nv/b.mp4,3,x\nb,4,x"
    (path := tmp_path / "clicks.csv").write_text(rows)
    assert [point.video for point in read_annotations([path])[0]] == ["day1/a", "day2/a", "b", "b"]


def test_classes_and_ignore_filter_rows(parse_file):
    sheet = "video,time,label\na,1,start of trial\na,2,jump\na,3,run"
    assert (
        parse_file(sheet, classes=["jump,run"])
        == parse_file(sheet, ignore="start of trial")
        == parse_file(sheet)[1:]
    )
    with pytest.raises(InputError, match="nothing is labelled 'jmup'; the labels are 'jump', 'run'"):
        parse_file(sheet, classes=["jmup"])


@given(st.integers(0, 10**8))
def test_parse_time_agrees_across_notations(milliseconds):
    total_seconds, fraction = divmod(milliseconds, 1000)
    hours, minutes, seconds = total_seconds // 3600, total_seconds // 60 % 60, total_seconds % 60
    for text in (
        f"{total_seconds}",
        f"{total_seconds:,}",
        f"{total_seconds // 60}:{seconds:02}",
        f"{hours:02}:{minutes:02}:{seconds:02}",
    ):
        assert parse_time(f"{text}.{fraction:03}") == pytest.approx(milliseconds / 1000, abs=1e-9)
    assert parse_time(f"{total_seconds},{fraction:03}") == pytest.approx(milliseconds / 1000, abs=1e-9)


@pytest.mark.parametrize(
    ("unit", "text", "seconds"),
    [
        ("h", "1.5", 5400),
        ("hh:mm", "01:30", 5400),
        ("hours", "1:30:05", 5405),
        ("m", "1.5", 90),
        ("m:s", "1:30", 90),
    ],
)
def test_header_unit_scales_times(parse_file, unit, text, seconds):
    assert parse_file(f"video,time ({unit}),label\na,{text},x") == [("a", seconds, "x")]


@pytest.mark.parametrize(
    ("header", "length"), [("start,end,seconds", 4.2), ("start frame,end frame,frames", 5)]
)
def test_length_column_is_not_a_point(parse_file, header, length):
    assert parse_file(f"video,{header},label\na,60,64,{length},x", fps=1) == [("a", 60, 64, "x")]


def test_plain_sheet_is_not_a_playlist(parse_file):
    assert parse_file("Media file,Time,Behavior\na.mp4,5,x\nb.mp4,42,x") == [("a", 5, "x"), ("b", 42, "x")]


def test_size_limits_are_enforced(tmp_path, parse_file, monkeypatch):
    with (path := tmp_path / "large.csv").open("wb") as stream:
        stream.truncate(limits.ANNOTATION_BYTES + 1)
    with pytest.raises(InputError, match="the limit is 32 MiB"):
        read_annotations([path])
    monkeypatch.setattr(limits, "ROWS", 2)
    with pytest.raises(InputError, match="limit of 2 rows"):
        parse_file(EQUIVALENT_SHEETS["clean"])


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("label", ["it’s", "café", "niño", "æøå", "€5", "“x”", "50°", "prêt à"])
@pytest.mark.parametrize("template", ["a,1,{}", "video\ttime\tlabel\r\na\t1\t{}\r\n"])
def test_short_file_decodes_in_excel_encodings(parse_file, encoding, label, template):
    assert parse_file(template.format(label).encode(encoding)) == [("a", 1, label)]


def test_legacy_code_page_warning_shows_decoded_sample(parse_file, caplog):
    parse_file("a,1,бег".encode())
    parse_file("a,1,run")
    assert not caplog.text
    parse_file("a,1,бег".encode("cp1251"))
    assert "if 'áåã' is garbled, save it as UTF-8" in caplog.text


def test_header_without_video_or_label_uses_file_name(parse_file):
    assert parse_file("START,END\n90,120", "m1.csv", frames=True, fps=30) == [("m1", 3, 4, "action")]
    assert parse_file("time\n1.5\n4", "m1.csv") == [("m1", 1.5, "action"), ("m1", 4, "action")]


def test_truth_lists_videos_without_actions(parse_file, caplog):
    assert parse_file("video,start,end,label\nk,1,2,x\nk2,,,", content="truth") == [
        ("k2", 0, ""),
        ("k", 1, 2, "x"),
    ]
    assert parse_file("start,end,label\n", "k2.csv", content="truth") == [("k2", 0, "")]
    assert not caplog.records


def test_columns_option_may_name_headers_of_another_table(parse_file):
    columns = {"time": "Wann", "start": "Von", "end": "Bis"}
    assert parse_file("video,Von,Bis,label\nk,1,2,x", columns=columns, content="truth") == [("k", 1, 2, "x")]
    assert parse_file("video,Wann,label\nk,1,x", columns=columns, truth="truth.csv") == [("k", 1, "x")]
    with pytest.raises(InputError, match="not a header with 'Wann', 'Von', 'Bis'"):
        parse_file("video,Wann,label\nk,1,x", columns=columns)


def test_subset_column_is_returned(tmp_path):
    (path := tmp_path / "clicks.csv").write_text("video,time,label,Split\na,1,x,train\nb,2,x,test")
    assert [row.subset for row in read_annotation_rows([path], DataOptions(), Diagnostics())] == [
        "train",
        "test",
    ]


def test_row_above_header_is_reported(parse_file, caplog):
    assert parse_file("a,1,jump\nvideo,time,label\nw,2,run") == [("w", 2, "run")]
    assert "row 1 is above the header" in caplog.text


def test_headerless_integers_follow_content_and_recordings(parse_file):
    assert parse_file("a,1,3") == [("a", 1, "3")]
    assert parse_file("a,1,3", content="spans") == [("a", 1, 3, "action")]
    assert parse_file("2,4,fall", "m1.csv", durations={"m1": 6, "2": 6}) == [("2", 4, "fall")]
    assert parse_file("2,4,fall", "m1.csv", durations={"m1": 6}) == [("m1", 2, 4, "fall")]


def test_grouped_cell_identifies_thousands_separator(parse_file):
    assert parse_file('video,start,end,label\na,"1,200.5","1,210",x') == [("a", 1200.5, 1210, "x")]
    assert parse_file("video;start;end;label\na;1.200,5;1.210;x") == [("a", 1200.5, 1210, "x")]


def test_durations_resolve_thousands_separator(parse_file):
    sheet = 'video,time,label\na,"1,234",x\na,"2,500",x'
    assert parse_file(sheet, durations={"a": 6}) == [("a", 1.234, "x"), ("a", 2.5, "x")]
    assert parse_file("video;time;label\na;1,234;x\na;2,500;x") == [("a", 1.234, "x"), ("a", 2.5, "x")]
    with pytest.raises(InputError, match=r"could be 1234 or 1\.234"):
        parse_file(sheet, durations={"a": 3000})
