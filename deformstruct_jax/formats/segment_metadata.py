"""The hidden file beside an output of `predict`, with the information that rows of segments cannot hold."""

from pathlib import Path

import msgspec

from deformstruct_jax.core.files import write_json
from deformstruct_jax.core.outputs import compute_sha256


class SegmentMetadata(msgspec.Struct):
    durations: dict[str, float] = {}
    """In seconds, for every recording, including those without a segment."""
    classes: tuple[str, ...] = ()
    threshold: float | None = None
    """The minimum score of an action: the model's threshold for a full ranking, and 0 for a filtered list."""
    sha256: str = ""
    """Of the segment file."""


def write_segment_metadata(path: Path, metadata: SegmentMetadata) -> None:
    """Store `metadata` for the current content of the segment file `path`."""
    write_json(_get_metadata_path(path), msgspec.structs.replace(metadata, sha256=compute_sha256(path)), 0)


def read_segment_metadata(path: Path) -> SegmentMetadata:
    """Return the metadata of the segment file `path`. It is empty if absent, or if `path` was edited."""
    try:
        metadata = msgspec.json.decode(_get_metadata_path(path).read_bytes(), type=SegmentMetadata)
        return metadata if metadata.sha256 == compute_sha256(path) else SegmentMetadata()
    except (OSError, msgspec.DecodeError):
        return SegmentMetadata()


def _get_metadata_path(path: Path) -> Path:
    return path.parent / f".deformstruct-{path.name[-50:]}.json"
