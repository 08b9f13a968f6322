"""Sequences that the engine has answered, grouped by what they entail."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray as Array

from ablkit import symbolic as sym
from ablkit.knowledge import AnswerIndex, Answers
from ablkit.spaces import EMPTY, spans

from ._choices import last_summation
from ._engine import Engine
from ._goal import Case, Goal
from ._solver import LostTrackError, TooLargeError, symbolic_work

_ROWS_PER_NODE = 4
"""Rows of a table that count as one node against the limit, since most nodes merge."""


class Table:
    """Finds the rows of a list of answers that entail a target."""

    def __init__(self, answers: Sequence[Answers], engine: Engine) -> None:
        ids: dict[Any, int] = {}
        found = np.array([ids.setdefault(a, len(ids)) for row in answers for a in row], np.int64)
        rows = np.repeat(np.arange(len(answers)), np.fromiter(map(len, answers), np.int64))
        self._weighted = any(issubclass(kind, Mapping) for kind in set(map(type, answers)))
        log_p = np.zeros(len(rows))
        if self._weighted:
            chances = (
                row.values() if isinstance(row, Mapping) else [1] * len(row) for row in answers
            )
            log_p[:] = [sym.log(p) if p > 0 else -math.inf for row in chances for p in row]
        order = np.argsort(found, kind="stable")
        self._rows, self._log_p = rows[order], log_p[order]
        self._first = np.searchsorted(found[order], np.arange(len(ids) + 1))
        self._index = AnswerIndex(engine.kb.matcher, ids)
        self._repeats = bool((rows[1:] == rows[:-1]).any())

    def select(self, target: Any) -> tuple[Array, Array]:
        """Return the rows that entail `target`, and their log weights."""
        matches, weights = self._index.find(target)
        ids = np.array(matches, np.int64)
        sizes = self._first[ids + 1] - self._first[ids]
        entries = spans(self._first[ids], sizes)
        rows, log_weights = self._rows[entries], self._log_p[entries] + np.repeat(weights, sizes)
        if self._repeats:
            rows, inverse = np.unique(rows, return_inverse=True)
            merged = np.full(len(rows), -np.inf)
            (np.logaddexp if self._weighted else np.maximum).at(merged, inverse, log_weights)
            log_weights = merged
        return rows, log_weights


class LearnedTable:
    """A `Table` whose weights are nodes of the store's circuit."""

    def __init__(self, programs: Iterable[sym.Program], engine: Engine) -> None:
        self._arithmetic = engine.store.arithmetic
        rows: dict[Any, list[tuple[int, float]]] = defaultdict(list)
        for row, program in enumerate(programs):
            conditions = program.conditions(())
            if conditions is None:
                raise LostTrackError(program.reason)
            summation = last_summation(self._arithmetic, program.given)
            for target, condition in conditions.items():
                rows[target].append((row, summation.weight(condition)))
        self._rows, self._index = list(rows.values()), AnswerIndex(engine.kb.matcher, rows)

    def select(self, target: Any) -> tuple[Array, Array]:
        """Return the rows that entail `target`, and their weights."""
        terms = defaultdict(list)
        for answer, log_weight in zip(*self._index.find(target), strict=True):
            for row, weight in self._rows[answer]:
                terms[row].append((log_weight, weight))
        weights = map(self._arithmetic.total, terms.values())
        return np.fromiter(terms, np.int64), np.fromiter(weights, float)


class Region(NamedTuple):
    """Some of the sequences: a key that names them, their number, and a way to list them."""

    key: Hashable
    size: int
    codes: Callable[[], Array]


class Tables:
    """Tabulates regions of the sequences, and keeps the tables for later targets."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self._kb = engine, engine.kb
        self._tables: dict[tuple[Case, Hashable], tuple[Array, Table | LearnedTable]] = {}
        self._rows = 0
        self.everything = Region(True, engine.n_sequences, self._all_codes)

    def _all_codes(self) -> Array:
        kind = np.min_scalar_type(len(self._kb.labels))
        codes = np.empty((self._engine.n_sequences, self._engine.length), kind)
        numbers = np.arange(len(codes))
        for position, domain in enumerate(self._engine.domains):
            numbers, digits = np.divmod(numbers, len(domain))
            codes[:, position] = domain[digits]
        return codes

    def cost(self, regions: Mapping[Case, Region]) -> int:
        """Return what the tables that are still missing would cost, as `Limits.table` counts."""
        return sum(region.size for region in self._missing(regions).values()) * self._kb.query_cost

    def _missing(self, regions: Mapping[Case, Region]) -> dict[Case, Region]:
        return {c: r for c, r in regions.items() if r.size and (c, r.key) not in self._tables}

    def roots(self, goals: Sequence[Goal], regions: Mapping[Case, Region]) -> Array:
        """Store the part of each goal's space that lies in its case's region."""
        self._fill(regions)
        parts, n_rows = [], 0
        for number, (case, target) in enumerate(goals):
            if regions[case].size:
                codes, table = self._tables[case, regions[case].key]
                rows, log_weights = table.select(target)
                parts.append((np.full(len(rows), number), codes[rows], log_weights))
                n_rows += len(rows)
                if n_rows > _ROWS_PER_NODE * self._kb.limits.nodes:
                    raise TooLargeError(f"the diagram would pass {self._kb.limits.nodes:,} nodes")
        if not n_rows:
            return np.full(len(goals), EMPTY)
        owners, codes, log_weights = map(np.concatenate, zip(*parts, strict=True))
        return self._engine.store.add_sequences(owners, len(goals), codes, log_weights)

    def _fill(self, regions: Mapping[Case, Region]) -> None:
        missing, limit = self._missing(regions), self._kb.limits.table
        if not missing:
            return
        size = sum(region.size for region in missing.values())
        if self.cost(regions) > limit:
            amount = f"{size:,}" if size < 10**15 else f"about 10^{round(math.log10(size))}"
            raise TooLargeError(f"{amount} sequences are too many to tabulate")
        if self._rows > limit:
            needed = {(case, region.key) for case, region in regions.items()}
            self._tables = {key: table for key, table in self._tables.items() if key in needed}
            self._rows = 0
        self._engine.check_repeatable(next(iter(missing)))
        listed = {
            key: region.codes() for key, region in {r.key: r for r in missing.values()}.items()
        }
        blocks = [listed[region.key] for region in missing.values()]
        tables = self._tabulated(list(missing), blocks)
        for (case, region), codes, table in zip(missing.items(), blocks, tables, strict=True):
            self._tables[case, region.key] = codes, table
        self._rows += size

    def _tabulated(self, cases: list[Case], blocks: list[Array]) -> Sequence[Table | LearnedTable]:
        engine = self._engine
        if engine.store.circuit is not None:
            with symbolic_work():
                return [LearnedTable(rows, engine) for rows in map(engine.ground, cases, blocks)]
        answers = iter(engine.ask(cases, blocks, spread=True))
        return [Table(list(itertools.islice(answers, len(codes))), engine) for codes in blocks]
