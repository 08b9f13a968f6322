"""Merges the solutions of a goal, so that their number does not grow with the labels.

Solutions that exclude each other and differ only in atoms and numbers become one, with
symbolic leaves. How freely they may move or collapse depends on who is asking.
"""

import enum
from dataclasses import dataclass
from typing import NamedTuple

from ablkit import symbolic as sym

from ._database import Clause
from ._terms import NIL, Struct, Term, Var

_LOOK_BACK = 12


class Mode(enum.IntEnum):
    """What matters about a goal's solutions."""

    SET = 0
    """Only which ones there are."""
    FIRST = 1
    """Their order too, as before a cut."""
    ALL = 2
    """Their order and their number, as in findall."""


class Solution(NamedTuple):
    """A term that holds under a guard, and the clauses of one proof of it."""

    guard: sym.Value
    term: Struct
    used: tuple[Clause, ...] = ()


@dataclass
class _Group:
    solution: Solution
    guards: list[sym.Value]


def merge(solutions: list[Solution], mode: Mode) -> list[Solution]:
    """Return fewer solutions that mean the same."""
    if len(solutions) < 2:
        return solutions
    if mode is Mode.SET or (mode is Mode.FIRST and len({s.term for s in solutions}) == 1):
        equal: dict[Struct, list[Solution]] = {}
        for solution in solutions:
            equal.setdefault(solution.term, []).append(solution)
        solutions = [_either(group) for group in equal.values()]
    groups: list[_Group] = []
    by_shape: dict[int, list[_Group]] = {}
    for solution in solutions:
        peers = by_shape.setdefault(solution.term.shape, [])
        earlier = peers if mode is Mode.SET else groups
        if solution.guard is True or not peers or not _absorb(earlier, solution, mode):
            groups.append(_Group(solution, [solution.guard]))
            peers.append(groups[-1])
    return [group.solution for group in groups]


def _either(group: list[Solution]) -> Solution:
    if len(group) == 1:
        return group[0]
    guards = [solution.guard for solution in group]
    return group[0]._replace(guard=sym.join(*guards)[0] if len(guards) == 2 else sym.any_(guards))


def _absorb(groups: list[_Group], new: Solution, mode: Mode) -> bool:
    """Fold `new` into a recent group. In order, it may only pass groups that it excludes."""
    for group in groups[: -_LOOK_BACK - 1 : -1]:
        old = group.solution
        if not _excludes(group, new.guard):
            if mode is not Mode.SET:
                return False
        elif old.term.shape == new.term.shape and alike(old.term, new.term):
            guard, test = sym.join(new.guard, old.guard)
            group.solution = Solution(guard, _blend(test, new.term, old.term), old.used)
            group.guards.append(new.guard)
            return True
    return False


def _excludes(group: _Group, guard: sym.Value) -> bool:
    if group.solution.guard is True:
        return False
    if sym.disjoint(group.solution.guard, guard):
        return True
    return len(group.guards) > 1 and all(sym.disjoint(other, guard) for other in group.guards)


def alike(a: Term, b: Term) -> bool:
    """Tell whether two terms differ only in atoms and numbers."""
    if a is b:
        return True
    if type(a) is Struct and type(b) is Struct:
        return a.name == b.name and len(a.args) == len(b.args) and all(map(alike, a.args, b.args))
    if any(type(x) in (Struct, Var) or x is NIL for x in (a, b)):
        return False
    return (sym.kind_of(a) is sym.Kind.OTHER) == (sym.kind_of(b) is sym.Kind.OTHER) or all(
        sym.values_of(x) is not None for x in (a, b)
    )


def _blend(test: sym.Value, a: Term, b: Term) -> Term:
    if a is b:
        return a
    if type(a) is Struct:
        return Struct(
            a.name, tuple([_blend(test, x, y) for x, y in zip(a.args, b.args, strict=True)])
        )
    return sym.ite(test, a, b)


def choose(cases: list[tuple[sym.Value, Term]]) -> Term | None:
    """Return the term of the first case whose guard holds; None if their shapes differ."""
    result = cases[-1][1]
    for guard, term in reversed(cases[:-1]):
        if not alike(term, result):
            return None
        result = _blend(guard, term, result)
    return result
