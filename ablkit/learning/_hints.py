"""The few positions that the rules say much about before anything is perceived.

In a sum of long numbers, only the leading digits are among them. The other positions can
only agree with one another, and do so nearly as well on labels that are wrong throughout.
Whichever signal a fresh net follows first decides, so the first steps see more of the few.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray as Array
from scipy.special import xlogy

from ._data import concatenate
from ._examples import take
from ._problem import Problem

_MOST_STEPS = 40
_RARE = 1 / 8
_ENOUGH = 512
_MOST_CHUNKS = 64


@dataclass(frozen=True)
class Hints:
    """Instances, with their labels' posterior under flat predictions, for the first `steps`."""

    instances: Any
    positions: Array
    labels: Array
    steps: int

    def __len__(self) -> int:
        return len(self.labels)


def find_hints(problem: Problem, examples: Array, total_steps: int) -> Hints | None:
    """Return the telling positions of shuffled `examples`, if a batch would hold too few."""
    data, observed = problem.data, problem.observations
    if observed.n_worlds > 1 or not observed.exact.all() or (data.sizes != data.lengths).any():
        return None
    n_labels, parts, threshold = problem.n_labels, [], None
    for chunk in data.chunks(examples, 2048)[:_MOST_CHUNKS]:
        spaces = observed[chunk].spaces()
        labels = spaces.marginals(np.zeros((spaces.offsets[-1], n_labels)))
        information = xlogy(labels, n_labels * labels).sum(axis=1)
        if threshold is None:
            threshold = max(information.mean(), 1e-6)
            if not 0 < np.mean(information > threshold) < _RARE:
                return None
        rows = np.flatnonzero(information > threshold)
        parts.append((take(data.instances(chunk), rows), data.positions(chunk)[rows], labels[rows]))
        if sum(len(part[2]) for part in parts) >= _ENOUGH:
            break
    instances, positions, soft = zip(*parts, strict=True)
    steps = min(_MOST_STEPS, total_steps // 8)
    return Hints(concatenate(instances), np.concatenate(positions), np.concatenate(soft), steps)
