"""Runs a backend's front end, checks what it gives, and keeps it."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ablkit import symbolic as sym
from ablkit.exceptions import LimitError, UnsupportedError

from ._check import check_programs
from ._engine import Engine
from ._goal import Case
from ._tabulator import Tabulator


class Tracer:
    """The programs of one knowledge base at one sequence length."""

    def __init__(self, engine: Engine, tabulator: Tabulator, length: int) -> None:
        self._engine, self._kb, self._tabulator = engine, engine.kb, tabulator
        self.pool = sym.Pool(length, len(self._kb.labels))
        self._programs: dict[Case, sym.Program] = {}
        self._failure: str | None = None
        self._labels = []
        for position, row in enumerate(self._kb.allowed(length)):
            codes = np.where(row, np.arange(len(row)), row.argmax())
            self._labels.append(self.pool.table(position, self._kb.decode(codes)))

    def programs(self, cases: Sequence[Case]) -> dict[Case, sym.Program]:
        """Return each case's checked program. After one failure, every call fails alike."""
        if self._failure is not None:
            raise UnsupportedError(self._failure)
        try:
            if new := {case: self._trace(case) for case in cases if case not in self._programs}:
                check_programs(self._engine, new)
        except (LimitError, UnsupportedError) as error:
            self._failure = str(error)
            raise
        self._programs |= new
        self.pool.budget = self._kb.limits.work
        return {case: self._programs[case] for case in cases}

    def _trace(self, case: Case) -> sym.Program:
        kb, pool = self._kb, self.pool
        if kb.unknown:
            # One trace serves every world, if the facts matter for few sequences.
            shared = case._replace(world=-1)
            if shared not in self._programs:
                pool.budget = kb.limits.early_work
                self._programs[shared] = kb.trace(pool, list(self._labels), case.facts)
            size = self._tabulator.count(case.length, self._programs[shared].opaque)
            if size * len(self._engine.worlds) * kb.query_cost <= kb.limits.table:
                return self._programs[shared]
        pool.budget = kb.limits.early_work
        return self._engine.worlds[case.world].trace(pool, list(self._labels), case.facts)
