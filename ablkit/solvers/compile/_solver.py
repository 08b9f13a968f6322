"""The compiler as a solver. Where the trace lost track, the engine fills in."""

import itertools
import math
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray as Array

from ablkit import symbolic as sym
from ablkit.exceptions import LimitError
from ablkit.spaces import EMPTY, Diagram

from .._engine import Engine
from .._goal import Case, Goal
from .._solver import DisagreementError, LostTrackError, Solver, TooLargeError, symbolic_work
from .._table import Region, Tables
from . import _check
from ._expansion import TrialLimitError, compile_into
from ._tracer import Tracer

Programs = Mapping[Case, sym.Program]

_WORK_PER_QUERY = 4
"""Compiler steps that take as long as one query."""

_LEAST_CAP = 200_000
"""Steps that are always worth trying before a table."""

_REGION_WORK = 100_000
_FEW_PROGRAMS = 8
"""Only so many programs are asked for their well-formed sequences, with `_REGION_WORK` each."""

_RETRY_SHARE = 8
"""After a defeat, only this many times fewer targets are worth another try."""


class Compile(Solver):
    """Exact for rules that the front end follows, and that have a small diagram."""

    participle = "compiled"
    learns = True

    def __init__(self, engine: Engine) -> None:
        super().__init__(engine)
        self._tracer, self._tables = engine.shared(Tracer), engine.shared(Tables)
        self._defeat: tuple[float, str] = math.inf, ""
        self._n_solved = self._n_checked = 0

    def rank(self, goals: Sequence[Goal]) -> float:
        """Go first, unless a table is small."""
        return 20

    def solve(self, goals: Sequence[Goal]) -> list[Diagram]:
        """Trace, expand, fill in and check."""
        self._tracer.tidy()
        roots = self._roots(goals, self._tracer.programs([goal.case for goal in goals]))
        self._tracer.tidy()
        self._verify(goals, roots)
        return [Diagram(self.engine.store, root) for root in roots.tolist()]

    def _roots(self, goals: Sequence[Goal], programs: Programs) -> Array:
        opaque = {case: self._tracer.region(p.opaque) for case, p in programs.items()}
        lost = next((programs[case].reason for case in opaque if opaque[case].size), None)
        self._refuse_the_unmodelled(programs, lost)
        if self._tables.cost(opaque) > self.kb.limits.table:
            raise LostTrackError(lost)
        answered = self._answered(programs)
        # Never spend more on compiling than tabulating what has answers would cost.
        cost = math.inf if answered is None else self._tables.cost(answered)
        try:
            compiled = self._expand(goals, programs, max(cost * _WORK_PER_QUERY, _LEAST_CAP))
        except TooLargeError:
            if answered is None or all(
                r.size == self.engine.n_sequences for r in answered.values()
            ):
                raise
            self.remark = "the engine tabulated the sequences that have answers"
            return self._tables.roots(goals, answered)
        if lost is None:
            self.remark = "the compiler follows the rules"
            return compiled
        self.remark = f"the engine tabulated a part, at {lost}"
        both = np.column_stack([self._tables.roots(goals, opaque), compiled])
        return np.array(list(map(self.engine.store.unite, both)))

    def _refuse_the_unmodelled(self, programs: Programs, lost: str | None) -> None:
        pool = self._tracer.pool
        random = len(pool.priors) > pool.unordered.bit_count()
        is_weighed = random or self.engine.store.circuit is not None
        if all(p.opaque is True for p in programs.values()) or (lost is not None and is_weighed):
            raise LostTrackError(lost)
        tuples = any(tuple in map(type, program.targets) for program in programs.values())
        if self.kb.matcher.is_soft and (random or tuples):
            raise LostTrackError("noise on tuples or on random answers is not compiled")

    def _answered(self, programs: Programs) -> dict[Case, Region] | None:
        """Return the sequences that have answers, if a table of them is an option."""
        distinct = {id(program): program for program in programs.values()}
        if self.kb.route != "auto" or self._tracer.pool.priors or len(distinct) > _FEW_PROGRAMS:
            return None
        try:
            with symbolic_work():
                guards = {
                    key: sym.any_([program.opaque, *(guard for guard, _ in program.answers)])
                    for key, program in distinct.items()
                }
            regions = {
                case: self._tracer.region(guards[id(program)], _REGION_WORK)
                for case, program in programs.items()
            }
        except TooLargeError:
            return None
        return regions if self._tables.cost(regions) <= self.kb.limits.table else None

    def _expand(self, goals: Sequence[Goal], programs: Programs, cap: float) -> Array:
        """Return the roots of the parts that the programs know."""
        beaten_by, why = self._defeat
        if _RETRY_SHARE * len(goals) >= beaten_by:
            raise TooLargeError(why)
        kb, pool = self.kb, self._tracer.pool
        nothing = -math.inf if kb.matcher.is_soft else False
        with symbolic_work():
            try:
                conditions = []
                for case, target in goals:
                    program, pool.budget = programs[case], kb.limits.work
                    match = kb.matcher.condition(program.answers, target)
                    is_void = sym.or_(program.opaque, sym.not_(program.given))
                    conditions.append(sym.ite(is_void, nothing, match))
                given = programs[goals[0].case].given  # It is alike in all contexts.
                return compile_into(self.engine.store, pool, conditions, kb, cap, given)
            except LimitError as error:
                why = str(error) if cap == math.inf else "a table is cheaper than compiling"
                hopeless = cap < math.inf or type(error) is TrialLimitError
                self._defeat = 0 if hopeless else len(goals), why
                raise TooLargeError(why) from None

    def _verify(self, goals: Sequence[Goal], roots: Array) -> None:
        """Check every empty space, and members whenever the goals so far have doubled."""
        self._n_solved += len(goals)
        try:
            _check.check_empty(self.engine, itertools.compress(goals, roots == EMPTY))
            if self._n_solved >= 2 * self._n_checked or self._n_solved < _check.ALWAYS_CHECKED:
                self._n_checked = self._n_solved
                _check.check_members(self.engine, goals, roots)
        except DisagreementError as error:
            self._tracer.distrust(error)
            raise
