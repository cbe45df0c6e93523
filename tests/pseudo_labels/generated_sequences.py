import numpy as np

from deformstruct_jax.batching.sequences import TrainingSequence
from deformstruct_jax.core.types import Clock, Video
from deformstruct_jax.features.arrays import open_video


def generate_sequences(directory, action_length, gap, video_count=8, centred=False):
    """Return generated sequences of ten actions each, and their true spans."""
    rng, sequences, truth = np.random.default_rng(0), [], []
    means = rng.normal(size=(4, 12))
    for index in range(video_count):
        lengths = np.round(rng.uniform(0.6, 1.4, (10, 2)) * [gap, action_length]).astype(int)
        spans, labels = np.cumsum(lengths).reshape(10, 2), np.cumsum(rng.integers(1, 3, 10)) % 3
        states = np.repeat(np.stack([np.full(10, 3), labels], axis=1).ravel(), lengths.ravel())
        np.save(directory / f"{index}.npy", means[states] + 0.6 * rng.normal(size=(len(states), 12)))
        times = spans[:, 0] + lengths[:, 1] * (0.5 if centred else rng.uniform(0.05, 0.95, 10))
        sequences.append(
            TrainingSequence(
                open_video(directory / f"{index}.npy", Clock(1)), 0, len(states), times, labels, 10 * index
            )
        )
        truth.append(spans)
    return sequences, np.concatenate(truth)


def generate_rare_actions(path, length, action_lengths, labels=0, amplitude=3.0, width=8, seed=0):
    """Return a sequence of white noise with evenly spaced generated actions, and their true spans."""
    rng, count = np.random.default_rng(seed), len(action_lengths)
    starts = ((np.arange(count) + 0.4) * length / max(count, 1)).astype(int)
    spans, labels = np.stack([starts, starts + action_lengths], axis=1), np.resize(labels, count)
    features = rng.standard_normal((length, width), "f4")
    class_means = amplitude * np.random.default_rng(0).choice([-1, 1], (3, width))
    for (start, end), label in zip(spans, labels, strict=True):
        features[start:end] += class_means[label]
    np.save(path, features)
    video = Video(path.stem, (path,), length, width, Clock(1), length)
    times = starts + rng.uniform(0.1, 0.9, count) * action_lengths
    return TrainingSequence(video, 0, length, times, labels, 0), spans.astype(float)
