"""Normalization of video names and class labels, shared by training and evaluation."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping

from deformstruct_jax.core.text import normalize_label, normalize_text

VIDEO_SUFFIXES = frozenset(
    ".264 .265 .3gp .asf .avi .dv .flv .h264 .h265 .hevc .m2ts .m2v .m4v .mjpeg .mjpg .mkv .mov .mp4 .mpeg"  # noqa: SIM905
    " .mpg .mts .mxf .ogv .qt .ts .vob .webm .wmv .y4m".split()
)
RECORDING_SUFFIXES = {*VIDEO_SUFFIXES, ".npy", ".npz", ".wav", ".mp3", ".flac", ".ogg", ".m4a"}
"""Suffixes that are not part of a name. `register_extractor` adds those of each extractor."""
STEM_SUFFIX_PATTERNS: list[re.Pattern[str]] = []
"""What tools append to a recording's name, which lookups ignore. `register_extractor` adds these."""
_YOUTUBE_PREFIX = re.compile(r"^v_(?=[\w-]{11}$)")
"""Downloads of YouTube videos are named `v_ID`, and annotation files refer to them as `ID` or `v_ID`."""

type _Parts = tuple[str, ...]


def _split_path(path: str) -> _Parts:
    """Split a Windows or POSIX path into its stem, followed by its directories from the innermost on."""
    *directories, name = [
        part for part in normalize_text(path).replace("\\", "/").split("/") if part not in ("", ".")
    ] or [""]
    stem, _, suffix = name.rpartition(".")
    while stem and f".{suffix.lower()}" in RECORDING_SUFFIXES:
        name = stem
        stem, _, suffix = name.rpartition(".")
    return (name, *reversed(directories))


def _join_parts(parts: _Parts) -> str:
    return "/".join(reversed(parts))


def _fold_parts(parts: _Parts) -> _Parts:
    stem = parts[0]
    for pattern in STEM_SUFFIX_PATTERNS:
        stem = pattern.sub("", stem) or stem
    return tuple(part.casefold() for part in (_YOUTUBE_PREFIX.sub("", stem), *parts[1:]))


def get_stem(path: str) -> str:
    """Return the file name of `path` without recording suffixes."""
    return _split_path(path)[0]


def get_label_key(label: str) -> str:
    """Return a key that is equal for the labels of one class: case and whitespace are not significant."""
    return normalize_label(label).casefold()


def choose_label_spellings(labels: Iterable[str], preferred: Iterable[str] = ()) -> dict[str, str]:
    """Map each label to its class name: the one in `preferred`, else the most frequent spelling."""
    counts = Counter(labels)
    spellings: dict[str, str] = {}
    for label in [*preferred, *sorted(counts, key=lambda label: (-counts[label], label.swapcase()))]:
        spellings.setdefault(get_label_key(label), label)
    return {label: spellings[get_label_key(label)] for label in counts}


def make_short_names(paths: Iterable[str]) -> dict[str, str]:
    """Map each path to its stem. Paths with equal stems keep as many directories as distinguish them."""
    groups: dict[str, dict[str, _Parts]] = defaultdict(dict)
    for path in dict.fromkeys(paths):
        parts = _split_path(path)
        groups[parts[0]][path] = parts
    names: dict[str, str] = {}
    for group in groups.values():
        distinct = set(group.values())
        depth = 1
        while len({parts[:depth] for parts in distinct}) < len(distinct):
            depth += 1
        names |= {path: _join_parts(parts[:depth]) for path, parts in group.items()}
    return names


def normalize_video_names(paths: Iterable[str]) -> dict[str, str]:
    """Map typed paths to short names, such that `a`, `A` and `videos/a.mp4` are one video.

    Each stem and directory takes its first spelling in `paths`.
    """
    spellings: dict[_Parts, str] = {}
    parts_by_path = {}
    for path in dict.fromkeys(paths):
        parts = _split_path(path)
        keys = _fold_parts(parts)
        parts_by_path[path] = tuple(
            spellings.setdefault(keys[: depth + 1], part) for depth, part in enumerate(parts)
        )
    partial = {parts[:depth] for parts in parts_by_path.values() for depth in range(1, len(parts))}
    short_names = make_short_names(
        _join_parts(parts) for parts in parts_by_path.values() if parts not in partial
    )
    index = NameIndex({path: path for path in short_names})
    return {
        path: short_names.get(index.find(_join_parts(parts)) or "", _join_parts(parts))
        for path, parts in parts_by_path.items()
    }


def choose_video_spellings(names: Iterable[str]) -> dict[str, str]:
    """Map each of `names` to the first one that differs from it at most in case and suffix."""
    spellings: dict[_Parts, str] = {}
    return {name: spellings.setdefault(_fold_parts(_split_path(name)), name) for name in names}


def match_video_names(queries: Iterable[str], paths: Mapping[str, str]) -> dict[str, str]:
    """Map `queries` to the videos of `paths` that they refer to, omitting those without a unique match.

    If queries for different videos, such as `day1/a` and `day2/a`, match one video, the best one is kept.
    """
    index = NameIndex(paths)
    queries_by_name = defaultdict(list)
    for query in queries:
        if name := index.find(query):
            queries_by_name[name].append(query)
    matches: dict[str, str] = {}
    for name, group in queries_by_name.items():
        if len(group) > 1:
            short_names = normalize_video_names(group)
            candidates = NameIndex({query: query for query in group}).find_candidates(paths[name])
            best = {short_names[query] for query in candidates}
            group = [query for query in group if {short_names[query]} == best]
        matches |= dict.fromkeys(group, name)
    return matches


def have_conflicting_directories(first: str, second: str) -> bool:
    """Return whether neither path ends with the other, as for `day1/a` and `day2/a`."""
    first_keys, second_keys = (_fold_parts(_split_path(path)) for path in (first, second))
    return _count_shared_parts(first_keys, second_keys) < min(len(first_keys), len(second_keys))


def find_closest_name(query: str, names: Collection[str], min_similarity: int = 50) -> str | None:
    """Return the name most similar to `query`, if the similarity is at least `min_similarity` percent."""
    from rapidfuzz import fuzz, process

    match = process.extractOne(
        get_stem(query), list(names), scorer=fuzz.ratio, processor=str.casefold, score_cutoff=min_similarity
    )
    return match[0] if match else None


class NameIndex:
    """Case-insensitive lookup of videos by a name with or without directories and suffix."""

    def __init__(self, paths: Mapping[str, str]) -> None:
        """`paths` maps each video's name to its path, or to the name itself if it has no path."""
        self._entries_by_stem: dict[str, list[tuple[str, str, _Parts]]] = defaultdict(list)
        self._cache: dict[str, list[str]] = {}
        for name, path in paths.items():
            parts = _split_path(path)
            keys = _fold_parts(parts)
            self._entries_by_stem[keys[0]].append((name, parts[0], keys))

    def find_candidates(self, query: str) -> list[str]:
        """Return the videos that share the most trailing path components with `query`.

        An exact name, and then an exact stem, breaks ties.
        """
        if query not in self._cache:
            parts = _split_path(query)
            query_keys = _fold_parts(parts)
            ranks = {
                name: (_count_shared_parts(keys, query_keys), name == _join_parts(parts), stem == parts[0])
                for name, stem, keys in self._entries_by_stem.get(query_keys[0], ())
            }
            best_rank = max(ranks.values(), default=None)
            self._cache[query] = [name for name, rank in ranks.items() if rank == best_rank]
        return self._cache[query]

    def find(self, query: str) -> str | None:
        """Return the video that `query` refers to, or None if there is none or more than one."""
        candidates = self.find_candidates(query)
        return candidates[0] if len(candidates) == 1 else None


def _count_shared_parts(first: _Parts, second: _Parts) -> int:
    return [*(a == b for a, b in zip(first, second, strict=False)), False].index(False)
