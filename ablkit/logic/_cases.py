"""Solves a goal whose symbolic leaves take few values, one constant instance at a time."""

from collections.abc import Callable
from functools import partial

from ablkit import symbolic as sym

from ._merging import Mode, Solution, alike, merge
from ._terms import Struct, Term, Var, replace_symbols, subterms

_MAX_CASES = 1024

Solve = Callable[[Term, Mode, Callable[[], sym.Value]], list[Solution]]


def by_cases(goal: Struct, mode: Mode, solve: Solve) -> list[Solution] | None:
    """Return the goal's solutions, or None if it has too many instances.

    `solve` takes an instance, the mode, and a way to get the instance's guard.
    """
    leaves = list(
        dict.fromkeys(t for t in subterms(goal, lambda s: s.support) if type(t) is sym.Expr)
    )
    rows = sym.combinations(leaves, _MAX_CASES)
    if rows is None:
        return None

    def guard(row: tuple) -> sym.Value:
        return sym.all_(
            [sym.equal(x, value, sym.same) for x, value in zip(leaves, row, strict=True)]
        )

    goals = [replace_symbols(goal, dict(zip(leaves, row, strict=True))) for row in rows]
    found = [
        solve(instance, mode, partial(guard, row))
        for instance, row in zip(goals, rows, strict=True)
    ]
    solutions = [solution for group in found for solution in group]
    positions = (1 << leaves[0].pool.length) - 1
    if solutions and all(
        not (getattr(s.guard, "support", 0) | s.term.support) & positions
        and alike(s.term, solutions[0].term)
        for s in solutions
    ):
        # The k-th solution of every instance becomes one solution, with look-ups as leaves.
        ranks = [
            [group[k] if k < len(group) else None for group in found]
            for k in range(max(map(len, found)))
        ]
        return [_tabulated(leaves, rows, rank) for rank in ranks]
    cases = dict(zip(goals, zip(rows, found, strict=True), strict=True)).values()
    guarded = [
        s._replace(guard=sym.and_(guard(row), s.guard)) for row, group in cases for s in group
    ]
    return merge([solution for solution in guarded if solution.guard is not False], mode)


def _tabulated(leaves: list[sym.Expr], rows: list[tuple], found: list[Solution | None]) -> Solution:
    def combine(column: list[Term]) -> Term:
        first = column[0]
        if type(first) is Struct:
            return Struct(
                first.name,
                tuple([combine([t.args[i] for t in column]) for i in range(len(first.args))]),
            )
        if type(first) is Var or all(term is first for term in column):
            return first
        if any(type(term) is sym.Expr for term in column):
            return sym.pick(sym.tabulated(leaves, rows, list(range(len(rows)))), column)
        return sym.tabulated(leaves, rows, column)

    filler = next(solution.term for solution in found if solution is not None)
    guard = combine([solution is not None and solution.guard for solution in found])
    return Solution(guard, combine([filler if s is None else s.term for s in found]))
