import pytest

from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.types import Segment
from deformstruct_jax.evaluation.ambiguous import drop_ambiguous_detections, read_ambiguous_segments


def test_drop_ambiguous_detections_compares_integer_seconds(tmp_path):
    (tmp_path / "ambiguous.txt").write_bytes(b"\xef\xbb\xbfmy video  10.6 13.4\r\n\r\n")
    ambiguous = read_ambiguous_segments(tmp_path / "ambiguous.txt")
    retained_segments = [Segment(5, 11.9, "x"), Segment(13.0, 20, "x"), Segment(11.1, 11.9, "x")]
    dropped = [Segment(5, 12.0, "x"), Segment(12.9, 20, "y")]
    predictions = {"my video": retained_segments + dropped, "other": dropped}
    assert drop_ambiguous_detections(predictions, ambiguous) == {
        "my video": retained_segments,
        "other": dropped,
    }


@pytest.mark.parametrize("line", [b"v 1", b"v one 2", b"v 2 1", b"v 1 inf", b"v nan 1"])
def test_read_error_reports_line_number(tmp_path, line):
    (tmp_path / "ambiguous.txt").write_bytes(b"v 1 2\n" + line)
    with pytest.raises(InputError, match=r"ambiguous\.txt, line 2"):
        read_ambiguous_segments(tmp_path / "ambiguous.txt")


def test_read_ambiguous_segments_parses_thumos14_file(shared_directory):
    ambiguous = read_ambiguous_segments(shared_directory / "annotations/thumos14/Ambiguous_test.txt")
    assert [segment[:2] for segment in ambiguous["video_test_0000278"]] == [(0.0, 1.4), (95.7, 97.2)]
