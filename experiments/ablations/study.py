"""Trains each run that the tables need once, and measures it."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, fields
from pathlib import Path

import msgspec
import numpy as np

from deformstruct_jax.batching.sequences import make_sequences
from deformstruct_jax.config import Config, flatten_mapping
from deformstruct_jax.core.types import Dataset
from deformstruct_jax.data.datasets import read_results
from deformstruct_jax.evaluation.mean_ap import evaluate, parse_tious
from deformstruct_jax.evaluation.structure_statistics import Analysis
from deformstruct_jax.inference.model import load_model
from deformstruct_jax.inference.network import infer_pack
from deformstruct_jax.inspection.structure import analyse
from deformstruct_jax.model.arithmetic import count_multiply_adds
from deformstruct_jax.model.layout import Capacity, build_layout
from deformstruct_jax.training.resuming import is_run_finished
from deformstruct_jax.training.run import train
from deformstruct_jax.training.trainer import Trainer
from deformstruct_jax.workdir.paths import LOG_FILE, METRICS_FILE, PREDICTIONS_FILE
from experiments.ablations.points import simulate_points
from experiments.ablations.tables import COST_COLUMNS, Row

logger = logging.getLogger("deformstruct_jax.ablations")

_PROFILED_LENGTH = 512


@dataclass(frozen=True)
class Study:
    """Rows with equal settings share their runs, in one table or across tables."""

    dataset: Dataset
    base_config: Config
    directory: Path
    load_human_dataset: Callable[[], Dataset]
    """Loads the dataset with human clicks as its points."""

    def train_row(self, row: Row, seed: int) -> Path:
        """Train `row` with `seed`, unless that run is finished, and return its work directory."""
        config = self.base_config.set(row.settings)
        base_settings = dict(flatten_mapping(asdict(self.base_config)))
        changes = [
            f"{key}={value}" for key, value in flatten_mapping(asdict(config)) if value != base_settings[key]
        ]
        name = ",".join(changes + [f"points={row.points}"] * bool(row.points)) or "base"
        workdir, config = self.directory / "runs" / name / f"seed_{seed}", config.set({"train.seed": seed})
        dataset = self._select_dataset(row.points, seed)
        if (workdir / METRICS_FILE).exists() and is_run_finished(dataset, workdir, config):
            return workdir
        logger.info("%s, seed %d", row.name, seed)
        train(dataset, workdir, config)
        return workdir

    def measure_run(self, workdir: Path, columns: Sequence[str]) -> list[float]:
        values: dict[str, float] = {}
        if set(columns) & {field.name for field in fields(Analysis)}:
            values |= asdict(analyse(workdir))
        if set(columns) & set(COST_COLUMNS):
            values |= dict(zip(COST_COLUMNS, self._measure_costs(workdir), strict=True))
        predictions = read_results(workdir / PREDICTIONS_FILE)
        truth = {name: self.dataset.truth[name] for name in predictions if name in self.dataset.truth}
        return [
            values[column]
            if column in values
            else evaluate(truth, predictions, parse_tious(column)).average_map
            for column in columns
        ]

    def _select_dataset(self, points: str | None, seed: int) -> Dataset:
        if points == "human":
            return self.load_human_dataset()
        return simulate_points(self.dataset, points, seed) if points else self.dataset

    def _measure_costs(self, workdir: Path) -> list[float]:
        """Return the values of `COST_COLUMNS`: parameters, inference MACs, step time and buffer size."""
        model = load_model(workdir)
        config, weights, classes = model.metadata.config, model.weights, model.metadata.classes
        sizes = [leaf.size for _, leaf in flatten_mapping(weights.params)]

        sector_count = max(_PROFILED_LENGTH // config.model.sector, 1)
        layout = build_layout([_PROFILED_LENGTH], Capacity(_PROFILED_LENGTH, 1, sector_count), config.model)
        features = np.zeros((_PROFILED_LENGTH, weights.statistics.shape[1]), "f4")
        multiply_add_count = count_multiply_adds(
            infer_pack.trace(weights, features, layout, config, len(classes)).jaxpr
        )

        records = msgspec.json.Decoder().decode_lines((workdir / LOG_FILE).read_bytes())
        stride = max(len(records) // 10, 1)
        elapsed_seconds = [record["seconds"] for record in records[::stride]]
        step_seconds = (
            float(np.median(np.diff(elapsed_seconds))) / stride if len(elapsed_seconds) > 1 else np.nan
        )

        trainer = Trainer(make_sequences(self.dataset.train, classes), len(classes), config)
        memory = trainer.compile().memory_analysis()
        assert memory is not None
        buffer_bytes = memory.argument_size_in_bytes + memory.temp_size_in_bytes
        return [sum(sizes) / 1e6, multiply_add_count / 1e9, 1000 * step_seconds, buffer_bytes / 1e6]
