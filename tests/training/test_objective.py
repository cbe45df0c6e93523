import jax
import numpy as np
import pytest

import deformstruct_jax as ds
from deformstruct_jax.batching.packs import Crop, Sampler, assemble_pack
from deformstruct_jax.batching.sequences import make_sequences
from deformstruct_jax.batching.shapes import PackShape, compute_pack_shape
from deformstruct_jax.model.initialisation import initialise_params
from deformstruct_jax.model.layout import Capacity
from deformstruct_jax.model.prototypes import Prototypes
from deformstruct_jax.training.labelling import label_sequences
from deformstruct_jax.training.objective import Objective


def load_sequences(config, demo_data, directory):
    data = ds.load_dataset(demo_data, rate=2).train
    sequences = make_sequences(data, data.classes)
    return (
        label_sequences(sequences, np.zeros(2), config, directory)
        if config.labels.generator == "posterior"
        else sequences
    )


@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_loss_terms_do_not_depend_on_padding_or_other_videos(
    get_trained_run, demo_data, small_configs, tmp_path, recipe
):
    config, weights = small_configs[recipe], get_trained_run(recipe)[1].model.weights
    a, b = (
        Crop(sequence, 0, sequence.length, sequence.length)
        for sequence in load_sequences(config, demo_data, tmp_path)[:2]
    )
    shape = PackShape(Capacity(320, 3, 3), 16, 128, 16, 128)
    apply = jax.jit(Objective(config, 2, shape).apply)

    def compute_output(*crops, padding=0.0):
        pack = assemble_pack(crops, shape, config)
        pack.features[sum(crop.length for crop in crops) :] = padding
        output = jax.device_get(apply({"params": weights.params}, pack, weights.prototypes)[1])
        return output._replace(terms={name: float(value) for name, value in output.terms.items()})

    first_output, second_output, packed_output = (
        compute_output(a),
        compute_output(b),
        compute_output(b, a, padding=50.0),
    )
    assert compute_output(a, padding=50.0).terms == pytest.approx(first_output.terms, rel=1e-5)
    assert compute_output(a, b).terms == pytest.approx(packed_output.terms, rel=1e-3)
    first_count, second_count = len(a.sequence.times), len(b.sequence.times)
    np.testing.assert_allclose(
        packed_output.point_features[second_count:][:first_count],
        first_output.point_features[:first_count],
        atol=1e-4,
    )
    for name in {
        "classification",
        "iou",
        "l1",
        "proposal_iou",
        "part",
        "align",
        "relation",
    } & first_output.terms.keys():
        expected = np.average(
            [first_output.terms[name], second_output.terms[name]], weights=[first_count, second_count]
        )
        assert packed_output.terms[name] == pytest.approx(expected, rel=1e-3), name


def test_paper_recipe_matches_published_parameter_count(demo_data, tmp_path):
    config = ds.RECIPES["paper"]
    sequences = load_sequences(config, demo_data, tmp_path)
    shape = compute_pack_shape(sequences, config)
    pack = Sampler(sequences, shape, config).sample_pack(0, 0)
    pack = pack._replace(features=np.zeros((len(pack.features), 2048), "f4"))
    prototypes = Prototypes(np.zeros((60, 256), "f4"), np.ones(60, bool))
    params = initialise_params(Objective(config, 20, shape), 0, pack, prototypes)

    def count_params(tree):
        return sum(leaf.size for leaf in jax.tree.leaves(tree))

    assert (
        18.7e6 <= count_params(params) <= 19e6 and count_params(params["structure"]["coordinate"]) == 66_049
    )
