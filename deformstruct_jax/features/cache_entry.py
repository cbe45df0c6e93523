"""Decides whether the cached features of one recording are reused, replaced or protected."""

import hashlib
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.files import hash_file
from deformstruct_jax.core.outputs import OutputGuard
from deformstruct_jax.features.cache import (
    FeatureMetadata,
    get_metadata_path,
    get_relative_source,
    read_feature_metadata,
)
from deformstruct_jax.features.extractors import FeatureExtractor

RECOMPUTATION_TOLERANCE = 0.01
"""Relative L2 error of a feature row that is attributed to rounding on other hardware."""


@dataclass
class CacheEntry:
    """One source file and its feature file. No method writes to disk."""

    name: str
    source: Path
    feature_path: Path
    extractor: FeatureExtractor
    is_run_cache: bool
    """Whether a started training run depends on the feature file, which is then never replaced."""
    is_verified_by_recomputation: bool = False

    @cached_property
    def source_hash(self) -> str:
        return self.extractor.hash_source(self.source)

    @cached_property
    def stamp(self) -> str:
        return hashlib.sha256(repr((self.extractor.get_cache_key(), self.source_hash)).encode()).hexdigest()

    def create_metadata(self, length: int, width: int, duration: float) -> FeatureMetadata:
        return FeatureMetadata(
            self.name,
            str(self.source),
            self.stamp,
            length,
            width,
            self.extractor.rate,
            duration,
            self.extractor.to_dict(),
            relative_media=get_relative_source(self.source, self.feature_path),
            media_hash=self.source_hash,
        )

    def find_reusable_metadata(self, guard: OutputGuard) -> FeatureMetadata | None:
        """Return up-to-date metadata if the stored features are valid, or None if they must be extracted.

        Raise `InputError` if extracting them would replace a protected file.
        """
        may_overwrite = guard.overwrite and not self.is_run_cache
        try:
            stored = read_feature_metadata(self.feature_path)
        except InputError:
            if not may_overwrite:
                raise
            stored = None
        if stored:
            features_hash = hash_file(self.feature_path) if self.feature_path.exists() else None
            is_edited = features_hash is not None and stored.features_hash not in (None, features_hash)
            has_same_settings = self._has_same_settings(stored)
            is_same_content = stored.matches_source(self.source, self.source_hash)
            if not is_same_content and has_same_settings and features_hash and not stored.media_hash:
                # Without a content hash, only recomputation distinguishes a copy from a changed source.
                is_same_content = self._verify_by_recomputation()
            if has_same_settings and is_same_content and features_hash and not is_edited:
                current = self.create_metadata(stored.length, stored.width, stored.duration)
                return replace(current, features_hash=features_hash, group_widths=stored.group_widths)
            conflict = None if may_overwrite else self._describe_conflict(stored, is_edited, is_same_content)
            if conflict:
                raise InputError(f"{self.feature_path} {conflict}")
        for path in self.feature_path, get_metadata_path(self.feature_path):
            guard.check_file(path, is_recognized=stored is not None)
        return None

    def _describe_conflict(
        self, stored: FeatureMetadata, is_edited: bool, is_same_content: bool
    ) -> str | None:
        """Return the reason, if there is one, why the stored features must not be replaced."""
        if self.is_run_cache:
            hint = "repeat the run's first command to resume it, or choose another work directory"
            if not self._has_same_settings(stored):
                return f"belongs to a run that was started with another rate, size or backbone; {hint}"
            if is_edited:
                return "belongs to a run and was edited after extraction; delete it to extract it again"
            return None if is_same_content else f"belongs to a run, and {self.source} has changed; {hint}"
        hint = "choose another directory, or replace it by deleting it or with `extract --overwrite`"
        if is_edited:
            return f"was edited after extraction; {hint}"
        location = self.source.parent.resolve() / self.source.name
        locations = [
            path.parent.resolve() / path.name for path in stored.list_source_paths(self.feature_path)
        ]
        if is_same_content or location in locations or not self.feature_path.exists():
            return None
        return (
            f"contains the features of {stored.media}, not of {self.source}; "
            f"extract both in one command to keep both, {hint}"
        )

    def _has_same_settings(self, stored: FeatureMetadata) -> bool:
        try:
            return (
                self.extractor.from_dict(stored.extractor).get_cache_key() == self.extractor.get_cache_key()
            )
        except InputError:
            return False

    def _verify_by_recomputation(self) -> bool:
        """Return whether the extractor reproduces the stored array. It stops at the first difference."""
        if self.is_verified_by_recomputation:
            return True
        stored_rows, row_count = np.load(self.feature_path, mmap_mode="r"), 0
        with closing(self.extractor.extract_features(self.source)) as batches:
            for batch in batches:
                expected = stored_rows[row_count : row_count + len(batch)].astype(np.float32)
                tolerance = RECOMPUTATION_TOLERANCE * np.linalg.norm(expected, axis=1)
                if expected.shape != batch.shape or any(np.linalg.norm(batch - expected, axis=1) > tolerance):
                    return False
                row_count += len(batch)
        self.is_verified_by_recomputation = row_count == len(stored_rows)
        return self.is_verified_by_recomputation
