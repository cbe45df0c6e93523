"""Class names of recordings with several subjects. The model has one class for each subject and label."""

SUBJECT_SEPARATOR = " › "


def join_class_name(subject: str, label: str) -> str:
    """Return a name such as `mouse1 › groom`, or `label` if either part is empty."""
    return f"{subject}{SUBJECT_SEPARATOR}{label}" if subject and label else label


def split_class_name(class_name: str) -> tuple[str, str]:
    """Return the subject, which is empty if `class_name` has none, and the label."""
    subject, _, label = class_name.rpartition(SUBJECT_SEPARATOR)
    return subject, label
