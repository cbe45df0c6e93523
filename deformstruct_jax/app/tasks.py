"""The messages between the server and a worker process."""

from pathlib import Path
from typing import Literal

import msgspec

from deformstruct_jax.config import Config
from deformstruct_jax.core.options import DataOptions


class ProjectSettings(msgspec.Struct):
    data: Path
    sheet: Path
    workdir: Path
    options: DataOptions
    config: Config


class ModelTask(msgspec.Struct):
    kind: Literal["extract", "train", "predict"]
    settings: ProjectSettings


class ProxyTask(msgspec.Struct):
    source: Path
    output_path: Path
    duration: float
    has_video: bool


Task = ModelTask | ProxyTask


class Progress(msgspec.Struct):
    stage: str
    done: float = 0
    total: float = 0
    """0 if it is unknown."""
