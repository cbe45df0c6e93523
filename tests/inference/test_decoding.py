import numpy as np
import pytest

from deformstruct_jax.core.segments import apply_soft_nms, make_spans
from deformstruct_jax.core.types import Clock
from deformstruct_jax.inference.decoding import apply_blockwise_soft_nms, trim_to_evidence
from deformstruct_jax.inference.selection import RankedCandidates


@pytest.mark.parametrize(("block_size", "tolerance"), [(3000, 0), (300, 1e-6)])
def test_blockwise_soft_nms_matches_single_block(block_size, tolerance):
    rng = np.random.default_rng(0)
    spans = make_spans(rng.uniform(0, 2000, 3000), 4 * 2 ** rng.uniform(0, 5, 3000))
    scores, labels = rng.random(3000) ** 4, rng.integers(2, size=3000)
    np.testing.assert_allclose(
        apply_blockwise_soft_nms(spans, scores, labels, 0.4, block_size),
        apply_soft_nms(spans, scores, labels, 0.4),
        atol=tolerance,
    )


def test_trimming_removes_only_unsupported_ends_of_reported_segments():
    background, action, simultaneous = [0.02, 0.02, 0.96], [0.96, 0.02, 0.02], [0.2, 0.7, 0.1]
    probabilities = np.array([background, background, action, background, action, simultaneous, background])
    spans = np.array([[0.2, 3.4], [1.1, 2.9], [0.2, 3.4]])
    candidates = RankedCandidates(spans, np.array([0.9, 0.8, 0.1]), np.zeros(3, int))
    trimmed = trim_to_evidence(candidates, 0.3, probabilities, Clock(2), np.zeros(probabilities.shape[1] - 1))
    assert trimmed.spans.tolist() == [[1, 3], [1.1, 2.9], [0.2, 3.4]]
