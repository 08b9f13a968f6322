"""Search as a solver: it takes any rules, and promises only that what it returns is valid."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray as Array

from ablkit.knowledge import Answers, random_codes
from ablkit.spaces import Request, Space, SpaceBatch

from .._engine import Engine
from .._goal import Goal
from .._solver import Solver
from .._table import Table
from ._batch import SearchBatch
from ._credit import distances

_PROBES = 192
_TELLING_PROBES = 16
_LOCAL = 0.7
"""Rules are smooth if one change stays nearer than a fresh draw in this share of the probes."""


@dataclass(frozen=True, eq=False)
class Searched(Space):
    """A goal that is searched anew under each model's scores.

    Rules are `smooth` if a near answer means near labels. If not, `chance` is the share of
    random sequences that entail the goal.
    """

    engine: Engine
    goal: Goal
    smooth: bool
    chance: float
    exact = False

    @property
    def family(self) -> Hashable:
        """Goals of one engine share their calls."""
        return Searched, self.engine

    @classmethod
    def stack(cls, spaces: Sequence[Self], request: Request) -> SpaceBatch:
        """Search all the goals together."""
        return SearchBatch(spaces, request)


class Search(Solver):
    """The last resort."""

    def __init__(self, engine: Engine) -> None:
        super().__init__(engine)
        self._survey: tuple[bool, Table] | None = None

    def rank(self, goals: Sequence[Goal]) -> float:
        """Go last."""
        return 100

    def solve(self, goals: Sequence[Goal]) -> list[Searched]:
        """Build nothing, but try the rules on some random sequences and their neighbours."""
        count = max(_TELLING_PROBES, _PROBES // self.kb.query_cost)
        if self._survey is None:
            self.engine.check_repeatable(goals[0].case)
            answers = self.engine.ask([goals[0].case] * 3, _probes(self.engine, count))
            starts, near, far = answers[:count], answers[count:-count], answers[-count:]
            self._survey = _is_smooth(starts, near, far), Table(starts + far, self.engine)
        smooth, table = self._survey
        hits = [0 if smooth else len(table.select(goal.target)[0]) for goal in goals]
        return [
            Searched(self.engine, goal, smooth, own / (2 * count))
            for goal, own in zip(goals, hits, strict=True)
        ]


def _probes(engine: Engine, count: int) -> list[Array]:
    """Return random sequences, the same with one label changed, and others."""
    rng = np.random.default_rng(0)
    starts, far = random_codes(engine.domains, 4 * count, rng)[::2].reshape(2, count, -1)
    positions = ((starts != far) * rng.random(starts.shape)).argmax(axis=1)
    near = starts.copy()
    near[range(count), positions] = far[range(count), positions]
    return [starts, near, far]


def _is_smooth(starts: list[Answers], near: list[Answers], far: list[Answers]) -> bool:
    """Tell whether changing one label moves the answer less than changing them all.

    For a hash it does not, and partial credit would be pure noise.
    """
    verdicts = []
    for start, *others in zip(starts, near, far, strict=True):
        if start and all(others):
            apart = distances(others, next(iter(start)))
            verdicts.append(np.sign(np.sign(apart[1] - apart[0]).sum()))
    telling = len(verdicts) - verdicts.count(0)
    return telling < _TELLING_PROBES or verdicts.count(1) >= _LOCAL * telling
