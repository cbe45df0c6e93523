import deformstruct_jax as ds


def test_paper_recipe_learns_generated_actions(get_trained_run, demo_data):
    """The reference is the same model's detections with their labels swapped, which is near chance."""
    _, result = get_trained_run("paper")
    first, second = result.model.metadata.classes
    swapped = {
        name: [segment._replace(label=first if segment.label == second else second) for segment in segments]
        for name, segments in result.predictions.items()
    }
    assert result.metrics.average_map > 40
    assert ds.evaluate(ds.load_truth(demo_data), swapped).average_map < result.metrics.average_map / 2
