"""Estimating each class's recall on unseen recordings, without training the network again.

A kernel ridge classifier labels each click's pseudo-segment and as many background spans. Its predictions for
a fold that is left out of the fit have a closed form, so all folds together cost one matrix inverse.
"""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int

from deformstruct_jax.batching.sequences import TrainingSequence, compute_feature_statistics
from deformstruct_jax.core.segments import get_width
from deformstruct_jax.evaluation.class_scores import ClassScore, ClassScores
from deformstruct_jax.evaluation.totals import compute_covered_lengths

_MIN_RECORDING_COUNT, _TIME_BLOCK_COUNT = 3, 10
_MAX_ACTION_COUNT = 1500
_BACKGROUND_ATTEMPTS, _MAX_BACKGROUND_OVERLAP = 4, 0.25
_PART_EDGES, _PART_WEIGHTS = np.array([-0.5, 0, 0.5, 1, 1.5]), np.array([0.5, 1, 1, 0.5], "f4")
"""A span is described by the mean features before it, in each of its halves, and after it."""
_MAX_WIDTH, _MAX_Z_SCORE, _RIDGE = 512, 8, 0.2

type Samples = Float[np.ndarray, "sample 4"]
"""The sequence index, start, end and class index of each span. The class index of background is -1."""


def cross_validate_classes(
    sequences: Sequence[TrainingSequence],
    spans: Sequence[Float[np.ndarray, "point 2"]],
    classes: Sequence[str],
    group_indices: Int[np.ndarray, " class"],
) -> ClassScores:
    """Score the classes of each group on `spans`, which has the pseudo-segments of each sequence's points."""
    rng, statistics = np.random.default_rng(0), compute_feature_statistics(sequences, limit=20_000)
    actions = np.concatenate(
        [
            np.column_stack([np.full(len(item), index), item, sequence.labels])
            for index, (sequence, item) in enumerate(zip(sequences, spans, strict=True))
        ]
    )
    video_indices = np.unique([sequence.video.name for sequence in sequences], return_inverse=True)[1]
    has_enough_videos = len(set(video_indices[actions[:, 0].astype(int)])) >= _MIN_RECORDING_COUNT
    click_counts = np.bincount(actions[:, 3].astype(int), minlength=len(classes)).tolist()
    scores = {
        name: ClassScore(count, None, None, None) for name, count in zip(classes, click_counts, strict=True)
    }
    action_groups = group_indices[actions[:, 3].astype(int)]
    for group in np.unique(action_groups):
        samples = _sample_spans(sequences, actions[action_groups == group], group_indices == group, rng)
        sequence_indices, labels = samples[:, 0].astype(int), samples[:, 3].astype(int)
        folds = video_indices[sequence_indices]
        if not has_enough_videos:
            time_ranks = np.lexsort((samples[:, 1], sequence_indices)).argsort()
            folds = time_ranks * _TIME_BLOCK_COUNT // len(samples)
        predictions = predict_out_of_fold(
            _compute_features(sequences, samples, statistics, rng), labels, folds
        )
        for label in np.unique(labels[labels >= 0]):
            if len(set(folds[labels == label])) > 1:
                scores[classes[label]] = _score_class(
                    label, labels, predictions, classes, click_counts[label]
                )
    return ClassScores("recordings" if has_enough_videos else "time blocks", scores)


def predict_out_of_fold(
    features: Float[np.ndarray, "sample feature"],
    labels: Int[np.ndarray, " sample"],
    folds: Int[np.ndarray, " sample"],
) -> Int[np.ndarray, " sample"]:
    """Return each sample's class under class-balanced RBF kernel ridge regression on the other folds."""
    classes, class_indices, counts = np.unique(labels, return_inverse=True, return_counts=True)
    features = features - features.mean(axis=0)
    norms = np.vecdot(features, features)
    distances = (norms[:, None] + norms - 2 * features @ features.T).astype(float)
    kernel = np.exp(-distances / (distances.mean() + 1e-9))
    inverse = np.linalg.inv(kernel + np.diag(_RIDGE * counts[class_indices] / counts.mean()))
    outputs = np.eye(len(classes))[class_indices]
    coefficients = inverse @ outputs
    for fold in np.unique(folds):
        rows = np.flatnonzero(folds == fold)
        outputs[rows] -= np.linalg.solve(inverse[np.ix_(rows, rows)], coefficients[rows])
    return classes[outputs.argmax(axis=1)]


def _sample_spans(
    sequences: Sequence[TrainingSequence], actions: Samples, is_in_group: np.ndarray, rng: np.random.Generator
) -> Samples:
    """Return up to `_MAX_ACTION_COUNT` of `actions`, balanced by class, and at most as much background."""
    shuffled = rng.permutation(actions)
    by_class = shuffled[np.argsort(shuffled[:, 3], kind="stable")]
    class_ranks = np.arange(len(by_class)) - np.searchsorted(by_class[:, 3], by_class[:, 3])
    selected = by_class[np.argsort(class_ranks, kind="stable")[:_MAX_ACTION_COUNT]]
    samples = [selected]
    for index, count in zip(*np.unique(selected[:, 0].astype(int), return_counts=True), strict=True):
        sequence, clicked = sequences[index], actions[actions[:, 0] == index, 1:3]
        lengths = rng.choice(get_width(clicked), _BACKGROUND_ATTEMPTS * count).clip(1, sequence.length)
        starts = rng.uniform(0, sequence.length - lengths)
        background = np.column_stack(
            [np.full(len(starts), index), starts, starts + lengths, -np.ones(len(starts))]
        )
        candidates = sequence.candidates
        unclicked = candidates.spans[(candidates.probabilities >= 0.5) & is_in_group[candidates.labels]]
        overlaps = compute_covered_lengths(np.concatenate([clicked, unclicked]), background[:, 1:3])[:, 0]
        samples.append(background[overlaps < _MAX_BACKGROUND_OVERLAP * lengths][:count])
    return np.concatenate(samples)


def _compute_features(
    sequences: Sequence[TrainingSequence],
    samples: Samples,
    statistics: Float[np.ndarray, "2 channel"],
    rng: np.random.Generator,
) -> Float[np.ndarray, "sample feature"]:
    """Features wider than `_MAX_WIDTH` are projected randomly, which preserves their distances."""
    mean, deviation = statistics
    projection = rng.standard_normal((len(mean), _MAX_WIDTH), "f4") if len(mean) > _MAX_WIDTH else None
    features = []
    for index, start, end, _ in samples:
        sequence, edges = sequences[int(index)], start + (end - start) * _PART_EDGES
        starts = np.floor(edges[:-1]).clip(0, sequence.length - 1).astype(int)
        stops = np.ceil(edges[1:]).clip(starts + 1, sequence.length).astype(int)
        values = sequence.read_features(starts[0], stops[-1])
        means = np.array([values[a:b].mean(axis=0) for a, b in np.column_stack([starts, stops]) - starts[0]])
        parts = ((means - mean) / deviation).clip(-_MAX_Z_SCORE, _MAX_Z_SCORE) * _PART_WEIGHTS[:, None]
        features.append((parts if projection is None else parts @ projection).ravel())
    return np.array(features, "f4")


def _score_class(
    label: int,
    labels: Int[np.ndarray, " sample"],
    predictions: Int[np.ndarray, " sample"],
    classes: Sequence[str],
    click_count: int,
) -> ClassScore:
    errors = predictions[(labels == label) & (predictions != label)]
    correct_count = np.count_nonzero(labels == label) - len(errors)
    recall, precision = (
        round(100 * int(correct_count) / max(int(np.sum(item == label)), 1), 1)
        for item in (labels, predictions)
    )
    confused_with = ["", *classes][np.bincount(errors + 1).argmax()] if len(errors) else None
    return ClassScore(click_count, recall, precision, confused_with)
