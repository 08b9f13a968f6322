"""Public image sets, from a local folder or from OpenML."""

import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray as Array

_OPENML = {"mnist": (554, 60_000, (28, 28)), "cifar10": (40927, 50_000, (3, 32, 32))}


class Images(NamedTuple):
    """uint8 images with integer classes."""

    x_train: Array
    y_train: Array
    x_test: Array
    y_test: Array


def fetch_images(name: str, folder: str | os.PathLike[str] | None = None) -> Images:
    """Read `folder/name.npz`, or download "mnist" or "cifar10" with scikit-learn's `fetch_openml`.

    The file holds the arrays `x_train`, `y_train`, `x_test` and `y_test`.
    """
    if folder is not None:
        with np.load(path := Path(folder, f"{name}.npz")) as file:
            if missing := [key for key in Images._fields if key not in file]:
                raise ValueError(f"{path} lacks the arrays {missing}.")
            return Images(*(file[key] for key in Images._fields))
    if name not in _OPENML:
        raise ValueError(
            f"Only {sorted(_OPENML)} can be downloaded. For {name!r}, pass the folder that holds "
            f"{name}.npz."
        )
    from sklearn.datasets import fetch_openml

    number, cut, shape = _OPENML[name]
    pixels, classes = fetch_openml(
        data_id=number, return_X_y=True, as_frame=False, parser="liac-arff"
    )
    images, classes = pixels.astype(np.uint8).reshape(-1, *shape), classes.astype(np.int64)
    return Images(images[:cut], classes[:cut], images[cut:], classes[cut:])
