"""Chooses how each abduction space is built, and remembers what was built.

A small space is tabulated. A larger one is traced and compiled, and the region where
the trace lost track, if any, is tabulated. What fits neither is searched.
"""

from __future__ import annotations

import math
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray as Array

from ablkit import symbolic as sym
from ablkit.exceptions import LimitError, UnsupportedError

from ._check import check_programs, check_repeatable, check_roots, sample_codes
from ._compiler import compile_roots
from ._engine import Engine
from ._goal import Case, Goal
from ._store import EMPTY, Layers, Store
from ._table import Table, list_paths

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
    """The diagrams and tables of one knowledge base."""

    def __init__(self, kb: KnowledgeBase) -> None:
        self.engine = Engine(kb)
        self.plans: dict[int, Plan] = {}
        self.lock = threading.RLock()
        self._kb = kb
        self._pools: dict[int, sym.Pool] = {}
        self._programs: dict[int, dict[Case, sym.Program]] = {}
        self._failures: dict[int, str] = {}
        self._clear()

    def _clear(self) -> None:
        self.store = Store(len(self._kb.labels))
        self._roots: dict[Goal, int] = {}
        self._tables: dict[tuple[Case, sym.Value], Table] = {}
        self._tabulated = 0

    def roots(self, goals: Sequence[Goal]) -> tuple[Store, Array]:
        """Return a store, and each goal's root in it, `EMPTY` or `SEARCH`."""
        with self.lock:
            new = [goal for goal in dict.fromkeys(goals) if goal not in self._roots]
            if new and max(self.store.n_nodes, len(self._roots)) > self._kb.limits.nodes:
                self._clear()
                new = list(dict.fromkeys(goals))
            for length in sorted({goal.case.length for goal in new}):
                group = [goal for goal in new if goal.case.length == length]
                with sym.deep_recursion():
                    self._roots.update(zip(group, self._build(length, group), strict=True))
                if len(self._pools.get(length, ())) > _KEPT_EXPRESSIONS:
                    del self._pools[length], self._programs[length]
            return self.store, np.array([self._roots[goal] for goal in goals], np.int64)

    def evaluate(self, case: Case, codes: list[int]) -> dict | None:
        """Answer one sequence from the checked trace; None if only the engine can."""
        with self.lock, sym.deep_recursion():
            try:
                program = self._programs.get(case.length, {}).get(case)
                program = program or self._trace(case.length, [case])[case]
                self._pool(case.length).budget = self._kb.limits.work
                return program.evaluate(codes)
            except (LimitError, UnsupportedError, RecursionError):
                return None

    def _build(self, length: int, goals: list[Goal]) -> list[int]:
        kb = self._kb
        cases = list(dict.fromkeys(goal.case for goal in goals))
        size = math.prod(self.engine.allowed(length).sum(axis=1).tolist())
        cost = size * kb.query_cost * sum((case, True) not in self._tables for case in cases)
        small = cost <= (kb.limits.table if kb.matcher.is_soft else min(_SMALL, kb.limits.table))
        why = f"route={kb.route!r} was asked for"
        regions: dict[Case, sym.Value] = dict.fromkeys(cases, True)
        if kb.route == "auto" and small:
            why = self.plans[length].reason if not cost else f"there are only {size:,} sequences"
        elif kb.route in ("auto", "compile"):
            try:
                return self._compile(length, goals, cases, regions)
            except (LimitError, UnsupportedError, RecursionError) as error:
                why = "the rules nest too deeply" if type(error) is RecursionError else str(error)
                if kb.route == "compile":
                    raise LimitError(f"{kb.name} cannot be compiled: {why}.") from None
        if kb.route != "search":
            try:
                roots = self._tabulate(goals, regions)
            except LimitError as error:
                if kb.route == "tabulate":
                    raise LimitError(f"{kb.name} cannot be tabulated: {error}.") from None
                why = why if str(error) in why else f"{why}; {error}"
            else:
                self.plans[length] = Plan("tabulate", why)
                return roots
        self.plans[length] = Plan("search", why)
        codes = sample_codes(self.engine.allowed(length), 16, np.random.default_rng(0))
        check_repeatable(self.engine, cases[0], codes, self.engine.ask(cases[:1], [codes]))
        return [SEARCH] * len(goals)

    # Compiling

    def _compile(
        self, length: int, goals: list[Goal], cases: list[Case], regions: dict[Case, sym.Value]
    ) -> list[int]:
        """Compile `goals`. On the way, narrow `regions` to the sequences that have answers."""
        kb, programs = self._kb, self._trace(length, cases)
        pool = self._pools[length]
        traced = list({id(program): program for program in programs.values()}.values())
        reason = next((program.reason for program in traced if program.opaque is not False), "")
        if all(program.opaque is True for program in traced):
            raise UnsupportedError(reason)
        if kb.matcher.is_soft and any(pool.priors or tuple in map(type, p.targets) for p in traced):
            raise UnsupportedError("noise on tuples or on random answers is not compiled")
        cap = math.inf
        if kb.route == "auto" and not pool.priors and len(traced) <= 8:
            # Never spend more on compiling than tabulating what has answers would cost.
            cap = self._narrow(length, programs, regions) * kb.query_cost * _WORK_PER_QUERY
        opaque = {case: program.opaque for case, program in programs.items()}
        try:
            roots = self._tabulate(goals, opaque)
        except LimitError as error:
            raise LimitError(f"{reason}; {error}") from None
        partial = any(
            table.codes.size for (c, r), table in self._tables.items() if opaque.get(c) is r
        )
        if partial and pool.priors:
            raise UnsupportedError(reason)
        conditions: dict[tuple[int, object], sym.Value] = {}
        for case, target in goals:
            program, pool.budget = programs[case], kb.limits.work
            if (id(program), target) not in conditions:
                match = kb.matcher.condition(program.answers, target)
                nothing = -math.inf if kb.matcher.is_soft else False
                conditions[id(program), target] = sym.ite(program.opaque, nothing, match)
        try:
            built = self._add(length, list(conditions.values()), cap)
        except LimitError as error:
            raise LimitError(
                str(error) if cap == math.inf else "a table is cheaper than compiling"
            ) from None
        compiled = dict(zip(conditions, built, strict=True))
        for i, (case, target) in enumerate(goals):
            roots[i] = self.store.unite(roots[i], compiled[id(programs[case]), target])
        check_roots(self.engine, self.store, goals, roots)
        why = (
            f"the engine tabulated a part, at {reason}"
            if partial
            else "the compiler follows the rules"
        )
        self.plans[length] = Plan("compile", why)
        return roots

    def _trace(self, length: int, cases: list[Case]) -> dict[Case, sym.Program]:
        if length in self._failures:
            raise UnsupportedError(self._failures[length])
        pool = self._pool(length)
        known, new = self._programs[length], {}
        try:
            for case in cases:
                if case not in known:
                    new[case] = self._trace_case(pool, case, known)
            check_programs(self.engine, new)
        except (LimitError, UnsupportedError) as error:
            self._failures[length] = str(error)
            raise
        known.update(new)
        return {case: known[case] for case in cases}

    def _trace_case(
        self, pool: sym.Pool, case: Case, known: dict[Case, sym.Program]
    ) -> sym.Program:
        kb = self._kb
        labels = []
        for position, row in enumerate(self.engine.allowed(case.length)):
            codes = np.where(row, np.arange(len(row)), row.argmax())
            labels.append(pool.table(position, kb.decode(codes)))
        if kb.unknown:
            # One trace serves every world, if the facts matter for few sequences.
            shared = case._replace(world=-1)
            if shared not in known:
                pool.budget = kb.limits.work
                known[shared] = kb.trace(pool, labels, case.facts)
            if self._count(case.length, known[shared].opaque) * len(kb.worlds) <= kb.limits.table:
                return known[shared]
        pool.budget = kb.limits.work
        return self.engine.worlds[case.world].trace(pool, labels, case.facts)

    def _pool(self, length: int) -> sym.Pool:
        if length not in self._pools:
            self._pools[length] = sym.Pool(length, len(self._kb.labels))
            self._programs[length] = {}
        return self._pools[length]

    def _add(self, length: int, conditions: list[sym.Value], cap: float = math.inf) -> list[int]:
        roots = np.full(len(conditions), EMPTY)
        for indices, layers in compile_roots(self._pool(length), conditions, self._kb.limits, cap):
            roots[indices] = self.store.add(layers, self.engine.allowed(length))
        return roots.tolist()

    def _narrow(
        self, length: int, programs: dict[Case, sym.Program], regions: dict[Case, sym.Value]
    ) -> float:
        """Set `regions` to what has answers, if that is small; return its size, or infinity."""
        limit = self._kb.limits.table // self._kb.query_cost
        try:
            self._pool(length).budget = self._kb.limits.work
            live = {
                case: sym.or_(p.opaque, *(g for g, _ in p.answers)) for case, p in programs.items()
            }
            size = sum(self._count(length, region, 100_000) for region in live.values())
        except LimitError:
            return math.inf
        if size > limit:
            return math.inf
        regions.update(live)
        return max(size, 10 * _SMALL)

    # Tabulating

    def _region(
        self, length: int, region: sym.Value, cap: float = math.inf
    ) -> tuple[int, int, Store]:
        """Return the size of a condition, its root, and the store that holds it."""
        pool = self._pool(length)
        if (Planner, region) not in pool.memo:
            root = self._add(length, [region], cap)
            size = self.store.graph(np.array(root), np.zeros(1, np.int64)).count()[0]
            pool.memo[Planner, region] = size, root[0], self.store
        return pool.memo[Planner, region]

    def _count(self, length: int, region: sym.Value, cap: float = math.inf) -> int:
        return 0 if region is False else self._region(length, region, cap)[0]

    def _tabulate(self, goals: list[Goal], regions: dict[Case, sym.Value]) -> list[int]:
        kb, length = self._kb, goals[0].case.length
        tables = self._fill(length, {case: r for case, r in regions.items() if r is not False})
        owners, codes, weights, rows = [], [], [], 0
        for index, (case, target) in enumerate(goals):
            if case in tables:
                found, log_weights = tables[case].select(target)
                owners.append(np.full(len(found), index))
                codes.append(found)
                weights.append(log_weights)
                rows += len(found)
                if rows > 4 * kb.limits.nodes:
                    raise LimitError(f"the diagram would pass {kb.limits.nodes:,} nodes")
        if not rows:
            return [EMPTY] * len(goals)
        owner, code, weight = map(np.concatenate, (owners, codes, weights))
        return self.store.add(
            Layers.of_rows(owner, len(goals), code, weight, len(kb.labels))
        ).tolist()

    def _fill(self, length: int, regions: dict[Case, sym.Value]) -> dict[Case, Table]:
        kb = self._kb
        if self._tabulated > kb.limits.table:
            self._tables, self._tabulated = {}, 0
        new = {case: r for case, r in regions.items() if (case, r) not in self._tables}
        size = sum(self._count(length, region) for region in new.values())
        if size * kb.query_cost > kb.limits.table:
            amount = f"{size:,}" if size < 10**15 else f"about 10^{round(math.log10(size))}"
            raise LimitError(f"{amount} sequences are too many to tabulate")
        listed = {}
        for region in set(new.values()):
            _, root, store = self._region(length, region)
            graph = store.graph(np.array([root]), np.zeros(1, np.int64))
            listed[region] = list_paths(graph, length, len(kb.labels))
        answers = self.engine.ask(list(new), [listed[region] for region in new.values()])
        start = 0
        for case, region in new.items():
            rows = answers[start : start + len(listed[region])]
            if start == 0:
                check_repeatable(self.engine, case, listed[region], rows)
            self._tables[case, region] = Table(listed[region], rows, kb.matcher)
            start += len(rows)
        self._tabulated += size
        return {case: self._tables[case, region] for case, region in regions.items()}
