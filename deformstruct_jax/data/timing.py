"""Determines the length, width, duration and clock of a dataset's recordings, and checks that they agree."""

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from statistics import median
from typing import Any

from deformstruct_jax.core import limits
from deformstruct_jax.core.diagnostics import Diagnostics, quote_text
from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.options import DataOptions
from deformstruct_jax.core.types import Clock, Video
from deformstruct_jax.data.directories import DatasetDirectory
from deformstruct_jax.data.recordings import RecordingSource, open_recording
from deformstruct_jax.features.arrays import check_finite, compute_covered_duration
from deformstruct_jax.features.extractors import FeatureExtractor

_LENGTH_TOLERANCE_SNIPPETS = 2
_LENGTH_TOLERANCE_FRACTION = 0.1


def make_window_clock(window: float | None, stride: float, fps: float) -> Clock:
    """Return the clock whose snippet i is centred on the frames [i·`stride`, i·`stride` + `window`)."""
    return Clock(fps / stride, ((window or stride) - stride) / 2 / fps)


def open_features(
    sources: Sequence[RecordingSource],
    train_names: Collection[str],
    directory: DatasetDirectory,
    options: DataOptions,
    diagnostics: Diagnostics,
) -> dict[str, Video]:
    """Open and validate the feature files of `sources`. Unreadable ones are reported and omitted."""
    videos: dict[str, Video] = {}
    untimed: dict[str, Video] = {}
    for source in sources:
        with diagnostics.collect_errors("unreadable feature files"):
            (videos if source.metadata else untimed)[source.name] = open_recording(source, Clock(1.0))
    videos |= _assign_clocks(untimed, train_names, directory, options, diagnostics)
    _check_widths(videos.values(), diagnostics)
    for video in videos.values():
        with diagnostics.collect_errors("feature files with non-finite values"):
            check_finite(video)
    return videos


def probe_durations(
    sources: Sequence[RecordingSource], directory: DatasetDirectory, diagnostics: Diagnostics
) -> dict[str, float]:
    """Return the duration of each media file of `sources`. Unreadable ones are reported and omitted."""
    durations = {}
    for source in sources:
        with diagnostics.collect_errors("unreadable videos"):
            durations[source.name] = directory.probe_media(source.name).duration
    return durations


def plan_videos(
    durations: Mapping[str, float],
    extractor: FeatureExtractor,
    directory: DatasetDirectory,
    diagnostics: Diagnostics,
) -> dict[str, Video]:
    """Return the videos that `extractor` will produce, without feature files and with width 0."""
    videos, rate = {}, extractor.rate
    for name, duration in durations.items():
        media = directory.sources[name].path
        with diagnostics.collect_errors("mismatched recordings"):
            extractor.check_source(media)
        with diagnostics.collect_errors("videos above the limit"):
            limits.check_snippet_count(media, duration * rate)
            length = max(math.ceil(duration * rate), 1)
            videos[name] = Video(name, (), length, 0, Clock(rate), duration, media=media)
    return videos


def get_stored_extractor(
    sources: Sequence[RecordingSource], options: DataOptions, diagnostics: Diagnostics
) -> dict[str, Any] | None:
    """Return the serialized extractor that is stored with the features, and check that all agree with it."""
    first = next((source for source in sources if source.metadata), None)
    if first is None or first.metadata is None:
        return None
    extractor, rate = first.metadata.extractor, first.metadata.rate
    for source in sources:
        if source.files and (source.metadata and source.metadata.extractor) != extractor:
            message = f"{source.files[0]} was not extracted with the same settings as {first.paths[0]}"
            diagnostics.add_error("features from another extractor", message)
    if options.stride or (options.rate and not math.isclose(options.rate, rate, rel_tol=1e-3)):
        message = f"{first.paths[0]} was extracted at {rate:g} snippets per second; omit --rate and --stride"
        diagnostics.add_error("options", message)
    return extractor


def _assign_clocks(
    videos: Mapping[str, Video],
    train_names: Collection[str],
    directory: DatasetDirectory,
    options: DataOptions,
    diagnostics: Diagnostics,
) -> dict[str, Video]:
    """Time precomputed features by `options`, or else by the training videos' median rate."""
    durations, rate = directory.durations, options.rate
    if videos and not rate and not options.stride:
        rates = [
            videos[name].length / durations[name]
            for name in train_names
            if name in videos and name in durations
        ]
        if not rates:
            message = "pass --rate SNIPPETS_PER_SECOND, or --window and --stride"
            diagnostics.add_error("options", f"{directory.path} specifies no durations; {message}")
            return {}
        rate = float(f"{median(rates):.12g}")
    timed = {}
    for name, video in videos.items():
        with diagnostics.collect_errors("videos of unknown fps"):
            clock = Clock(rate) if rate else _make_video_clock(name, directory, options)
            duration = durations.get(name) or compute_covered_duration(video.length, clock)
            timed[name] = replace(video, clock=clock, duration=duration)
    mismatched = [video for video in timed.values() if not _has_expected_length(video)]
    # If most lengths disagree, the rate is wrong.
    is_minority = 2 * len(mismatched) <= len(timed)
    for video in mismatched:
        expected_length = _compute_expected_length(video)
        message = (
            f"video {video.name} has {video.length} snippets, but {video.duration:g} s at"
            f" {video.clock.rate:g} snippets per second make {expected_length:.0f};"
            f" its own rate is {video.length / video.duration:.4g}"
        )
        may_be_truncated = is_minority and video.length < expected_length
        if may_be_truncated and options.allow_truncated:
            duration = compute_covered_duration(video.length, video.clock)
            timed[video.name] = replace(video, duration=duration)
            diagnostics.add_warning("truncated videos", f"{message}; treated as truncated at {duration:g} s")
        else:
            hint = "; if the recording is truncated, pass --allow-truncated" if may_be_truncated else ""
            diagnostics.add_error("videos whose length disagrees with the rate", message + hint)
    return timed


def _make_video_clock(name: str, directory: DatasetDirectory, options: DataOptions) -> Clock:
    fps = options.fps or directory.get_fps(name)
    if not fps or not options.stride:
        raise InputError(
            f"--stride requires the fps of {quote_text(name)}; pass --fps, or --truth with each video's fps"
        )
    return make_window_clock(options.window, options.stride, fps)


def _compute_expected_length(video: Video) -> float:
    return video.clock.to_snippets(video.duration - video.clock.offset)


def _has_expected_length(video: Video) -> bool:
    expected_length = _compute_expected_length(video)
    tolerance = max(_LENGTH_TOLERANCE_SNIPPETS, _LENGTH_TOLERANCE_FRACTION * expected_length)
    return abs(video.length - expected_length) <= tolerance


def _check_widths(videos: Collection[Video], diagnostics: Diagnostics) -> None:
    if not videos:
        return
    expected_width = Counter(video.width for video in videos).most_common(1)[0][0]
    stream_count = max(len(video.files) for video in videos)
    has_equal_lengths = len({video.length for video in videos}) == 1
    for video in videos:
        if len(video.files) < stream_count:
            message = f"{video.files[0]} lacks its other stream; other videos have both rgb and flow"
        elif video.width != expected_width:
            message = (
                f"{video.files[0]} has feature width {video.width}, but other videos have {expected_width}"
            )
            if has_equal_lengths or video.length == expected_width:
                message += "; if its shape is [width, snippets], transpose it"
        else:
            continue
        diagnostics.add_error("feature files of another width", message)
