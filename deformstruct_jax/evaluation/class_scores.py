"""The cross-validated estimate of how well each class is recognised, from clicks alone."""

from dataclasses import dataclass
from typing import Literal

from deformstruct_jax.evaluation.tables import format_table


@dataclass(frozen=True)
class ClassScore:
    """The percentages are None if no two folds contain the class."""

    clicks: int
    recall: float | None
    """The percentage of the class's clicked actions that are classified as it."""
    precision: float | None
    """The percentage of the spans classified as it, clicked or background, that have its click."""
    confused_with: str | None
    """The most frequent wrong class: empty for background, and None if there is no error."""


@dataclass(frozen=True)
class ClassScores:
    """Serialized as `class_scores.json`."""

    folds: Literal["recordings", "time blocks"]
    """What the classifier was not fitted on. Blocks share a recording, so their scores are optimistic."""
    classes: dict[str, ClassScore]

    @property
    def recall(self) -> float | None:
        """The mean recall over the clicks of the scored classes, in percent."""
        pairs = [(item.recall, item.clicks) for item in self.classes.values() if item.recall is not None]
        click_count = sum(clicks for _, clicks in pairs)
        return sum(recall * clicks for recall, clicks in pairs) / click_count if pairs else None

    def format_table(self, max_row_count: int = 20) -> str:
        """Format the `max_row_count` classes of lowest recall, with a description of the method."""
        ranked = sorted(self.classes.items(), key=lambda pair: pair[1].recall or 0)
        rows: list[list[str | float | None]] = [
            [name, item.clicks, item.recall, item.precision, _name_confusion(item)]
            for name, item in ranked[:max_row_count]
        ]
        header = ["class", "clicks", "recall %", "precision %", "confused with"]
        lines = [
            f"Estimate from the clicks, by a simpler classifier on {self.folds} that it was not fitted on:",
            format_table(header, rows, ".0f", text_columns=(0, 4)),
        ]
        if len(ranked) > max_row_count:
            lines.append(f"The other {len(ranked) - max_row_count} classes are in class_scores.json.")
        if any(item.recall is None for item in self.classes.values()):
            lines.append(f"A class without scores has all its clicks in one of the {self.folds}.")
        if self.folds == "time blocks":
            lines.append("Too few recordings have clicks to hold any out, so expect less on new recordings.")
        lines.append("It does not check boundaries. --holdout 0.2 scores the model itself.")
        return "\n".join(lines)


def _name_confusion(score: ClassScore) -> str | None:
    return "(background)" if score.confused_with == "" else score.confused_with
