"""Feature augmentation on the device."""

import jax
import jax.numpy as jnp
from jaxtyping import Array

from deformstruct_jax.batching.packs import Pack
from deformstruct_jax.config import Config


def augment_pack(pack: Pack, key: Array, config: Config) -> Pack:
    """Apply `train.noise`, `train.drift` and `train.channel_dropout`, and shift the pack in time.

    Noise and drift are uniform with the given standard deviation. Drift and dropout are constant in a crop.
    The shift is uniform over `inference.window`.
    """
    noise_key, shift_key, crop_key = jax.random.split(key, 3)
    row_count, channel_count = pack.features.shape
    # Random bits are slow on a CPU, so each value takes 8 of them rather than 32.
    bits = jax.random.bits(noise_key, (row_count, -(-channel_count // 4))).view(jnp.uint8)[:, :channel_count]
    features = pack.features + config.train.noise * (bits - 127.5) * (12**0.5 / 256)
    layout = pack.layout._replace(shift=config.inference.window * jax.random.uniform(shift_key))
    if config.train.drift or config.train.channel_dropout:
        first = layout.first[: layout.rows]
        crop_index = jnp.cumsum(first != jnp.roll(first, 1))
        offset, uniform = jax.random.uniform(crop_key, (2, len(layout.window) + 2, channel_count))
        gain = (uniform >= config.train.channel_dropout) / (1 - config.train.channel_dropout)
        features = (features + config.train.drift * 12**0.5 * (offset - 0.5)[crop_index]) * gain[crop_index]
    return pack._replace(features=features, layout=layout)
