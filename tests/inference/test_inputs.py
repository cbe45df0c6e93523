import numpy as np
import pytest

import deformstruct_jax as ds


def test_array_is_predicted_like_its_file(get_trained_run, demo_data):
    model, path = get_trained_run("default")[1].model, min((demo_data / "features/test").glob("*.npy"))
    expected, array = model.predict(path)[path.stem], np.load(path)
    assert expected and model.predict(array) == {"array": expected}
    assert model.predict([array.astype(float)]) == {"array_0": expected}
    for invalid, cause in [
        (array.T, "features per snippet"),
        (array * np.nan, "finite"),
        (array.astype(str), "dtype"),
    ]:
        with pytest.raises(ds.InputError, match=cause):
            model.predict(invalid)
