"""The loading path with a registered extractor for text files, which have one number per second."""

import shutil
from dataclasses import dataclass

import numpy as np
import pytest

from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.options import DataOptions
from deformstruct_jax.core.types import Clock
from deformstruct_jax.data.datasets import extract_dataset, inspect_dataset, load_dataset
from deformstruct_jax.data.extraction import extract_paths
from deformstruct_jax.features import extractors
from deformstruct_jax.features.arrays import read_features
from deformstruct_jax.inference.inputs import open_inputs


@dataclass(frozen=True)
class SignalExtractor(extractors.FeatureExtractor):
    """Repeats each number `rate` times. Decoding stops at the first NaN."""

    rate: float
    kind = "signal"
    suffixes = frozenset({".signal"})

    @classmethod
    def probe_source(cls, path, sample_rate=None):
        return extractors.SourceMetadata(float(len(np.loadtxt(path))), None)

    @classmethod
    def from_options(cls, options, sources, points):
        return cls(options.rate or 2.0)

    @classmethod
    def from_dict(cls, stored):
        return cls(stored["rate"])

    def to_dict(self):
        return {"kind": self.kind, "rate": self.rate}

    def get_cache_key(self):
        return self.kind, float(self.rate)

    def extract_features(self, path, start_index=0):
        values = np.loadtxt(path)
        values = values[~np.isnan(values.cumsum())]
        yield values.repeat(int(self.rate))[start_index:, None]
        return float(len(values))


@pytest.fixture(autouse=True)
def register_signal_extractor(monkeypatch):
    monkeypatch.setattr(extractors, "_EXTRACTOR_TYPES", dict(extractors.get_extractor_types()))
    extractors.register_extractor(SignalExtractor)


@pytest.fixture
def project(write_file, tmp_path):
    write_file("project/a.signal", "1 1 1 1")
    write_file("project/b.signal", "2 2 2 2")
    return tmp_path / "project"


def get_first_values(videos):
    return {video.name: read_features(video)[0, 0] for video in videos}


def test_registry_rejects_duplicate_kind_and_unknown_kind():
    with pytest.raises(ValueError, match="repeats the kind"):
        extractors.register_extractor(SignalExtractor)
    with pytest.raises(InputError, match="unknown extractor kind='sonar'"):
        extractors.restore_extractor({"kind": "sonar"})


def test_registered_extractor_serves_train_and_predict(project, write_clicks, tmp_path):
    clicks = write_clicks("a.signal,1,x")
    files_before = set(tmp_path.rglob("*"))
    inspection = inspect_dataset(project, clicks)
    assert (inspection.extractor, set(tmp_path.rglob("*"))) == (SignalExtractor(2), files_before)
    train = extract_dataset(inspection, tmp_path / "cache").train
    with open_inputs(project, Clock(2), train.extractor, None) as videos:
        assert get_first_values(videos) == get_first_values(train.videos) == {"a": 1, "b": 2}


def test_dataset_with_two_kinds_of_media_is_rejected(project, write_file, tmp_path):
    write_file("project/c.mp4", "")
    with pytest.raises(InputError, match="need different feature extractors"):
        extract_paths(sorted(project.iterdir()), None, DataOptions(), tmp_path / "cache")


def test_points_after_decoded_part_are_skipped(project, write_file, write_clicks, tmp_path, caplog):
    write_file("project/b.signal", "2 2 nan 2")
    clicks = write_clicks("a,3.5,x", "b,1,x", "b,3.5,x")
    train = load_dataset(project, clicks, rate=4, coded="0.5-", cache=tmp_path / "cache").train
    assert train.points == (("a", 3.5, "x"), ("b", 1, "x"))
    assert [video.coded for video in train.videos] == [(0.5, 4), (0.5, 2)]
    assert "video b decodes to 2 s only" in caplog.text


def test_recording_without_decoded_points_does_not_train(project, write_file, write_clicks, tmp_path):
    write_file("project/b.signal", "2 2 nan 2")
    train = load_dataset(project, write_clicks("a,1,x", "b,3.5,x"), rate=4, cache=tmp_path / "cache").train
    assert [video.name for video in train.videos] == ["a"]


@pytest.mark.parametrize("output_name", ["features", "."])
@pytest.mark.parametrize("is_copied", [False, True])
def test_changed_and_added_recordings_are_extracted(project, write_clicks, tmp_path, output_name, is_copied):
    extract_paths([project], None, DataOptions(rate=3), project / output_name)
    if is_copied:
        project = shutil.copytree(project, tmp_path / "copy", copy_function=shutil.copyfile)
    clicks = write_clicks("a,1,x", "b,1,x")
    assert inspect_dataset(project, clicks).extractor is None
    (project / "b.signal").write_text("5 5 5 5")
    (project / "c.signal").write_text("7 7 7 7")
    inspection = inspect_dataset(project, clicks)
    assert "b.signal" in (warning := inspection.diagnostics.format_warnings()[0]) and "c.signal" in warning
    train = extract_dataset(inspection, tmp_path / "cache").train
    assert {video.clock for video in train.videos} == {Clock(3)}
    with open_inputs(project, Clock(3), train.extractor, None) as videos:
        assert get_first_values(videos) == get_first_values(train.videos) == {"a": 1, "b": 5, "c": 7}


def test_features_of_changed_external_recording_are_rejected(project, write_clicks, tmp_path):
    extract_paths([project], None, DataOptions(), tmp_path / "out")
    (project / "b.signal").write_text("5 5 5 5")
    with pytest.raises(InputError, match=r"b\.npy is stale: .*b\.signal has changed"):
        load_dataset(tmp_path / "out", write_clicks("a,1,x"))
    shutil.rmtree(project)
    assert len(load_dataset(tmp_path / "out", write_clicks("a,1,x")).train.videos) == 2


def test_extracted_features_must_share_rate_and_extractor(project, write_clicks, tmp_path):
    output_directory, clicks = tmp_path / "out", write_clicks("a,1,x")
    extract_paths([project / "a.signal"], None, DataOptions(rate=5), output_directory)
    extract_paths([project / "b.signal"], None, DataOptions(), output_directory)
    train = load_dataset(output_directory, clicks).train
    assert (train.extractor["rate"], {video.clock for video in train.videos}) == (5, {Clock(5)})
    with pytest.raises(InputError, match="extracted at 5 snippets per second"):
        load_dataset(output_directory, clicks, rate=2)
    extract_paths([project / "b.signal"], None, DataOptions(rate=1), output_directory, overwrite=True)
    with pytest.raises(InputError, match="not extracted with the same settings"):
        load_dataset(output_directory, clicks)
