"""Where the interpreter stands within a clause."""

from typing import NamedTuple

from ablkit import symbolic as sym

from ._database import Clause, Functor
from ._merging import Mode
from ._terms import Bindings, Term, resolve, unify


class Branch(NamedTuple):
    """Bindings that hold under a guard.

    `used` are the clauses of one proof, `pending` is a last call that is yet to be made, and
    `ball` is an exception on its way to a `catch/3`.
    """

    guard: sym.Value
    env: Bindings
    used: tuple[Clause, ...] = ()
    pending: Term = None
    ball: Term = None

    def under(self, condition: sym.Value) -> Branch | None:
        """Return this branch where `condition` holds too, if it can."""
        guard = sym.and_(self.guard, condition)
        if guard is False:
            return None
        return Branch(guard, self.env, self.used, self.pending, self.ball)

    def given(self, condition: sym.Value) -> list[Branch]:
        """Return `under` as a list of solutions."""
        branch = self.under(condition)
        return [] if branch is None else [branch]

    def unifying(self, a: Term, b: Term, condition: sym.Value = True) -> list[Branch]:
        """Solve `a = b` where `condition` holds."""
        env, tests = self.env.copy(), [self.guard, condition]
        guard = unify(a, b, env, tests) and sym.all_(tests)
        return [] if guard is False else [Branch(guard, env, self.used)]

    def value(self, term: Term) -> Term:
        """Return a term with its bindings applied."""
        return resolve(term, self.env)


class Scope(NamedTuple):
    """What follows a goal: the terms still needed, and the predicate that it may defer."""

    mode: Mode
    later: tuple[Term, ...]
    tail: Functor | None = None

    def inside(self, mode: Mode, *needed: Term) -> Scope:
        """Return the scope of a goal that runs before `needed`."""
        return Scope(mode, (*self.later, *needed))
