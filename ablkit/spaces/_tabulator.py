"""Tabulates regions of the sequences, and keeps the tables for later targets."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np

from ablkit import symbolic as sym
from ablkit.exceptions import LimitError

from ._check import check_repeatable
from ._compiler import compile_into
from ._engine import Engine
from ._goal import Case, Goal
from ._graph import Graph
from ._store import EMPTY, Layers, Store
from ._table import Table, list_paths

Regions = Mapping[Case, sym.Value]
"""For each case, the condition on the labels that says which sequences are meant."""


class Tabulator:
    """The tables of one knowledge base."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self._kb = engine, engine.kb
        self._tables: dict[tuple[Case, sym.Value], Table] = {}
        self._rows = 0

    def has_all(self, case: Case) -> bool:
        """Tell whether every sequence of a case is tabulated."""
        return (case, True) in self._tables

    def count(self, length: int, region: sym.Value, cap: float = math.inf) -> int:
        """Return the number of sequences in a region, with at most `cap` work."""
        if type(region) is not sym.Expr:
            return region * math.prod(self._kb.allowed(length).sum(axis=1).tolist())
        return self._compiled(length, region, cap)[0]

    def _compiled(self, length: int, region: sym.Value, cap: float = math.inf) -> tuple[int, Graph]:
        n_labels = len(self._kb.labels)
        pool = region.pool if type(region) is sym.Expr else sym.Pool(length, n_labels)
        if (Tabulator, region) not in pool.memo:
            roots = compile_into(store := Store(n_labels), pool, [region], self._kb, cap)
            graph = store.graph(np.array(roots), np.zeros(1, np.int64))
            pool.memo[Tabulator, region] = graph.count()[0], graph
        return pool.memo[Tabulator, region]

    def roots(self, store: Store, goals: Sequence[Goal], regions: Regions) -> list[int]:
        """Add to `store` the part of each goal's space that lies in its case's region."""
        tables = self._fill(goals[0].case.length, regions)
        parts, rows = [], 0
        for index, (case, target) in enumerate(goals):
            if case in tables:
                codes, log_weights = tables[case].select(target)
                parts.append((np.full(len(codes), index), codes, log_weights))
                if (rows := rows + len(codes)) > 4 * self._kb.limits.nodes:
                    raise LimitError(f"the diagram would pass {self._kb.limits.nodes:,} nodes")
        if not rows:
            return [EMPTY] * len(goals)
        owners, codes, log_weights = map(np.concatenate, zip(*parts, strict=True))
        layers = Layers.of_rows(owners, len(goals), codes, log_weights, store.n_labels)
        return store.add(layers).tolist()

    def _fill(self, length: int, regions: Regions) -> dict[Case, Table]:
        kb = self._kb
        if self._rows > kb.limits.table:
            self._tables, self._rows = {}, 0
        regions = {case: region for case, region in regions.items() if self.count(length, region)}
        new = {
            case: region for case, region in regions.items() if (case, region) not in self._tables
        }
        size = sum(self.count(length, region) for region in new.values())
        if size * kb.query_cost > kb.limits.table:
            amount = f"{size:,}" if size < 10**15 else f"about 10^{round(math.log10(size))}"
            raise LimitError(f"{amount} sequences are too many to tabulate")
        codes = {
            region: list_paths(self._compiled(length, region)[1], length, len(kb.labels))
            for region in set(new.values())
        }
        answers, start = self._engine.ask(list(new), [codes[r] for r in new.values()]), 0
        for case, region in new.items():
            rows = answers[start : start + len(codes[region])]
            if start == 0:
                check_repeatable(self._engine, case, codes[region], rows)
            self._tables[case, region] = Table(codes[region], rows, kb.matcher)
            start += len(rows)
        self._rows += size
        return {case: self._tables[case, region] for case, region in regions.items()}
