"""Assigns recordings to the training and test splits. A recording that is marked as test never trains."""

import filecmp
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from deformstruct_jax.core.annotations import AnnotationRow
from deformstruct_jax.core.diagnostics import Diagnostics, format_names, quote_text
from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.names import get_stem
from deformstruct_jax.data.directories import DatasetDirectory, find_split_file, is_json, read_split
from deformstruct_jax.formats import activitynet

_NOUN = r"(?:set|data|dataset|split|videos?|clips?|recordings?|features?|files?)"
_ROLE_PATTERN = re.compile(
    rf"(?:{_NOUN}[ _-]?)?(?:(?P<train>train(?:ing|val)?)|(?P<validation>val(?:id(?:ation)?)?)"
    rf"|(?P<test>test(?:ing)?|eval(?:uation)?|h[eo]ld[ _-]?out))(?:[ _-]?{_NOUN})?",
    re.IGNORECASE,
)
_SUBSET_PREFIXES = {"train": "train", "val": "validation", "test": "test"}
_ROLE_PAIRS = (("train", "validation"), ("validation", "test"), ("train", "test"))


class Split(NamedTuple):
    train: list[str]
    test: list[str]
    is_listed: bool = False
    """Whether split files or subsets chose the recordings, so that points of other videos are expected."""


def get_subset_role(subset: str | None) -> str | None:
    """Return "train", "validation" or "test" for the name of a subset, or None if it is none of these."""
    name = (subset or "").strip().lower()
    prefixed = (role for prefix, role in _SUBSET_PREFIXES.items() if name.startswith(prefix))
    return _get_directory_role(name) or next(prefixed, None)


def split_recordings(
    directory: DatasetDirectory, subsets: Sequence[str] | None, diagnostics: Diagnostics
) -> Split:
    """Split by `subsets`, by split files, by subdirectories or by the truth file, in that order.

    Unless `subsets` is given, a recording that any of the others marks as test is removed from training.
    """
    if subsets:
        train, test = (_get_subset_members(directory, subset, diagnostics) for subset in subsets)
        return hold_out_recordings(Split(train, test, True), test, directory, diagnostics)
    by_role = group_by_subdirectory(directory)
    listed_test = _read_split_file(directory, "test", by_role["test"], diagnostics)
    declared_test = {
        *listed_test,
        *by_role["test"],
        *_find_test_entries(directory, by_role["test"], diagnostics),
    }
    if find_split_file(directory.path, "train"):
        train = _read_split_file(directory, "train", by_role["train"], diagnostics)
        split = Split(train, listed_test or sorted(declared_test), True)
        return hold_out_recordings(split, declared_test, directory, diagnostics)
    if by_role["train"]:
        split = Split(by_role["train"], listed_test or sorted(declared_test) or by_role["validation"])
    elif subsets := _infer_subsets(directory):
        train, test = (_get_subset_members(directory, subset, diagnostics) for subset in subsets)
        split = Split(train, [*test, *declared_test], True)
    else:
        split = Split(
            [name for name in directory.sources if name not in declared_test], sorted(declared_test)
        )
    if skipped := sorted(directory.sources.keys() - {*split.train, *split.test}):
        message = f"skipped videos in neither the training nor the test split: {format_names(skipped, 5)}"
        diagnostics.add_warning("skipped videos", message)
    return hold_out_recordings(split, declared_test, directory, diagnostics)


def apply_subset_columns(
    split: Split, rows: Sequence[AnnotationRow], directory: DatasetDirectory, diagnostics: Diagnostics
) -> Split:
    """Move the recordings that the subset column of a table marks as test to the test split."""
    names = {directory.resolve_name(row.video) for row in find_test_rows(rows)}
    return hold_out_recordings(split, names, directory, diagnostics) if names else split


def find_test_rows(rows: Sequence[AnnotationRow]) -> list[AnnotationRow]:
    """Return the rows whose `subset` is test, or else validation if another row's is training."""
    roles = {subset: get_subset_role(subset) for subset in {row.subset for row in rows}}
    has_training_and_no_test = "train" in roles.values() and "test" not in roles.values()
    test_role = "validation" if has_training_and_no_test else "test"
    return [row for row in rows if roles[row.subset] == test_role]


def hold_out_recordings(
    split: Split, names: Collection[str], directory: DatasetDirectory, diagnostics: Diagnostics
) -> Split:
    """Move `names` to the test split, and remove duplicates of test recordings from the training split."""
    moved_names = set(split.train).intersection(names)
    test = {*split.test, *moved_names}
    duplicates = _find_duplicates(set(split.train) - test, test, directory)
    if removed := sorted(moved_names | duplicates):
        message = f"test videos never train, so training excludes {format_names(removed, 5)}"
        diagnostics.add_warning("test videos in the training split", message)
    return Split(sorted(set(split.train) - test - duplicates), sorted(test), split.is_listed)


def group_by_subdirectory(directory: DatasetDirectory) -> Mapping[str | None, list[str]]:
    """Group the recordings by the role of their innermost directory that has one, such as `testing`."""

    def group_recordings(ignored_characters: str) -> Mapping[str | None, list[str]]:
        groups: dict[str | None, list[str]] = defaultdict(list)
        for name, source in directory.sources.items():
            parents = (path.parts[len(directory.path.parts) : -1] for path in source.paths)
            roles = [_get_path_role([part.strip(ignored_characters) for part in parts]) for parts in parents]
            groups["test" if "test" in roles else next(filter(None, roles), None)].append(name)
        return groups

    # `test1` and `test2` can be experiments, so a numbered directory is a split only beside a training one.
    numbered = group_recordings("0123456789 ._-")
    return numbered if numbered["train"] and numbered["test"] else group_recordings("")


def _get_directory_role(name: str) -> str | None:
    return match.lastgroup if (match := _ROLE_PATTERN.fullmatch(name)) else None


def _get_path_role(directory_names: Sequence[str]) -> str | None:
    return next(filter(None, map(_get_directory_role, reversed(directory_names))), None)


def _find_duplicates(train: Iterable[str], test: Iterable[str], directory: DatasetDirectory) -> set[str]:
    """Return those of `train` that are links to a test recording, or copies of one with the same stem."""
    test_paths = [directory.sources[name].path for name in test]
    targets = {path.resolve() for path in test_paths}
    paths_by_stem = defaultdict(list)
    for path in test_paths:
        paths_by_stem[get_stem(path.name)].append(path)

    def is_duplicate(path: Path) -> bool:
        same_stem = paths_by_stem.get(get_stem(path.name), ())
        return path.resolve() in targets or any(
            filecmp.cmp(path, other, shallow=False) for other in same_stem
        )

    return {name for name in train if is_duplicate(directory.sources[name].path)}


def _read_split_file(
    directory: DatasetDirectory, split: str, preferred: Collection[str], diagnostics: Diagnostics
) -> list[str]:
    """Return the recordings in a split file, if there is one. `preferred` resolves ambiguous names."""
    path = find_split_file(directory.path, split)
    names = []
    for query in read_split(directory.path, split) if path else ():
        candidates = _find_candidates(directory, query, preferred)
        if len(candidates) == 1:
            names += candidates
        else:
            cause = (
                f"could be {format_names(candidates)}" if candidates else f"has no file in {directory.path}"
            )
            diagnostics.add_error("unmatched names in split files", f"{path}: {quote_text(query)} {cause}")
    return names


def _find_candidates(directory: DatasetDirectory, query: str, preferred: Collection[str]) -> list[str]:
    candidates = directory.index.find_candidates(query)
    return (len(candidates) > 1 and [name for name in candidates if name in preferred]) or candidates


def _find_test_entries(
    directory: DatasetDirectory, preferred: Collection[str], diagnostics: Diagnostics
) -> list[str]:
    """Return the recordings in a test subset. The directory's own truth file counts beside `--truth`."""
    is_overridden = directory.default_truth_file not in (None, directory.truth_file)
    if is_overridden and not activitynet.list_subsets(directory.entries.values()):
        directory = DatasetDirectory(directory.path, list(directory.sources.values()))
    names = []
    for key, entry in directory.entries.items():
        if get_subset_role(entry.subset) != "test":
            continue
        if directory.names[key] in directory.sources:
            names.append(directory.names[key])
        elif len(candidates := _find_candidates(directory, key, preferred)) > 1:
            message = f"the test video {quote_text(key)} could be {format_names(candidates)}"
            diagnostics.add_error("ambiguous names", f"{directory.truth_file}: {message}; add its directory")
    return names


def _infer_subsets(directory: DatasetDirectory) -> tuple[str, ...] | None:
    """Return the training and test subsets of the truth file, or None if it has fewer than two."""
    subsets = activitynet.list_subsets(
        entry for key, entry in directory.entries.items() if directory.names[key] in directory.sources
    )
    if len(subsets) < 2:
        return None
    by_role = {get_subset_role(subset): subset for subset in subsets}
    for roles in _ROLE_PAIRS:
        if len(subsets) == 2 and by_role.keys() == set(roles):
            return tuple(by_role[role] for role in roles)
    raise InputError(
        f"{directory.truth_file} has the subsets {format_names(subsets)}; choose with --subsets TRAIN TEST"
    )


def _get_subset_members(directory: DatasetDirectory, subset: str, diagnostics: Diagnostics) -> list[str]:
    if not is_json(directory.truth_file):
        raise InputError("--subsets requires --truth, a JSON file that gives each video's subset")
    keys = activitynet.get_subset_members(directory.truth_file, directory.entries, subset)
    members = [directory.names[key] for key in keys]
    if missing := [name for name in members if name not in directory.sources]:
        add_message = diagnostics.add_error if len(missing) == len(members) else diagnostics.add_warning
        add_message(
            "skipped videos",
            f"{directory.path} has no file for {format_names(missing, 5)} of the subset {quote_text(subset)}",
        )
    return [name for name in members if name in directory.sources]
