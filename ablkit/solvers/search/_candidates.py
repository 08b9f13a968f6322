"""The hunt for one example's best candidates.

It is written as a generator, which yields rows to try and is sent their results, so that the
hunts of a batch can share each call of the engine.
"""

import heapq
from collections.abc import Generator

import numpy as np
from numpy.typing import NDArray as Array

from .._engine import Engine
from .._goal import Goal
from .._likeliest import likeliest, score_of
from .._proposals import proposals
from ._calls import Tried
from ._credit import distances

Steps = Generator[Array, Tried]

_GROWTH = 6
"""By how much each round of the likeliest sequences exceeds the one before."""


class Hunt:
    """What has been found under some scores, and whether its `k` best are proven."""

    def __init__(self, engine: Engine, goal: Goal, scores: Array, k: int) -> None:
        self._engine, self._goal, self._scores, self._k = engine, goal, scores, k
        self._found: dict[bytes, float] = {}
        self._depth = self.spent = 0
        self.finished = False

    def record(self, tried: Tried) -> None:
        """Keep the rows that entail the target."""
        self.spent += len(tried.codes)
        totals = score_of(self._scores, tried.codes) + tried.log_weights
        for row in np.flatnonzero(totals > -np.inf):
            self._found[tried.codes[row].astype(np.int64).tobytes()] = totals[row]

    def best(self) -> tuple[Array, Array]:
        """Return the best rows so far, and their scores."""
        keys = heapq.nlargest(self._k, self._found, key=self._found.__getitem__)
        codes = np.frombuffer(b"".join(keys), np.int64).reshape(-1, len(self._scores))
        return codes, np.array([self._found[key] for key in keys])

    def quickly(self, draws: Array) -> Steps:
        """Try the likeliest sequences and some draws, and under a mask a call with variables."""
        yield from self._enumerate(self._k)
        if not self.finished:
            yield draws
        if not self._found and (np.isfinite(self._scores).sum(axis=1) == 1).any():
            yield from self._complete()

    def thoroughly(self, draws: Array, budget: int) -> Steps:
        """Find a candidate in any way, then try the likeliest sequences for a proof."""
        yield from self._enumerate(min(budget, max(self._k, len(draws))))
        if not self._found:
            yield from self._complete()
        if not self.finished:
            yield draws[: max(0, budget - self.spent)]
        for start in (self._scores.argmax(axis=1), *draws):
            if self._found or self.finished or self.spent + len(start) >= budget * 3 // 4:
                break
            yield from self._descend(start, budget)
        yield from self._enumerate(self._depth + budget - self.spent)

    def _enumerate(self, most: int) -> Steps:
        """Go on down the likeliest sequences, as far as the `most`-th."""
        while self._depth < most and not self.finished:
            reach = min(most, max(self._k, _GROWTH * self._depth))
            codes, totals = likeliest(self._scores, reach + 1)
            yield codes[self._depth : reach]
            # No weight is above one, so no untried sequence scores above the next in line.
            proven = sum(score >= totals[-1] for score in self._found.values())
            self._depth, self.finished = reach, len(codes) <= reach or proven >= self._k

    def _complete(self) -> Steps:
        """Call the rules with variables."""
        if not self.finished and len(codes := proposals(self._engine, self._goal, self._scores)):
            yield codes

    def _descend(self, codes: Array, budget: int) -> Steps:
        """Give one position after another the label that brings the answer nearest to the target.

        The positions that move the answer most go first, so that later ones need not undo them.
        """
        ranked = np.argsort(-self._scores, axis=1, kind="stable")
        options = [
            row[np.isfinite(own[row])] for row, own in zip(ranked, self._scores, strict=True)
        ]
        others = [row[row != label][:1] for row, label in zip(options, codes, strict=True)]
        open_positions = np.flatnonzero(list(map(len, others)))
        probes = [_changed(codes, i, others[i]) for i in open_positions.tolist()]
        start, *probed = (yield np.vstack([codes, *probes])).answers
        effects = distances(probed, next(iter(start), None)).sum(axis=1)
        distance, before = np.inf, None
        while distance != before:
            before = distance
            for position in open_positions[np.argsort(-effects, kind="stable")].tolist():
                if self._found or self.spent + len(options[position]) > budget:
                    return
                tried = yield _changed(codes, position, options[position])
                apart = distances(tried.answers, self._goal.target).sum(axis=1)
                if apart.min() < distance:
                    codes, distance = tried.codes[apart.argmin()], apart.min()


def _changed(codes: Array, position: int, labels: Array) -> Array:
    rows = np.tile(codes, (len(labels), 1))
    rows[:, position] = labels
    return rows
