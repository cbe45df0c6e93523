"""Runs the trained structure branch on whole videos, and aggregates its statistics."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from operator import itemgetter
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from deformstruct_jax.batching.sequences import TrainingSequence
from deformstruct_jax.core.errors import InputError
from deformstruct_jax.data.truth import read_results
from deformstruct_jax.evaluation.breakdown import pseudo_label_tiou
from deformstruct_jax.evaluation.structure_records import PointStructure, VideoStructure
from deformstruct_jax.evaluation.structure_statistics import Analysis, compute_progress_correlation, summarise
from deformstruct_jax.inference.parts import compute_structure, find_spans_at_points
from deformstruct_jax.inspection.runs import FinishedRun, open_run
from deformstruct_jax.workdir.paths import PSEUDO_LABELS_FILE


def inspect(workdir: str | Path, video: str, *, data: str | Path | None = None) -> VideoStructure:
    """Return anchors, parts and coordinates at each point of a training or held-out video.

    `data` is the dataset directory, if it was moved after training.
    """
    return next(_compute_video_structures(open_run(workdir, data), [video]))


def inspect_all(
    workdir: str | Path, split: str = "train", *, data: str | Path | None = None
) -> list[PointStructure]:
    """Return the structure at every point of `split` ("train" or "validation"), by video name and time."""
    return [
        point for video in _compute_split_structures(open_run(workdir, data), split) for point in video.points
    ]


def analyse(workdir: str | Path, split: str = "train", *, data: str | Path | None = None) -> Analysis:
    """Return the paper's statistics over every point of `split` ("train" or "validation")."""
    run = open_run(workdir, data)
    videos = _compute_split_structures(run, split)
    points = [point for video in videos for point in video.points]
    analysis = replace(summarise(points), progress_correlation=compute_progress_correlation(videos))
    pseudo_labels_path = run.directory / PSEUDO_LABELS_FILE
    if split != "train" or not pseudo_labels_path.is_file():
        return analysis
    truth = {name: run.truth[name] for name in run.list_annotated_videos(split) if name in run.truth}
    mean_tiou = pseudo_label_tiou(
        [structure.point for structure in points], read_results(pseudo_labels_path), truth
    )
    return replace(analysis, pseudo_label_tiou=mean_tiou)


def _compute_split_structures(run: FinishedRun, split: str) -> list[VideoStructure]:
    if not (names := run.list_annotated_videos(split)):
        raise InputError(
            f"{run.directory}: has no {split} videos with points; "
            "the splits are train and, if train.holdout was set, validation"
        )
    return sorted(_compute_video_structures(run, names), key=lambda structure: structure.video)


def _compute_video_structures(run: FinishedRun, names: Sequence[str]) -> Iterator[VideoStructure]:
    config = run.model.metadata.config
    if not config.structure.enabled:
        raise InputError(
            f"{run.directory}: was trained with structure.enabled=false, so it has no structure branch"
        )
    params = run.model.weights.params["structure"]
    stiffness = np.logaddexp(0, params["stiffness"])
    for sequence, output in run.run_network(names):
        name, origin = sequence.video.name, sequence.origin
        spans = find_spans_at_points(output, sequence.times + origin, sequence.labels) - origin
        encoded, spans = output.encoded[origin : origin + sequence.length], spans.clip(0, sequence.length)
        structure, coordinates = compute_structure(params, encoded, sequence.times.astype(int), spans, config)
        points = tuple(
            _extract_point_structure(
                jax.tree.map(itemgetter(index), structure),
                sequence,
                encoded,
                point=point,
                segment=tuple(sequence.convert_to_seconds(spans[index]).tolist()),
                stiffness=stiffness,
                truth=run.truth.get(name, []),
            )
            for index, point in enumerate(run.entries[name].clicks)
        )
        yield VideoStructure(
            name, points, sequence.convert_to_seconds(np.arange(sequence.length) + 0.5), coordinates
        )


def _extract_point_structure(
    structure: Any, sequence: TrainingSequence, encoded: Float[np.ndarray, "time width"], **fields: Any
) -> PointStructure:
    """Return one point's `structure` in seconds and without padding, with the other `fields`."""
    rows, is_mined = structure.intervals.rows[: structure.intervals.size], structure.anchors >= 0
    is_assigned = structure.alignment.assignment >= 0
    aligned_rows = rows[np.where(is_assigned, structure.alignment.indices, 0)]
    times = sequence.convert_to_seconds(rows + 0.5)
    start, end = sequence.convert_to_seconds(np.array([rows[0], rows[-1] + 1])).tolist()
    return PointStructure(
        interval=(start, end),
        times=times,
        resonance=structure.resonance[: len(rows)].astype("f4"),
        anchors=times[structure.anchors[is_mined]],
        responses=structure.responses[:, : len(rows)].astype("f4"),
        scores=structure.alignment.scores[:, is_mined].astype("f4"),
        assignment=structure.alignment.assignment.copy(),
        positions=np.where(is_assigned, sequence.convert_to_seconds(aligned_rows + 0.5), np.nan),
        p=np.where(is_assigned, structure.observed.astype(float), np.nan),
        q=np.where(is_assigned, structure.predicted.coordinates.astype(float), np.nan),
        offsets=np.where(
            is_assigned & is_assigned[:, None], structure.predicted.offsets.astype(float), np.nan
        ),
        features=np.where(is_assigned[:, None], encoded[aligned_rows].astype("f4"), np.nan),
        **fields,
    )
