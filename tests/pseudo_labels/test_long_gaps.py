import numpy as np
import pytest

from deformstruct_jax.batching.sequences import TrainingSequence
from deformstruct_jax.config import RECIPES
from deformstruct_jax.core.segments import compute_tiou, get_width
from deformstruct_jax.pseudo_labels.offline.embedding import embed_sequences
from deformstruct_jax.pseudo_labels.offline.rounds import run_labeller
from deformstruct_jax.pseudo_labels.offline.scales import estimate_action_lengths
from deformstruct_jax.pseudo_labels.offline.windows import select_windows
from deformstruct_jax.pseudo_labels.posterior.labeller import PosteriorLabeller
from tests.pseudo_labels.generated_sequences import generate_rare_actions


def generate_spans(sequences, class_count=3):
    return run_labeller(PosteriorLabeller, sequences, class_count, RECIPES["default"].labels, 0)[-1]


@pytest.mark.parametrize(
    ("length", "action_lengths", "labels"),
    [
        (200, [4] * 3, 0),
        (28_800, [4] * 3, 0),
        (200_000, [20] * 3, 0),
        (1_000_000, [4] * 3, 0),
        (28_800, [20], 0),
        (28_800, [1500] * 3, 0),
        (28_800, [4, 20, 8], [0, 1, 2]),
        (28_800, [4, 400] * 3, [0, 1]),
        (28_800, [10, 12, 8, 500, 10, 9], 0),
    ],
)
def test_spans_are_independent_of_gap_length(tmp_path, length, action_lengths, labels):
    sequence, expected = generate_rare_actions(tmp_path / "a.npy", length, action_lengths, labels)
    (spans,) = generate_spans([sequence])
    assert compute_tiou(spans, expected).mean() > 0.85
    np.testing.assert_allclose(get_width(spans), action_lengths, rtol=0.25)


def test_labeller_recovers_noisy_rare_actions(tmp_path):
    sequence, expected = generate_rare_actions(tmp_path / "a.npy", 28_800, [12] * 8, amplitude=0.8, width=16)
    assert compute_tiou(generate_spans([sequence])[0], expected).mean() > 0.75


def test_labeller_recovers_one_action_per_recording_among_negatives(tmp_path):
    counts = [0, 1, 1, 0, 1]
    sequences, expected = zip(
        *(
            generate_rare_actions(tmp_path / f"{index}.npy", 10_000, np.full(count, 6), index % 2, seed=index)
            for index, count in enumerate(counts)
        ),
        strict=True,
    )
    spans = generate_spans(sequences)
    assert [len(sequence_spans) for sequence_spans in spans] == counts
    assert compute_tiou(np.concatenate(spans), np.concatenate(expected)).mean() > 0.85


@pytest.mark.parametrize("seed", range(3))
def test_length_estimate_is_infinite_without_signal(tmp_path, seed):
    sequence, _ = generate_rare_actions(tmp_path / "a.npy", 10_000, [10] * 20, [0, 1], amplitude=0, seed=seed)
    assert np.isinf(estimate_action_lengths([sequence], embed_sequences([sequence]), 2)).all()


@pytest.mark.parametrize("seed", range(5))
def test_windows_are_disjoint_and_cover_each_radius(seed):
    rng = np.random.default_rng(seed)
    times = np.sort(rng.uniform(0, 50_000, 60))
    sequence = TrainingSequence(None, 7, 50_000, times, np.zeros(60, int), 0)
    windows = select_windows([sequence], rng.lognormal(2, 1.2, 60))
    counts = np.zeros(50_000, int)
    for window in windows.sequences:
        counts[window.origin - 7 :][: window.length] += 1
    assert counts.max() == 1 and counts.sum() == windows.snippet_count < 25_000
    for time, radius in zip(times, windows.radii, strict=True):
        assert counts[max(int(time - radius), 0) : int(time + radius) + 1].all()
    np.testing.assert_allclose(np.concatenate([w.times for w in windows.sequences]) + windows.offsets, times)
