"""Time the compiled training step and inference on generated features of THUMOS14's size."""

import argparse
import re
import resource
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

from deformstruct_jax.batching.packs import Sampler
from deformstruct_jax.batching.sequences import TrainingSequence
from deformstruct_jax.batching.shapes import compute_pack_shape
from deformstruct_jax.cli.main import run_command
from deformstruct_jax.config import RECIPES, Config
from deformstruct_jax.core.types import Clock
from deformstruct_jax.data.datasets import load_dataset
from deformstruct_jax.data.generated import write_demo
from deformstruct_jax.evaluation.tables import format_table
from deformstruct_jax.features.arrays import open_video
from deformstruct_jax.inference.model import Model, ModelMetadata
from deformstruct_jax.inference.network import compile_inference
from deformstruct_jax.model.arithmetic import count_multiply_adds
from deformstruct_jax.model.initialisation import initialise_params
from deformstruct_jax.model.layout import Capacity, build_layout
from deformstruct_jax.model.precision import choose_matmul_dtype, multiply_matrices
from deformstruct_jax.pseudo_labels.evidence import Evidence
from deformstruct_jax.runtime import tune_process
from deformstruct_jax.structure.branch import StructureBranch, compute_structure_losses
from deformstruct_jax.structure.intervals import Instances
from deformstruct_jax.training.labelling import generate_spans
from deformstruct_jax.training.run import train
from deformstruct_jax.training.trainer import Trainer

MEDIAN_BATCH_LENGTHS = (201, 845, 206, 124, 478, 98, 176, 212)
"""The video lengths in the THUMOS14 batch of median size."""
VIDEO_LENGTHS = (128, 512, 2048)
FEATURE_WIDTH, CLASS_COUNT, POINTS_PER_VIDEO, VIDEO_COUNT = 2048, 20, 15, 200
CLOCK = Clock(25 / 16)

type Row = tuple[str, float]


def generate_sequences(
    directory: Path, lengths: Sequence[int], copy_count: int = 1
) -> list[TrainingSequence]:
    random, sequences = np.random.default_rng(0), []
    for length in lengths:
        np.save(directory / f"{length}.npy", random.standard_normal((length, FEATURE_WIDTH), "f4"))
    for index, length in enumerate(list(lengths) * copy_count):
        video = open_video(directory / f"{length}.npy", CLOCK, str(index))
        times = np.sort(random.uniform(0, length, POINTS_PER_VIDEO))
        labels = random.integers(CLASS_COUNT, size=POINTS_PER_VIDEO, dtype="i4")
        sequences.append(TrainingSequence(video, 0, length, times, labels, index * POINTS_PER_VIDEO))
    return sequences


def time_calls(function: Callable[[], object], repeat_count: int) -> float:
    """Return the mean seconds of `repeat_count` calls, after two warm-up calls."""
    seconds = []
    for _ in range(repeat_count + 2):
        start_time = time.perf_counter()
        jax.block_until_ready(function())
        seconds.append(time.perf_counter() - start_time)
    return statistics.fmean(seconds[2:])


@cache
def measure_matmul_rate() -> float:
    """Return the peak GFLOP/s of a float32 product of the feed-forward block's size."""
    a, b, multiply = jax.numpy.ones((4096, 256)), jax.numpy.ones((256, 2048)), jax.jit(multiply_matrices)
    seconds = min(time_calls(lambda: multiply(a, b), 5) for _ in range(8))
    return 2 * 4096 * 256 * 2048 / seconds / 1e9


def count_operations(hlo: str) -> tuple[int, int]:
    """Return the number of host callbacks in optimised `hlo`, and of instructions that launch a kernel."""
    unfused = re.sub(r"^%?(?:fused|wrapped|region)[^\n]*\{\n.*?^\}", "", hlo, flags=re.MULTILINE | re.DOTALL)
    callback_count = len(re.findall(r'custom_call_target="[^"]*callback"', unfused))
    return callback_count, len(re.findall(r" (?:fusion|custom-call|dot|copy|sort|scatter)\(", unfused))


def time_steps(lengths: Sequence[int], config: Config, directory: Path, repeat_count: int) -> Iterator[Row]:
    """Time steps on 200 videos of these `lengths`, including batch preparation."""
    sequences = generate_sequences(directory, lengths, VIDEO_COUNT // len(lengths))
    trainer = Trainer(sequences, CLASS_COUNT, config.set({"train.batch": len(lengths)}))
    start_time, run_steps = time.perf_counter(), trainer.compile()
    compile_seconds = time.perf_counter() - start_time
    state, batches = trainer.create_state(), trainer.iterate_batches()

    def run_dispatch() -> object:
        nonlocal state
        state, terms = run_steps(state, next(batches), trainer.table)
        return terms

    step_count = trainer.steps_per_dispatch
    dispatch_seconds = time_calls(run_dispatch, repeat_count)
    peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    batch_seconds = time_calls(partial(trainer.load_batch, 0), repeat_count)
    flop_rate = 2 * count_multiply_adds(trainer.trace_step().jaxpr) / dispatch_seconds / 1e9
    callback_count, operation_count = count_operations(run_steps.as_text() or "")
    name = f"{len(lengths)} videos" if len(lengths) > 1 else f"one video, T = {lengths[0]}"
    yield f"{name}: step, ms", 1000 * dispatch_seconds / step_count
    yield "  compilation, s", compile_seconds
    yield "  batch preparation per step, ms", 1000 * batch_seconds / step_count
    yield "  steps per dispatch", step_count
    yield "  host callbacks per step", callback_count
    yield "  compiled operations", operation_count
    yield "  % of the float32 matmul rate", 100 * flop_rate / measure_matmul_rate()
    yield "  peak host memory so far, GB", peak_bytes / 1e9


def count_compilations(config: Config, directory: Path, repeat_count: int) -> Iterator[Row]:
    """Count the compilations of a whole `default` run on the demo's data. It ignores `config`."""
    durations: list[float] = []

    def record_event(event: str, duration_secs: float, **_: Any) -> None:
        if event == "/jax/core/compile/backend_compile_duration":
            durations.append(duration_secs)

    jax.monitoring.register_event_duration_secs_listener(record_event)
    train(
        load_dataset(write_demo(directory / "demo")),
        directory / "run",
        settings={"train.steps": repeat_count},
    )
    jax.monitoring.unregister_event_duration_listener(record_event)
    yield "a whole default run: compilations", len(durations)
    yield "  their time, s", sum(durations)


def time_single_videos(config: Config, directory: Path, repeat_count: int) -> Iterator[Row]:
    for length in VIDEO_LENGTHS:
        yield from time_steps([length], config, directory, repeat_count)


def time_inference(config: Config, directory: Path, repeat_count: int) -> Iterator[Row]:
    """Time the network alone, and `Model.predict` from a file to ranked segments, with untrained weights."""
    sequences = generate_sequences(directory, VIDEO_LENGTHS)
    trainer = Trainer(sequences, CLASS_COUNT, config)
    weights, classes = trainer.export_weights(trainer.create_state()), tuple(map(str, range(CLASS_COUNT)))
    for dtype in dict.fromkeys(("float32", choose_matmul_dtype())):
        metadata = ModelMetadata(config.set({"inference.dtype": dtype}), classes, CLOCK, 0.0)
        for sequence in sequences:
            sector_count = sequence.length // config.model.sector
            capacity = Capacity(sequence.length, sector_count, sector_count)
            layout = build_layout([sequence.length], capacity, config.model)
            features, layout = inputs = jax.device_put((sequence.read_features(), layout))
            run_pack = compile_inference(weights, features, layout, metadata.config, CLASS_COUNT)
            for name, function in (
                ("network", partial(run_pack, weights, *inputs)),
                ("predict", partial(Model(metadata, weights).predict, sequence.video)),
            ):
                yield (
                    f"{name}, T = {sequence.length}, {dtype}, ms",
                    1000 * time_calls(function, repeat_count),
                )


def time_additions(config: Config, directory: Path, repeat_count: int) -> Iterator[Row]:
    """Time what the step computes beyond TE-TAD's, in isolation, since it is below the step's variance."""
    sequences = generate_sequences(directory, MEDIAN_BATCH_LENGTHS, VIDEO_COUNT // len(MEDIAN_BATCH_LENGTHS))
    shape, random = compute_pack_shape(sequences, config), np.random.default_rng(0)
    _, layout, points, _ = Sampler(sequences, shape, config).sample_pack(0, 0)
    first, length = layout.first[: layout.rows], layout.length[: layout.rows]
    encoded = random.standard_normal((layout.rows, config.model.width), "f4")
    probabilities = random.dirichlet([0.3] * (CLASS_COUNT + 1), layout.rows).astype("f4")
    instances = Instances(
        points.row, (points.row - first[points.row])[:, None] + np.array([-4.0, 4.0]), first, length
    )
    branch = StructureBranch(config, shape.max_interval_length)
    params = initialise_params(branch, 0, encoded, instances)

    def compute_loss(params: Any, *inputs: Any) -> Any:
        structure: Any = branch.apply({"params": params}, *inputs)
        return sum(compute_structure_losses(structure, config).values())

    gradient = partial(jax.jit(jax.grad(compute_loss, (0, 1))), params, encoded, instances)
    yield "structure branch with its gradient, ms", 1000 * time_calls(gradient, repeat_count)
    evidence = Evidence(probabilities, first, length, points.row, points.label)
    yield (
        "pseudo-labels, ms",
        1000 * time_calls(partial(generate_spans, evidence, config.labels), repeat_count),
    )


BENCHMARKS: dict[str, Callable[[Config, Path, int], Iterator[Row]]] = {
    "batch": partial(time_steps, MEDIAN_BATCH_LENGTHS),
    "run": count_compilations,
    "extras": time_additions,
    "single": time_single_videos,
    "inference": time_inference,
}


def run_benchmarks(arguments: argparse.Namespace) -> None:
    tune_process()
    jax.config.update("jax_enable_compilation_cache", False)
    config = RECIPES["paper"].set({"train.steps": 5000}).set(arguments.set)
    with tempfile.TemporaryDirectory() as directory:
        rows = [
            row
            for name in arguments.parts
            for row in BENCHMARKS[name](config, Path(directory), arguments.repeats)
        ]
    print(f"jax {jax.__version__} on {jax.devices()[0].device_kind}: {measure_matmul_rate():.0f} GFLOP/s")
    print(format_table(["measurement", "value"], rows))


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.benchmark", description=__doc__)
    add = parser.add_argument
    add(
        "--parts",
        nargs="+",
        choices=BENCHMARKS,
        default=["run", "batch", "inference"],
        help="default: %(default)s",
    )
    add("--repeats", type=int, default=25, help="default: %(default)s, an epoch of 200 videos")
    add("--set", nargs="+", default=[], metavar="KEY=VALUE", help="changes to the paper recipe")
    return run_command(run_benchmarks, parser.parse_args(argv))


if __name__ == "__main__":
    raise SystemExit(main())
