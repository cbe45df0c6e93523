"""Loading a finished run's model, videos and points from its work directory."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from msgspec.structs import astuple

from deformstruct_jax.batching.sequences import TrainingSequence, make_sequences
from deformstruct_jax.core.diagnostics import format_names
from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.types import Clock, Interval, Negative, Timelines, TrainingSet, Video
from deformstruct_jax.data.truth import read_results
from deformstruct_jax.features.arrays import read_feature_shape
from deformstruct_jax.features.pooling import pool_video
from deformstruct_jax.inference.model import Model, load_model
from deformstruct_jax.inference.network import NetworkOutput
from deformstruct_jax.workdir.manifest import ManifestEntry, read_manifest
from deformstruct_jax.workdir.metadata import hash_features
from deformstruct_jax.workdir.paths import TRUTH_FILE
from deformstruct_jax.workdir.relocation import find_moved_file
from deformstruct_jax.workdir.results import read_run_results


@dataclass(frozen=True)
class FinishedRun:
    directory: Path
    model: Model
    entries: dict[str, ManifestEntry]
    truth: Timelines
    data_directory: Path | None
    """The dataset's current directory, if it was moved after training."""

    def list_annotated_videos(self, split: str | None = None) -> list[str]:
        return [name for name, entry in self.entries.items() if entry.points and split in (None, entry.split)]

    def check_annotated(self, name: str) -> None:
        entry = self.entries.get(name)
        if not (entry and entry.points):
            cause = f"video {name} has no points" if entry else f"has no video {name}"
            annotated_videos = format_names(self.list_annotated_videos())
            raise InputError(f"{self.directory}: {cause}; the videos with points are {annotated_videos}")

    def open_sequences(self, names: Sequence[str], centring: float | None = None) -> list[TrainingSequence]:
        entries = [self.entries[name] for name in names]
        data = TrainingSet(
            tuple(map(self._open_video, names)),
            tuple(point for entry in entries for point in entry.clicks),
            intervals=tuple(
                Interval(entry.name, *astuple(span)) for entry in entries for span in entry.intervals
            ),
            negatives=tuple(
                Negative(entry.name, *astuple(span)) for entry in entries for span in entry.negatives
            ),
        )
        return make_sequences(data, self.model.metadata.classes, centring)

    def run_network(self, names: Sequence[str]) -> Iterator[tuple[TrainingSequence, NetworkOutput]]:
        """Yield the annotated videos in `names` with their outputs, in order of completion.

        Each sequence extends from the video's first coded stretch to its last.
        """
        for name in names:
            self.check_annotated(name)
        for video, output in self.model.run_network(list(map(self._open_video, names))):
            data = TrainingSet((replace(video, uncoded_gaps=()),), self.entries[video.name].clicks)
            yield make_sequences(data, self.model.metadata.classes)[0], output

    def _open_video(self, name: str) -> Video:
        entry = self.entries[name]
        files = tuple(self._resolve_feature_path(Path(file)) for file in entry.files)
        clock = Clock(entry.rate, entry.offset)
        video = Video(
            name,
            files,
            *read_feature_shape(files),
            clock,
            entry.duration,
            entry.coded,
            uncoded_gaps=entry.uncoded_gaps,
        )
        if entry.feature_hash and entry.feature_hash != hash_features(video):
            raise InputError(
                f"{files[0]}: the features of video {name} differ from those of {self.directory}"
            )
        return pool_video(video, self.model.metadata.config.model.pooling)

    def _resolve_feature_path(self, file: Path) -> Path:
        """Return `file`, or the file in the moved directory that matches the longest suffix of its path."""
        if self.data_directory is None and file.is_file():
            return file
        # Demo data and extracted features are stored in the work directory, which may have been moved.
        if moved_file := find_moved_file(file, [self.data_directory or self.directory]):
            return moved_file
        if self.data_directory:
            raise InputError(f"{self.data_directory}: does not contain the feature file {file}")
        raise InputError(
            f"{file}: no such file; if the dataset was moved, pass its directory as --data, or data="
        )


def open_run(workdir: str | Path, data: str | Path | None = None) -> FinishedRun:
    directory = Path(workdir)
    model = load_model(directory)
    entries = {entry.name: entry for entry in read_manifest(directory)}
    truth = read_results(directory / TRUTH_FILE) if (directory / TRUTH_FILE).is_file() else {}
    return FinishedRun(directory, model, entries, truth, None if data is None else Path(data))


def run_timelines(workdirs: Mapping[str, str | Path], video: str) -> Timelines:
    """Return the segments of `video` for each key of `workdirs`, preceded by "truth" if a run has it.

    They are pseudo-segments for a training video, and otherwise detections at the run's threshold.
    """
    truth, rows = {}, {}
    for name, workdir in workdirs.items():
        run = read_run_results(Path(workdir))
        if video in run.detections:
            rows[name] = [segment for segment in run.detections[video] if segment.score >= run.threshold]
        elif video in run.pseudo:
            rows[name] = run.pseudo[video]
        else:
            known_videos = format_names([*run.detections, *run.pseudo])
            raise InputError(f"{workdir}: has no segments for video {video}; it has them for {known_videos}")
        if video in run.truth:
            truth["truth"] = run.truth[video]
    return truth | rows
