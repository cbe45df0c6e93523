"""Size limits. Larger input is rejected before it is loaded."""

from pathlib import Path

from deformstruct_jax.core.errors import InputError

SNIPPETS_PER_VIDEO = 1_000_000
FEATURE_WIDTH = 16_384
POINTS_PER_VIDEO = 20_000
CLASSES = 2_000
ANNOTATION_BYTES = 32 * 2**20
"""Per annotation or split file."""
WORKBOOK_BYTES = 64 * 2**20
"""Per XLSX file, uncompressed."""
ROWS = 1_000_000
CELLS = 5_000_000
"""Per table, as is `ROWS`."""
PREAMBLE_CELLS = 20_000
"""Cells above a table's header."""
JSON_BYTES = 256 * 2**20
"""Per file of true segments or results."""
PACKED_FEATURE_BYTES = 2**30
"""Per array in an .npz file, which cannot be memory-mapped."""
SIGNAL_BYTES = 8 * 2**30
"""Per sensor table or array."""
SIGNAL_CHANNELS = 512
SAMPLE_RATE = 1_000_000
POSE_FILE_BYTES = 8 * 2**30
POSE_INSTANCES = 20_000_000
"""Frames times animals, per file."""
POSE_POINTS = 2**30
"""Frames times tracks times body parts, per HDF5 file."""
POSE_PARTS = 1024
POSE_ANIMALS = 100
SLEAP_PROJECT_BYTES = 2**30
"""The uncompressed tables of an .slp file, which are read whole."""


def check_signal_size(path: Path, channel_count: int, sample_rate: float) -> None:
    """Raise `InputError` if a sensor or audio file exceeds `SIGNAL_CHANNELS` or `SAMPLE_RATE`."""
    if channel_count > SIGNAL_CHANNELS:
        raise InputError(
            f"{path} has {channel_count:,} channels; the limit is {SIGNAL_CHANNELS}, with one row per sample"
        )
    if sample_rate > SAMPLE_RATE:
        raise InputError(f"{path} has {sample_rate:,.0f} samples a second; the limit is {SAMPLE_RATE:,}")


def check_snippet_count(path: Path, snippet_count: float) -> None:
    """Raise `InputError` if `snippet_count` exceeds `SNIPPETS_PER_VIDEO`."""
    if snippet_count > SNIPPETS_PER_VIDEO:
        raise InputError(
            f"{path} has {snippet_count:,.0f} snippets; the limit is {SNIPPETS_PER_VIDEO:,} per video,"
            " so lower the rate or split the recording"
        )
