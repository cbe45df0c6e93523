from functools import cache

import jax
import numpy as np
import pytest

from deformstruct_jax.config import Config
from deformstruct_jax.model.initialisation import initialise_params
from deformstruct_jax.structure.anchors import space_anchors_uniformly
from deformstruct_jax.structure.branch import StructureBranch, compute_structure_losses
from deformstruct_jax.structure.intervals import Instances
from deformstruct_jax.structure.relations import RELATIONS, Relations, compute_differences
from experiments.ablations.tables import LITERAL_SCALES

ENCODED = np.random.default_rng(0).normal(size=(64, 8)).astype("f4")
ROWS = np.array([10, 30, 50])
INPUTS = ENCODED, Instances(ROWS, ROWS[:, None] + np.array([-6.0, 6.0]), np.zeros(64, int), np.full(64, 64))


@cache
def compile_branch(*settings):
    branch = StructureBranch(Config().set(LITERAL_SCALES).set(["model.width=8", *settings]), 64)
    params = initialise_params(branch, 0, *INPUTS)
    return jax.jit(lambda key: branch.apply({"params": params}, *INPUTS, rngs={"variants": key}))


def apply_branch(*settings, seed=0):
    return jax.device_get(compile_branch(*settings)(jax.random.key(seed)))


def test_uniform_anchors_are_bin_centres():
    expected = [[2, 6, 10, 14], [0, 1, -1, -1], [-1] * 4]
    assert space_anchors_uniformly(np.array([16, 2, 0]), 4).tolist() == expected
    assert apply_branch("structure.anchoring=uniform").anchors[0].tolist() == [1, 5, 9, 13, 17, 21, 25, 29]


def test_only_random_anchors_change_from_step_to_step():
    a, b = (apply_branch("structure.anchoring=random", seed=seed) for seed in (0, 1))
    assert (a.anchors != b.anchors).any() and (a.anchors < a.intervals.size[:, None]).all()
    assert all(len(set(anchors)) == 8 for anchors in a.anchors.tolist())
    assert (apply_branch(seed=0).anchors == apply_branch(seed=1).anchors).all()


@pytest.mark.parametrize("setting", ["structure.deformable=false", "structure.deformation=1000"])
def test_rigid_parts_stay_on_their_anchors(setting):
    def has_moved(structure):
        return structure.alignment.indices != np.take_along_axis(
            structure.anchors, structure.alignment.assignment, 1
        )

    assert has_moved(apply_branch()).any() and not has_moved(apply_branch(setting)).any()


def test_branch_without_head_has_no_head_parameters_or_relation_loss():
    config = Config().set(["model.width=8", "structure.head=none"])
    assert set(initialise_params(StructureBranch(config, 64), 0, *INPUTS)) == {"parts", "stiffness"}
    assert set(compute_structure_losses(apply_branch("structure.head=none"), config)) == {"part", "align"}


def test_only_shared_coordinates_are_transitive():
    def sum_cycles(structure):
        offsets = structure.predicted.offsets
        return abs(offsets[:, 0, 1] + offsets[:, 1, 2] + offsets[:, 2, 0])

    assert sum_cycles(apply_branch()).max() < 1e-6 < sum_cycles(apply_branch("structure.head=pairwise")).min()


@pytest.mark.parametrize(
    ("relation", "invariances"),
    [
        ("offset", {"exact", "shifted"}),
        ("position", {"exact"}),
        ("distance", {"exact", "shifted", "mirrored"}),
        ("randomised", set()),
    ],
)
def test_relation_loss_has_expected_invariances(relation, invariances):
    p = np.random.default_rng(0).uniform(0.2, 0.8, (20, 3)).astype("f4")
    losses = {
        name: RELATIONS[relation](p, Relations(q, compute_differences(q)), jax.random.key(0)).max()
        for name, q in {"exact": p, "shifted": p + 0.1, "mirrored": 1 - p}.items()
    }
    assert {name for name, loss in losses.items() if loss < 1e-6} == invariances


def test_relation_setting_changes_branch_loss():
    assert not np.allclose(
        apply_branch("structure.relation=position").relation_losses, apply_branch().relation_losses
    )
