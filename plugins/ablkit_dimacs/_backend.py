"""A formula in conjunctive normal form as a knowledge base."""

import hashlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import networkx as nx
import numpy as np

from ablkit import KnowledgeBase
from ablkit import symbolic as sym
from ablkit.exceptions import KnowledgeError
from ablkit.logic import Sources

from ._reading import read

_CELLS_AT_ONCE = 1 << 22
_CONFLICTS_PER_QUERY = 20  # The solver's budget is about as long as a search's.


class DimacsKB(KnowledgeBase):
    """Position `i` is the formula's variable `i + 1`, and the target is whether it holds.

    Parameters
    ----------
    source
        The path of a DIMACS file.
    labels
        False and True, or 0 and 1, in the order of the model's outputs.
    text
        The file's content, in which case `source` is only its name.

    Attributes
    ----------
    n_variables : int
    clauses : list of list of int
    """

    suffixes = (".cnf", ".dimacs")

    def __init__(
        self,
        source: str | Path,
        labels: Iterable[Any] = (False, True),
        *,
        text: str | None = None,
        **options: Any,
    ) -> None:
        super().__init__(labels, **options)
        path = Path(source)
        self.name = path.name
        if self.attributes or self.labels not in ([False, True], [True, False]):
            raise ValueError(f"The labels of a CNF file are False and True, not {self.labels}.")
        if self.unknown:
            raise ValueError("A CNF file has no unknown facts: every variable is a concept.")
        self._text = Sources(self.name, {}, path.parent).read(self.name) if text is None else text
        self.n_variables, self.clauses = read(self._text, self.name)
        self._digest = hashlib.sha256(f"{self.n_variables} {self.clauses}".encode()).hexdigest()
        self._literals = np.array([literal for clause in self.clauses for literal in clause], int)
        self._starts = np.cumsum([0, *map(len, self.clauses)])[:-1]

    def solve(self, sequences: Sequence[list[Any]], contexts: Sequence[Any]) -> list[Any]:
        """Tell for each assignment whether every clause has a true literal."""
        for length in set(map(len, sequences)):
            self._check_length(length)
        holds: list[bool] = []
        step = 1 + _CELLS_AT_ONCE // (1 + len(self._literals))
        for start in range(0, len(sequences), step):
            values = np.array(sequences[start : start + step], bool)
            are_true = values[:, abs(self._literals) - 1] == (self._literals > 0)
            are_met = np.logical_or.reduceat(are_true, self._starts, axis=1)
            holds += np.ravel(are_met.all(axis=1)).tolist()
        return [(answer,) for answer in holds]

    def complete(self, pattern: list[list[Any]], context: Any, target: Any) -> list[list[Any]]:
        """Ask a SAT solver for a satisfying assignment, which leans to the likelier labels."""
        from pysat.solvers import Glucose4

        if target not in (True, None) or not all(pattern):
            return []
        likelier = [i if labels[0] else -i for i, labels in enumerate(pattern, 1)]
        given = [literal for literal, row in zip(likelier, pattern, strict=True) if len(row) == 1]
        with Glucose4(bootstrap_with=self.clauses) as solver:
            solver.set_phases(likelier)
            solver.conf_budget(_CONFLICTS_PER_QUERY * self.limits.queries)
            if not solver.solve_limited(given):
                return []
            values = {abs(literal): literal > 0 for literal in [*likelier, *solver.get_model()]}
        return [list(values.values())]

    def trace(self, pool: sym.Pool, labels: list[sym.Value], context: Any) -> sym.Program:
        """Return the conjunction, with clauses that share variables next to each other."""
        self._check_length(len(labels))
        holds = sym.all_(
            sym.any_(sym.equal(labels[abs(literal) - 1], literal > 0) for literal in clause)
            for clause in _by_neighbourhood(self.clauses)
        )
        return sym.Program.of([(holds, True), (sym.not_(holds), False)], [])

    def dump(self) -> dict[str, Any]:
        """Return the file's name and text."""
        return {"source": self.name, "text": self._text}

    def digest(self) -> str:
        """Return a hash of the formula."""
        return self._digest

    def _check_length(self, length: int) -> None:
        if length != self.n_variables:
            raise KnowledgeError(
                f"{self.name} has {self.n_variables} variables, but an example has {length} "
                f"concept(s). If one instance has them all, pass n_concepts={self.n_variables}."
            )


def _by_neighbourhood(clauses: list[list[int]]) -> list[list[int]]:
    """Sort clauses along a narrow order of their variables, which the compiler then tries."""
    graph = nx.Graph((abs(clause[0]), abs(literal)) for clause in clauses for literal in clause)
    order = nx.utils.reverse_cuthill_mckee_ordering(graph)
    ranks = {variable: rank for rank, variable in enumerate(order)}
    ordered = [sorted(clause, key=lambda literal: ranks[abs(literal)]) for clause in clauses]
    return sorted(ordered, key=lambda clause: [ranks[abs(literal)] for literal in clause[::-1]])
