"""A logic program's clauses, and the dialect that they are written in."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ablkit import symbolic as sym

from ._terms import NIL, Struct, Term, Var, arguments, functor

Functor = tuple[str, int]
Operation = Callable[..., tuple[sym.Value, sym.Value] | None]
"""Symbolic arithmetic: returns a value and when it raises, or None to pass."""


@dataclass(frozen=True, eq=False)
class Clause:
    """`head :- body`. A clause with no `place` is not the user's own."""

    head: Term
    body: Term = "true"
    place: str = ""
    text: str = ""

    @cached_property
    def goals(self) -> tuple[Term, ...]:
        """The body as a list of goals."""
        return tuple(conjunction(self.body))


def conjunction(body: Term) -> list[Term]:
    """Flatten `(A, B, ...)`."""
    if type(body) is Struct and functor(body) == (",", 2):
        return conjunction(body.args[0]) + conjunction(body.args[1])
    return [] if body == "true" else [body]


class Database(ABC):
    """Clauses by predicate. A backend subclasses this to say how its engine behaves."""

    operations: dict[Functor, Operation] = {}  # noqa: RUF012
    """Arithmetic on which engines differ, or that only this one has."""

    probabilistic = False

    def __init__(self, clauses: Iterable[Clause]) -> None:
        self.clauses = list(clauses)
        self.predicates: dict[Functor, list[Clause]] = {}
        for clause in self.clauses:
            self.predicates.setdefault(functor(clause.head), []).append(clause)
        self._tables: dict[Functor, bool] = {}
        self._indexes: dict[Functor, dict[Any, list[Clause]] | None] = {}

    def candidates(self, goal: Term) -> Sequence[Clause]:
        """Return the clauses that may match, using the first argument as an index."""
        key = functor(goal)
        clauses = self.predicates[key]
        if key not in self._indexes:
            self._indexes[key] = _index(clauses) if len(clauses) > 4 and key[1] else None
        index = self._indexes[key]
        if index is None or type(goal.args[0]) in (Var, sym.Expr):
            return clauses
        return index.get(_principal(goal.args[0]), ())

    def is_table(self, predicate: Functor) -> bool:
        """Tell whether a predicate is a list of ground facts."""
        if predicate not in self._tables:
            clauses = self.predicates.get(predicate, ())
            self._tables[predicate] = bool(clauses) and all(
                not c.goals and c.head.ground for c in clauses
            )
        return self._tables[predicate]

    def finish(self, value: sym.Value) -> sym.Value:
        """Return the result of `is/2` as the engine stores it."""
        return value

    @abstractmethod
    def compute(self, name: str, *args: Any) -> Any:
        """Apply an arithmetic function to constants with the engine. Raise if it does."""

    @abstractmethod
    def delegate(self, goal: Term) -> list[Term] | None:
        """Solve a pure built-in with the engine; None if it raises."""

    @abstractmethod
    def is_pure(self, predicate: Functor) -> bool:
        """Tell whether `delegate` may be given this predicate."""

    @abstractmethod
    def undefined(self, predicates: Iterable[Functor]) -> list[Functor]:
        """Return those of `predicates` that the engine does not know."""


def _principal(term: Term) -> Any:
    return functor(term) if type(term) is Struct else "[]" if term is NIL else term


def _index(clauses: list[Clause]) -> dict[Any, list[Clause]] | None:
    index: dict[Any, list[Clause]] = {}
    for clause in clauses:
        first = arguments(clause.head)[0]
        if type(first) is Var:
            return None
        index.setdefault(_principal(first), []).append(clause)
    return index
