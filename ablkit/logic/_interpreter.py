"""Runs a logic program on symbolic labels.

Each goal is solved for all labels at once, giving guarded solutions in Prolog's order.
Calls are tabled, solutions are merged after every goal, and the recursive calls that end
a predicate's clauses are merged before they are made. A cut removes from each later
alternative the condition under which it was reached.
"""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ablkit import symbolic as sym
from ablkit.exceptions import UnsupportedError
from ablkit.knowledge import Distribution

from ._branch import Branch, Scope
from ._cases import by_cases
from ._choices import Choices
from ._database import Clause, Database, Functor, conjunction, cuts, is_control
from ._merging import Mode, Solution, merge
from ._terms import (
    RaisedError,
    Renaming,
    Struct,
    Term,
    Var,
    arguments,
    fresh_copy,
    functor,
    resolve,
    subterms,
    unify,
    variables,
    walk,
)

# Each nested call takes up to ten of the Python frames that `sym.deep_recursion` allows.
_MAX_DEPTH = 1500
# What steps cost of `Limits.work`, in about microseconds.
_CLAUSE_COST, _GOAL_COST, _INSTANCE_COST, _ENGINE_COST = 4, 6, 8, 200
# A term that doubles with each call soon has more compounds than this.
_MAX_SIZE = 200_000
_THROWN = "$thrown"

INSTANCE = "instance", 1
"""`instance(I)` stands for an example's instance in a program that declares nets."""

Perceive = Callable[[int, Term], sym.Value]
"""Gives the number of the output that a declared net has for an instance."""

Loss = tuple[sym.Value, sym.Reason]
"""A condition under which the rules were not followed, and why."""


class Outcome(NamedTuple):
    """Values for a call's variables, and where it was not followed."""

    solutions: list[Solution]
    lost: list[Loss]


class Models(NamedTuple):
    """The goals that need no clauses. Each takes the interpreter, a branch, a scope and its terms.

    A control construct returns its branches and the condition under which it cuts. A built-in
    returns its branches, or None to leave this use of it to the real engine.
    """

    control: Mapping[Functor, Callable[..., tuple[list[Branch], sym.Value]]]
    builtins: Mapping[Functor, Callable[..., list[Branch] | None]]


class Interpreter:
    """Solves goals over one pool, and remembers every call."""

    def __init__(
        self,
        database: Database,
        models: Models,
        pool: sym.Pool,
        facts: dict[Functor, list[Clause] | None],
        distributions: Mapping[str, Distribution],
    ) -> None:
        self.database, self.pool, self.facts = database, pool, facts
        self.distributions = distributions
        self.keeps_proofs = False
        self.catching = False
        self.perceive: Perceive | None = None
        self.choices: dict[Any, Choices] = {}
        self._control = models.control
        self._builtins = {
            key: model
            for key, model in models.builtins.items()
            if key not in database.predicates and key not in facts and database.follows(key)
        }
        self._table: dict[tuple[Term, Mode, bool], Outcome | None] = {}
        self._numbered: list[Var] = []
        self._variables: dict[Term, tuple[Var, ...]] = {}
        self._lost: list[Loss] = []
        self._place, self._depth = "", 0

    def lose(self, condition: sym.Value, why: UnsupportedError) -> None:
        """Leave the sequences that meet `condition` to the real engine."""
        if condition is not False:
            reason = sym.Reason(str(why), self._place, raises=isinstance(why, RaisedError))
            self._lost.append((condition, reason))

    @contextlib.contextmanager
    def catching_as(self, catching: bool) -> Iterator[None]:
        """Treat exceptions as outcomes, or lose track at them, for a while."""
        before, self.catching = self.catching, catching
        try:
            yield
        finally:
            self.catching = before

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
            branches, cut_here = self._solve_each(goal, branches, inner)
            if cut_here is not False:
                cut = sym.or_(cut, cut_here)
            if rest and len(branches) > 1:
                branches = self._merged(branches, inner)
            if not branches:
                break
        return branches, cut

    def _solve_each(
        self, goal: Term, branches: list[Branch], scope: Scope
    ) -> tuple[list[Branch], sym.Value]:
        """Solve a goal on each branch in turn, but for where an earlier one has cut."""
        found: list[Branch] = []
        cut: sym.Value = False
        for candidate in branches:
            branch = candidate if cut is False else candidate.under(sym.not_(cut))
            if branch is None:
                continue
            if branch.ball is not None:
                found.append(branch)
                continue
            results, reached = self._solve(goal, branch, scope)
            found += results
            if reached is not False:
                cut = sym.or_(cut, reached)
        return found, cut

    def prove(self, goal: Term, branch: Branch, scope: Scope) -> list[Branch]:
        """Solve a goal whose cuts are local to it."""
        goals = conjunction(_as_body(goal, branch.env))
        return self.run(goals, branch, scope._replace(tail=None))[0]

    def prove_apart(self, goal: Term, branch: Branch, scope: Scope) -> list[Branch]:
        """Prove a goal with guards that leave out the branch's own, which holds throughout."""
        if self.catching:
            scope = scope._replace(mode=max(scope.mode, Mode.FIRST))
        start = len(self._lost)
        proofs = self.prove(goal, branch._replace(guard=True), scope)
        self._lost[start:] = [
            (sym.and_(branch.guard, condition), why) for condition, why in self._lost[start:]
        ]
        return proofs

    def prove_unless_it_raises(
        self, goal: Term, branch: Branch, scope: Scope
    ) -> list[Branch] | None:
        """Prove a goal. If it may raise, forget the attempt and return None."""
        start = len(self._lost)
        proofs = self.prove(goal, branch, scope)
        if not any(why.raises for _, why in self._lost[start:]):
            return proofs
        del self._lost[start:]
        return None

    def _solve(self, goal: Term, branch: Branch, scope: Scope) -> tuple[list[Branch], sym.Value]:
        """Solve one goal. Also return the condition under which it cuts."""
        self.pool.spend(_GOAL_COST)
        if type(goal) in (Var, sym.Expr):
            goal = Struct("call", (goal,))
        key, start = functor(goal), len(self._lost)
        try:
            if key in self._control:
                return self._control[key](self, branch, scope, *arguments(goal))
            if key == scope.tail:
                return [branch._replace(pending=goal)], False
            if key in self._builtins:
                found = self._builtins[key](self, branch, scope, *arguments(goal))
                if found is not None:
                    return found, False
            return self._call(goal, branch, scope.mode), False
        except UnsupportedError as error:
            del self._lost[start:]
            self.lose(branch.guard, error)
            return [], False

    def _merged(self, branches: list[Branch], scope: Scope) -> list[Branch]:
        """Merge branches on the variables that later goals still need."""
        if all(branch.guard is branches[0].guard for branch in branches):
            return branches
        live = list(dict.fromkeys(v for term in scope.later for v in self._variables_of(term)))
        self.pool.spend(len(branches) * (4 + len(live)))
        pack = Struct("", tuple(live))
        solutions = [Solution(b.guard, resolve(_result(b, pack), b.env), b.used) for b in branches]
        merged = []
        for guard, term, used in merge(solutions, scope.mode):
            if term.name == _THROWN:
                merged.append(Branch(guard, {}, used, ball=term.args[0]))
            else:
                env = {v: x for v, x in zip(live, term.args, strict=True) if v is not x}
                merged.append(Branch(guard, env, used))
        return merged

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
        if mode is Mode.FIRST and not free and not self.catching:
            mode = Mode.SET  # A call that binds nothing has no order of solutions to keep.
        solutions, lost = self._tabled(canonical, mode)
        for condition, why in lost:
            if (condition := sym.and_(branch.guard, condition)) is not False:
                self._lost.append((condition, why))
        found = []
        for guard, term, used in solutions:
            if (guard := sym.and_(branch.guard, guard)) is False:
                continue
            values = fresh_copy(term, {}).args
            used = _union(branch.used, used) if self.keeps_proofs else branch.used
            if term.name == _THROWN:
                found.append(Branch(guard, {}, used, ball=values[0]))
            else:
                env = branch.env | dict(zip(free, values, strict=True)) if free else branch.env
                found.append(Branch(guard, env, used))
        return found

    def _tabled(self, goal: Term, mode: Mode) -> Outcome:
        key = goal, mode, self.catching
        if key in self._table:
            outcome = self._table[key]
            if outcome is None:
                raise RaisedError("left recursion")
            return outcome
        if self._depth > _MAX_DEPTH or (type(goal) is Struct and goal.size > _MAX_SIZE):
            raise RaisedError("recursion that does not seem to end")
        saved = self._lost, self._place, self._depth
        self._table[key], self._lost, self._depth = None, [], self._depth + 1
        try:
            solutions = self._evaluate(goal, mode)
        except UnsupportedError as error:
            solutions = []
            self.lose(True, error)
        reasons: dict[sym.Reason, list[sym.Value]] = {}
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
        if (
            not defined
            or self._is_on_one_position(goal)
            or database.is_table(key)
            or self.facts.get(key)
        ):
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

    def _is_on_one_position(self, goal: Struct) -> bool:
        """Tell whether one label or fact decides a goal, and no net may bring in another.

        A random choice does not count: splitting on each would unfold a chain into a tree.
        """
        is_choice = (goal.support & ~self.pool.unordered) >> self.pool.length
        if goal.support.bit_count() != 1 or is_choice:
            return False
        return self.perceive is None or INSTANCE not in map(functor, subterms(goal))

    def _instance(self, goal: Term, mode: Mode, guard: Callable[[], sym.Value]) -> list[Solution]:
        self.pool.spend(_INSTANCE_COST)
        solutions, lost = self._tabled(goal, mode)
        self._lost += [(sym.and_(guard(), condition), why) for condition, why in lost]
        return solutions

    def _delegated(self, goal: Term) -> list[Solution]:
        self.pool.spend(_ENGINE_COST)
        answers = self.database.delegate(goal)
        if answers is None:
            ball = self.database.exception(goal) if self.catching else None
            if ball is None:
                raise RaisedError
            return [Solution(True, self._canonical(Struct(_THROWN, (ball,)), {})[0])]
        pack, solutions = Struct("", tuple(variables(goal))), []
        for answer in answers:
            env: dict[Var, Term] = {}
            if not unify(goal, answer, env, []):
                raise UnsupportedError(f"the engine's own way of matching {functor(goal)[0]}")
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
            self.pool.spend(_CLAUSE_COST)
            env: dict[Var, Term] = {}
            tests = [uncut]
            if not unify(clause.head, goal, env, tests) or (guard := sym.all_(tests)) is False:
                continue
            self._place = clause.place or place
            branches, cut = self.run(clause.goals, Branch(guard, env, (clause,)), scope)
            for branch in branches:
                last_call = "true" if branch.pending is None else branch.pending
                end = Struct("", (_result(branch, pack), last_call))
                ends.append(
                    Solution(branch.guard, self._canonical(end, branch.env)[0], branch.used)
                )
            if cut is not False and (uncut := sym.and_(uncut, sym.not_(cut))) is False:
                break
        return self._after_last_calls(ends, mode, place)

    def _after_last_calls(self, ends: list[Solution], mode: Mode, place: str) -> list[Solution]:
        """Merge the ends of a predicate's clauses, and then make their recursive calls."""
        solutions = []
        for guard, end, used in merge(ends, mode):
            values, pending = end.args
            branches = [Branch(guard, {}, used)]
            if pending != "true":
                self._place = used[0].place or place
                branches = self._call(pending, branches[0], mode)
            for branch in branches:
                term = self._canonical(_result(branch, values), branch.env)[0]
                solutions.append(Solution(branch.guard, term, branch.used))
        recursive = any(end.term.args[1] != "true" for end in ends)
        return merge(solutions, mode) if recursive else solutions


def _result(branch: Branch, values: Struct) -> Struct:
    """Return what a branch hands on: its values, or its exception."""
    return values if branch.ball is None else Struct(_THROWN, (branch.ball,))


def _as_body(goal: Term, env: dict[Var, Term]) -> Term:
    """Put the goals that variables stand for in their places, as `call/1` does first."""
    goal = walk(goal, env)
    if type(goal) is Struct and is_control(goal):
        return Struct(goal.name, tuple([_as_body(part, env) for part in goal.args]))
    if sym.kind_of(goal) is not sym.Kind.OTHER:
        raise RaisedError
    return goal


def _union(first: tuple[Clause, ...], second: tuple[Clause, ...]) -> tuple[Clause, ...]:
    return tuple(dict.fromkeys((*first, *second)))
