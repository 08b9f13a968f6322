"""Control constructs, and the predicates that call other goals."""

from collections.abc import Callable
from functools import partial

from ablkit import symbolic as sym
from ablkit.exceptions import UnsupportedError

from ._branch import Branch, Scope
from ._database import Functor, conjunction, is_control
from ._evaluation import Failure, evaluate
from ._interpreter import Interpreter
from ._lists import as_lists, integers
from ._merging import Mode
from ._terms import (
    CONS,
    NIL,
    RaisedError,
    Renaming,
    Struct,
    Term,
    Var,
    arguments,
    fresh_copy,
    functor,
    make_list,
    resolve,
    split_list,
    struct,
    variables,
)

Branches = list[Branch]


def _disjunction(
    interpreter: Interpreter, branch: Branch, scope: Scope, left: Term, right: Term
) -> tuple[Branches, sym.Value]:
    if type(left) is Struct and functor(left) in (("->", 2), ("*->", 2)):
        test, then = left.args
        return _conditional(interpreter, branch, scope, test, then, right, soft=left.name == "*->")
    found, cut = interpreter.run(conjunction(left), branch, scope)
    for rest in branch.given(sym.not_(cut)):
        more, later = interpreter.run(conjunction(right), rest, scope)
        found, cut = found + more, sym.or_(cut, later)
    return found, cut


def _conditional(
    interpreter: Interpreter,
    branch: Branch,
    scope: Scope,
    test: Term,
    then: Term,
    otherwise: Term = "fail",
    soft: bool = False,
) -> tuple[Branches, sym.Value]:
    needed = variables(branch.value(Struct("", (then, *scope.later))))
    binds = soft or not set(needed).isdisjoint(variables(branch.value(test)))
    mode = max(scope.mode, Mode.FIRST) if binds else Mode.SET
    proofs = interpreter.prove_apart(test, branch, scope.inside(mode, then))
    if len(proofs) > 1 and not binds and all(proof.ball is None for proof in proofs):
        proofs = [proofs[0]._replace(guard=sym.any_([proof.guard for proof in proofs]))]
    found: Branches = []
    cut, unproved = False, True
    for proof in proofs:
        for chosen in proof.given(sym.and_(branch.guard, soft or unproved, sym.not_(cut))):
            more, later = interpreter.run(conjunction(then), chosen, scope)
            found, cut = found + more, sym.or_(cut, later)
        unproved = sym.and_(unproved, sym.not_(proof.guard))
    for rest in branch.given(unproved):
        more, later = interpreter.run(conjunction(otherwise), rest, scope)
        found, cut = found + more, sym.or_(cut, later)
    return found, cut


def _negation(interpreter: Interpreter, branch: Branch, scope: Scope, goal: Term) -> Branches:
    if interpreter.catching:
        return _conditional(interpreter, branch, Scope(Mode.FIRST, ()), goal, "fail", "true")[0]
    proofs = interpreter.prove_apart(goal, branch, Scope(Mode.SET, ()))
    return branch.given(sym.not_(sym.any_([proof.guard for proof in proofs])))


def _call(
    interpreter: Interpreter, branch: Branch, scope: Scope, closure: Term, *extra: Term
) -> Branches:
    closure = branch.value(closure)
    if type(closure) is sym.Expr:
        cases = [(b, name) for test, name in sym.cases_of(closure) for b in branch.given(test)]
        return [found for b, name in cases for found in _call(interpreter, b, scope, name, *extra)]
    if type(closure) not in (Struct, str):
        raise RaisedError
    if functor(closure) == (":", 2) and closure.args[0] == interpreter.database.module:
        return _call(interpreter, branch, scope, closure.args[1], *extra)
    goal = struct(functor(closure)[0], *arguments(closure), *extra)
    if is_control(goal) and not interpreter.database.calls_control:
        raise UnsupportedError("a call of a control construct")
    return interpreter.prove(goal, branch, scope)


def _lambda(
    interpreter: Interpreter,
    branch: Branch,
    scope: Scope,
    parameters: Term,
    body: Term,
    *args: Term,
) -> Branches:
    parameters = branch.value(parameters)
    renaming = Renaming()
    if type(parameters) is Struct and functor(parameters) == ("/", 2):
        shared, parameters = parameters.args
        if functor(shared) not in (("{}", 1), ("{}", 0)):
            raise RaisedError
        renaming.update({variable: variable for variable in variables(shared)})
    parameters, body = resolve(
        Struct("", (parameters, body)), branch.env, renaming.__getitem__
    ).args
    names, tail = split_list(parameters)
    if tail is not NIL or len(names) > len(args):
        raise RaisedError
    bound = branch.unifying(parameters, make_list(args[: len(names)]))
    return [
        found for b in bound for found in _call(interpreter, b, scope, body, *args[len(names) :])
    ]


def _phrase(
    interpreter: Interpreter,
    branch: Branch,
    scope: Scope,
    body: Term,
    tokens: Term,
    rest: Term = NIL,
) -> Branches:
    body = branch.value(body)
    for part in map(branch.value, (tokens, rest)):
        if type(part) is not Var and part is not NIL and functor(part) != (CONS, 2):
            raise RaisedError
    if type(body) is Struct and functor(body) == (",", 2):
        middle = Var()
        parts = (
            Struct("phrase", (body.args[0], tokens, middle)),
            Struct("phrase", (body.args[1], middle, rest)),
        )
        return interpreter.prove(Struct(",", parts), branch, scope)
    items, tail = split_list(body)
    if tail is NIL:
        return branch.unifying(tokens, make_list(items, rest))
    return _call(interpreter, branch, scope, body, tokens, rest)


def _collect(
    interpreter: Interpreter,
    branch: Branch,
    template: Term,
    goal: Term,
    finish: Callable[[Branch, list[sym.Item]], Branches],
) -> Branches:
    """Hand all instances of a template to `finish`, where the goal throws nothing."""
    outcomes = interpreter.prove_apart(goal, branch, Scope(Mode.ALL, (template,)))
    thrown = [outcome for outcome in outcomes if outcome.ball is not None]
    items = [(b.guard, fresh_copy(template, b.env)) for b in outcomes if b.ball is None]
    found = [b for outcome in thrown for b in outcome.given(branch.guard)]
    for rest in branch.given(sym.not_(sym.any_([outcome.guard for outcome in thrown]))):
        found += finish(rest, items)
    return found


def _findall(
    interpreter: Interpreter, branch: Branch, scope: Scope, template: Term, goal: Term, bag: Term
) -> Branches:
    return _collect(interpreter, branch, template, goal, partial(as_lists, result=bag))


def _bagof(
    interpreter: Interpreter,
    branch: Branch,
    scope: Scope,
    template: Term,
    goal: Term,
    bag: Term,
    ordered: bool = False,
) -> Branches:
    goal, bound = branch.value(goal), [branch.value(template)]
    while type(goal) is Struct and functor(goal) == ("^", 2):
        bound.append(goal.args[0])
        goal = goal.args[1]
    if not set(variables(goal)) <= set(variables(make_list(bound))):
        raise UnsupportedError("bagof/3 or setof/3 with free variables")
    found = Var()
    last = Struct("sort" if ordered else "=", (found, bag))
    goals = Struct("findall", (template, goal, found)), Struct("\\==", (found, NIL)), last
    return interpreter.run(goals, branch, scope._replace(tail=None))[0]


def _aggregate_all(
    interpreter: Interpreter, branch: Branch, scope: Scope, spec: Term, goal: Term, result: Term
) -> Branches:
    spec = branch.value(spec)
    if spec == "count":
        spec = Struct("sum", (1,))
    if functor(spec) == ("bag", 1):
        return _findall(interpreter, branch, scope, spec.args[0], goal, result)
    if functor(spec) not in (("sum", 1), ("max", 1), ("min", 1)):
        raise UnsupportedError("this form of aggregate_all/3")
    return _collect(
        interpreter, branch, spec.args[0], goal, partial(_aggregate, interpreter, spec.name, result)
    )


def _aggregate(
    interpreter: Interpreter, name: str, result: Term, branch: Branch, items: list[sym.Item]
) -> Branches:
    failures: list[Failure] = []
    values = [evaluate(term, {}, interpreter.database, failures) for _, term in items]
    if failures or not integers(values):
        raise UnsupportedError("aggregate_all/3 on values that are not integers")
    guards = [guard for guard, _ in items]
    if name == "sum":
        total = sym.linear((sym.ite(g, x, 0), 1) for g, x in zip(guards, values, strict=True))
        return branch.unifying(result, total)
    if not items:
        return []
    padded = sym.padded(list(zip(guards, values, strict=True)), high=name == "min")
    best = sym.rank(padded, 0 if name == "min" else -1)
    return branch.unifying(result, best, sym.any_(guards))


def _rewrite(form: Callable[..., Term]) -> Callable[..., Branches]:
    return lambda interpreter, branch, scope, *args: interpreter.prove(form(*args), branch, scope)


CONTROL: dict[Functor, Callable[..., tuple[Branches, sym.Value]]] = {
    ("!", 0): lambda interpreter, branch, scope: ([branch], branch.guard),
    (",", 2): lambda interpreter, branch, scope, a, b: interpreter.run(
        conjunction(a) + conjunction(b), branch, scope
    ),
    (";", 2): _disjunction,
    ("->", 2): _conditional,
    ("*->", 2): partial(_conditional, soft=True),
}

META: dict[Functor, Callable[..., Branches | None]] = {
    **{("call", arity): _call for arity in range(1, 9)},
    **{(">>", arity): _lambda for arity in range(2, 9)},
    ("\\+", 1): _negation,
    ("not", 1): _negation,
    ("once", 1): _rewrite(lambda goal: Struct("->", (goal, "true"))),
    ("ignore", 1): _rewrite(lambda goal: Struct(";", (Struct("->", (goal, "true")), "true"))),
    ("forall", 2): _rewrite(lambda a, b: Struct("\\+", (Struct(",", (a, Struct("\\+", (b,)))),))),
    ("phrase", 2): _phrase,
    ("phrase", 3): _phrase,
    ("findall", 3): _findall,
    ("bagof", 3): _bagof,
    ("setof", 3): partial(_bagof, ordered=True),
    ("aggregate_all", 3): _aggregate_all,
}
