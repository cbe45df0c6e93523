from itertools import permutations

import jax
import numpy as np
import pytest
from scipy.special import log_softmax

from deformstruct_jax.config import RECIPES, Config
from deformstruct_jax.model.initialisation import initialise_params
from deformstruct_jax.structure.branch import StructureBranch, compute_structure_losses
from deformstruct_jax.structure.intervals import Instances, find_search_intervals

CONFIG = Config().set(
    [
        "model.width=8",
        "model.dtype=float32",
        "structure.anchors=5",
        "structure.unit=video",
        "structure.deformation=1",
        "structure.suppression=0.08",
    ]
)
FIRST = np.repeat([0, 30, 32, -1], [30, 2, 12, 4])
LENGTH = np.repeat([30, 2, 12, 0], [30, 2, 12, 4])
POINTS = np.array([3, 12, 12, 25, 30, 40, -1])
INTERVALS = [(0, 12), (3, 25), (3, 25), (12, 29), (30, 31), (32, 43)]
SPANS = np.array([[1, 6.2], [8, 20], [10.6, 13], [22, 29], [0, 0.2], [1, 12], [0, 0]])
INSTANCES = Instances(POINTS, SPANS, FIRST, LENGTH)
BRANCH = StructureBranch(CONFIG, window=24)


@jax.jit
def apply_branch(params, encoded):
    structure = BRANCH.apply({"params": params}, encoded, INSTANCES)
    return structure, compute_structure_losses(structure, CONFIG)


@pytest.fixture(scope="module", params=range(3))
def branch_inputs(request):
    random = np.random.default_rng(request.param)
    encoded = random.normal(size=(48, 8)).astype("f4")
    shapes = initialise_params(BRANCH, 0, encoded, INSTANCES)
    return jax.tree.map(lambda leaf: random.normal(0, 0.5, leaf.shape).astype("f4"), shapes), encoded


def compute_sigmoid(x):
    return 1 / (1 + np.exp(-x))


def mine_anchors_by_loop(encoded, point, low, high):
    remaining, anchors = list(range(low, high + 1)), []
    while remaining and len(anchors) < 5:
        anchors.append(max(remaining, key=lambda t: encoded[t] @ encoded[point]))
        remaining = [t for t in remaining if abs(t - anchors[-1]) > 0.08 * (high - low + 1)]
    return anchors


def score_placements_by_loop(params, encoded, anchors, low, high):
    response = compute_sigmoid(encoded @ params["parts"]["kernel"] + params["parts"]["bias"])
    scores, indices = np.zeros((3, len(anchors))), np.zeros((3, len(anchors)), int)
    for part, (linear, quadratic) in enumerate(np.log1p(np.exp(params["stiffness"]))):
        for k, anchor in enumerate(anchors):
            distances = {t: abs(t - anchor) / LENGTH[low] for t in range(low, high + 1)}
            scores[part, k], indices[part, k] = max(
                (response[t, part] - linear * d - quadratic * d**2, t) for t, d in distances.items()
            )
    return scores, indices


def test_branch_and_losses_match_loops(branch_inputs):
    params, encoded = branch_inputs
    structure, losses = jax.device_get(apply_branch(params, encoded))
    expected = {"part": [], "align": [], "relation": []}
    for g, (low, high) in enumerate(INTERVALS):
        anchors = mine_anchors_by_loop(encoded, POINTS[g], low, high)
        assert structure.anchors[g].tolist() == [t - low for t in anchors] + [-1] * (5 - len(anchors))
        scores, indices = score_placements_by_loop(params, encoded, anchors, low, high)
        np.testing.assert_allclose(structure.alignment.scores[g, :, : len(anchors)], scores, atol=1e-5)

        pairs = [(i, k) for i, k in enumerate(structure.alignment.assignment[g]) if k >= 0]
        assert len(pairs) == min(3, len(anchors))
        assert sum(scores[pair] for pair in pairs) == pytest.approx(
            max(
                sum(scores[i, k] for i, k in enumerate(order) if k < len(anchors))
                for order in permutations(range(max(len(anchors), 3)), 3)
            ),
            abs=1e-5,
        )
        mlp, point, offsets = params["coordinate"], encoded[POINTS[g]], []
        for i, k in pairs:
            assert structure.alignment.indices[g, i] == indices[i, k] - low
            anchor = encoded[anchors[k]]
            expected["part"].append(-log_softmax(scores[:, k] / 0.1)[i])
            expected["align"].append(1 - anchor @ point / np.linalg.norm(anchor) / np.linalg.norm(point))
            hidden = np.maximum(encoded[indices[i, k]] @ mlp["Dense_0"]["kernel"] + mlp["Dense_0"]["bias"], 0)
            q = compute_sigmoid(hidden @ mlp["Dense_1"]["kernel"] + mlp["Dense_1"]["bias"])[0]
            offsets.append(q - (indices[i, k] - low) / (high - low))
        expected["relation"] += [abs(a - b) for a, b in permutations(offsets, 2)]
    assert (structure.alignment.assignment[-1] == -1).all()
    assert losses == pytest.approx({name: np.mean(values) for name, values in expected.items()}, abs=1e-5)


@jax.jit
def compute_gradients(params, encoded):
    return jax.jacrev(lambda *inputs: apply_branch(*inputs)[1], argnums=(0, 1))(params, encoded)


def test_each_loss_has_gradient_for_its_parameters_and_encoder(branch_inputs):
    trained_params = {}
    for loss, (param_gradients, encoder_gradient) in compute_gradients(*branch_inputs).items():
        assert np.isfinite(encoder_gradient).all() and np.abs(encoder_gradient).max() > 0
        assert not np.asarray(encoder_gradient)[44:].any(), "padding takes no gradient"
        trained_params[loss] = {
            name for name, tree in param_gradients.items() if all(map(np.any, jax.tree.leaves(tree)))
        }
    assert trained_params == {"part": {"parts", "stiffness"}, "align": set(), "relation": {"coordinate"}}


def test_long_interval_is_clipped_around_point():
    intervals = find_search_intervals(INSTANCES, CONFIG.structure, window=8)
    assert intervals.start[:4].tolist() == [0, 8, 8, 21] and intervals.size.tolist() == [8, 8, 8, 8, 2, 8, 0]


def test_segment_intervals_cover_snippet_centres_and_subsample_long_segments():
    intervals = jax.device_get(find_search_intervals(INSTANCES, RECIPES["default"].structure, window=6))
    rows = [row[:size].tolist() for row, size in zip(intervals.rows, intervals.size, strict=True)]
    assert rows[:3] == [[1, 2, 3, 4, 5], [9, 11, 13, 15, 17, 19], [11, 12]] and rows[4::2] == [[30], []]
    np.testing.assert_allclose(intervals.positions[1], (np.array(rows[1]) + 0.5 - 8) / 12, rtol=1e-6)
    assert intervals.inside[1].tolist() == [False, True, True, True, True, False]
    assert intervals.distance_unit[:2] == pytest.approx([5.2, 6])


def test_progress_loss_is_mean_error_per_segment(branch_inputs):
    config = CONFIG.set(["structure.search=segment", "structure.unit=segment", "loss.progress=1"])
    structure = jax.jit(StructureBranch(config, 24).apply)(
        {"params": branch_inputs[0]}, branch_inputs[1], INSTANCES
    )
    errors = []
    for row, (start, end) in zip(POINTS[:-1], SPANS, strict=False):
        snippets = np.arange(round(start), max(round(end), round(start) + 1))
        progress = (snippets + 0.5 - start) / max(end - start, 1)
        errors.append(np.abs(structure.coordinates[FIRST[row] + snippets] - progress.clip(0, 1)).mean())
    assert compute_structure_losses(structure, config)["progress"] == pytest.approx(np.mean(errors), rel=1e-5)
