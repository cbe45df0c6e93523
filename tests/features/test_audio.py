"""Audio features, on generated tones."""

import numpy as np
import pytest
import soundfile

from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.options import DataOptions
from deformstruct_jax.core.types import Point
from deformstruct_jax.features import audio
from deformstruct_jax.features.audio import AudioExtractor
from deformstruct_jax.features.display import read_display
from deformstruct_jax.features.spectrum import BAND_COUNT, compute_band_edges


def generate_tones(sample_rate, starts=(1.0,), duration=2.0):
    """Return noise of a fixed spectral density, with a 2 kHz tone of 50 ms at each of `starts`."""
    times = np.arange(round(duration * sample_rate)) / sample_rate
    is_active = np.any([(times >= start) & (times < start + 0.05) for start in starts], axis=0)
    noise = np.random.default_rng(0).normal(0, 0.01 * (sample_rate / 16_000) ** 0.5, len(times))
    return noise + 0.5 * is_active * np.sin(2 * np.pi * 2000 * times)


def compute_features(path):
    return np.concatenate(list(AudioExtractor(100, 8000).extract_features(path)))


@pytest.mark.parametrize(
    ("name", "sample_rate", "gains"),
    [
        ("a.wav", 16_000, [1]),
        ("a.flac", 22_050, [0.05]),
        ("a.mp3", 44_100, [1]),
        ("a.wav", 96_000, [1, -1]),
        ("a.wav", 8000, [1]),
    ],
)
def test_tone_has_its_band_time_and_level_in_any_encoding(tmp_path, name, sample_rate, gains):
    soundfile.write(tmp_path / name, generate_tones(sample_rate)[:, None] * gains, sample_rate)
    levels = compute_features(tmp_path / name)[:, :BAND_COUNT]
    band = np.abs(compute_band_edges(8000)[1:-1] - 2000).argmin()
    assert (len(levels), levels[102].argmax()) == (200, band)
    assert np.flatnonzero(levels[:, band] > levels[102, band] - 1).tolist() == [100, 101, 102, 103, 104]
    # The tone's power is 0.125, and that of the noise in a band of 110 Hz is 1e-4 · 110 / 8000.
    assert levels[102, band] == pytest.approx(np.log(0.125 / (1e-4 * 110 / 8000)), abs=1)


@pytest.mark.parametrize("suffix", ["flac", "mp3"])
def test_features_do_not_depend_on_block_size(tmp_path, monkeypatch, suffix):
    soundfile.write(path := tmp_path / f"a.{suffix}", generate_tones(16_000), 16_000)
    expected = compute_features(path)
    monkeypatch.setattr(audio, "BATCH_VALUES", 3001)
    np.testing.assert_allclose(compute_features(path), expected, atol=0.01)


def test_digital_silence_has_zero_level(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.zeros(1000), 16_000)
    np.testing.assert_allclose(compute_features(tmp_path / "a.wav"), 0, atol=0.01)


def test_rate_follows_isolated_events_but_not_syllables_of_bouts(tmp_path):
    starts = [1.0, 11.0, 21.0]
    points = [Point(str(path := tmp_path / "a.wav"), start + 0.02, "call") for start in starts]
    for offsets, rate in ([0], 100), (np.arange(-5, 6) * 0.15, 10):
        soundfile.write(path, generate_tones(8000, np.add.outer(starts, offsets).ravel(), 25), 8000)
        sources = {path: AudioExtractor.probe_source(path)}
        assert AudioExtractor.from_options(DataOptions(), sources, points).rate == rate


def test_bad_files_are_named_with_cause(tmp_path, write_file):
    soundfile.write(tmp_path / "none.wav", np.zeros(0), 8000)
    soundfile.write(tmp_path / "nan.wav", np.append(np.zeros(4000), np.nan), 8000, "FLOAT")
    soundfile.write(tmp_path / "fast.wav", np.zeros(9), 2_000_000)
    soundfile.write(path := tmp_path / "cut.flac", generate_tones(16_000), 16_000)
    path.write_bytes(path.read_bytes()[:20_000])
    write_file("empty.wav", "")
    write_file("text.wav", "no sound here")
    for name, cause in {
        "none.wav": "contains no samples",
        "nan.wav": "is damaged: the sample at 0.500 s",
        "fast.wav": "has 2,000,000 samples a second",
        "cut.flac": "is damaged",
        "empty.wav": "is empty",
        "text.wav": "is damaged or not an audio file",
    }.items():
        with pytest.raises(InputError, match=f"{name} {cause}"):
            compute_features(tmp_path / name)


def test_truncated_wav_is_read_with_warning(tmp_path, caplog):
    soundfile.write(path := tmp_path / "a.wav", generate_tones(16_000), 16_000)
    path.write_bytes(path.read_bytes()[:-32_000])
    assert len(compute_features(path)) == 100
    assert "a.wav is shorter than its header declares; it ends at 1 s" in caplog.text


def test_display_locates_tone_in_waveform_and_spectrogram(tmp_path):
    soundfile.write(tmp_path / "a.wav", generate_tones(16_000), 16_000)
    display = read_display(tmp_path / "a.wav", 0.5, 2.5, 20)
    column, band = np.unravel_index(display.spectrogram.argmax(), display.spectrogram.shape)
    assert (len(display.times), display.maximum.argmax(), column) == (15, 5, 5)
    assert display.frequencies[band] == pytest.approx(2000, rel=0.05)
