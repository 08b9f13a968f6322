"""Factors as a solver."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray as Array

from ablkit import symbolic as sym
from ablkit.spaces import EMPTY, Diagram, Request, Space, SpaceBatch, SpaceList

from .._engine import Engine
from .._goal import Case, Goal
from .._likeliest import score_of
from .._proposals import proposals
from .._solver import DeclinedError, DisagreementError, LostTrackError, Solver, TooLargeError
from ..compile import Tracer, check_empty, symbolic_work
from ..infer import Allowance, Automaton, infer
from ._branching import best_members
from ._factor import Constraint, Factor
from ._network import FINE, ROUGH, Conjunction, Violation
from ._splitting import Splitter

_TRAINING_SHARE = 16
"""In training, a search for the best gets one in so many of `Limits.queries` beyond one dive."""


@dataclass(frozen=True, eq=False)
class Factored(Space):
    """A goal, and the network of its factors."""

    engine: Engine
    goal: Goal
    network: Conjunction | Violation
    exact: bool

    def count(self, allowed: Array) -> int:
        """Count the members of a tree."""
        return self.network.count(allowed)

    @classmethod
    def stack(cls, spaces: Sequence[Self], request: Request) -> SpaceBatch:
        """Answer the goals one after another."""
        return FactorBatch(spaces, request)


class FactorBatch(SpaceList):
    """Passes fewer messages in training, and has the engine confirm what is not exact."""

    def __init__(self, spaces: Sequence[Any], request: Request) -> None:
        super().__init__(spaces, request)
        self.allowed = np.concatenate([s.engine.kb.allowed(s.engine.length) for s in spaces])

    def _sweep_one(self, example: int, scores: Array) -> tuple[float, Array]:
        effort = FINE if self.request.rng is None else ROUGH
        return self.spaces[example].network.sweep(scores, effort)

    def _top_k_one(self, example: int, scores: Array, k: int) -> tuple[Array, Array]:
        space = self.spaces[example]
        if space.exact:
            return best_members(space.network, scores, k, math.inf)[:2]
        queries = space.engine.kb.limits.queries
        budget = len(scores) + (queries if self.request.rng is None else queries // _TRAINING_SHARE)
        codes, totals, proven = best_members(space.network, scores, k, budget)
        if not len(codes) and not proven:
            codes = proposals(space.engine, space.goal, scores)[:1]
            totals = score_of(scores, codes)
        confirmed = space.engine.log_weights(space.goal, codes) > -np.inf
        self.finished[example] = proven and confirmed.all()
        return codes[confirmed], totals[confirmed]


class Factorise(Solver):
    """For a conjunction, its negation, or a target of several parts. Exact on a tree."""

    participle = "factored"

    def __init__(self, engine: Engine) -> None:
        super().__init__(engine)
        self._tracer, self._splitter = engine.shared(Tracer), Splitter(engine)
        self._automata: dict[tuple[Case, int], Automaton] = {}
        self._constraints: dict[tuple[Case, int, Any], Constraint] = {}
        self._defeat: DeclinedError | None = None

    def rank(self, goals: Sequence[Goal]) -> float | None:
        """Go before inference if the rules can be traced, and after it if not."""
        if self.kb.matcher.is_soft:
            return None
        if not self._tracer.is_lost:
            return 40
        return 60 if all(map(_has_parts, goals)) else None

    def solve(self, goals: Sequence[Goal]) -> list[Space]:
        """Split the trace or, failing that, infer each part of the targets."""
        if self.kb.matcher.is_soft:
            raise DeclinedError("noise and costs are not factored")
        if self._defeat is not None:
            raise self._defeat
        try:
            try:
                return self._traced(goals)
            except DeclinedError:
                if not self._tracer.is_lost or not all(map(_has_parts, goals)):
                    raise
                return self._inferred(goals)
        except (TooLargeError, DisagreementError) as error:
            self._defeat = error
            raise

    def _traced(self, goals: Sequence[Goal]) -> list[Space]:
        programs = self._tracer.programs([goal.case for goal in goals])
        for program in programs.values():
            if program.opaque is not False:
                raise LostTrackError(program.reason)
        if self._tracer.pool.priors:
            raise DeclinedError("random choices are not factored")
        with symbolic_work():
            networks = [self._network(programs[case], target) for case, target in goals]
        spaces = list(map(self._space, goals, networks))
        check_empty(self.engine, [g for g, s in zip(goals, spaces, strict=True) if s.is_empty])
        self._check_a_member(spaces)
        trees = all(space.exact for space in spaces)
        self.remark = f"its parts form {'a tree' if trees else 'loops'}"
        return spaces

    def _network(self, program: sym.Program, target: Any) -> Conjunction | Violation | None:
        self._tracer.pool.budget = self.kb.limits.work
        condition = self.kb.matcher.condition(program.answers, target)
        if condition is False:
            return None
        if condition is True:
            return Conjunction((self._free(),))
        if len(sym.conjuncts(sym.not_(condition))) > 1:
            return Violation(Conjunction(self._splitter.split(sym.not_(condition))))
        if len(sym.conjuncts(condition)) == 1 and self.kb.route == "auto":
            raise TooLargeError("the rules are no conjunction of smaller parts")
        return Conjunction(self._splitter.split(condition))

    def _free(self) -> Factor:
        """Return a factor that always holds."""
        domain, n_labels = self.engine.domains[0], len(self.kb.labels)
        table = np.zeros((1, len(domain)), int)
        return Factor(Constraint([table], np.ones(1, bool), [domain], n_labels), (0,))

    def _space(self, goal: Goal, network: Conjunction | Violation | None) -> Space:
        if network is not None and network.tree is None:
            return Factored(self.engine, goal, network, exact=False)
        flat = np.where(self.kb.allowed(self.engine.length), 0.0, -np.inf)
        if network is None or network.bound(network.start(flat)) is None:
            return Diagram(self.engine.store, EMPTY)
        return Factored(self.engine, goal, network, exact=True)

    def _check_a_member(self, spaces: Sequence[Space]) -> None:
        allowed = self.kb.allowed(self.engine.length)
        scores = np.where(allowed, np.random.default_rng(0).gumbel(size=allowed.shape), -np.inf)
        for space in [s for s in spaces if isinstance(s, Factored) and s.exact][:2]:
            codes = best_members(space.network, scores, 1, math.inf)[0]
            if (self.engine.log_weights(space.goal, codes) == -np.inf).any():
                labels = self.kb.decode(codes[0])
                raise DisagreementError(f"the factors and the engine disagree on {labels}")

    def _inferred(self, goals: Sequence[Goal]) -> list[Space]:
        parts = [(case, i) for case, target in goals for i in range(len(target))]
        new = [part for part in dict.fromkeys(parts) if part not in self._automata]
        # The middle parts tend to be the hardest, and a failure is best found first.
        new = new[len(new) // 2 :] + new[: len(new) // 2]
        allowance = Allowance(self.kb)
        for rank, (case, i) in enumerate(new):
            try:
                share = allowance.share(len(new) - rank)
                self._automata[case, i] = infer(self.engine, case, share, _Part(i)).automaton
            except TooLargeError:
                raise TooLargeError(f"part {i} of the target has no small diagram") from None
        self.error = sum(self._automata[part].error for part in dict.fromkeys(parts))
        self.remark = f"each part was inferred from calls, with an error of {self.error:.2%}"
        spaces: list[Space] = []
        for goal in goals:
            factors = tuple(self._part(goal.case, i, y) for i, y in enumerate(goal.target))
            spaces.append(Factored(self.engine, goal, Conjunction(factors), exact=False))
        return spaces

    def _part(self, case: Case, index: int, value: Any) -> Factor:
        if (case, index, value) not in self._constraints:
            automaton, matches = self._automata[case, index], self.kb.matcher.matches
            accepts = np.array([any(matches(x, value) for x in row) for row in automaton.answers])
            self._constraints[case, index, value] = Constraint(
                automaton.tables, accepts, self.engine.domains, len(self.kb.labels)
            )
        return Factor(self._constraints[case, index, value], tuple(range(self.engine.length)))


def _has_parts(goal: Goal) -> bool:
    return type(goal.target) is tuple and len(goal.target) > 1


@dataclass(frozen=True)
class _Part:
    """Picks one part out of the answers of a sequence."""

    index: int

    def __call__(self, answers: Any) -> tuple[Any, ...]:
        if type(answers) is not tuple:
            raise TooLargeError("answers with probabilities have no parts")
        return tuple(x[self.index] for x in answers if type(x) is tuple and len(x) > self.index)
