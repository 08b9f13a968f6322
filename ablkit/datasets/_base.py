"""What the task generators share."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray as Array


@dataclass(frozen=True)
class Split:
    """Examples `X` with targets `y`. `concepts` holds the true labels, for evaluation."""

    X: Any
    y: Any
    concepts: Any


def rule_file(name: str) -> Path:
    """Return the path of a bundled rule file.

    They are "addition", "hex_addition", "noisy_addition", "chess" and "equations".
    """
    files = {path.stem: path for path in Path(__file__).with_name("rules").glob("*.pl")}
    if name not in files:
        raise ValueError(f"Unknown rule file {name!r}. Known: {', '.join(sorted(files))}.")
    return files[name]


def draw(classes: Array, wanted: Array, rng: np.random.Generator) -> Array:
    """Return an instance of each wanted class, using all of a class before any twice."""
    picks = np.empty(wanted.size, np.int64)
    for value in np.unique(wanted):
        places, pool = np.flatnonzero(wanted.ravel() == value), np.flatnonzero(classes == value)
        if len(pool) == 0:
            raise ValueError(f"There is no instance of class {value}.")
        picks[rng.permutation(places)] = np.resize(rng.permutation(pool), len(places))
    return picks.reshape(wanted.shape)


def render(
    rows: Sequence[Sequence[int]], images: Array, classes: Array, rng: np.random.Generator
) -> list[Array]:
    """Return images for sequences of classes that differ in length."""
    picks = draw(classes, np.concatenate(rows), rng)
    return np.split(images[picks], np.cumsum([len(row) for row in rows])[:-1])
