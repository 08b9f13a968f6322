"""A logic program's clauses, and the dialect that they are written in."""

import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ablkit import symbolic as sym

from ._terms import (
    NIL,
    Numeral,
    RaisedError,
    Struct,
    Term,
    Var,
    arguments,
    functor,
    is_ground,
    struct,
)

Functor = tuple[str, int]
Operation = Callable[..., tuple[sym.Value, sym.Value] | None]
"""Symbolic arithmetic: returns a value and when it raises, or None to pass."""


# How far probabilities may sum above 1, as in ProbLog.
_EXCESS = 1e-9
# Below this many clauses, trying each is as quick as an index.
_MIN_INDEXED = 5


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


def cuts(goal: Term) -> bool:
    """Tell whether a goal holds a cut that reaches its clause."""
    if type(goal) is not Struct:
        return goal == "!"
    if functor(goal) in (("->", 2), ("*->", 2)):
        return cuts(goal.args[1])
    return functor(goal) in ((",", 2), (";", 2)) and any(map(cuts, goal.args))


def is_control(goal: Term) -> bool:
    """Tell whether a goal is made of other goals by the syntax of a clause."""
    return functor(goal) in ((",", 2), (";", 2), ("->", 2), ("*->", 2), ("\\+", 1))


def prior(chances: Sequence[float]) -> list[float]:
    """Return the probabilities of exclusive heads, and last that of none, if it has any."""
    rest = 1 - math.fsum(chances)
    if not (min(chances) >= 0 and rest >= -_EXCESS):
        raise RaisedError(f"{list(chances)} are not probabilities")
    rounding = len(chances) * sys.float_info.epsilon if len(chances) > 1 else 0
    return [*map(float, chances), *[rest] * (rest > rounding)]


def not_followed(predicate: Functor, why: str, place: str = "") -> Clause:
    """Return a clause at which the interpreter loses track."""
    return Clause(most_general(predicate), Struct("$opaque", (why,)), place)


def most_general(predicate: Functor) -> Term:
    """Return a call of a predicate with a variable for each argument."""
    name, arity = predicate
    return struct(name, *(Var() for _ in range(arity)))


class Database(ABC):
    """Clauses by predicate. A backend subclasses this to say how its engine behaves."""

    operations: dict[Functor, Operation] = {}  # noqa: RUF012
    """Arithmetic on which engines differ, or that only this one has."""

    probabilistic = False

    evidence: Term | None = None
    """A ground goal on which all probabilities are conditioned."""

    calls_control = True
    """Whether `call/1` takes conjunctions and the like."""

    module: str | None = None
    """The module that holds the clauses, by which a goal may be qualified."""

    obstacle = ""
    """Why the interpreter cannot follow this program at all, if that is so."""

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
            is_worth_it = len(clauses) >= _MIN_INDEXED and key[1] > 0
            self._indexes[key] = _index(clauses) if is_worth_it else None
        index = self._indexes[key]
        if index is None or type(goal.args[0]) in (Var, sym.Expr, Numeral):
            return clauses
        return index.get(_principal(goal.args[0]), ())

    def is_table(self, predicate: Functor) -> bool:
        """Tell whether a predicate is a list of ground facts, or of several random ones."""
        if predicate not in self._tables:
            clauses = self.predicates.get(predicate, ())
            goals = [goal for clause in clauses for goal in clause.goals]
            if goals:
                is_random = all(functor(goal) == ("$choice", 4) for goal in goals)
                is_table = is_random and len({goal.args[0] for goal in goals}) > 1
            else:
                is_table = bool(clauses) and all(is_ground(clause.head) for clause in clauses)
            self._tables[predicate] = is_table
        return self._tables[predicate]

    def follows(self, predicate: Functor) -> bool:
        """Tell whether a built-in means here what it means in SWI-Prolog."""
        return True

    def exception(self, goal: Term) -> Term | None:
        """Return what a pure built-in throws before any solution, if that is known."""
        return None

    def compare(
        self, function: Callable[[Any, Any], bool], a: sym.Value, b: sym.Value
    ) -> sym.Value:
        """Return when a comparison of `operator` holds between two numbers."""
        symbolic = type(a) is sym.Expr or type(b) is sym.Expr
        return sym.binary(function, a, b)[0] if symbolic else function(a, b)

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
        if type(first) in (Var, Numeral):
            return None
        index.setdefault(_principal(first), []).append(clause)
    return index
