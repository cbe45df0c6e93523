import pytest

from deformstruct_jax.cli.main import main
from deformstruct_jax.core.errors import InputError
from deformstruct_jax.data.datasets import load_dataset
from deformstruct_jax.features.cache import is_stale, read_feature_metadata
from deformstruct_jax.video.files import name_videos


def create_files(directory, *names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).touch()


@pytest.fixture
def run_extract(backbone, tmp_path, monkeypatch):
    """A function that runs `extract ARGUMENTS --out out` in `tmp_path`, and returns the exit status."""
    monkeypatch.chdir(tmp_path)
    options = ["--out", "out", "--backbone", str(backbone), "--size", "28"]
    return lambda *arguments: main(["extract", *arguments, *options])


def test_name_videos_searches_recursively_and_skips_hidden_files(tmp_path):
    create_files(tmp_path / ".home", "a.MP4", "x.mp4/b.mov", "c.h264", "._a.mp4", ".trash/d.mp4", "notes.txt")
    assert list(name_videos([tmp_path / ".home"])) == ["a", "c", "x.mp4/b"]


def test_name_videos_disambiguates_by_directory_and_suffix(tmp_path):
    create_files(tmp_path, "x/a.mp4", "y/a.mp4", "y/b.mp4", "y/b.avi", "z/notes.txt")
    assert list(name_videos([tmp_path])) == ["x/a", "y/a", "y/b.avi", "y/b.mp4"]
    assert list(name_videos([tmp_path / "x", tmp_path / "y/a.mp4", tmp_path / "x/a.mp4"])) == ["x/a", "y/a"]
    assert name_videos([tmp_path / "x/a.mp4"]) == {"a": tmp_path / "x/a.mp4"}
    for name, message in [("z", r"\.mp4"), ("w", "no such file")]:
        with pytest.raises(InputError, match=message):
            name_videos([tmp_path / name])


def test_output_is_dataset_at_rate_chosen_from_points(write_video, backbone, tmp_path, run_extract):
    for name in "train/a.mp4", "test/b.mp4":
        write_video(tmp_path / "videos" / name, range(16), fps=1)
    clicks = tmp_path / "clicks.csv"
    clicks.write_text("video,frame,label\na.mp4,3,walk\na.mp4,5,fall\n")
    for options, rate in [([], 2), (["--rate", "1/2"], 0.5), (["--points", "clicks.csv"], 4)]:
        assert run_extract("videos", *options) == 0
        assert read_feature_metadata(tmp_path / "out/test/b.npy").length == 16 * rate
    clicks.write_text("video,seconds,label\na.mp4,3,walk\n")
    dataset = load_dataset(tmp_path / "out", clicks)
    assert [(video.media.name, video.clock.rate) for video in dataset.train.videos] == [("a.mp4", 4)]
    assert [video.media.name for video in dataset.test] == ["b.mp4"]
    assert dataset.train.extractor["backbone"] == str(backbone)


def test_added_video_gets_rate_of_existing_features(write_video, tmp_path, run_extract):
    for name in "a.mp4", "b.mp4":
        write_video(tmp_path / name, range(25))
    assert run_extract("a.mp4", "--rate", "3") == run_extract("b.mp4") == 0
    assert read_feature_metadata(tmp_path / "out/b.npy").rate == 3


def test_second_directory_with_same_file_name_needs_overwrite(write_video, tmp_path, run_extract, capsys):
    first, second = (write_video(tmp_path / f"day{day}/cam1.mp4", [50 * day] * 9) for day in (1, 2))
    assert run_extract("day1") == 0
    assert run_extract("day2") != 0
    assert "--overwrite" in capsys.readouterr().err
    assert not is_stale(tmp_path / "out/cam1.npy", first)
    assert run_extract("day2", "--overwrite") == 0
    assert not is_stale(tmp_path / "out/cam1.npy", second)


def test_unreadable_video_fails_command_after_others_are_extracted(
    write_video, tmp_path, run_extract, capsys
):
    write_video(tmp_path / "videos/b.h264", range(25), codec_attributes={"colorspace": 8})
    create_files(tmp_path, "videos/a.mp4")
    assert run_extract("videos") != 0
    assert "a.mp4: cannot be read as a video" in capsys.readouterr().err
    assert read_feature_metadata(tmp_path / "out/b.npy").duration == pytest.approx(1)


def test_click_in_second_part_of_joined_file_is_accepted(write_video, backbone, tmp_path):
    path = write_video(tmp_path / "videos/a.ts", range(25), fps=5)
    path.write_bytes(path.read_bytes() * 2)
    (clicks := tmp_path / "clicks.csv").write_text("video,seconds,label\na,7.5,walk\n")
    options = {"backbone": str(backbone), "size": 28, "rate": 1}
    training_set = load_dataset(tmp_path / "videos", clicks, cache=tmp_path / "cache", **options).train
    assert (training_set.points[0].time, training_set.videos[0].duration) == pytest.approx((7.5, 10))
