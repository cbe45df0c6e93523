import jax
import numpy as np
import pytest
from scipy.stats import kstest, uniform

from deformstruct_jax.batching.packs import Pack
from deformstruct_jax.config import Config
from deformstruct_jax.model.layout import Capacity, build_layout
from deformstruct_jax.training.augmentation import augment_pack

DISABLED = {"noise": 0, "drift": 0, "channel_dropout": 0}


def augment_ones(seed=0, **settings):
    """Augment two crops of 20 and 12 rows, whose features are all 1."""
    config = Config().set({f"train.{name}": value for name, value in (DISABLED | settings).items()})
    pack = Pack(
        np.ones((32, 2001), "f4"), build_layout([20, 12], Capacity(32, 2, 2), config.model), None, None
    )
    return jax.device_get(jax.jit(augment_pack, static_argnums=2)(pack, jax.random.key(seed), config))


def measure_distance_from_uniform(values, deviation):
    return kstest(values.ravel(), uniform(1 - 3**0.5 * deviation, 12**0.5 * deviation).cdf).statistic


def test_noise_is_independent_and_uniform_with_given_deviation():
    features = augment_ones(noise=0.5).features
    assert measure_distance_from_uniform(features, 0.5) < 0.01
    assert np.abs(np.corrcoef(features) - np.eye(32)).max() < 0.1


def test_drift_is_constant_within_crop_and_independent_between_crops():
    features = augment_ones(drift=0.3).features
    assert (features[:20] == features[0]).all() and (features[20:] == features[20]).all()
    assert measure_distance_from_uniform(features[[0, 20]], 0.3) < 0.03
    assert abs(np.corrcoef(features[0], features[20])[0, 1]) < 0.1


def test_channel_dropout_zeroes_whole_channels_and_preserves_mean():
    features = augment_ones(channel_dropout=0.2).features
    assert (features[:20] == features[0]).all() and (features[0] != features[20]).any()
    assert np.unique(features) == pytest.approx([0, 1.25])
    assert features.mean() == pytest.approx(1, abs=0.03)


def test_zero_settings_change_only_time_shift():
    first, second = augment_ones(seed=0), augment_ones(seed=1)
    assert (first.features == 1).all()
    assert first.layout.shift != second.layout.shift and 0 <= first.layout.shift < 4096
