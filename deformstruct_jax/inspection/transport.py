"""The transport plan of a whole video."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial, reduce
from pathlib import Path

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from deformstruct_jax.batching.groups import weight_groups
from deformstruct_jax.config import LabelConfig
from deformstruct_jax.evaluation.structure_records import TransportPlan
from deformstruct_jax.inspection.runs import FinishedRun, open_run
from deformstruct_jax.pseudo_labels.evidence import Evidence
from deformstruct_jax.pseudo_labels.generators import is_offline
from deformstruct_jax.pseudo_labels.offline.rounds import embed_and_estimate_lengths, fit_labeller
from deformstruct_jax.pseudo_labels.offline.transport import TransportLabeller
from deformstruct_jax.pseudo_labels.seeds import find_background_seeds
from deformstruct_jax.pseudo_labels.transport import (
    Plan,
    build_transport_problem,
    generate_by_transport,
    solve_transport,
)
from deformstruct_jax.training.labelling import build_evidence


def transport_plan(workdir: str | Path, video: str, *, data: str | Path | None = None) -> TransportPlan:
    """Return the plan and pseudo-segments of `video`.

    The plan is that of `offline_transport` if the run's `labels.generator` is offline, and otherwise that of
    `transport` under the trained snippet classifier.
    """
    run = open_run(workdir, data)
    solve_plans = _solve_offline_plans if is_offline(run.model.metadata.config.labels) else _solve_step_plans
    return reduce(_join_plans, solve_plans(run, video))


def _join_plans(first: TransportPlan, second: TransportPlan) -> TransportPlan:
    """Join the plans of two coded stretches. The gap is one row of background, with probability NaN."""
    gap_shares = np.eye(1, first.shares.shape[1])
    suppliers = np.where(second.suppliers < 0, -1, second.suppliers + len(first.segments))
    return replace(
        first,
        edges=np.maximum.accumulate(np.concatenate([first.edges, second.edges])),
        background=np.concatenate([first.background, [np.nan], second.background]),
        seeds=np.concatenate([first.seeds, [False], second.seeds]),
        suppliers=np.concatenate([first.suppliers, np.full(gap_shares.shape, -1), suppliers]),
        shares=np.concatenate([first.shares, gap_shares, second.shares]),
        converged=first.converged and second.converged,
        segments=first.segments + second.segments,
    )


def _solve_offline_plans(run: FinishedRun, video: str) -> Iterator[TransportPlan]:
    config, classes = run.model.metadata.config, run.model.metadata.classes
    names = [name for name, entry in run.entries.items() if entry.split == "train" or name == video]
    run.check_annotated(video)
    sequences = run.open_sequences(names, config.model.centring)
    if config.model.group_weighting:
        sequences = weight_groups(sequences)
    embeddings, class_lengths = embed_and_estimate_lengths(sequences, len(classes))
    labeller, rounds = fit_labeller(
        TransportLabeller, sequences, embeddings, class_lengths, config.labels, config.train.seed
    )
    for index, sequence in enumerate(sequences):
        if sequence.video.name == video:
            plan = labeller.get_sequence_plan(index)
            background_shares = (plan.shares * (plan.suppliers < 0)).sum(axis=1)
            yield TransportPlan(
                points=run.entries[video].clicks,
                edges=sequence.convert_to_seconds(np.arange(sequence.length + 1)),
                seeds=background_shares >= config.labels.seed_threshold,
                segments=sequence.convert_to_segments(rounds[-1][index], classes),
                truth=run.truth.get(video, []),
                **plan._asdict(),
            )


def _solve_step_plans(run: FinishedRun, video: str) -> Iterator[TransportPlan]:
    (_, output), metadata = next(run.run_network([video])), run.model.metadata
    for sequence in run.open_sequences([video]):
        evidence, point_count = build_evidence(sequence, output.probabilities), len(sequence.times)
        seeds, suppliers, plan, spans = jax.device_get(_compute_plan(evidence, metadata.config.labels))
        point_index_by_row, rows = np.full(sequence.length, -1), slice(sequence.length)
        point_index_by_row[evidence.point_rows[:point_count]] = np.arange(point_count)
        yield TransportPlan(
            points=run.entries[video].clicks,
            edges=sequence.convert_to_seconds(np.arange(sequence.length + 1)),
            background=evidence.probabilities[rows, -1],
            seeds=seeds[rows],
            suppliers=point_index_by_row[suppliers[rows]],
            shares=plan.shares[rows],
            converged=bool(plan.converged),
            segments=sequence.convert_to_segments(spans[:point_count], metadata.classes),
            truth=run.truth.get(video, []),
        )


@partial(jax.jit, static_argnames="config")
def _compute_plan(
    evidence: Evidence, config: LabelConfig
) -> tuple[Bool[Array, " row"], Int[Array, "row choice"], Plan, Float[Array, "point 2"]]:
    seeds = find_background_seeds(evidence, config.seed_threshold)
    problem, _ = build_transport_problem(evidence, seeds, config.distance_weight)
    plan = solve_transport(problem, config.epsilon, config.iterations)
    return seeds, problem.suppliers, plan, generate_by_transport(evidence, seeds, config).spans
