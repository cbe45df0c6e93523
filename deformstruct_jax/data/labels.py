"""Class labels: one spelling per class, and the selection by `--classes` and `--ignore`."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from deformstruct_jax.core.annotations import AnnotationRow
from deformstruct_jax.core.diagnostics import Diagnostics, format_names, quote_text
from deformstruct_jax.core.names import choose_label_spellings, get_label_key
from deformstruct_jax.core.options import DataOptions
from deformstruct_jax.core.subjects import split_class_name


def merge_label_spellings(rows: Sequence[AnnotationRow], diagnostics: Diagnostics) -> list[AnnotationRow]:
    """Give labels that differ only in case their most frequent spelling."""
    class_names = choose_label_spellings(row.label for row in rows)
    spellings = defaultdict(list)
    for label, class_name in sorted(class_names.items()):
        spellings[class_name].append(label)
    for class_name, labels in spellings.items():
        if len(labels) > 1:
            message = (
                f"{format_names(labels)} differ only in case, and are one class: {quote_text(class_name)}"
            )
            diagnostics.add_warning("merged labels", message)
    return [row._replace(label=class_names[row.label]) for row in rows]


def select_labels(labels: Iterable[str], options: DataOptions) -> set[str]:
    """Return those of `labels` that `options` keeps. The markers of the coded span are not classes."""
    keys = {label: _get_action_key(label) for label in set(labels)}
    present_keys = set(keys.values())
    markers = filter(None, (options.coded_from, options.coded_until))
    selected = set(map(get_label_key, _split_names(options.classes or (), present_keys))) or present_keys
    selected = selected - set(map(get_label_key, _split_names([*options.ignore, *markers], present_keys)))
    return {label for label, key in keys.items() if key in selected}


def find_unknown_labels(labels: Collection[str], options: DataOptions) -> list[str]:
    """Return a message for each label in `options` that is not among `labels`, unless `labels` is empty."""
    present_keys = set(map(_get_action_key, labels))
    requested = {
        "--classes": options.classes or (),
        "--ignore": options.ignore,
        "--overlap": options.overlap,
        "--coded-from": filter(None, [options.coded_from]),
        "--coded-until": filter(None, [options.coded_until]),
    }
    return [
        f"{option}: nothing is labelled {quote_text(name)}; the labels are {format_names(sorted(labels), 30)}"
        for option, names in requested.items()
        for name in _split_names(names, present_keys)
        if present_keys and get_label_key(name) not in present_keys
    ]


def select_point_labels(
    rows: Iterable[AnnotationRow], options: DataOptions, diagnostics: Diagnostics
) -> set[str]:
    """Return the labels of `rows` that `options` keeps, and add an error for each unknown label in it.

    The empty label of coded stretches and of negatives for all classes is always kept.
    """
    labels = {row.label for row in rows if row.label}
    for message in find_unknown_labels(labels, options):
        diagnostics.add_error("unknown labels", message)
    return select_labels(labels, options) | {""}


def select_overlap_labels(labels: Collection[str], options: DataOptions) -> list[set[str]]:
    """Return the `labels` of each entry of `options.overlap`. A repeated label belongs to its last entry."""
    keys = {label: get_label_key(label) for label in labels}
    entry_indices = {
        get_label_key(name): index
        for index, entry in enumerate(options.overlap)
        for name in _split_names([entry], set(keys.values()))
    }
    return [
        {label for label, key in keys.items() if entry_indices.get(key) == index}
        for index in range(len(options.overlap))
    ]


def _get_action_key(class_name: str) -> str:
    return get_label_key(split_class_name(class_name)[1])


def _split_names(names: Iterable[str], label_keys: Collection[str]) -> list[str]:
    """Split `names` at commas, except those that are labels as a whole."""
    return [
        part.strip()
        for name in names
        for part in ([name] if get_label_key(name) in label_keys else name.split(","))
    ]
