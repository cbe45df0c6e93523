"""Serialization for extractors whose dataclass fields are all of their settings."""

import math
from collections.abc import Hashable, Mapping
from typing import Any, ClassVar, Self

import msgspec

from deformstruct_jax.core.errors import InputError
from deformstruct_jax.features.extractors import FeatureExtractor


class DataclassExtractor(FeatureExtractor):
    """Derives `to_dict`, `from_dict` and the cache key from the fields of a dataclass."""

    version: ClassVar[int] = 1
    """Incremented when equal settings give features that are incompatible with trained models."""

    def __post_init__(self) -> None:
        if not 0 < self.rate < math.inf:
            raise InputError(f"rate={self.rate} must be a positive number of snippets a second")

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        if (stored.get("kind"), stored.get("version")) != (cls.kind, cls.version):
            raise InputError(
                f"the features have extractor kind={stored.get('kind')!r}, version={stored.get('version')};"
                f" expected {cls.kind!r} and {cls.version}; use the release that extracted them"
            )
        try:
            return msgspec.convert(stored, cls)
        except msgspec.ValidationError as error:
            raise InputError(f"the stored extractor is damaged ({error})") from error

    def to_dict(self) -> dict[str, Any]:
        return {"kind": self.kind, "version": self.version, **msgspec.json.decode(msgspec.json.encode(self))}

    def get_cache_key(self) -> Hashable:
        # Deserializing converts an int in a float field.
        return msgspec.json.encode(self.from_dict(self.to_dict()).to_dict())
