"""Control constructs, and the built-in predicates that take symbolic arguments.

A model returns the branches on which its goal succeeds, or None to leave this use of the
predicate to the real engine.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from fractions import Fraction
from functools import partial
from typing import TYPE_CHECKING, Any

from ablkit import symbolic as sym
from ablkit.exceptions import UnsupportedError

from ._branch import Branch, Scope
from ._database import Functor, conjunction
from ._evaluation import evaluate
from ._lists import LISTS, as_lists, integers
from ._merging import Mode
from ._terms import (
    NIL,
    Renaming,
    Struct,
    Term,
    Var,
    arguments,
    functor,
    make_list,
    resolve,
    split_list,
    struct,
    unify,
    variables,
    walk,
)

if TYPE_CHECKING:
    from ._interpreter import Interpreter

Branches = list[Branch]
_MAX_RANGE = 100_000

# Control


def _disjunction(
    it: Interpreter, branch: Branch, scope: Scope, left: Term, right: Term
) -> tuple[Branches, sym.Value]:
    if type(left) is Struct and functor(left) in (("->", 2), ("*->", 2)):
        test, then = left.args
        return _conditional(it, branch, scope, test, then, right, soft=left.name == "*->")
    found, cut = it.run(conjunction(left), branch, scope)
    for rest in branch.given(sym.not_(cut)):
        more, later = it.run(conjunction(right), rest, scope)
        found, cut = found + more, sym.or_(cut, later)
    return found, cut


def _conditional(
    it: Interpreter,
    branch: Branch,
    scope: Scope,
    test: Term,
    then: Term,
    otherwise: Term = "fail",
    soft: bool = False,
) -> tuple[Branches, sym.Value]:
    needed = variables(branch.value(Struct("", (then, *scope.later))))
    binds = soft or not set(needed).isdisjoint(variables(branch.value(test)))
    proofs = _isolated(
        it, branch, scope.inside(max(scope.mode, Mode.FIRST) if binds else Mode.SET, then), test
    )
    if len(proofs) > 1 and not binds:
        proofs = [proofs[0]._replace(guard=sym.any_([proof.guard for proof in proofs]))]
    found: Branches = []
    cut, unproved = False, True
    for proof in proofs:
        for chosen in proof.given(sym.and_(branch.guard, soft or unproved, sym.not_(cut))):
            more, later = it.run(conjunction(then), chosen, scope)
            found, cut = found + more, sym.or_(cut, later)
        unproved = sym.and_(unproved, sym.not_(proof.guard))
    for rest in branch.given(unproved):
        more, later = it.run(conjunction(otherwise), rest, scope)
        found, cut = found + more, sym.or_(cut, later)
    return found, cut


def _isolated(it: Interpreter, branch: Branch, scope: Scope, goal: Term) -> Branches:
    """Prove a goal with guards that leave out the branch's own."""
    with it.relative_to(branch.guard):
        return it.prove(goal, branch._replace(guard=True), scope)


def _negation(it: Interpreter, branch: Branch, scope: Scope, goal: Term) -> Branches:
    proofs = _isolated(it, branch, Scope(Mode.SET, ()), goal)
    return branch.given(sym.not_(sym.any_([proof.guard for proof in proofs])))


def _call(it: Interpreter, branch: Branch, scope: Scope, closure: Term, *extra: Term) -> Branches:
    closure = branch.value(closure)
    if type(closure) is sym.Expr:
        cases = [(b, name) for test, name in sym.cases_of(closure) for b in branch.given(test)]
        return [found for b, name in cases for found in _call(it, b, scope, name, *extra)]
    if type(closure) not in (Struct, str):
        raise UnsupportedError("an error is raised")
    return it.prove(struct(functor(closure)[0], *arguments(closure), *extra), branch, scope)


def _lambda(
    it: Interpreter, branch: Branch, scope: Scope, parameters: Term, body: Term, *args: Term
) -> Branches:
    whole = branch.value(Struct(">>", (parameters, body)))
    renaming = Renaming()
    if type(whole.args[0]) is Struct and functor(whole.args[0]) == ("/", 2):
        renaming.update({variable: variable for variable in variables(whole.args[0].args[0])})
        whole = Struct(">>", (whole.args[0].args[1], whole.args[1]))
    parameters, body = resolve(whole, {}, renaming.__getitem__).args
    names = split_list(parameters)[0]
    bound = branch.unifying(make_list(names), make_list(args[: len(names)]))
    if len(names) > len(args):
        raise UnsupportedError("an error is raised")
    return [found for b in bound for found in _call(it, b, scope, body, *args[len(names) :])]


def _phrase(
    it: Interpreter, branch: Branch, scope: Scope, body: Term, tokens: Term, rest: Term = NIL
) -> Branches:
    body = branch.value(body)
    if type(body) is Struct and functor(body) == (",", 2):
        middle = Var()
        parts = (
            Struct("phrase", (body.args[0], tokens, middle)),
            Struct("phrase", (body.args[1], middle, rest)),
        )
        return it.prove(Struct(",", parts), branch, scope)
    items, tail = split_list(body)
    if tail is NIL:
        return branch.unifying(tokens, make_list(items, rest))
    return _call(it, branch, scope, body, tokens, rest)


def _collect(it: Interpreter, branch: Branch, template: Term, goal: Term) -> list[sym.Item]:
    proofs = _isolated(it, branch, Scope(Mode.ALL, (template,)), goal)
    return [(p.guard, resolve(template, p.env, Renaming().__getitem__)) for p in proofs]


def _findall(
    it: Interpreter, branch: Branch, scope: Scope, template: Term, goal: Term, bag: Term
) -> Branches:
    return as_lists(branch, _collect(it, branch, template, goal), bag)


def _bagof(
    it: Interpreter,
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
    return it.run(goals, branch, scope._replace(tail=None))[0]


def _aggregate_all(
    it: Interpreter, branch: Branch, scope: Scope, spec: Term, goal: Term, result: Term
) -> Branches:
    spec = walk(spec, branch.env)
    if spec == "count":
        return branch.unifying(result, sym.count(_collect(it, branch, 0, goal)))
    if type(spec) is not Struct or functor(spec) not in (
        ("sum", 1),
        ("max", 1),
        ("min", 1),
        ("bag", 1),
    ):
        raise UnsupportedError("this form of aggregate_all/3")
    items = _collect(it, branch, spec.args[0], goal)
    if spec.name == "bag":
        return as_lists(branch, items, result)
    values = [_value(it, branch._replace(guard=sym.and_(branch.guard, g)), x) for g, x in items]
    if not integers(values):
        raise UnsupportedError("aggregate_all/3 on values that are not integers")
    guards = [guard for guard, _ in items]
    if spec.name == "sum":
        total = sym.linear((sym.ite(g, x, 0), 1) for g, x in zip(guards, values, strict=True))
        return branch.unifying(result, total)
    if not items:
        return []
    best = sym.rank(
        sym.padded(list(zip(guards, values, strict=True)), high=spec.name == "min"),
        -(spec.name == "max"),
    )
    return branch.unifying(result, best, sym.any_(guards))


def _rewrite(form: Callable[..., Term]) -> Callable[..., Branches]:
    return lambda it, branch, scope, *args: it.prove(form(*args), branch, scope)


# Tests and arithmetic


def _relation(bind: bool, wanted: bool) -> Callable[..., Branches]:
    def model(it: Interpreter, branch: Branch, scope: Scope, a: Term, b: Term) -> Branches:
        tests: list[sym.Value] = []
        holds = unify(a, b, branch.env.copy(), tests, bind) and sym.all_(tests)
        return branch.given(holds if wanted else sym.not_(holds))

    return model


def _dif(it: Interpreter, branch: Branch, scope: Scope, a: Term, b: Term) -> Branches:
    if not branch.value(Struct("", (a, b))).ground:
        raise UnsupportedError("dif/2 on unbound variables")
    return _relation(bind=False, wanted=False)(it, branch, scope, a, b)


def _value(it: Interpreter, branch: Branch, expression: Term) -> sym.Value:
    failures: list[sym.Value] = []
    value = evaluate(expression, branch.env, it.database, failures)
    if failures:
        it.lose(sym.and_(branch.guard, sym.any_(failures)), "an error is raised")
    return value


def _compare(
    function: Callable[[Any, Any], Any],
    it: Interpreter,
    branch: Branch,
    scope: Scope,
    a: Term,
    b: Term,
) -> Branches:
    a, b = _value(it, branch, a), _value(it, branch, b)
    symbolic = type(a) is sym.Expr or type(b) is sym.Expr
    return branch.given(sym.binary(function, a, b)[0] if symbolic else function(a, b))


def _order(
    function: Callable[[Any, Any], Any],
    it: Interpreter,
    branch: Branch,
    scope: Scope,
    a: Term,
    b: Term,
) -> Branches | None:
    return (
        _compare(function, it, branch, scope, a, b) if integers(map(branch.value, (a, b))) else None
    )


def _between(
    it: Interpreter, branch: Branch, scope: Scope, lo: Term, hi: Term, x: Term
) -> Branches | None:
    lo, hi, x = map(branch.value, (lo, hi, x))
    if hi in ("inf", "infinite"):
        raise UnsupportedError("between/3 with no upper bound")
    if not integers((lo, hi)) or not (type(x) is Var or integers((x,))):
        return None
    options = [x] if type(x) is not Var else range(sym.bounds(lo)[0], sym.bounds(hi)[1] + 1)
    if len(options) > _MAX_RANGE:
        raise UnsupportedError("between/3 over a very long range")
    tests = (
        (k, sym.binary(operator.le, lo, k)[0], sym.binary(operator.le, k, hi)[0]) for k in options
    )
    return [found for k, low, high in tests for found in branch.unifying(x, k, sym.and_(low, high))]


def _succ(it: Interpreter, branch: Branch, scope: Scope, a: Term, b: Term) -> Branches | None:
    a, b = branch.value(a), branch.value(b)
    if integers((a,)) and sym.bounds(a)[0] >= 0 and type(b) is Var:
        return branch.unifying(b, sym.scaled(a, 1, 1))
    return None


def _type_test(test: Callable[[Term], bool]) -> Callable[..., Branches]:
    def model(it: Interpreter, branch: Branch, scope: Scope, term: Term) -> Branches:
        term = branch.value(term)
        if type(term) is not sym.Expr or term.kind is sym.Kind.INT:
            return branch.given(test(0 if type(term) is sym.Expr else term))
        if term.kind is sym.Kind.NUMBER and test(0) == test(0.5) == test(Fraction(1, 2)):
            return branch.given(test(0))
        return branch.given(
            sym.lift(test, term)[0]
            if sym.values_of(term)
            else sym.apply(test, (term,), sym.Kind.BOOL)
        )

    return model


_TYPES: dict[str, Callable[[Term], bool]] = {
    "var": lambda t: type(t) is Var,
    "nonvar": lambda t: type(t) is not Var,
    "atom": lambda t: type(t) is str,
    "integer": lambda t: type(t) in (int, Fraction) and t.denominator == 1,
    "float": lambda t: type(t) is float,
    "number": lambda t: type(t) in (int, float, Fraction),
    "atomic": lambda t: type(t) not in (Var, Struct),
    "compound": lambda t: type(t) is Struct,
    "is_list": lambda t: split_list(t)[1] is NIL,
    "ground": lambda t: type(t) is not Var and getattr(t, "ground", True),
}


def _univ(
    it: Interpreter, branch: Branch, scope: Scope, term: Term, parts: Term
) -> Branches | None:
    term, (items, tail) = branch.value(term), split_list(branch.value(parts))
    if type(term) is Struct:
        return branch.unifying(parts, make_list((term.name, *term.args)))
    if type(term) is Var and tail is NIL and items and type(items[0]) is str:
        return branch.unifying(term, struct(*items))
    return None


def _choice(
    it: Interpreter,
    branch: Branch,
    scope: Scope,
    group: Term,
    index: Term,
    chances: Term,
    key: Term,
) -> Branches:
    """Hold if the random choice `group` picks head `index` for the ground instance `key`."""
    key, prior = branch.value(key), [_value(it, branch, p) for p in split_list(chances)[0]]
    if not getattr(key, "ground", True) or any(type(p) is sym.Expr for p in prior):
        raise UnsupportedError(
            "a probability that depends on many labels, or on an unbound variable"
        )
    if min(prior) < 0 or sum(prior) > 1 + 1e-9:
        raise UnsupportedError("an error is raised")
    known = it.choices.setdefault(group, {})
    if key not in known:
        it.pool.spend(len(known))
        picked = it.pool.choice([*map(float, prior), max(0.0, 1 - sum(prior))])
        # Instances that may turn out to be the same must then share their choice.
        for other, earlier in known.items():
            tests: list[sym.Value] = []
            if unify(key, other, {}, tests):
                picked = sym.ite(sym.all_(tests), earlier, picked)
        known[key] = picked
    return branch.given(sym.equal(known[key], index))


def _opaque(it: Interpreter, branch: Branch, scope: Scope, why: Term) -> Branches:
    raise UnsupportedError(why)


_COMPARISONS = {"<": operator.lt, "=<": operator.le, ">": operator.gt, ">=": operator.ge}

CONTROL: dict[Functor, Callable[..., tuple[Branches, sym.Value]]] = {
    ("!", 0): lambda it, branch, scope: ([branch], branch.guard),
    (",", 2): lambda it, branch, scope, a, b: it.run(
        conjunction(a) + conjunction(b), branch, scope
    ),
    (";", 2): _disjunction,
    ("->", 2): _conditional,
    ("*->", 2): partial(_conditional, soft=True),
}

BUILTINS: dict[Functor, Callable[..., Branches | None]] = {
    **LISTS,
    **{("call", arity): _call for arity in range(1, 9)},
    **{(">>", arity): _lambda for arity in range(2, 9)},
    **{(name, 1): _type_test(test) for name, test in _TYPES.items()},
    **{(name, 2): partial(_compare, function) for name, function in _COMPARISONS.items()},
    **{("@" + name, 2): partial(_order, function) for name, function in _COMPARISONS.items()},
    ("true", 0): lambda it, branch, scope: [branch],
    ("fail", 0): lambda it, branch, scope: [],
    ("false", 0): lambda it, branch, scope: [],
    ("=", 2): lambda it, branch, scope, a, b: branch.unifying(a, b),
    ("\\=", 2): _relation(bind=True, wanted=False),
    ("==", 2): _relation(bind=False, wanted=True),
    ("\\==", 2): _relation(bind=False, wanted=False),
    ("dif", 2): _dif,
    ("=:=", 2): partial(_compare, operator.eq),
    ("=\\=", 2): partial(_compare, operator.ne),
    ("is", 2): lambda it, branch, scope, x, e: branch.unifying(
        x, it.database.finish(_value(it, branch, e))
    ),
    ("\\+", 1): _negation,
    ("not", 1): _negation,
    ("once", 1): _rewrite(lambda goal: Struct("->", (goal, "true"))),
    ("ignore", 1): _rewrite(lambda goal: Struct(";", (Struct("->", (goal, "true")), "true"))),
    ("forall", 2): _rewrite(lambda a, b: Struct("\\+", (Struct(",", (a, Struct("\\+", (b,)))),))),
    ("catch", 3): _rewrite(lambda goal, ball, recovery: goal),
    ("phrase", 2): _phrase,
    ("phrase", 3): _phrase,
    ("findall", 3): _findall,
    ("bagof", 3): _bagof,
    ("setof", 3): partial(_bagof, ordered=True),
    ("aggregate_all", 3): _aggregate_all,
    ("between", 3): _between,
    ("succ", 2): _succ,
    ("=..", 2): _univ,
    ("$opaque", 1): _opaque,
    ("$choice", 4): _choice,
}
