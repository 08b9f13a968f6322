"""Local repair: change one position at a time, until the rules give the target."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray as Array

from ablkit.knowledge._targets import Answers


class _Point(NamedTuple):
    codes: Array
    distance: float


class Walk:
    """Coordinate descent from the prediction, on the distance between an answer and the target.

    The least sure positions are tried first. Small gains often rewrite positions that were
    right. So when a change halves the distance, it is tried again at the *anchor*, from before
    those gains, and they are dropped if it does as much there.
    """

    def __init__(self, scores: Array, target: Any, rng: np.random.Generator) -> None:
        self._scores, self._target, self._rng = scores, target, rng
        self._start(scores.argmax(axis=1))

    def _start(self, codes: Array) -> None:
        self._order = np.argsort(self._scores[np.arange(len(codes)), codes])
        self._here = self._anchor = _Point(codes, math.inf)
        self._turn = self._idle = 0
        self._retrying = False

    def propose(self) -> Array:
        """Return the sequence with each label at the next position, the likeliest first."""
        position = self._order[self._turn % len(self._order)]
        labels = np.argsort(-self._scores[position], kind="stable")
        labels = labels[np.isfinite(self._scores[position, labels])]
        base = self._anchor if self._retrying else self._here
        self._options = np.tile(base.codes, (len(labels), 1))
        self._options[:, position] = labels
        return self._options

    def move(self, answers: Sequence[Answers]) -> None:
        """Take up the answers to `propose`. When stuck, start again from a draw of the model."""
        distances = [
            min((_distance(answer, self._target) for answer in row), default=math.inf)
            for row in answers
        ]
        if self._here.distance == math.inf:
            unchanged = (self._options == self._here.codes).all(axis=1).argmax()
            self._here = self._anchor = self._here._replace(distance=distances[unchanged])
        best = _Point(self._options[distances.index(min(distances))], min(distances))
        base = self._anchor if self._retrying else self._here
        halves = best.distance < math.inf and 2 * best.distance <= base.distance > 0
        self._idle = 0 if best.distance < base.distance else self._idle + 1
        if halves and base is self._anchor:
            self._here = self._anchor = best
            self._turn, self._retrying = 0, False
        elif self._retrying:
            self._anchor, self._retrying = self._here, False
            self._turn += 1
        elif self._idle >= len(self._order) or best.distance == math.inf:
            self._start((self._scores + self._rng.gumbel(size=self._scores.shape)).argmax(axis=1))
        else:
            self._here, self._retrying = base if self._idle else best, halves
            self._turn += not halves


def _distance(answer: Any, target: Any) -> float:
    if isinstance(answer, tuple | str) and type(answer) is type(target):
        mismatches = sum(a != b for a, b in zip(answer, target, strict=False))
        return mismatches + abs(len(answer) - len(target))
    try:
        distance = abs(answer - target)
    except (TypeError, OverflowError):
        return math.inf
    return distance if distance == distance else math.inf
