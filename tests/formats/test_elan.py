import pytest

from deformstruct_jax.core.errors import InputError

EAF = """<?xml version="1.0" encoding="UTF-8"?>
<ANNOTATION_DOCUMENT FORMAT="3.0" VERSION="3.0"><HEADER TIME_UNITS="milliseconds">
<MEDIA_DESCRIPTOR MEDIA_URL="file:///C:/study/sound.wav" MIME_TYPE="audio/x-wav"/>
<MEDIA_DESCRIPTOR MEDIA_URL="file:///C:/study/day%201.mp4" MIME_TYPE="video/mp4" TIME_ORIGIN="500"/></HEADER>
<TIME_ORDER><TIME_SLOT TIME_SLOT_ID="t1" TIME_VALUE="1000"/><TIME_SLOT TIME_SLOT_ID="t2" TIME_VALUE="2500"/>
<TIME_SLOT TIME_SLOT_ID="t3"/></TIME_ORDER>
<TIER TIER_ID="hands">
<ANNOTATION><ALIGNABLE_ANNOTATION ANNOTATION_ID="a1" TIME_SLOT_REF1="t1" TIME_SLOT_REF2="t2">
<ANNOTATION_VALUE>wave</ANNOTATION_VALUE></ALIGNABLE_ANNOTATION></ANNOTATION></TIER>
<TIER TIER_ID="nod">
<ANNOTATION><ALIGNABLE_ANNOTATION ANNOTATION_ID="a2" TIME_SLOT_REF1="t1" TIME_SLOT_REF2="t2">
<ANNOTATION_VALUE/></ALIGNABLE_ANNOTATION></ANNOTATION>
<ANNOTATION><ALIGNABLE_ANNOTATION ANNOTATION_ID="a3" TIME_SLOT_REF1="t2" TIME_SLOT_REF2="t3">
<ANNOTATION_VALUE/></ALIGNABLE_ANNOTATION></ANNOTATION></TIER>
<TIER TIER_ID="meaning" PARENT_REF="hands"><ANNOTATION><REF_ANNOTATION ANNOTATION_ID="a4" ANNOTATION_REF="a1">
<ANNOTATION_VALUE>hello</ANNOTATION_VALUE></REF_ANNOTATION></ANNOTATION></TIER>
</ANNOTATION_DOCUMENT>"""


def test_tier_option_selects_annotations(parse_file, caplog):
    assert parse_file(EAF, "x.eaf", tiers=["hands"]) == [("day 1", 1.5, 3, "wave")]
    assert parse_file(EAF, "x.eaf", tiers=["meaning"]) == [("day 1", 1.5, 3, "hello")]
    assert not caplog.records
    assert [row[3] for row in parse_file(EAF, "x.eaf", tiers=["*"])] == ["wave", "nod"]
    assert "annotation a3 has no times" in caplog.text


@pytest.mark.parametrize(
    ("content", "tiers", "cause"),
    [
        (EAF, [], "timed tiers 'hands', 'nod'; choose with --tier"),
        (EAF, ["hand"], "no tier 'hand'; its tiers are 'hands', 'nod', 'meaning'"),
        (EAF[:300], ["*"], "not well-formed XML"),
        ("<html/>", ["*"], "not an ELAN file"),
        (EAF.replace("2500", "2.5 s"), ["*"], "not a whole number of milliseconds"),
        (EAF.replace("2500", "10"), ["*"], "annotation a1: the end comes before the start"),
        (EAF.replace("milliseconds", "PAL-frames"), ["*"], "PAL-frames"),
    ],
    ids=range(7),
)
def test_invalid_document_error_names_file_and_cause(parse_file, content, tiers, cause):
    with pytest.raises(InputError, match=f"x.eaf.*{cause}"):
        parse_file(content, "x.eaf", tiers=tiers)


def test_symbolic_subdivisions_are_skipped_and_counted(parse_file, caplog):
    sibling = '<REF_ANNOTATION ANNOTATION_ID="a5" ANNOTATION_REF="a1" PREVIOUS_ANNOTATION="a4"/>'
    child = '<REF_ANNOTATION ANNOTATION_ID="a6" ANNOTATION_REF="a5"/>'
    document = EAF.replace(
        "</REF_ANNOTATION></ANNOTATION>",
        f'</REF_ANNOTATION></ANNOTATION><ANNOTATION>{sibling}</ANNOTATION></TIER><TIER TIER_ID="gloss">'
        f"<ANNOTATION>{child}</ANNOTATION>",
    )
    assert parse_file(document, "x.eaf", tiers=["hands", "meaning", "gloss"]) == [("day 1", 1.5, 3, "wave")]
    assert "'meaning': skipped 2 annotations" in caplog.text
    assert "'gloss': skipped 1 annotation" in caplog.text


def test_percent_sign_in_recording_name_is_literal(parse_file):
    assert parse_file(EAF, "x.eaf", tiers=["hands"], durations={"day%201": 6})[0][0] == "day%201"


def test_corrupt_document_gives_valid_rows_or_input_error(parse_file):
    for position in range(0, len(EAF), 7):
        try:
            rows = parse_file(EAF[:position] + EAF[position + 3 :], "x.eaf", tiers=["hands", "meaning"])
        except InputError as error:
            assert "x.eaf" in str(error)
        else:
            assert all(start < end and label for _, start, end, label in rows)
