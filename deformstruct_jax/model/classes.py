"""Changing the set of classes of a parameter tree, on the host."""

from typing import Any

import numpy as np
from jaxtyping import Int

SUPPRESSED_BIAS = -1e4
"""With this bias, a class has a probability and a gradient of exactly 0."""


def select_classes(
    params: Any, sources: Int[np.ndarray, " class"], kernel_fill: float = 0.0, bias_fill: float = 0.0
) -> Any:
    """Return the `Objective` parameters whose class i is class `sources[i]` of `params`.

    A class whose source is −1 gets the fill values. The snippet classifier's background stays last.
    """
    detector = dict(params["detector"])

    def select_outputs(head: dict[str, Any], has_background: bool = False) -> dict[str, Any]:
        name = f"Dense_{len(head) - 1}"
        kernel, bias = np.asarray(head[name]["kernel"]), np.asarray(head[name]["bias"])
        columns = np.append(sources, len(bias) - 1) if has_background else sources
        layer = {
            "bias": np.where(columns >= 0, bias[columns], bias_fill),
            "kernel": np.where(columns >= 0, kernel[:, columns], kernel_fill),
        }
        return head | {name: layer}

    detector["snippet_classifier"] = select_outputs(detector["snippet_classifier"], has_background=True)
    # Proposals have classes only under `model.dense`, which also adds the head `fit`.
    if "fit" in detector:
        detector["propose"] = select_outputs(detector["propose"])
    if "decoder" in detector:
        detector["decoder"] = {
            name: select_outputs(module) if name.startswith("classify_") else module
            for name, module in detector["decoder"].items()
        }
    return params | {"detector": detector}
