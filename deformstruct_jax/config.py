"""All settings, the two recipes, and `key=value` overrides. Lengths are in snippets.

The dataclasses' own defaults are the `paper` recipe.
"""

import difflib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

import msgspec

from deformstruct_jax.core.errors import InputError

Count = Annotated[int, msgspec.Meta(ge=0, le=10**9)]
Size = Annotated[int, msgspec.Meta(ge=1, le=10**6)]
SmallSize = Annotated[int, msgspec.Meta(ge=1, le=1024)]
LayerCount = Annotated[int, msgspec.Meta(ge=0, le=64)]
Weight = Annotated[float, msgspec.Meta(ge=0, le=1e6)]
Positive = Annotated[float, msgspec.Meta(gt=0, le=1e6)]
Precision = Literal["float32", "bfloat16"]
Fraction = Annotated[float, msgspec.Meta(ge=0, lt=1)]


@dataclass(frozen=True)
class ModelConfig:
    centring: Annotated[float, msgspec.Meta(ge=0, le=1)] | None = None
    pooling: Annotated[int, msgspec.Meta(ge=1, le=10**5)] | None = 1
    group_weighting: bool = True
    width: Annotated[int, msgspec.Meta(ge=2, le=4096)] = 256
    hidden: Annotated[int, msgspec.Meta(ge=1, le=32_768)] = 2048
    context_layers: Annotated[int, msgspec.Meta(ge=0, le=12)] = 0
    encoder_layers: LayerCount = 4
    decoder_layers: LayerCount = 6
    heads: SmallSize = 8
    samples: SmallSize = 4
    levels: Annotated[int, msgspec.Meta(ge=1, le=14)] = 8
    anchor_width: Positive = 4.0
    dense: bool = False
    sector: Annotated[int, msgspec.Meta(ge=16, le=4096)] = 128
    queries: SmallSize = 50
    attention_sectors: SmallSize = 5
    prototypes: LayerCount = 3
    dtype: Literal["auto", "float32", "bfloat16"] = "auto"


@dataclass(frozen=True)
class LabelConfig:
    generator: str = "offline_transport"
    exhaustive: bool = True
    seed_threshold: Fraction = 0.95
    distance_weight: Weight = 0.5
    epsilon: Positive = 0.05
    iterations: Annotated[int, msgspec.Meta(ge=10, le=10**5, multiple_of=10)] = 200
    window: Positive = 8.0
    growth: Fraction = 0.9
    rounds: Annotated[int, msgspec.Meta(ge=1, le=100)] = 6
    evidence: Weight = 5.0
    miss_rate: Fraction = 0.06
    change_weight: Weight = 0.7
    homogeneity: Weight = 0.7
    centre_prior: bool = True


@dataclass(frozen=True)
class StructureConfig:
    enabled: bool = True
    search: Literal["neighbours", "segment"] = "neighbours"
    unit: Literal["video", "segment"] = "segment"
    margin: Annotated[float, msgspec.Meta(ge=0, le=0.25)] = 0.0
    temperature: Positive = 0.1
    anchoring: str = "mined"
    anchors: SmallSize = 4
    parts: Annotated[int, msgspec.Meta(ge=2, le=64)] = 3
    suppression: Fraction = 0.15
    deformable: bool = True
    deformation: Weight = 4.0
    relation: str = "offset"
    head: Literal["shared", "pairwise", "none"] = "shared"
    longest_interval: Size = 2304


@dataclass(frozen=True)
class LossConfig:
    classification: Weight = 2.0
    iou: Weight = 2.0
    l1: Weight = 5.0
    proposal: Weight = 2.0
    proposal_iou: Weight = 2.0
    action: Weight = 0.5
    part: Weight = 1.0
    align: Weight = 0.5
    relation: Weight = 1.0
    progress: Weight = 0.0


@dataclass(frozen=True)
class TrainConfig:
    seed: Count = 0
    steps: Count = 0
    steps_per_video: Positive = 25.0
    min_steps: Size = 400
    max_steps: Size = 30_000
    batch: SmallSize = 8
    packs: SmallSize = 1
    crop: Annotated[int, msgspec.Meta(ge=16, le=10**5)] = 2304
    stretch: Annotated[float, msgspec.Meta(ge=1, le=4)] = 1.3
    noise: Weight = 0.5
    channel_dropout: Fraction = 0.1
    drift: Weight = 0.3
    learning_rate: Positive = 1e-4
    schedule: Literal["step", "cosine"] = "step"
    weight_decay: Weight = 0.05
    clip: Positive = 0.1
    ema: Fraction = 0.999
    holdout: Fraction = 0.0


@dataclass(frozen=True)
class InferenceConfig:
    queries: SmallSize = 100
    detections: Size = 200
    snippet_weight: Weight = 0.5
    nms_sigma: Weight = 0.4
    selection: bool = False
    order_weight: Weight = 0.8
    window: Annotated[int, msgspec.Meta(ge=64, le=10**5)] = 4096
    dtype: Precision = "float32"


@dataclass(frozen=True)
class Config:
    model: ModelConfig = field(default_factory=ModelConfig)
    labels: LabelConfig = field(default_factory=LabelConfig)
    structure: StructureConfig = field(default_factory=StructureConfig)
    loss: LossConfig = field(default_factory=LossConfig)
    train: TrainConfig = field(default_factory=TrainConfig)
    inference: InferenceConfig = field(default_factory=InferenceConfig)

    def __post_init__(self) -> None:
        if self.model.width % self.model.heads or self.model.width % 2:
            raise InputError(
                f"model.width ({self.model.width}) must be even and a multiple of "
                f"model.heads ({self.model.heads})"
            )
        if not (self.model.decoder_layers or self.model.dense):
            raise InputError("model.decoder_layers=0 needs model.dense=true, or no layer predicts classes")

    def set(self, changes: Mapping[str, Any] | Iterable[str]) -> "Config":
        """Return a validated copy with `changes`, such as `{"model.width": 64}` or `["model.width=64"]`."""
        config, values = msgspec.to_builtins(self), dict(flatten_mapping(msgspec.to_builtins(self)))
        for key, value in changes.items() if isinstance(changes, Mapping) else map(_split_override, changes):
            if key not in values:
                suggestions = difflib.get_close_matches(key, values, n=1, cutoff=0.4)
                raise InputError(
                    f"unknown setting {key}" + (f"; did you mean {suggestions[0]}?" if suggestions else "")
                )
            section, name = key.split(".")
            config[section][name] = value
            try:
                msgspec.convert(config[section], type(getattr(self, section)), strict=False)
            except msgspec.ValidationError as error:
                raise InputError(f"{key}={value}: {str(error).partition(' - at ')[0]}") from None
        return msgspec.convert(config, Config, strict=False)


def flatten_mapping(nested: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the leaves of `nested` with dotted keys."""
    for key, value in nested.items():
        if isinstance(value, Mapping):
            yield from flatten_mapping(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _split_override(change: str) -> tuple[str, str]:
    key, equals, value = change.partition("=")
    if not equals:
        raise InputError(f"{change}: expected KEY=VALUE, such as model.width=128")
    return key.strip(), value.strip()


RECIPES = {
    "default": Config(
        ModelConfig(
            pooling=None,
            width=64,
            hidden=128,
            context_layers=6,
            encoder_layers=1,
            decoder_layers=0,
            heads=4,
            dense=True,
            queries=32,
            attention_sectors=3,
            dtype="float32",
        ),
        LabelConfig(generator="posterior", exhaustive=False),
        StructureConfig(
            search="segment", margin=0.15, anchors=8, suppression=0.1, deformation=1.0, longest_interval=96
        ),
        LossConfig(
            classification=1.0, iou=1.0, l1=0.0, action=1.0, part=0.1, align=0.05, relation=0.1, progress=1.0
        ),
        TrainConfig(
            steps_per_video=5.0,
            min_steps=800,
            batch=4,
            crop=256,
            learning_rate=4e-3,
            schedule="cosine",
            clip=1.0,
        ),
        InferenceConfig(queries=512, detections=400, selection=True),
    ),
    "paper": Config(),
}
