"""Least squares on the numeric parameters of a function."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray as Array
from scipy.optimize import least_squares


def fit_params(
    predict: Callable[[dict[str, Any]], list[Any]], start: Mapping[str, Any], targets: Sequence[Any]
) -> dict[str, Any]:
    """Return values shaped as in `start` that bring `predict` nearest to `targets`."""
    arrays = {name: np.asarray(value, float) for name, value in start.items()}
    cuts = np.cumsum([array.size for array in arrays.values()])[:-1]

    def unpack(vector: Array) -> dict[str, Any]:
        parts = zip(arrays.items(), np.split(vector, cuts), strict=True)
        return {name: part.reshape(array.shape).tolist() for (name, array), part in parts}

    def residuals(vector: Array) -> Array:
        pairs = zip(predict(unpack(vector)), targets, strict=True)
        return np.array(
            [0.0 if answer is None else answer - target for answer, target in pairs], float
        )

    flat = np.concatenate([array.ravel() for array in arrays.values()])
    return unpack(least_squares(residuals, flat, x_scale="jac", max_nfev=50).x)
