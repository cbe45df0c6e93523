"""Writing segments through the output guard, in the format that the path's suffix selects."""

from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.outputs import OutputGuard
from deformstruct_jax.core.types import Timelines
from deformstruct_jax.formats.file_names import make_safe_names
from deformstruct_jax.formats.registry import Writer, get_writers


def get_writer(path: Path) -> Writer:
    """Return the writer for the suffix of `path`, or raise `InputError`."""
    writers = get_writers()
    if path.suffix.lower() not in writers:
        supported = ", ".join(f"{suffix} ({name})" for suffix, (name, _) in writers.items())
        raise InputError(f"{path}: the suffix selects the format, and must be one of {supported}")
    return writers[path.suffix.lower()][1]


def plan_output_files(path: Path, video_names: Collection[str], guard: OutputGuard) -> dict[Path, list[str]]:
    """Return the files that `write_segments` would write, with their videos, after `guard` checks each."""
    writer = get_writer(path)
    files = {path: list(video_names)}
    if writer.is_per_video and len(video_names) != 1:
        directory, safe_names = path.with_suffix(""), make_safe_names(video_names)
        files = {directory / f"{safe_names[name]}{writer.suffix}": [name] for name in video_names}
    for file in files:
        guard.check_file(file)
    return files


def write_segments(
    path: str | Path,
    timelines: Timelines,
    media: Mapping[str, Path | None] | None = None,
    *,
    overwrite: bool = False,
    inputs: Iterable[str | Path] = (),
) -> list[Path]:
    """Write the segments of every video, and return the paths of the files.

    If the format holds one video and there are several, `out.vtt` becomes `out/<video>.vtt`. `media` gives
    the video files, which ELAN links to. Neither they nor `inputs` are ever replaced. Any other existing
    file, unless it is an unedited output, needs `overwrite`.
    """
    path, media = Path(path), media or {}
    guard = OutputGuard([*inputs, *media.values()], overwrite)
    writer, files = get_writer(path), plan_output_files(path, timelines, guard)
    for file, video_names in files.items():
        with guard.replace_file(file) as temporary_path:
            temporary_path.write_bytes(
                writer.serialize({name: timelines[name] for name in video_names}, media)
            )
    return list(files)
