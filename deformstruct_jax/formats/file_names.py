"""File names for formats that hold one video per file."""

from collections.abc import Iterable

from pathvalidate import sanitize_filename


def make_safe_names(video_names: Iterable[str]) -> dict[str, str]:
    """Map each video name to a relative path that is portable, unique ignoring case, and has no `..`."""
    safe_names, used_names = dict.fromkeys(video_names, ""), set()
    for name in sorted(safe_names):
        parts = (
            sanitize_filename(part, replacement_text="_", max_len=200).lstrip(".") for part in name.split("/")
        )
        base_name = "/".join(filter(None, parts)) or "video"
        candidate, number = base_name, 1
        while candidate.casefold() in used_names:
            number += 1
            candidate = f"{base_name}-{number}"
        used_names.add(candidate.casefold())
        safe_names[name] = candidate
    return safe_names
