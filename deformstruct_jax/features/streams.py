"""Two-stream features, which store RGB and optical flow in separate files."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

_STREAMS = ("rgb", "flow")
"""In the order of concatenation."""
_STEM_PATTERN = re.compile(r"(.+)[_.-](rgb|flow|fps|timestamps_ms)", re.IGNORECASE)
"""`fps` and `timestamps_ms` are not features: video_features saves these arrays beside the streams."""


def group_streams(paths: Sequence[Path]) -> dict[Path, list[Path]]:
    """Group relative `paths` by recording, RGB first. Each key is the path without the stream's name.

    The streams are `rgb/ID.npy` and `flow/ID.npy`, or `ID_rgb.npy` and `ID_flow.npy`. The second form applies
    only if some ID has both files, so that `blood_flow.npy` alone keeps its name.
    """
    tagged = {}
    for path in paths:
        if match := _STEM_PATTERN.fullmatch(path.stem):
            tagged[path] = _remove_stream_directory(path.with_stem(match[1]))[0], match[2].lower()
    pairs = set(tagged.values())
    if not any(all((key, stream) in pairs for stream in _STREAMS) for key, _ in pairs):
        tagged = {}
    stream_keys = {key for key, tag in tagged.values() if tag in _STREAMS}
    groups: dict[Path, list[tuple[bool, Path]]] = defaultdict(list)
    for path in paths:
        is_tagged = path in tagged and tagged[path][0] in stream_keys
        key, tag = tagged[path] if is_tagged else _remove_stream_directory(path)
        if tag is None or tag in _STREAMS:
            groups[key].append((tag != _STREAMS[0], path))
    return {key: [path for _, path in sorted(group)] for key, group in groups.items()}


def _remove_stream_directory(path: Path) -> tuple[Path, str | None]:
    """Return `path` without its innermost `rgb` or `flow` directory, and the name of that stream."""
    for index in reversed(range(len(path.parts) - 1)):
        if (stream := path.parts[index].lower()) in _STREAMS:
            return Path(*path.parts[:index], *path.parts[index + 1 :]), stream
    return path, None
