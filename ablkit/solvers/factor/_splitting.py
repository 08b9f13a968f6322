"""From a traced condition to factors."""

import functools
import itertools
import math
import operator
from collections.abc import Hashable, Iterator, Sequence

import networkx as nx
import numpy as np

from ablkit import symbolic as sym
from ablkit.exceptions import LimitError

from .._engine import Engine
from ..compile import expand
from ._factor import Constraint, Factor

_JOINED_SEQUENCES = 10**12
"""Conjuncts on the same positions are tried as one, if those have no more sequences than this."""

_JOINING_WORK = 3_000_000
"""The compiler's steps for all such tries, and for those on cliques."""

_CLIQUES_PER_POSITION = 4
"""Past this many cliques, they overlap too much to be worth a diagram each."""


class Splitter:
    """Compiles the conjuncts of conditions, and each shape of conjunct only once."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._shapes: dict[Hashable, tuple[Constraint, list[int]] | None] = {}
        self._numbers: dict[Hashable, tuple[int, sym.Expr]] = {}
        self._work_left = {True: float(_JOINING_WORK), False: float(engine.kb.limits.work)}
        """By whether the factor is optional."""

    def split(self, condition: sym.Expr) -> tuple[Factor, ...]:
        """Return factors that all hold just if `condition` does, or raise `LimitError`."""
        scopes: dict[int, list[sym.Expr]] = {}
        for conjunct in sym.conjuncts(condition):
            scopes.setdefault(conjunct.support, []).append(conjunct)
        factors: list[Factor] = []
        covered: set[int] = set()
        for supports in [*_cliques(list(scopes)), *([support] for support in scopes)]:
            if covered.issuperset(supports):
                continue
            group = [conjunct for support in supports for conjunct in scopes[support]]
            if len(group) > 1 and (joined := self._joined(group)) is not None:
                factors.append(joined)
                covered.update(supports)
            elif len(supports) == 1:
                factors += map(self._alone, group)
        return tuple(factors)

    def _joined(self, group: list[sym.Expr]) -> Factor | None:
        """Return one factor for several conjuncts, which says more than they do apart."""
        positions = _positions(functools.reduce(operator.or_, (c.support for c in group)))
        size = math.prod(len(self._engine.domains[i]) for i in positions)
        return self._factor(group, optional=True) if size <= _JOINED_SEQUENCES else None

    def _alone(self, conjunct: sym.Expr) -> Factor:
        factor = self._factor([conjunct], optional=False)
        if factor is None:
            raise LimitError("one of the parts has no small diagram")
        return factor

    def _factor(self, group: list[sym.Expr], optional: bool) -> Factor | None:
        memo, key = group[0].pool.memo, (Splitter, *group)
        if key not in memo:
            positions = sorted({i for conjunct in group for i in _positions(conjunct.support)})
            slots, seen = {position: slot for slot, position in enumerate(positions)}, {}  # type: ignore[var-annotated]
            domains = tuple(self._engine.domains[i].tobytes() for i in positions)
            shape = domains, frozenset(self._shape(conjunct, slots, seen) for conjunct in group)
            if shape not in self._shapes:
                self._shapes[shape] = self._compile(group, slots, optional)
            found = self._shapes[shape]
            memo[key] = found and Factor(found[0], tuple(positions[slot] for slot in found[1]))
        return memo[key]

    def _shape(
        self, value: sym.Value, slots: dict[int, int], seen: dict[sym.Expr, int]
    ) -> Hashable:
        """Return a key that two expressions share if they differ only in their positions."""
        if type(value) is not sym.Expr:
            return (sym.identity(value),)
        if value not in seen:
            if sym.is_table(value):
                key: Hashable = slots[sym.variable_of(value)], sym.identity(value.data)
            elif len(parts := sym.conjuncts(value)) > 1:
                key = frozenset(self._shape(part, slots, seen) for part in parts)
            else:
                key = value.op, value.data, *(self._shape(arg, slots, seen) for arg in value.args)
            # The table or node is kept too, since a key may name an object by its address.
            seen[value] = self._numbers.setdefault(key, (len(self._numbers), value))[0]
        return seen[value]

    def _compile(
        self, group: list[sym.Expr], slots: dict[int, int], optional: bool
    ) -> tuple[Constraint, list[int]] | None:
        """Return the constraint and the slot that each of its steps reads; None if too large."""
        kb, pool = self._engine.kb, group[0].pool
        pool.budget = cap = min(self._work_left[optional], kb.limits.early_work)
        try:
            ((_, diagram),) = expand(pool, [sym.all_(group)], list(slots), kb.limits, cap)
        except LimitError:
            return None
        finally:
            self._work_left[optional] -= cap - pool.budget
        domains, tables = [self._engine.domains[i] for i in diagram.order], []
        for step, domain in zip(diagram.steps, domains, strict=True):
            tables.append(np.full((max(step.width, 1), len(domain)), -1))
            tables[-1][step.nodes, step.labels] = step.children
        constraint = Constraint(tables, diagram.log_weights > -np.inf, domains, len(kb.labels))
        return constraint, [slots[position] for position in diagram.order]


def _positions(support: int) -> Iterator[int]:
    while support:
        yield (support & -support).bit_length() - 1
        support &= support - 1


def _cliques(supports: Sequence[int]) -> list[list[int]]:
    """Group the supports of two positions by the cliques that they form.

    "All different" is traced as its pairs, and says far more as a whole than pair by pair.
    """
    graph = nx.Graph(tuple(_positions(support)) for support in supports if support.bit_count() == 2)
    most = _CLIQUES_PER_POSITION * len(graph)
    cliques = list(itertools.islice(nx.find_cliques(graph), most + 1))
    return [
        [1 << a | 1 << b for a, b in itertools.combinations(sorted(clique), 2)]
        for clique in sorted(map(sorted, cliques))
        if len(clique) > 2 and len(cliques) <= most
    ]
