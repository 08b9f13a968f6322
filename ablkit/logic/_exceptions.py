"""Exceptions that are thrown and caught.

Inside `catch/3` an exception is one more outcome of a goal, in Prolog's order among its
solutions, so a cut removes just those that would never be thrown. It passes through the
goals that follow it, and `catch/3` drops every outcome after the first exception.
"""

from ablkit import symbolic as sym

from ._branch import Branch, Scope
from ._interpreter import Interpreter
from ._terms import RaisedError, Term, Var, fresh_copy


def throw(interpreter: Interpreter, branch: Branch, scope: Scope, ball: Term) -> list[Branch]:
    """Solve `throw/1`."""
    ball = fresh_copy(ball, branch.env)
    if type(ball) is Var or not interpreter.catching:
        raise RaisedError
    return [branch._replace(ball=ball)]


def catch(
    interpreter: Interpreter,
    branch: Branch,
    scope: Scope,
    goal: Term,
    catcher: Term,
    recovery: Term,
) -> list[Branch]:
    """Solve `catch/3`."""
    if not interpreter.catching:
        # Keeping outcomes in order costs more, so it is done only for a goal that raises.
        found = interpreter.prove_unless_it_raises(goal, branch, scope)
        if found is not None:
            return found
    with interpreter.catching_as(True):
        outcomes = interpreter.prove_apart(goal, branch, scope)
    found, running = [], branch.guard
    for outcome in outcomes:
        if outcome.ball is None:
            found += outcome.given(running)
            continue
        for reached in branch._replace(guard=running).given(outcome.guard):
            found += _recover(interpreter, reached, scope, outcome.ball, catcher, recovery)
        running = sym.and_(running, sym.not_(outcome.guard))
    return found


def _recover(
    interpreter: Interpreter,
    branch: Branch,
    scope: Scope,
    ball: Term,
    catcher: Term,
    recovery: Term,
) -> list[Branch]:
    found: list[Branch] = []
    caught: sym.Value = False
    for match in branch._replace(guard=True).unifying(catcher, ball):
        caught = match.guard
        for recovering in match.given(branch.guard):
            found += interpreter.prove(recovery, recovering, scope)
    for uncaught in branch.given(sym.not_(caught)):
        if interpreter.catching:
            found.append(uncaught._replace(ball=ball))
        else:
            interpreter.lose(uncaught.guard, RaisedError())
    return found


def without_catching(
    interpreter: Interpreter, branch: Branch, scope: Scope, goal: Term
) -> list[Branch]:
    """Prove a goal that has a library predicate's solutions, but perhaps not its exceptions."""
    with interpreter.catching_as(False):
        return interpreter.prove(goal, branch, scope)
