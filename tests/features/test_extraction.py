"""Concurrency, progress and the cache of `predict`, with generated sensor arrays."""

import logging
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from deformstruct_jax.features import progress, shared_cache
from deformstruct_jax.features.arrays import read_features
from deformstruct_jax.features.extraction import extract_recordings
from deformstruct_jax.features.sensors import Channel, SensorExtractor

EXTRACTOR = SensorExtractor(2, 10, (Channel("1", 0, 1),), 10)


@pytest.fixture
def sources(write_file):
    return {name: write_file(f"{name}.npy", np.full(50, float(value))) for value, name in enumerate("ab")}


@pytest.fixture
def record_extractions(monkeypatch):
    """Return a function that lists the stems of extracted files, and calls `hook` before each extraction."""

    def install_recorder(hook=lambda: None):
        stems, extract_features = [], SensorExtractor.extract_features

        def record_call(self, path, start_index=0):
            stems.append(path.stem)
            hook()
            return extract_features(self, path, start_index)

        monkeypatch.setattr(SensorExtractor, "extract_features", record_call)
        return stems

    return install_recorder


def test_concurrent_extractions_share_recordings(sources, record_extractions, tmp_path):
    # The barrier opens only while both threads are extracting.
    stems = record_extractions(threading.Barrier(2, timeout=60).wait)
    with ThreadPoolExecutor(2) as executor:
        first, second = executor.map(lambda _: extract_recordings(sources, EXTRACTOR, tmp_path / "out"), "12")
    assert (sorted(stems), first) == (["a", "b"], second)
    assert [read_features(video)[0, 0] for video in first] == [0, 1]


def test_progress_is_logged_without_terminal(sources, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(progress, "LOG_INTERVAL_SECONDS", 0)
    with caplog.at_level(logging.INFO, "deformstruct_jax"):
        extract_recordings(sources, EXTRACTOR, tmp_path / "out")
    assert "50%, 1 of 2 recordings" in caplog.text and "100%, 2 of 2 recordings" in caplog.text


def test_shared_cache_reuses_refreshes_and_evicts(sources, record_extractions, tmp_path, monkeypatch):
    stems, directory = record_extractions(), tmp_path / "cache"
    shared_cache.extract_to_shared_cache(sources, EXTRACTOR, directory)
    np.save(sources["b"], np.full(50, 7.0))
    videos = shared_cache.extract_to_shared_cache(sources, EXTRACTOR, directory)
    assert stems == ["a", "b", "b"]
    assert {video.name: read_features(video)[0, 0] for video in videos} == {"a": 0, "b": 7}
    monkeypatch.setattr(shared_cache, "MAX_CACHE_BYTES", 0)
    (video,) = shared_cache.extract_to_shared_cache({"a": sources["a"]}, EXTRACTOR, directory)
    assert (list(directory.glob("*.npy")), len(stems)) == ([*video.files], 3)
