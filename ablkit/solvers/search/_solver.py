"""Search as a solver: it takes any rules, and promises only that what it returns is valid."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray as Array

from ablkit.knowledge import Answers, random_codes
from ablkit.spaces import Request, Space, SpaceBatch

from .._engine import Engine
from .._goal import Case, Goal
from .._solver import Solver
from .._table import Table
from ._batch import SearchBatch
from ._credit import distances

_PROBES, _ROUNDS = 128, 16
"""Random sequences in a round of the survey, and the most rounds."""

_TELLING_PROBES = 16
_SIGMAS = 3.5
"""Rules are smooth once a single change has stayed nearer by this many standard deviations."""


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
        self._survey: tuple[bool, list[Answers]] | None = None

    def rank(self, goals: Sequence[Goal]) -> float:
        """Go last."""
        return 100

    def solve(self, goals: Sequence[Goal]) -> list[Searched]:
        """Build nothing, but try the rules on some random sequences and their neighbours."""
        if self._survey is None:
            self.engine.check_repeatable(goals[0].case)
            self._survey = _survey(self.engine, goals[0].case)
        smooth, answers = self._survey
        table = Table(answers, self.engine)
        hits = [0 if smooth else len(table.select(goal.target)[0]) for goal in goals]
        return [
            Searched(self.engine, goal, smooth, own / len(answers))
            for goal, own in zip(goals, hits, strict=True)
        ]


def _survey(engine: Engine, case: Case) -> tuple[bool, list[Answers]]:
    """Tell whether the rules are smooth, and return the answers of some random sequences.

    They are if changing one label moves the answer less than changing them all. For a hash it does
    not, and partial credit would be pure noise. Rules whose answers seldom differ count as smooth.
    """
    rng, count = np.random.default_rng(0), max(_TELLING_PROBES, _PROBES // engine.kb.query_cost)
    verdicts: list[int] = []
    sample: list[Answers] = []
    for _ in range(_ROUNDS):
        starts, near, far = (engine.ask([case], [rows]) for rows in _probes(engine, count, rng))
        sample += starts
        verdicts += filter(None, map(_is_nearer, starts, near, far))
        if not verdicts or sum(verdicts) > _SIGMAS * math.sqrt(len(verdicts)):
            return True, sample
    return len(verdicts) < _TELLING_PROBES, sample


def _probes(engine: Engine, count: int, rng: np.random.Generator) -> list[Array]:
    """Return random sequences, the same with one label changed, and others."""
    starts, far = random_codes(engine.domains, 4 * count, rng)[::2].reshape(2, count, -1)
    positions = ((starts != far) * rng.random(starts.shape)).argmax(axis=1)
    near = starts.copy()
    near[range(count), positions] = far[range(count), positions]
    return [starts, near, far]


def _is_nearer(start: Answers, near: Answers, far: Answers) -> int:
    """Return 1 if `near` is the nearer to `start` in most parts, -1 if `far` is, and else 0."""
    if not (start and near and far):
        return 0
    apart = distances([near, far], next(iter(start)))
    return int(np.sign(np.sign(apart[1] - apart[0]).sum()))
