"""The registry of pseudo-label generators, keyed by the value of `labels.generator`."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Protocol, runtime_checkable

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from deformstruct_jax.batching.sequences import TrainingSequence
from deformstruct_jax.config import LabelConfig
from deformstruct_jax.core.segments import get_width
from deformstruct_jax.pseudo_labels import baselines
from deformstruct_jax.pseudo_labels.evidence import Evidence, Labels
from deformstruct_jax.pseudo_labels.offline.rounds import SelfTrainingGenerator
from deformstruct_jax.pseudo_labels.offline.transport import TransportLabeller
from deformstruct_jax.pseudo_labels.posterior.labeller import PosteriorLabeller
from deformstruct_jax.pseudo_labels.transport import generate_by_transport

type StepGenerator = Callable[[Evidence, Bool[Array, " row"], LabelConfig], Labels]
"""Maps evidence, the background seed mask and the config to one span per point, in each jitted step."""


@runtime_checkable
class OfflineGenerator(Protocol):
    """Runs once on the host, before training. Its spans are stored in the work directory."""

    def generate_spans(
        self, sequences: Sequence[TrainingSequence], class_count: int, config: LabelConfig, seed: int
    ) -> list[Float[np.ndarray, "point 2"]]:
        """Return, for each of `sequences`, one (start, end) in snippets per point."""
        ...


GENERATORS: dict[str, StepGenerator | OfflineGenerator] = {
    "posterior": SelfTrainingGenerator(PosteriorLabeller),
    "offline_transport": SelfTrainingGenerator(TransportLabeller),
    "transport": generate_by_transport,
    "unconfined": partial(generate_by_transport, confined=False),
    "none": baselines.generate_single_snippets,
    "fixed": baselines.generate_fixed_windows,
    "gaussian": baselines.generate_gaussian_windows,
    "growth": baselines.generate_by_score_growth,
    "contrast": baselines.generate_by_contrast,
}

_COLLAPSED_FRACTION, _MIN_POINT_COUNT = 0.9, 4


def get_offline_generator(config: LabelConfig) -> OfflineGenerator | None:
    """Return the generator named by `config.generator`, or None if it is a `StepGenerator`."""
    generator = GENERATORS[config.generator]
    return generator if isinstance(generator, OfflineGenerator) else None


def is_offline(config: LabelConfig) -> bool:
    """Return whether `config.generator` labels the sequences before training."""
    return get_offline_generator(config) is not None


def generate_labels(evidence: Evidence, seeds: Bool[Array, " row"], config: LabelConfig) -> Labels:
    """Run the `StepGenerator` named by `config.generator`.

    Falls back to fixed windows, with `is_valid` False, in a video whose spans nearly all collapse.
    """
    generator = GENERATORS[config.generator]
    if isinstance(generator, OfflineGenerator):
        raise TypeError(f"labels.generator={config.generator} is offline and cannot run in a training step")
    labels = generator(evidence, seeds, config)
    if generator is baselines.generate_single_snippets:
        return labels
    windows = baselines.generate_fixed_windows(evidence, seeds, config).spans
    is_extendable = (evidence.point_rows >= 0) & (get_width(windows) >= 2)
    extendable_count, collapsed_count = (
        evidence.sum_by_video(mask, evidence.point_rows)[evidence.point_rows]
        for mask in (is_extendable, is_extendable & (get_width(labels.spans) <= 1))
    )
    is_collapsed = collapsed_count >= jnp.maximum(_COLLAPSED_FRACTION * extendable_count, _MIN_POINT_COUNT)
    spans = jnp.where(is_collapsed[:, None], windows, labels.spans)
    return Labels(spans, labels.is_valid & ~(is_collapsed & is_extendable).any())
