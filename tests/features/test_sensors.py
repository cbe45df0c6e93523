"""Sensor tables and arrays, on generated signals."""

import datetime

import numpy as np
import pytest

from deformstruct_jax.core import limits
from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.options import DataOptions
from deformstruct_jax.core.types import Clock, Point
from deformstruct_jax.data.datasets import inspect_dataset, load_dataset
from deformstruct_jax.data.extraction import extract_paths
from deformstruct_jax.data.recordings import scan_recordings
from deformstruct_jax.features import sensor_files
from deformstruct_jax.features.arrays import read_features
from deformstruct_jax.features.display import read_display
from deformstruct_jax.features.sensors import Channel, SensorExtractor
from deformstruct_jax.inference.inputs import open_inputs

TIMES = np.arange(300) / 50
VALUES = np.random.default_rng(0).normal(size=(300, 2)).round(3)
CHANNELS = (Channel("x", 0, 1), Channel("y", 0, 1))
BEFORE_MIDNIGHT = datetime.datetime(2026, 1, 31, 23, 59, 57)


def format_table(header="time,x,y", row="{t:.2f},{x},{y}", indices=range(300)):
    rows = [
        row.format(
            i=i,
            t=TIMES[i],
            ms=20 * i,
            unix=1.7e9 + TIMES[i],
            unix_ms=17 * 10**11 + 20 * i,
            uptime_ns=5 * 10**13 + 2 * 10**7 * i,
            date=BEFORE_MIDNIGHT + datetime.timedelta(seconds=TIMES[i]),
            x=VALUES[i, 0],
            y=VALUES[i, 1],
        )
        for i in indices
    ]
    return "\n".join([header, *rows] if header else rows) + "\n"


def compute_features(path, sample_rate=None, start_index=0):
    extractor = SensorExtractor(2, 50, CHANNELS, sample_rate)
    return np.concatenate(list(extractor.extract_features(path, start_index)))


def test_level_features_are_statistics_of_each_snippet(write_file):
    path, snippets = write_file("a.csv", format_table()), VALUES.reshape(12, 25, 2)
    features = compute_features(path)
    expected = np.hstack([snippets.mean(1), snippets.min(1), snippets.max(1)])
    np.testing.assert_allclose(features[:, :6], expected, atol=1e-9)
    assert features.shape[1] == sum(SensorExtractor(2, 50, CHANNELS).get_group_widths())
    np.testing.assert_array_equal(compute_features(path, start_index=5), features[5:])


@pytest.mark.parametrize(
    ("content", "sample_rate"),
    [
        (format_table("Y,Time (s),X", "{y},{t:.2f},{x}"), None),
        (format_table("time_ms,x,y", "{ms},{x},{y}"), None),
        (format_table("timestamp,x,y", "{ms},{x},{y}"), None),
        (format_table("timestamp,x,y", "{unix:.2f},{x},{y}"), None),
        (format_table("timestamp,x,y", "{unix_ms},{x},{y}"), None),
        (format_table("timestamp,x,y", "{uptime_ns},{x},{y}"), None),
        (format_table("when,x,y", "{date:%Y-%m-%dT%H:%M:%S.%f}+01:00,{x},{y}"), None),
        (format_table("when,x,y", "{date:%Y-%m-%d %H:%M:%S},{x},{y}"), None),
        (format_table("date,time,x,y", "{date:%d/%m/%Y},{date:%I:%M:%S.%f %p},{x},{y}"), None),
        (format_table("Zeit,x,y").replace("-", "−"), None),
        (format_table(None, "{t:.2f}  {x} {y}"), None),
        (format_table(",time,x,note,y,activity", "{i},{t:.2f},{x},ok,{y},3"), None),
        (format_table("Logger 7\nrate,50\n\ntime,x,y\ns,g,g"), None),
        (format_table().replace(",", ";").replace(".", ",").replace("\n", "\r\n"), None),
        (format_table().replace(",", "\t").encode("utf-16"), None),
        (format_table("x,y", "{x},{y}\n"), 50),
        (format_table("sample,x,y", "{i},{x},{y}"), 50),
        (format_table("time,x,y", "{i},{x},{y}"), 50),
        (format_table(None, "{x},{y}"), 50),
        (VALUES, 50),
    ],
    ids=lambda value: repr(value)[:50],
)
def test_table_variant_gives_features_of_clean_table(write_file, monkeypatch, content, sample_rate):
    expected = compute_features(write_file("clean.csv", format_table()))
    monkeypatch.setattr(sensor_files, "_CHUNK_VALUES", 400)
    path = write_file("a.npy" if isinstance(content, np.ndarray) else "a.csv", content)
    assert SensorExtractor.accepts_source(path, sample_rate)
    np.testing.assert_allclose(compute_features(path, sample_rate), expected, atol=2e-3)


def test_uneven_samples_and_gaps_keep_their_times(write_file):
    times = np.cumsum(np.random.default_rng(0).uniform(0.005, 0.035, 1500))
    times = np.append(0, times[(times < 10) | (times > 16)])
    rows = [f"{time},{time},{'' if index % 9 == 5 else 1}" for index, time in enumerate(times)]
    features = compute_features(write_file("a.csv", "\n".join(["time,x,y", *rows])))
    has_samples = np.r_[:20, 32:58]
    np.testing.assert_allclose(features[has_samples, 0], has_samples / 2 + 0.24, atol=1e-6)
    np.testing.assert_allclose(features[:, 1], 1)
    np.testing.assert_array_equal(features[20:28], features[[19] * 8])
    assert (features[28:32, 6] == 1).all()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        ("time,x,y\n", "has 0 rows of numbers"),
        (bytes(range(256)).replace(b"\1", b"\0") * 9, "damaged or not a text file"),
        (format_table(indices=[*range(200), *range(100)]), "line 202: the time goes back by 3.98 s"),
        (format_table() + "9999,1,1\n", "the time jumps by 9993.02 s"),
        (format_table("time,x,z"), "has no values for 'y'"),
        (format_table(row="{t:.2f},{x},"), "has no values for 'y'"),
        (format_table("x,y", "{x},{y}"), "has no time column; pass --sample-rate"),
        (format_table(None, "{t:.2f},{x},{y},{y}"), "has 3 channels, but the training files have 2"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_bad_table_is_reported_and_others_are_extracted(write_file, write_clicks, tmp_path, content, cause):
    for name, text in {"a": format_table(), "b": content, "c": format_table()}.items():
        write_file(f"data/{name}.csv", text)
    (error,) = inspect_dataset(tmp_path / "data", write_clicks("a,1,x")).diagnostics.format_errors()
    assert "b.csv" in error and cause in error
    with pytest.raises(InputError, match=r"b\.csv"):
        extract_paths([tmp_path / "data"], None, DataOptions(), tmp_path / "out")
    assert sorted(path.name for path in tmp_path.glob("out/*.npy")) == ["a.npy", "c.npy"]


def test_oversized_signals_are_refused(write_file, monkeypatch):
    with pytest.raises(InputError, match=r"a\.npy has 600 channels; the limit is 512"):
        SensorExtractor.probe_source(write_file("a.npy", np.zeros((3, 600))), 50)
    monkeypatch.setattr(limits, "SIGNAL_BYTES", 100)
    with pytest.raises(InputError, match=r"a\.csv is .* the limit is"):
        SensorExtractor.probe_source(write_file("a.csv", format_table()))


def test_annotation_sheets_are_not_recordings(write_file, tmp_path):
    indices = sorted(np.random.default_rng(0).choice(300, 40, replace=False))
    for name, header, row in [
        ("clicks.csv", "video,seconds,label", "a,{t},1"),
        ("located.csv", "video,time,label,x,y", "a,{t},1,{x},{y}"),
        ("truth.csv", "start,end,class", "{t},{i},2"),
        ("audacity.txt", None, "{t}\t{ms}\t1"),
        ("subjects.csv", "name,weight", "mouse{i},{x}"),
    ]:
        write_file(name, format_table(header, row, indices))
    with pytest.raises(InputError, match="contains no recordings"):
        scan_recordings([tmp_path])
    write_file("a.csv", format_table("time,x,y,label", "{t},{x},{y},walk"))
    assert [source.name for source in scan_recordings([tmp_path])] == ["a"]


def test_tables_beside_features_or_videos_need_source_option(write_file, tmp_path):
    for directory, suffix in ("features", "npy"), ("videos", "mp4"):
        primary = write_file(f"{directory}/a.{suffix}", VALUES if suffix == "npy" else "")
        tables = [write_file(f"{directory}/a_{name}.csv", format_table()) for name in ("hip", "wrist")]
        for source, expected in (None, [primary]), ("sensor", tables):
            sources = scan_recordings([tmp_path / directory], options=DataOptions(source=source))
            assert [item.path for item in sources] == expected


def test_model_stores_sample_rate_and_scale_of_raw_arrays(write_file, write_clicks, tmp_path):
    path = write_file("data/a.npy", 101_325 + VALUES * [1, 1e-6])
    clicks = write_clicks("a,1,x")
    train = load_dataset(path.parent, clicks, sample_rate=50, rate=2, cache=tmp_path / "cache").train
    features = read_features(train.videos[0])
    for channel, means in enumerate(VALUES.reshape(12, 25, 2).mean(axis=1).T):
        assert np.corrcoef(features[:, channel], means)[0, 1] > 0.99
    with open_inputs(path, Clock(2), train.extractor) as (video,):
        np.testing.assert_array_equal(read_features(video), features)
    with open_inputs(path, Clock(2), train.extractor, DataOptions(sample_rate=25)) as (video,):
        assert (video.duration, video.length) == (12, 24)


def test_rate_follows_short_events_between_sparse_points(write_file):
    signal = np.random.default_rng(0).normal(size=(20_000, 1))
    starts = np.arange(1000, 20_000, 2000)
    signal[starts[:, None] + np.arange(20)] += 30
    path = write_file("a.npy", signal)
    points = [Point(str(path), start / 100 + 0.1, "tap") for start in starts]
    sources = {path: SensorExtractor.probe_source(path, 100)}
    assert SensorExtractor.from_options(DataOptions(sample_rate=100), sources, points).rate == 30
    assert SensorExtractor.from_options(DataOptions(sample_rate=100), sources, []).rate == 2


def test_display_has_samples_of_time_range(write_file):
    display = read_display(write_file("a.csv", format_table("time,x,y", "{unix:.2f},{x},{y}")), 0.99, 1.99)
    assert display.channels == ("x", "y")
    np.testing.assert_array_equal(display.maximum, VALUES[50:100])
