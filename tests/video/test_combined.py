import av
import numpy as np
import pytest

from deformstruct_jax.cli.main import main
from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.types import Clock
from deformstruct_jax.data.datasets import load_dataset
from deformstruct_jax.features import spectrum
from deformstruct_jax.features.arrays import read_features
from deformstruct_jax.features.cache import is_stale
from deformstruct_jax.features.extractors import restore_extractor
from deformstruct_jax.features.pose import PoseExtractor
from deformstruct_jax.inference.inputs import open_inputs
from deformstruct_jax.video.sound import read_sound
from tests.pose_files import generate_tracks, write_deeplabcut_csv

POSE_NAME = "mouse1DLC_resnet50_cageJan1shuffle1_1000.csv"


@pytest.fixture
def data_directory(write_video, tmp_path):
    write_video(tmp_path / "data/mouse1.mp4", range(0, 250, 5), audio_duration=1)
    write_deeplabcut_csv(tmp_path / "data" / POSE_NAME, generate_tracks(50))
    (tmp_path / "data/clicks.csv").write_text("video,seconds,label\nmouse1.mp4,1,sniff\n")
    return tmp_path / "data"


@pytest.fixture
def load_training_set(data_directory, backbone, tmp_path):
    def load_source(source=None):
        options = {"rate": 5, "size": 28, "backbone": str(backbone), "source": source}
        return load_dataset(data_directory, "clicks.csv", cache=tmp_path / f"cache-{source}", **options).train

    return load_source


def test_video_and_pose_are_concatenated_by_default(load_training_set, data_directory, caplog):
    combined, *parts = map(load_training_set, (None, "video", "pose"))
    features = read_features(combined.videos[0])
    np.testing.assert_array_equal(features, np.hstack([read_features(part.videos[0]) for part in parts]))
    assert sum(combined.videos[0].group_widths) == features.shape[1]
    assert parts[1].extractor["sample_rate"] == 25
    assert "skipped" not in caplog.text
    with open_inputs(data_directory / "mouse1.mp4", Clock(5), combined.extractor) as (video,):
        np.testing.assert_array_equal(read_features(video), features)
    resumed = restore_extractor(combined.extractor).extract_features(data_directory / "mouse1.mp4", 7)
    np.testing.assert_allclose(np.vstack([*resumed]), features[7:], rtol=2e-3, atol=2e-3)


def test_changed_pose_file_is_extracted_again(load_training_set, data_directory):
    (video,) = load_training_set().videos
    features = read_features(video)
    assert not is_stale(video.files[0], video.media)
    write_deeplabcut_csv(data_directory / POSE_NAME, generate_tracks(50, seed=1))
    assert is_stale(video.files[0], video.media)
    assert not np.array_equal(read_features(load_training_set().videos[0]), features)


@pytest.mark.parametrize(
    ("name", "frame_count", "message"),
    [
        ("mouse2.mp4", 5, "mouse2.mp4 has no pose file"),
        ("mouse2DLC_resnet50.csv", 50, "mouse2DLC_resnet50.csv has no video"),
        ("mouse1DLC_resnet101.csv", 50, "mouse1.mp4 has several pose files"),
        (POSE_NAME, 30, "has 30 frames, but its video mouse1.mp4 has 50"),
    ],
)
def test_check_reports_missing_or_mismatched_companion(
    name, frame_count, message, data_directory, write_video, capsys
):
    if name.endswith(".mp4"):
        write_video(data_directory / name, range(frame_count))
    else:
        write_deeplabcut_csv(data_directory / name, generate_tracks(frame_count))
    assert main(["check", str(data_directory), "--points", "clicks.csv"]) == 1
    assert message in "".join(capsys.readouterr())


def test_pose_frames_take_the_timestamps_of_the_video(write_video, tmp_path):
    times = np.r_[np.arange(20) / 25, 2 + np.arange(20) / 25]
    write_video(tmp_path / "mouse1.mkv", range(40), times)
    path = write_deeplabcut_csv(tmp_path / POSE_NAME, generate_tracks(40))
    np.testing.assert_allclose(PoseExtractor.read_display(path, 0, 3, 1000, 99).times, times, atol=0.021)


def test_sound_track_is_appended_on_request(load_training_set, data_directory, write_video):
    with_sound, without_sound = (load_training_set(kind).videos[0] for kind in ("video+pose+audio", None))
    assert with_sound.group_widths == without_sound.group_widths + spectrum.GROUP_WIDTHS
    assert with_sound.length == without_sound.length
    write_video(data_directory / "mouse2.mp4", range(5))
    with pytest.raises(InputError, match=r"mouse2\.mp4 has no sound track"):
        load_training_set("video+audio")


def test_sound_is_aligned_by_timestamps(tmp_path):
    with av.open(str(tmp_path / "a.mkv"), "w") as container:
        stream = container.add_stream("pcm_f32le", rate=8000, layout="mono")
        for start, level in (0, 0.25), (4000, 0.5):
            frame = av.AudioFrame.from_ndarray(np.full((1, 800), level, "f4"), format="flt", layout="mono")
            frame.sample_rate, frame.pts = 8000, start
            container.mux(stream.encode(frame))
    expected = np.repeat([0.25, 0, 0.5, 0], [800, 3200, 800, 3200])
    np.testing.assert_array_equal(np.vstack([*read_sound(tmp_path / "a.mkv", 1.0)])[:, 0], expected)
