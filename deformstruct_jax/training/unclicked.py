"""The results of the search for actions without a click, as a run reports them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from deformstruct_jax.batching.sequences import TrainingSequence
from deformstruct_jax.core.diagnostics import format_count, format_names
from deformstruct_jax.core.types import Timelines
from deformstruct_jax.pseudo_labels.unclicked.shares import count_unclicked_actions

_LISTED_SHARE = 0.5


@dataclass(frozen=True)
class ClickShares:
    """The estimated fraction of the actions that have a click. Serialized as `click_shares.json`."""

    share: float
    by_class: dict[str, float]
    by_video: dict[str, float]
    unclicked_counts: dict[str, dict[str, float]]
    """The expected number of actions without a click, by video and class. Zeros are omitted."""

    def format_summary(self) -> str:
        if not self.unclicked_counts:
            return "Every action seems to have a click."
        unclicked_count = round(sum(sum(counts.values()) for counts in self.unclicked_counts.values()))
        text = (
            f"About {100 * self.share:.0f} % of the actions have a click, and training allows for "
            f"{format_count(unclicked_count, 'other')}; if there are none, pass --exhaustive and a "
            "new --workdir."
        )
        for kind, shares in ("classes", self.by_class), ("videos", self.by_video):
            if names := [name for name, share in shares.items() if share < _LISTED_SHARE * self.share]:
                text += f" Least clicked {kind}: {format_names(sorted(names, key=shares.__getitem__))}."
        return text


def estimate_click_shares(sequences: Sequence[TrainingSequence], classes: Sequence[str]) -> ClickShares:
    names = list(dict.fromkeys(sequence.video.name for sequence in sequences))
    video_indices = {name: index for index, name in enumerate(names)}
    clicked, unclicked = np.zeros((2, len(names), len(classes)))
    for sequence, counts in zip(sequences, count_unclicked_actions(sequences, len(classes)), strict=True):
        np.add.at(clicked[video_indices[sequence.video.name]], sequence.labels, 1)
        unclicked[video_indices[sequence.video.name]] += counts

    def compute_shares(keys: Sequence[str], axis: int) -> dict[str, float]:
        shares = 1 - unclicked.sum(axis) / (clicked + unclicked).sum(axis).clip(1e-9)
        return dict(zip(keys, shares.round(3).tolist(), strict=True))

    unclicked_counts = {
        name: {classes[label]: round(float(counts[label]), 2) for label in np.flatnonzero(counts)}
        for name, counts in zip(names, unclicked, strict=True)
        if counts.any()
    }
    share = round(float(clicked.sum() / (clicked + unclicked).sum()), 3)
    return ClickShares(share, compute_shares(classes, 0), compute_shares(names, 1), unclicked_counts)


def list_candidates(
    sequences: Sequence[TrainingSequence], classes: Sequence[str]
) -> tuple[Timelines, Timelines]:
    """Return the possible actions without a click, and the disputed clicks with the preferred class."""
    unclicked: Timelines = {}
    disputed: Timelines = {}
    for sequence in sequences:
        for timelines, candidates in (unclicked, sequence.candidates), (disputed, sequence.disputes):
            timelines.setdefault(sequence.video.name, []).extend(
                sorted(sequence.convert_to_segments(candidates, classes))
            )
    return unclicked, disputed
