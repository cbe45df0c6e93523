import importlib
import inspect
import pkgutil

import deformstruct_jax


def test_all_annotations_evaluate():
    """Python 3.14 defers annotations, but the GPU machines' Python 3.12 evaluates them on import."""
    annotation_count = 0
    for _, name, _ in pkgutil.walk_packages(deformstruct_jax.__path__, "deformstruct_jax."):
        if not name.endswith("__main__"):
            for value in vars(importlib.import_module(name)).values():
                for member in [value, *(vars(value).values() if inspect.isclass(value) else ())]:
                    if inspect.isfunction(member) and member.__module__ == name:
                        annotation_count += len(inspect.get_annotations(member))
    assert annotation_count > 1000
