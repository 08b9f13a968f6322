"""Runs a logic program on symbolic labels.

Each goal is solved for all labels at once, giving guarded solutions in Prolog's order.
Calls are tabled, solutions are merged after every goal, and the recursive calls that end
a predicate's clauses are merged before they are made. A cut removes from each later
alternative the condition under which it was reached.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from ablkit import symbolic as sym
from ablkit.exceptions import UnsupportedError

from ._branch import Branch, Scope
from ._builtins import BUILTINS, CONTROL
from ._cases import by_cases
from ._database import Clause, Database, Functor, conjunction
from ._merging import Mode, Solution, merge
from ._terms import (
    Renaming,
    Struct,
    Term,
    Var,
    arguments,
    functor,
    resolve,
    unify,
    variables,
    walk,
)

_MAX_DEPTH = 1500


class Outcome(NamedTuple):
    """Values for a call's variables, and the conditions under which it was not followed."""

    solutions: list[Solution]
    lost: list[tuple[sym.Value, str]]


class Interpreter:
    """Solves goals over one pool, and remembers every call."""

    def __init__(
        self, database: Database, pool: sym.Pool, facts: dict[Functor, list[Clause] | None]
    ) -> None:
        self.database, self.pool, self.facts = database, pool, facts
        self.keeps_proofs = False
        self.choices: dict[Any, dict[Term, sym.Value]] = {}
        self._table: dict[tuple[Term, Mode], Outcome | None] = {}
        self._numbered: list[Var] = []
        self._variables: dict[Term, tuple[Var, ...]] = {}
        self._lost: list[tuple[sym.Value, str]] = []
        self._place, self._depth = "", 0

    def lose(self, condition: sym.Value, why: str) -> None:
        """Leave the sequences that meet `condition` to the real engine."""
        if condition is not False:
            self._lost.append((condition, f"{self._place}: {why}" if self._place else why))

    @contextlib.contextmanager
    def relative_to(self, guard: sym.Value) -> Iterator[None]:
        """Let guards inside leave out `guard`, which holds throughout."""
        start = len(self._lost)
        yield
        self._lost[start:] = [
            (sym.and_(guard, condition), why) for condition, why in self._lost[start:]
        ]

    def query(self, goal: Term) -> Outcome:
        """Solve a goal. Each solution's term lists the values of its variables."""
        self._lost, self._place, self._depth = [], "", 0
        try:
            return self._tabled(self._canonical(goal, {})[0], Mode.SET)
        except BaseException:
            self._table.clear()
            raise

    # Goals

    def run(
        self, goals: Sequence[Term], branch: Branch, scope: Scope
    ) -> tuple[list[Branch], sym.Value]:
        """Solve a conjunction. Also return the condition under which it cuts."""
        branches, cut = [branch], False
        for i, goal in enumerate(goals):
            inner = scope
            if rest := goals[i + 1 :]:
                mode = max(scope.mode, Mode.FIRST) if any(map(cuts, rest)) else scope.mode
                inner = Scope(mode, (*scope.later, *rest))
            found: list[Branch] = []
            here: sym.Value = False
            for candidate in branches:
                if here is False or (candidate := candidate.under(sym.not_(here))) is not None:  # type: ignore[assignment]
                    results, reached = self.solve(goal, candidate, inner)
                    found += results
                    here = here if reached is False else sym.or_(here, reached)
            cut = cut if here is False else sym.or_(cut, here)
            branches = self._merged(found, inner) if rest and len(found) > 1 else found
            if not branches:
                break
        return branches, cut

    def prove(self, goal: Term, branch: Branch, scope: Scope) -> list[Branch]:
        """Solve a goal whose cuts are local to it."""
        goal = walk(goal, branch.env)
        return self.run(conjunction(goal), branch, scope._replace(tail=None))[0]

    def solve(self, goal: Term, branch: Branch, scope: Scope) -> tuple[list[Branch], sym.Value]:
        """Solve one goal. Also return the condition under which it cuts."""
        self.pool.spend(6)
        if type(goal) is Var:
            goal = Struct("call", (goal,))
        key = functor(goal)
        try:
            if key in CONTROL:
                return CONTROL[key](self, branch, scope, *arguments(goal))
            if key == scope.tail:
                return [branch._replace(pending=goal)], False
            if key not in self.database.predicates and key not in self.facts:
                model = BUILTINS.get(key)
                found = None if model is None else model(self, branch, scope, *arguments(goal))
                if found is not None:
                    return found, False
            return self._call(goal, branch, scope.mode), False
        except UnsupportedError as error:
            self.lose(branch.guard, str(error))
            return [], False

    def _merged(self, branches: list[Branch], scope: Scope) -> list[Branch]:
        if all(branch.guard is branches[0].guard for branch in branches):
            return branches
        live = list(dict.fromkeys(v for term in scope.later for v in self._variables_of(term)))
        self.pool.spend(len(branches) * (4 + len(live)))
        pack = Struct("", tuple(live))
        solutions = merge(
            [Solution(b.guard, resolve(pack, b.env), b.used) for b in branches], scope.mode
        )
        return [
            Branch(guard, {v: x for v, x in zip(live, term.args, strict=True) if v is not x}, used)
            for guard, term, used in solutions
        ]

    def _variables_of(self, term: Term) -> tuple[Var, ...]:
        if term not in self._variables:
            self._variables[term] = tuple(variables(term))
        return self._variables[term]

    # Calls

    def _canonical(self, term: Term, env: dict[Var, Term]) -> tuple[Term, list[Var]]:
        """Resolve a term and number its variables, so that variants are equal."""
        renaming = Renaming(self._variable)
        return resolve(term, env, renaming.__getitem__), list(renaming)

    def _variable(self, number: int) -> Var:
        if number == len(self._numbered):
            self._numbered.append(Var())
        return self._numbered[number]

    def _call(self, goal: Term, branch: Branch, mode: Mode) -> list[Branch]:
        canonical, free = self._canonical(goal, branch.env)
        # A call that binds nothing has no order of solutions to keep.
        solutions, lost = self._tabled(
            canonical, Mode.SET if mode is Mode.FIRST and not free else mode
        )
        for condition, why in lost:
            if (condition := sym.and_(branch.guard, condition)) is not False:
                self._lost.append((condition, why))
        found = []
        for guard, term, used in solutions:
            if (guard := sym.and_(branch.guard, guard)) is not False:
                env = branch.env
                if free:
                    values = (
                        term.args if term.ground else resolve(term, {}, Renaming().__getitem__).args
                    )
                    env = env | dict(zip(free, values, strict=True))
                found.append(
                    Branch(
                        guard, env, _union(branch.used, used) if self.keeps_proofs else branch.used
                    )
                )
        return found

    def _tabled(self, goal: Term, mode: Mode) -> Outcome:
        key = goal, mode
        if key in self._table:
            outcome = self._table[key]
            if outcome is None:
                raise UnsupportedError("left recursion")
            return outcome
        if self._depth > _MAX_DEPTH:
            raise UnsupportedError("recursion that does not seem to end")
        saved = self._lost, self._place, self._depth
        self._table[key], self._lost, self._depth = None, [], self._depth + 1
        try:
            solutions = self._evaluate(goal, mode)
        except UnsupportedError as error:
            solutions = []
            self.lose(True, str(error))
        reasons: dict[str, list[sym.Value]] = {}
        for condition, why in self._lost:
            if condition is not False:
                reasons.setdefault(why, []).append(condition)
        outcome = self._table[key] = Outcome(
            solutions, [(sym.any_(c), why) for why, c in reasons.items()]
        )
        self._lost, self._place, self._depth = saved
        return outcome

    def _evaluate(self, goal: Term, mode: Mode) -> list[Solution]:
        key, database = functor(goal), self.database
        support = goal.support if type(goal) is Struct else 0
        defined = key in database.predicates or key in self.facts
        if not defined and not database.is_pure(key):
            raise UnsupportedError(f"a call of {key[0]}/{key[1]}")
        if not support:
            return self._by_clauses(goal, mode) if defined else self._delegated(goal)
        if not defined or support & (support - 1) == 0 or database.is_table(key):
            solutions = by_cases(goal, mode, self._instance)
            if solutions is not None:
                return solutions
            if not defined:
                raise UnsupportedError(f"{key[0]}/{key[1]} on too many labels")
        solutions = self._by_clauses(goal, mode)
        if self._lost:
            lost, self._lost = self._lost, []
            if (listed := by_cases(goal, mode, self._instance)) is not None:
                return listed
            self._lost = lost
        return solutions

    def _instance(self, goal: Term, mode: Mode, guard: Callable[[], sym.Value]) -> list[Solution]:
        self.pool.spend(8)
        solutions, lost = self._tabled(goal, mode)
        self._lost += [(sym.and_(guard(), condition), why) for condition, why in lost]
        return solutions

    def _delegated(self, goal: Term) -> list[Solution]:
        self.pool.spend(200)
        answers = self.database.delegate(goal)
        if answers is None:
            raise UnsupportedError("an error is raised")
        pack, solutions = Struct("", tuple(variables(goal))), []
        for answer in answers:
            env: dict[Var, Term] = {}
            unify(goal, answer, env, [])
            solutions.append(Solution(True, self._canonical(pack, env)[0]))
        return solutions

    def _by_clauses(self, goal: Term, mode: Mode) -> list[Solution]:
        key = functor(goal)
        clauses = self.facts[key] if key in self.facts else self.database.candidates(goal)
        if clauses is None:
            raise UnsupportedError("an unknown fact is used")
        pack = Struct("", tuple(variables(goal)))
        scope, ends, uncut = Scope(mode, (pack,), key), [], True
        place = self._place
        for clause in clauses:
            self.pool.spend(4)
            env: dict[Var, Term] = {}
            tests = [uncut]
            if not unify(clause.head, goal, env, tests) or (guard := sym.all_(tests)) is False:
                continue
            self._place = clause.place or place
            branches, cut = self.run(clause.goals, Branch(guard, env, (clause,)), scope)
            for branch in branches:
                end = self._canonical(Struct("", (pack, branch.pending or "true")), branch.env)[0]
                ends.append(Solution(branch.guard, end, branch.used))
            if cut is not False and (uncut := sym.and_(uncut, sym.not_(cut))) is False:
                break
        solutions = []
        for guard, end, used in merge(ends, mode):
            values, pending = end.args
            branches = [Branch(guard, {}, used)]
            if pending != "true":
                self._place = used[0].place or place
                branches = self._call(pending, branches[0], mode)
            solutions += [
                Solution(b.guard, self._canonical(values, b.env)[0], b.used) for b in branches
            ]
        return (
            merge(solutions, mode) if any(end.term.args[1] != "true" for end in ends) else solutions
        )


def cuts(goal: Term) -> bool:
    """Tell whether a goal holds a cut that reaches its clause."""
    if type(goal) is not Struct:
        return goal == "!"
    if functor(goal) in (("->", 2), ("*->", 2)):
        return cuts(goal.args[1])
    return functor(goal) in ((",", 2), (";", 2)) and any(map(cuts, goal.args))


def _union(first: tuple[Clause, ...], second: tuple[Clause, ...]) -> tuple[Clause, ...]:
    return tuple(dict.fromkeys((*first, *second)))
