"""Matching video names and labels between truth and predictions, by the rules that training uses."""

import logging
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING

from deformstruct_jax.core.diagnostics import format_names
from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.names import NameIndex, choose_label_spellings, have_conflicting_directories
from deformstruct_jax.core.types import Point, Timelines
from deformstruct_jax.evaluation.ranking import collect_labels, convert_points_to_timelines
from deformstruct_jax.formats.data_frames import is_data_frame
from deformstruct_jax.formats.reading import convert_to_timelines
from deformstruct_jax.formats.subjects import has_several_subjects, has_subjects, remove_subjects

if TYPE_CHECKING:
    from pandas import DataFrame

logger = logging.getLogger(__name__)


def align_video_names(timelines: Timelines, true_names: Collection[str]) -> Timelines:
    """Rename each video of `timelines` to its equivalent in `true_names`, if it has one.

    Equivalent names differ only in case, suffix and omitted directories, so `day1/a` is not `day2/a`.
    Raises `InputError` unless the correspondence is one-to-one.
    """
    unmatched_names = {name: name for name in timelines if name not in true_names}
    true_index = NameIndex({name: name for name in true_names if name not in timelines})
    index = NameIndex(unmatched_names)
    renames = {}
    for name in unmatched_names:
        matches = [
            match
            for match in true_index.find_candidates(name)
            if name in index.find_candidates(match) and not have_conflicting_directories(name, match)
        ]
        if not matches:
            continue
        if len(matches) > 1 or len(index.find_candidates(matches[0])) > 1:
            raise InputError(
                f"cannot match the videos {format_names(index.find_candidates(matches[0]))} one-to-one to "
                f"{format_names(matches)} in the truth; use the same names on both sides"
            )
        renames[name] = matches[0]
    return {renames.get(name, name): timeline for name, timeline in timelines.items()}


def align_names(truth: Timelines, predictions: Timelines) -> tuple[Timelines, Timelines]:
    """Return `truth` and `predictions` with one spelling of each video and label, preferring `truth`'s.

    Subjects are removed unless both have them, and some video has several.
    """
    predictions = align_video_names(predictions, truth)
    truth, predictions = _align_subjects(truth, predictions)
    spellings = choose_label_spellings(collect_labels(truth, predictions), preferred=collect_labels(truth))
    renames = {label: spelling for label, spelling in spellings.items() if spelling != label}
    return _rename_labels(truth, renames), _rename_labels(predictions, renames)


def align_points(
    points: "Sequence[Point] | DataFrame", detections: "Timelines | DataFrame"
) -> tuple[Sequence[Point], Timelines]:
    """Convert any DataFrames, and then match their names as `align_names` does."""
    if isinstance(points, Sequence) and not is_data_frame(detections):
        return points, detections
    timelines, detections = align_names(
        convert_points_to_timelines(points)
        if isinstance(points, Sequence)
        else convert_to_timelines(points, "points"),
        convert_to_timelines(detections, "results"),
    )
    return [
        Point(video, (start + end) / 2, label)
        for video, items in timelines.items()
        for start, end, label, _ in items
    ], detections


def _align_subjects(truth: Timelines, predictions: Timelines) -> tuple[Timelines, Timelines]:
    has_subjects_by_side = [has_subjects(side) for side in (truth, predictions) if any(side.values())]
    if not any(has_subjects_by_side):
        return truth, predictions
    if has_several_subjects(truth, predictions):
        if all(has_subjects_by_side):
            return truth, predictions
        side = "truth" if has_subjects(truth) else "predictions"
        logger.warning("warning: subjects are merged, because they appear only in the %s", side)
    return remove_subjects(truth), remove_subjects(predictions)


def _rename_labels(timelines: Timelines, renames: Mapping[str, str]) -> Timelines:
    if not renames:
        return timelines
    return {
        video: [segment._replace(label=renames.get(segment.label, segment.label)) for segment in timeline]
        for video, timeline in timelines.items()
    }
