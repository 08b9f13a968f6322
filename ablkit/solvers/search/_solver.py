"""Search as a solver: it takes any rules, and promises only that what it returns is valid."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from ablkit.knowledge import random_codes
from ablkit.spaces import Request, Space, SpaceBatch

from .._engine import Engine
from .._goal import Case, Goal
from .._solver import Solver
from ._batch import SearchBatch
from ._credit import distances

_PROBES = 96
_TELLING_PROBES = 16
_LOCAL = 0.7
"""Rules are smooth if one change stays nearer than a fresh draw in this share of the probes."""


@dataclass(frozen=True, eq=False)
class Searched(Space):
    """A goal that is searched anew under each model's scores."""

    engine: Engine
    goal: Goal
    smooth: bool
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
        self._smooth: bool | None = None

    def rank(self, goals: Sequence[Goal]) -> float:
        """Go last."""
        return 100

    def solve(self, goals: Sequence[Goal]) -> list[Searched]:
        """Build nothing, but find out whether a near answer means near labels."""
        if self._smooth is None:
            self.engine.check_repeatable(goals[0].case)
            self._smooth = _is_smooth(self.engine, goals[0].case)
        return [Searched(self.engine, goal, self._smooth) for goal in goals]


def _is_smooth(engine: Engine, case: Case) -> bool:
    """Tell whether changing one label moves the answer less than changing them all.

    For a hash it does not, and partial credit would be pure noise.
    """
    rng = np.random.default_rng(0)
    count = max(_TELLING_PROBES, _PROBES // engine.kb.query_cost)
    starts, others = random_codes(engine.domains, 4 * count, rng)[::2].reshape(2, count, -1)
    differs = starts != others
    changed = (
        np.arange(engine.length) == (differs * rng.random(differs.shape)).argmax(axis=1)[:, None]
    )
    answers = engine.ask([case] * 3, [starts, starts + changed * (others - starts), others])
    verdicts = []
    for start, near, far in zip(answers, answers[count:], answers[2 * count :], strict=False):
        if start and near and far:
            apart = distances([near, far], next(iter(start)))
            verdicts.append(np.sign(np.sign(apart[1] - apart[0]).sum()))
    telling = len(verdicts) - verdicts.count(0)
    return telling < _TELLING_PROBES or verdicts.count(1) >= _LOCAL * telling
