"""Chooses how each abduction space is built, and remembers what was built.

A small space is tabulated. A larger one is traced and compiled, and the region where
the trace lost track, if any, is tabulated. What fits neither is searched.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray as Array

from ablkit import symbolic as sym
from ablkit.exceptions import LimitError, UnsupportedError

from ._check import check_repeatable, check_roots, sample_codes
from ._compiler import TrialLimitError, compile_into
from ._engine import Engine
from ._goal import Case, Goal
from ._store import Store
from ._tabulator import Tabulator
from ._tracer import Tracer

if TYPE_CHECKING:
    from ablkit.knowledge._base import KnowledgeBase

SEARCH = -2
"""Stands for the root of a space that has no diagram."""

_SMALL = 5_000
_WORK_PER_QUERY = 4
_KEPT_EXPRESSIONS = 300_000


@dataclass(frozen=True)
class Plan:
    """How the spaces of one sequence length are answered.

    `route` is "tabulate", "compile" or "search", and `reason` says why.
    """

    route: str
    reason: str


class Planner:
    """The diagrams of one knowledge base."""

    def __init__(self, kb: KnowledgeBase) -> None:
        self.engine, self._kb = Engine(kb), kb
        self.plans: dict[int, Plan] = {}
        self.store = Store(len(kb.labels))
        self._roots: dict[Goal, int] = {}
        self._tabulator = Tabulator(self.engine)
        self._tracers: dict[int, Tracer] = {}
        self._defeats: dict[int, tuple[int, str]] = {}

    def roots(self, goals: Sequence[Goal]) -> tuple[Store, Array]:
        """Return a store, and each goal's root in it, `EMPTY` or `SEARCH`."""
        with sym.deep_recursion():
            new = [goal for goal in dict.fromkeys(goals) if goal not in self._roots]
            if new and max(self.store.n_nodes, len(self._roots)) > self._kb.limits.nodes:
                self.store, self._roots = Store(self.store.n_labels), {}
                new = list(dict.fromkeys(goals))
            for length in sorted({goal.case.length for goal in new}):
                group = [goal for goal in new if goal.case.length == length]
                self._roots.update(zip(group, self._build(length, group), strict=True))
                if length in self._tracers and len(self._tracers[length].pool) > _KEPT_EXPRESSIONS:
                    del self._tracers[length]
            return self.store, np.array([self._roots[goal] for goal in goals], np.int64)

    def evaluate(self, cases: Sequence[Case], rows: Sequence[list[int]]) -> list[dict | None]:
        """Answer sequences from the checked traces; None where only the engine can."""
        answers: list[dict | None] = [None] * len(cases)
        with sym.deep_recursion():
            for length in {case.length for case in cases}:
                with contextlib.suppress(LimitError, UnsupportedError, RecursionError):
                    index = [i for i, case in enumerate(cases) if case.length == length]
                    tracer = self._tracer(length)
                    programs = tracer.programs([cases[i] for i in index])
                    for i in index:
                        tracer.pool.budget = self._kb.limits.work
                        answers[i] = programs[cases[i]].evaluate(rows[i])
        return answers

    def _tracer(self, length: int) -> Tracer:
        if length not in self._tracers:
            self._tracers[length] = Tracer(self.engine, self._tabulator, length)
        return self._tracers[length]

    def _build(self, length: int, goals: list[Goal]) -> list[int]:
        kb = self._kb
        regions: dict[Case, sym.Value] = {goal.case: True for goal in goals}
        size = self._tabulator.count(length, True)
        cost = size * kb.query_cost * sum(not self._tabulator.has_all(case) for case in regions)
        small = kb.limits.table if kb.matcher.is_soft else min(_SMALL, kb.limits.table)
        why = f"route={kb.route!r} was asked for"
        if kb.route == "auto" and cost <= small:
            known = not cost and length in self.plans
            why = self.plans[length].reason if known else f"there are only {size:,} sequences"
        elif kb.route in ("auto", "compile"):
            try:
                return self._compile(length, goals, regions)
            except (LimitError, UnsupportedError, RecursionError) as error:
                why = "the rules nest too deeply" if type(error) is RecursionError else str(error)
                if kb.route == "compile":
                    raise LimitError(f"{kb.name} cannot be compiled: {why}.") from None
        if kb.route != "search":
            try:
                roots = self._tabulator.roots(self.store, goals, regions)
            except LimitError as error:
                if kb.route == "tabulate":
                    raise LimitError(f"{kb.name} cannot be tabulated: {error}.") from None
                why = why if "to tabulate" in why else f"{why}; {error}"
            else:
                self.plans[length] = Plan("tabulate", why)
                return roots
        self.plans[length] = Plan("search", why)
        case, codes = goals[0].case, sample_codes(kb.allowed(length), 16, np.random.default_rng(0))
        check_repeatable(self.engine, case, codes, self.engine.ask([case], [codes]))
        return [SEARCH] * len(goals)

    def _compile(self, length: int, goals: list[Goal], regions: dict[Case, sym.Value]) -> list[int]:
        """Compile `goals`. On the way, narrow `regions` to the sequences that have answers."""
        kb, tracer = self._kb, self._tracer(length)
        programs, random = tracer.programs(list(regions)), bool(tracer.pool.priors)
        traced = list({id(program): program for program in programs.values()}.values())
        lost = next((p.reason for p in traced if self._tabulator.count(length, p.opaque)), None)
        if all(program.opaque is True for program in traced) or (lost is not None and random):
            raise UnsupportedError(lost)
        if kb.matcher.is_soft and (random or any(tuple in map(type, p.targets) for p in traced)):
            raise UnsupportedError("noise on tuples or on random answers is not compiled")
        cap = math.inf
        if kb.route == "auto" and not random and len(traced) <= 8:
            # Never spend more on compiling than tabulating what has answers would cost.
            cap = self._narrow(length, programs, regions) * kb.query_cost * _WORK_PER_QUERY
        try:
            opaque = {case: program.opaque for case, program in programs.items()}
            tabulated = self._tabulator.roots(self.store, goals, opaque)
        except LimitError as error:
            raise LimitError(f"{lost}; {error}") from None
        compiled = self._expand(tracer.pool, goals, programs, cap)
        roots = list(map(self.store.unite, tabulated, compiled))
        check_roots(self.engine, self.store, goals, roots)
        why = (
            "the compiler follows the rules"
            if lost is None
            else f"the engine tabulated a part, at {lost}"
        )
        self.plans[length] = Plan("compile", why)
        return roots

    def _narrow(
        self, length: int, programs: dict[Case, sym.Program], regions: dict[Case, sym.Value]
    ) -> float:
        """Set `regions` to what has answers, if that is small; return its size, or infinity."""
        try:
            live = {
                case: sym.or_(p.opaque, *(g for g, _ in p.answers)) for case, p in programs.items()
            }
            size = sum(self._tabulator.count(length, region, 100_000) for region in live.values())
        except LimitError:
            return math.inf
        if size * self._kb.query_cost > self._kb.limits.table:
            return math.inf
        regions.update(live)
        return max(size, 10 * _SMALL)

    def _expand(
        self, pool: sym.Pool, goals: list[Goal], programs: dict[Case, sym.Program], cap: float
    ) -> list[int]:
        """Return the roots of the parts that the programs know."""
        kb, (beaten_by, why) = self._kb, self._defeats.get(pool.length, (math.inf, ""))
        if 8 * len(goals) >= beaten_by:
            raise LimitError(why)
        nothing = -math.inf if kb.matcher.is_soft else False
        conditions: dict[tuple[int, object], sym.Value] = {}
        try:
            for case, target in goals:
                program, pool.budget = programs[case], kb.limits.work
                if (id(program), target) not in conditions:
                    match = kb.matcher.condition(program.answers, target)
                    conditions[id(program), target] = sym.ite(program.opaque, nothing, match)
            built = compile_into(self.store, pool, list(conditions.values()), kb, cap)
        except LimitError as error:
            why = str(error) if cap == math.inf else "a table is cheaper than compiling"
            # Only far fewer targets are worth another try, unless even the trial ones failed.
            hopeless = cap < math.inf or type(error) is TrialLimitError
            self._defeats[pool.length] = 0 if hopeless else len(goals), why
            raise LimitError(why) from None
        roots = dict(zip(conditions, built, strict=True))
        return [roots[id(programs[case]), target] for case, target in goals]
