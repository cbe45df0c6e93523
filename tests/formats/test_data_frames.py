import io

import numpy as np
import pandas as pd
import pytest

import deformstruct_jax as ds
from deformstruct_jax.core.types import SegmentWithParts

SHEET = "File,Onset,Stop,Behavior,subject,kind\na.mp4,1.234,,x,1,\na.mp4,5,9.5,x,2,\nb.mp4,3,,x,,negative\n"


def read_csv(text, **options):
    return pd.read_csv(io.StringIO(text), **options)


@pytest.mark.parametrize(
    "convert",
    [
        pd.DataFrame.copy,
        pd.DataFrame.convert_dtypes,
        lambda table: table.set_index("File"),
        lambda table: table.astype({"Behavior": "category"}).iloc[::-1],
        lambda table: table.assign(Onset=pd.to_timedelta(table.Onset, unit="s")),
        lambda table: [table[:1], table[1:]],
    ],
)
def test_data_frame_loads_like_its_file(flat_dataset, write_file, convert):
    expected = ds.load_dataset(flat_dataset, write_file("clicks.csv", SHEET), rate=1)
    assert expected.train.classes == ("1 › x", "2 › x") and len(expected.train.negatives) == 2
    assert ds.load_dataset(flat_dataset, convert(read_csv(SHEET)), rate=1) == expected


def test_options_and_errors_apply_to_data_frames(flat_dataset):
    table = pd.DataFrame({"Film": ["a", "b"], "Wann": [50, 5000], "label": "x"})
    options = {"rate": 1, "frames": True, "fps": 25, "columns": {"video": "Film", "time": "Wann"}}
    assert ds.load_dataset(flat_dataset, table[:1], **options).train.points == (ds.Point("a", 2, "x"),)
    with pytest.raises(ds.InputError, match="DataFrame, row 1: 200 s is outside video b"):
        ds.load_dataset(flat_dataset, table, **options)
    with pytest.raises(ds.InputError, match=r"DataFrame, header \('Film', 'Wann', 'label'\)"):
        ds.load_dataset(flat_dataset, table, rate=1)


def test_segments_convert_to_data_frame_and_back():
    timelines = {"1": [ds.Segment(0.1, 2.345, "A › x", 0.25), ds.Segment(3, 4, "B › x", 1e-7)]}
    table = ds.to_data_frame(timelines)
    assert table.iloc[0].to_dict() == {
        "video": "1",
        "start": 0.1,
        "end": 2.345,
        "label": "x",
        "score": 0.25,
        "subject": "A",
    }
    assert ds.read_results(table) == timelines
    assert list(ds.to_data_frame({"v": []})) == ["video", "start", "end", "label", "score"]
    with_parts = ds.to_data_frame({"v": [SegmentWithParts.from_segment(ds.Segment(1, 2, "x"), [1.5, None])]})
    np.testing.assert_equal(with_parts[["part_1", "part_2"]].to_numpy(), [[1.5, np.nan]])


def test_metrics_take_data_frames():
    truth = read_csv("video,start,end,label\nk.mp4,1,5,fall\nk.mp4,10,15,fall")
    predictions = read_csv("video,start,end,label,confidence\nk,20,25,fall,0.2\nk,1,5,Fall,0.9")
    assert ds.evaluate(truth, predictions).average_map == pytest.approx(50)
    assert ds.evaluate(ds.load_truth(truth), predictions).average_map == pytest.approx(50)
    scores = ds.score_points(read_csv("video,time,label\nk.mp4,2,fall\nk.mp4,12,fall"), predictions, 0)
    assert (scores.overall.clicks, scores.overall.right, scores.overall.detections) == (2, 1, 2)
    with pytest.raises(ds.InputError, match="DataFrame contains no intervals"):
        ds.evaluate(read_csv("video,time,label\nk,2,fall"), predictions)
