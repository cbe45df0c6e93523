"""The base class of feature extractors, and their registry.

To add an extractor, put a module in this package and decorate its class with `register_extractor`. `train`,
`predict`, `check` and `extract` then accept its files. Every module here is imported by every command that
scans a directory, so heavy libraries are imported inside functions.
"""

import importlib
import pkgutil
import re
from abc import ABC, abstractmethod
from collections.abc import Generator, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np
from jaxtyping import Float

from deformstruct_jax import features
from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.files import hash_file
from deformstruct_jax.core.names import RECORDING_SUFFIXES, STEM_SUFFIX_PATTERNS
from deformstruct_jax.core.options import DataOptions
from deformstruct_jax.core.types import Point

if TYPE_CHECKING:
    from deformstruct_jax.features.display import Display

DEFAULT_KIND = "video"
"""The kind of a serialized extractor that has no "kind" key."""


class SourceMetadata(NamedTuple):
    duration: float
    """Seconds."""
    fps: float | None
    """Mean frames per second, or None for a source without frames."""


class FeatureExtractor(ABC):
    """Converts a source file to one feature vector per snippet. Subclasses are frozen dataclasses.

    A `sample_rate` parameter is the value of `--sample-rate`, which times files that have no timing.
    """

    kind: ClassVar[str]
    """The registry key and the value of `--source`. `to_dict` stores it, unless it is `DEFAULT_KIND`."""
    suffixes: ClassVar[frozenset[str]]
    """Lower-case suffixes of the source files, with the dot. Extractors may share a suffix."""
    priority: ClassVar[int] = 0
    """The highest wins among extractors that accept one file, or equally many files of a directory."""
    stem_suffix_pattern: ClassVar[re.Pattern[str] | None] = None
    """Matches, in any case, what a tool appends to a recording's name when it names its output file."""

    rate: float
    """Snippets per second."""

    @classmethod
    def accepts_source(cls, path: Path, sample_rate: float | None = None) -> bool:
        """Return whether the content of `path`, which has one of `suffixes`, is of this kind. Never raise."""
        return True

    @classmethod
    def get_recording_stem(cls, path: Path) -> str:
        """Return the stem of `path` without `stem_suffix_pattern`."""
        return (cls.stem_suffix_pattern and cls.stem_suffix_pattern.sub("", path.stem)) or path.stem

    @classmethod
    def select_sources(cls, paths: Sequence[Path]) -> list[Path]:
        """Return the accepted files `paths` of a directory, without a tool's copies and by-products."""
        return list(paths)

    @classmethod
    def list_companions(cls, path: Path) -> list[Path]:
        """Return the other files whose content is part of the features of `path`."""
        return []

    @classmethod
    @abstractmethod
    def probe_source(cls, path: Path, sample_rate: float | None = None) -> SourceMetadata:
        """Return the timing of `path` without extracting features, or raise `InputError`."""

    @classmethod
    def read_frame_times(cls, path: Path) -> Float[np.ndarray, " frame"] | None:
        """Return the ascending start of each frame in seconds, or None if the file stores none."""
        return None

    @classmethod
    def read_display(
        cls, path: Path, start: float, end: float, bin_count: int, sample_rate: float | None = None
    ) -> "Display":
        """Return the seconds [`start`, `end`) of `path` in at most `bin_count` time bins."""
        raise InputError(f"{path}: a {cls.kind} file cannot be displayed as a signal")

    @classmethod
    @abstractmethod
    def from_options(
        cls, options: DataOptions, sources: Mapping[Path, SourceMetadata], points: Sequence[Point]
    ) -> Self:
        """Create an extractor for the training files `sources`, and write nothing.

        Unless `options.rate` is set, the data determines the rate. `Point.video` is `str(path)`.
        """

    @classmethod
    @abstractmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        """Restore the result of `to_dict`."""

    @abstractmethod
    def to_dict(self) -> dict[str, Any]:
        """Return the settings as JSON values, which are stored with features and models."""

    @abstractmethod
    def get_cache_key(self) -> Hashable:
        """Return a value that is equal, as is its `repr`, for extractors that compute equal features."""

    def get_sample_rate(self) -> float | None:
        """Return the field `sample_rate`, if the subclass has one. `to_dict` stores it under that key."""
        return getattr(self, "sample_rate", None)

    def apply_options(self, options: DataOptions) -> Self:
        """Return a stored extractor with the options that may change after training."""
        if options.sample_rate and hasattr(self, "sample_rate"):
            return replace(self, sample_rate=options.sample_rate)  # type: ignore[type-var]
        return self

    def check_source(self, path: Path) -> None:
        """Raise `InputError` if the readable file `path` does not fit the settings, as with other columns."""
        return

    def hash_source(self, path: Path) -> str:
        """Return a digest of all input that determines the features of `path`, other than the settings."""
        return hash_file(path)

    def get_group_widths(self) -> tuple[int, ...]:
        """Return the widths of the feature groups that training weights separately. This may load weights."""
        return ()

    def load_weights(self) -> object:
        """Load and validate any pretrained weights, or raise `InputError`. It precedes the first write."""
        return None

    @abstractmethod
    def extract_features(
        self, path: Path, start_index: int = 0
    ) -> Generator[Float[np.ndarray, "snippet feature"], None, float]:
        """Yield batches of features from snippet `start_index` on, and return the decoded duration."""


_EXTRACTOR_TYPES: dict[str, type[FeatureExtractor]] = {}


def register_extractor[Extractor: FeatureExtractor](extractor_type: type[Extractor]) -> type[Extractor]:
    """Add a class to the registry. Raise `ValueError` if its kind is registered."""
    if other := _EXTRACTOR_TYPES.get(extractor_type.kind):
        raise ValueError(f"{extractor_type.__name__} repeats the kind of {other.__name__}")
    _EXTRACTOR_TYPES[extractor_type.kind] = extractor_type
    RECORDING_SUFFIXES.update(extractor_type.suffixes)
    if extractor_type.stem_suffix_pattern:
        STEM_SUFFIX_PATTERNS.append(extractor_type.stem_suffix_pattern)
    return extractor_type


@cache
def _import_package_modules() -> None:
    for module in pkgutil.iter_modules(features.__path__, f"{features.__name__}."):
        importlib.import_module(module.name)


def get_extractor_types() -> Mapping[str, type[FeatureExtractor]]:
    """Return the registered classes by kind."""
    _import_package_modules()
    return _EXTRACTOR_TYPES


def get_source_suffixes() -> frozenset[str]:
    """Return the suffixes of all registered extractors."""
    return frozenset(suffix for entry in get_extractor_types().values() for suffix in entry.suffixes)


def find_extractor_type(path: Path, options: DataOptions | None = None) -> type[FeatureExtractor] | None:
    """Return the class that accepts the suffix and content of `path`. That of `options.source` goes first."""
    options, suffix = options or DataOptions(), path.suffix.lower()
    candidates = [entry for entry in get_extractor_types().values() if suffix in entry.suffixes]
    candidates.sort(key=lambda entry: (entry.kind != options.source, -entry.priority))
    return next((entry for entry in candidates if entry.accepts_source(path, options.sample_rate)), None)


def add_stored_options(options: DataOptions, stored: Mapping[str, Any] | None) -> DataOptions:
    """Return `options` with the kind and, unless it is set, the sample rate of a serialized extractor."""
    if not stored:
        return options
    sample_rate = options.sample_rate or stored.get("sample_rate")
    return replace(options, source=stored.get("kind", DEFAULT_KIND), sample_rate=sample_rate)


def get_registered_type(kind: str) -> type[FeatureExtractor]:
    """Return the class of `kind`, or raise `InputError`."""
    if kind not in (extractor_types := get_extractor_types()):
        raise InputError(
            f"unknown extractor kind={kind!r}; this release supports {', '.join(sorted(extractor_types))}"
        )
    return extractor_types[kind]


def restore_extractor(stored: Mapping[str, Any]) -> FeatureExtractor:
    """Restore an extractor of any registered kind from the result of its `to_dict`."""
    return get_registered_type(str(stored.get("kind", DEFAULT_KIND))).from_dict(stored)
