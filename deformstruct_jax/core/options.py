"""Options that describe a dataset and its annotation files."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from deformstruct_jax.core.errors import InputError

COLUMN_ROLES = ("video", "time", "start", "end", "duration", "label", "status", "score", "subject", "kind")


@dataclass(frozen=True, kw_only=True)
class DataOptions:
    """Each field is a keyword of `load_dataset`, and an option of the same name on the command line."""

    rate: float | None = None
    """Snippets per second."""
    window: float | None = None
    """Frames per snippet. Defaults to the stride."""
    stride: float | None = None
    """Frames from one snippet to the next."""
    fps: float | None = None
    """Frames per second of every video. Overrides stored frame rates and timestamps."""
    sample_rate: float | None = None
    """Samples per second of sensor tables and pose tracks without timing. It makes .npy files raw signals."""
    source: str | None = None
    """The kind of recording to read, such as `audio`, if a directory has several."""
    backbone: str | None = None
    """The pretrained network that extracts features from video files."""
    size: int | None = None
    """Side length in pixels of the backbone's square input."""
    allow_truncated: bool = False
    """Whether to accept recordings that end before their annotations, and skip the points after the end."""

    truth: str | Path | None = None
    """A file of true segments, instead of the dataset directory's own."""
    subsets: Sequence[str] | None = None
    """The subsets of that file to train and to test on."""

    classes: Sequence[str] | None = None
    """The labels to keep."""
    ignore: Sequence[str] = ()
    """The labels to exclude."""
    tiers: Sequence[str] = ()
    """ELAN tiers, by name or by a pattern such as `*`."""
    columns: Mapping[str, str] = field(default_factory=dict)
    """Column headers by role (see `COLUMN_ROLES`), for headers that are not recognized."""
    frames: bool = False
    """Whether a table's times are frame numbers, if its header gives no unit."""

    intervals_as_points: bool = False
    """Whether to keep only the midpoint of each interval, which simulates point supervision."""
    ignore_subjects: bool = False
    """Whether the actions of all subjects share their classes."""
    overlap: Sequence[str] = ()
    """Each entry is a label, or comma-separated labels, that may overlap all other labels in time."""

    coded: Sequence[str | Path] = ()
    """The annotated stretches: `START-END`, `VIDEO=START-END`, or a table of video, start, end."""
    coded_from: str | None = None
    """The label that marks where annotation began in each video."""
    coded_until: str | None = None
    """The label that marks where annotation ended."""

    def __post_init__(self) -> None:
        for name in ("classes", "ignore", "tiers", "coded", "overlap"):
            if isinstance(value := getattr(self, name), str | Path):
                object.__setattr__(self, name, (value,))
        for name in ("rate", "window", "stride", "fps", "sample_rate"):
            if (value := getattr(self, name)) is not None and not (math.isfinite(value) and value > 0):
                raise InputError(f"--{name.replace('_', '-')} must be a positive number, not {value}")
        if self.rate and self.stride:
            raise InputError("pass --rate or --stride, not both")
        if self.window and not self.stride:
            raise InputError("--window requires --stride")
        if self.subsets is not None and len(self.subsets) != 2:
            raise InputError("--subsets takes two names: the subset to train on and the one to test on")
        if unknown := set(self.columns) - set(COLUMN_ROLES):
            raise InputError(f"--columns takes the roles {', '.join(COLUMN_ROLES)}, not {min(unknown)!r}")
