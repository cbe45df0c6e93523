"""The compiled forward pass over whole videos."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from deformstruct_jax.batching.centring import compute_centring_offset
from deformstruct_jax.config import Config
from deformstruct_jax.core import segments
from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.types import Video
from deformstruct_jax.features.arrays import read_features
from deformstruct_jax.inference.windows import Window, choose_capacity, fill_packs, split_into_windows
from deformstruct_jax.model.compilation import INFERENCE_OPTIONS
from deformstruct_jax.model.executables import compile_function
from deformstruct_jax.model.layout import AnyArray, Layout, build_layout
from deformstruct_jax.model.prototypes import Prototypes


class Weights(NamedTuple):
    params: Any
    prototypes: Prototypes
    statistics: Float[Array, "statistic channel"]
    """The mean, the standard deviation and, if the features have several groups, the weight."""


class NetworkOutput(NamedTuple):
    """The network's output for a pack, a window or a video, before suppression. Times are in snippets."""

    spans: Float[AnyArray, "candidate 2"]
    scores: Float[AnyArray, " candidate"]
    labels: Int[AnyArray, " candidate"]
    probabilities: Float[AnyArray, "time class+1"]
    encoded: Float[AnyArray, "time width"]


@partial(jax.jit, static_argnames=("config", "class_count"), compiler_options=INFERENCE_OPTIONS)
def infer_pack(
    weights: Weights, features: Float[Array, "row channel"], layout: Layout, config: Config, class_count: int
) -> tuple[NetworkOutput, Int[Array, " candidate"]]:
    """Return each sector's best (query, class) pairs, and the first row of each pair's video."""
    # A cached executable runs without importing Flax.
    from flax.errors import FlaxError

    from deformstruct_jax.model.detector import Detector, standardise_features, weight_channels

    try:
        outputs: Any = Detector(replace(config.model, dtype=config.inference.dtype), class_count).apply(
            {"params": weights.params["detector"]},
            weight_channels(standardise_features(features, weights.statistics), weights.statistics),
            layout,
            weights.prototypes,
            config.inference.queries,
        )
    except FlaxError as error:
        cause = str(error).partition(" (http")[0]
        raise InputError(f"the model's weights.npz does not fit its model.json: {cause}") from None
    logits, spans, first = outputs.detections
    scores = (jax.nn.sigmoid(logits[-1]) * (first[:, None] >= 0)).reshape(len(layout.window), -1)
    best, pairs = jax.lax.top_k(scores, min(config.inference.detections, scores.shape[1]))
    query, labels = divmod(
        (pairs + scores.shape[1] * np.arange(len(scores))[:, None]).reshape(-1), class_count
    )
    probabilities = jax.nn.softmax(outputs.snippet_logits)
    return NetworkOutput(spans[-1, query], best.reshape(-1), labels, probabilities, outputs.encoded), first[
        query
    ]


def compile_inference(
    weights: Weights,
    features: Float[AnyArray, "row channel"],
    layout: Layout,
    config: Config,
    class_count: int,
) -> jax.stages.Compiled:
    """Compile `infer_pack`, without the settings that it ignores, so that retrained models share it."""
    config = Config(replace(config.model, centring=None, pooling=None), inference=config.inference)
    return compile_function(infer_pack, weights, features, layout, config=config, class_count=class_count)


def infer_videos(
    weights: Weights, videos: Sequence[Video], config: Config, class_count: int
) -> Iterator[tuple[Video, NetworkOutput]]:
    """Yield each video with its output, in order of completion."""
    size = config.inference.window
    windows = [
        window
        for index, video in enumerate(videos)
        for window in split_into_windows(index, video.length, size)
    ]
    if not windows:
        return
    training_mean = np.asarray(weights.statistics)[0]
    get_centring_offset = cache(
        lambda index: compute_centring_offset(videos[index], training_mean, config.model.centring or 0)
    )
    capacity = choose_capacity(windows, config)
    window_counts = Counter(window.video for window in windows)
    finished: dict[int, dict[Window, NetworkOutput]] = defaultdict(dict)
    for pack in fill_packs(windows, capacity, config):
        lengths = [window.length for window in pack]
        rows = np.cumsum(lengths) - lengths
        features = np.zeros((capacity.snippets, videos[0].width), "f4")
        for window, row in zip(pack, rows, strict=True):
            window_features = read_features(videos[window.video], window.start, window.stop)
            features[row : row + window.length] = window_features - get_centring_offset(window.video)
        layout = build_layout(lengths, capacity, config.model)
        run_pack = compile_inference(weights, features, layout, config, class_count)
        output, first = jax.device_get(run_pack(weights, features, layout))
        for window, row in zip(pack, rows, strict=True):
            finished[window.video][window] = _slice_window(output, first == row, row, window)
            if len(finished[window.video]) == window_counts[window.video]:
                parts = [part for _, part in sorted(finished.pop(window.video).items())]
                yield videos[window.video], NetworkOutput(*map(np.concatenate, zip(*parts, strict=True)))


def _slice_window(output: NetworkOutput, is_retained: np.ndarray, row: int, window: Window) -> NetworkOutput:
    """Return the part of a pack's `output` that belongs to `window`, in its video's time.

    It keeps the segments centred in the core or within a margin of it, so that both windows report an
    action on the boundary between two cores, and soft-NMS removes the duplicate.
    """
    spans, margin = output.spans.astype(float) + window.start, window.length / 32
    centres = segments.get_centre(spans).clip(window.start, window.stop)
    is_retained = (
        is_retained & (centres >= window.core_start - margin) & (centres <= window.core_stop + margin)
    )
    core = slice(row + window.core_start - window.start, row + window.core_stop - window.start)
    return NetworkOutput(
        spans[is_retained],
        output.scores[is_retained],
        output.labels[is_retained],
        output.probabilities[core],
        output.encoded[core],
    )
