"""Runs a backend's front end, checks what it gives, and keeps it."""

import functools
import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray as Array

from ablkit import symbolic as sym
from ablkit.exceptions import KnowledgeError
from ablkit.knowledge import Answers, KnowledgeBase
from ablkit.spaces import DiagramBatch, Graph, Store, spans

from .._engine import Engine
from .._goal import Case
from .._solver import DeclinedError, symbolic_work
from .._table import Region, Tables
from . import _check
from ._contexts import symbolic_context
from ._expansion import compile_into

_KEPT_EXPRESSIONS = 300_000
"""A pool with more expressions is dropped after use, since tracing again is cheaper."""

_MANY_CONTEXTS, _SHARED_TRACE_WORK = 32, 200_000
"""From so many contexts on, one trace for all is tried first, for so many steps."""


class Tracer:
    """The programs of one knowledge base at one sequence length."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self._kb = engine, engine.kb
        self._failure: DeclinedError | None = None
        self._shares_traces = self._kb.takes_symbolic_context and not self._kb.unknown
        self._start()

    def _start(self) -> None:
        domains = self._engine.domains
        self.pool = sym.Pool(len(domains), len(self._kb.labels))
        self.pool.sizes[:] = map(len, domains)
        self._programs: dict[Case, sym.Program] = {}

    def tidy(self) -> None:
        """Free the expressions if there are many."""
        if len(self.pool) > _KEPT_EXPRESSIONS:
            self._start()

    @property
    def is_lost(self) -> bool:
        """Whether tracing has failed, or has left some sequences to the engine."""
        return self._failure is not None or any(
            p.opaque is not False for p in self._programs.values()
        )

    def distrust(self, error: DeclinedError) -> None:
        """Make every later call fail with this error."""
        self._failure = type(error)(*error.args)

    def programs(self, cases: Sequence[Case]) -> dict[Case, sym.Program]:
        """Return each case's checked program. After one failure, every call fails alike."""
        if self._failure is not None:
            raise type(self._failure)(*self._failure.args)
        try:
            missing = [case for case in dict.fromkeys(cases) if case not in self._programs]
            new = self._trace_together(missing)
            with symbolic_work():
                new |= self._trace_each([case for case in missing if case not in new])
            self._check(new)
        except DeclinedError as error:
            self.distrust(error)
            raise
        self._programs |= new
        self.pool.budget = self._kb.limits.work
        return {case: self._programs[case] for case in cases}

    def answers(
        self, kb: KnowledgeBase, cases: Sequence[Case], codes: Array
    ) -> list[Answers | None]:
        """Answer sequences from the checked traces; None where only the engine can."""
        try:
            programs = self.programs(cases)
            priors = {name: each.probabilities for name, each in kb.open_distributions.items()}
            with self.pool.reweighed(priors):
                return self._evaluate([programs[case] for case in cases], codes)
        except DeclinedError:
            return [None] * len(cases)

    def region(self, condition: sym.Value, cap: float = math.inf) -> Region:
        """Return the sequences that meet a condition, with at most `cap` work."""
        if type(condition) is not sym.Expr:
            everything = self._engine.shared(Tables).everything
            return everything if condition else everything._replace(key=False, size=0)
        if (Region, condition) not in self.pool.memo:
            store, length = Store(len(self._kb.labels)), self._engine.length
            with symbolic_work():
                roots = compile_into(store, self.pool, [condition], self._kb, cap)
            offsets = np.array([0, length])
            space = DiagramBatch(Graph.gather(store, roots, offsets[:1]), offsets, store.n_labels)
            region = Region(condition, space.count()[0], functools.partial(_paths, space))
            self.pool.memo[Region, condition] = region
        return self.pool.memo[Region, condition]

    def _labels(self) -> list[sym.Value]:
        """Return the symbolic labels as the rules take them."""
        kb, pool = self._kb, self.pool
        if Tracer not in pool.memo:
            domains = enumerate(self._engine.domains)
            pool.memo[Tracer] = [pool.table(i, kb.decode(domain)) for i, domain in domains]
        return kb.grouped(list(pool.memo[Tracer]))

    def _trace_together(self, cases: list[Case]) -> dict[Case, sym.Program]:
        """Trace once for many contexts, and return the programs that this gives in full."""
        if len(cases) < _MANY_CONTEXTS or not self._shares_traces:
            return {}
        pool, columns = self.pool, dict[int, Array]()
        try:
            with symbolic_work():
                pool.budget = _SHARED_TRACE_WORK
                context = symbolic_context(pool, [case.facts for case in cases], columns)
                shared = self._kb.trace(pool, self._labels(), context)
                pool.budget = self._kb.limits.work
                programs = sym.specialised(shared, columns)
        except DeclinedError, KnowledgeError:
            programs = []
        whole = {case: p for case, p in zip(cases, programs, strict=False) if p.opaque is False}
        self._shares_traces = bool(whole)
        return whole

    def _trace_each(self, cases: list[Case]) -> dict[Case, sym.Program]:
        """Trace case by case. If the first few are all lost whole, the others are taken to be."""
        first = {case: self._trace(case) for case in cases[:_MANY_CONTEXTS]}
        lost = [program for program in first.values() if program.opaque is True]
        rest = cases[_MANY_CONTEXTS:]
        if len(lost) == _MANY_CONTEXTS:
            return first | dict.fromkeys(rest, lost[0])
        return first | {case: self._trace(case) for case in rest}

    def _trace(self, case: Case) -> sym.Program:
        kb, pool, worlds = self._kb, self.pool, self._engine.worlds
        if kb.unknown and not kb.draws_facts:
            # One trace serves every world, if the facts matter for few sequences.
            shared = case._replace(world=-1)
            if shared not in self._programs:
                pool.budget = kb.limits.early_work
                self._programs[shared] = kb.trace(pool, self._labels(), case.facts)
            size = self.region(self._programs[shared].opaque).size
            can_fill_in = not pool.priors and not kb.open_distributions
            if size * len(worlds) * kb.query_cost <= kb.limits.table * can_fill_in:
                return self._programs[shared]
        pool.budget = kb.limits.early_work
        rules = kb if kb.draws_facts else worlds[case.world]
        return rules.trace(pool, self._labels(), case.facts)

    def _check(self, programs: dict[Case, sym.Program]) -> None:
        followed = {id(p): case for case, p in programs.items() if p.opaque is not True}
        with symbolic_work():
            settled = {case: self._engine.settled(program) for case, program in programs.items()}
        _check.check_programs(
            self._engine,
            list(followed.values()),
            lambda cases, codes: self._evaluate([settled[case] for case in cases], codes),
        )

    def _evaluate(self, programs: Sequence[sym.Program], codes: Array) -> list[Answers | None]:
        ranks = self._engine.ranks(codes)
        answers: list[Answers | None] = []
        with symbolic_work():
            for program, row in zip(programs, ranks.tolist(), strict=True):
                self.pool.budget = self._kb.limits.work
                answers.append(program.evaluate(row))
        return answers


def _paths(space: DiagramBatch) -> Array:
    """Return every sequence of a one-example batch as a row of label indices."""
    graph, (length, n_labels) = space.graph, space.shape
    first = np.searchsorted(graph.source, np.arange(graph.n_nodes + 1))
    nodes, codes = graph.ends[0], np.zeros((1, length), np.min_scalar_type(n_labels))
    for _ in range(length):
        degrees = first[nodes + 1] - first[nodes]
        edges = spans(first[nodes], degrees)
        codes, nodes = np.repeat(codes, degrees, axis=0), graph.target[edges]
        position, label = np.divmod(graph.cell[edges], n_labels)
        codes[np.arange(len(codes)), position] = label
    return codes
