"""The built-in tests and arithmetic, and the table of every model."""

import operator
from collections.abc import Callable
from fractions import Fraction
from functools import partial
from typing import Any, cast

from ablkit import symbolic as sym
from ablkit.exceptions import KnowledgeError, UnsupportedError

from ._branch import Branch, Scope
from ._choices import Choices
from ._control import CONTROL, META
from ._database import Functor, prior
from ._evaluation import Failure, evaluate
from ._exceptions import catch, throw, without_catching
from ._interpreter import INSTANCE, Interpreter, Models, Perceive
from ._lists import LISTS, integers
from ._strings import string_chars
from ._terms import (
    NIL,
    RaisedError,
    Struct,
    Term,
    Var,
    fresh_copy,
    functor,
    is_ground,
    make_list,
    resolve,
    split_list,
    struct,
    unify,
)

Branches = list[Branch]
# Each number of a range is a branch, and more than this would not fit the work limit.
_MAX_RANGE = 100_000
_DIVISIONS = ("/", "//", "mod", "rem", "div", "rdiv")


def _relation(bind: bool, wanted: bool) -> Callable[..., Branches]:
    def model(interpreter: Interpreter, branch: Branch, scope: Scope, a: Term, b: Term) -> Branches:
        tests: list[sym.Value] = []
        holds = unify(a, b, branch.env.copy(), tests, bind) and sym.all_(tests)
        return branch.given(holds if wanted else sym.not_(holds))

    return model


def _dif(interpreter: Interpreter, branch: Branch, scope: Scope, a: Term, b: Term) -> Branches:
    if not branch.value(Struct("", (a, b))).ground:
        raise UnsupportedError("dif/2 on unbound variables")
    return _relation(bind=False, wanted=False)(interpreter, branch, scope, a, b)


def _arithmetic(
    interpreter: Interpreter, branch: Branch, expressions: list[Term], then: Callable[..., Branches]
) -> Branches | None:
    """Evaluate expressions, and go on with `then(branch, *values)` where none raises."""
    failures: list[Failure] = []
    values = [evaluate(term, branch.env, interpreter.database, failures) for term in expressions]
    if not failures:
        return then(branch, *values)
    fails = sym.any_([failure.condition for failure in failures])
    if not interpreter.catching:
        interpreter.lose(sym.and_(branch.guard, fails), RaisedError())
        return [] if fails is True else then(branch, *values)
    errors = _divisions_by_zero(interpreter, failures)
    if errors is None:
        return None
    found: Branches = []
    explained: sym.Value = False
    for i, (condition, error) in enumerate(errors):
        # Which of two errors comes first is the engine's choice.
        rivals = sym.any_([other for other, rival in errors[:i] if not _variants(rival, error)])
        interpreter.lose(sym.and_(branch.guard, condition, rivals), RaisedError())
        first = sym.and_(condition, sym.not_(explained))
        found += branch._replace(ball=fresh_copy(error, {})).given(first)
        explained = sym.or_(explained, condition)
    for failure in failures:
        by_zero = sym.equal(failure.args[1], 0)
        interpreter.lose(
            sym.and_(branch.guard, failure.condition, sym.not_(by_zero)), RaisedError()
        )
    for rest in branch.given(sym.not_(explained)):
        found += then(rest, *values)
    return found


def _divisions_by_zero(
    interpreter: Interpreter, failures: list[Failure]
) -> list[tuple[sym.Value, Term]] | None:
    """List when each error is thrown, if all the failures are those of divisions."""
    errors = []
    for _, name, args in failures:
        whole = integers(args)
        if name not in _DIVISIONS or len(args) != 2 or not (whole or name == "/"):
            return None
        kinds = (int,) if whole else (int, float)
        is_zero = sym.equal(args[0], 0)
        for dividend, condition in ((0, is_zero), (1, sym.not_(is_zero))):
            samples = [Struct(name, (a(dividend), b(0))) for a in kinds for b in kinds]
            balls = [interpreter.database.exception(Struct("is", (Var(), x))) for x in samples]
            if not all(ball is not None and _variants(ball, balls[0]) for ball in balls):
                return None
            errors.append((sym.and_(sym.equal(args[1], 0), condition), balls[0]))
    return errors


def _variants(a: Term, b: Term) -> bool:
    """Tell whether two terms differ only in their variables."""
    blank = Var()
    return resolve(a, {}, lambda _: blank) == resolve(b, {}, lambda _: blank)


def _is(
    interpreter: Interpreter, branch: Branch, scope: Scope, result: Term, term: Term
) -> Branches | None:
    def assign(branch: Branch, value: sym.Value) -> Branches:
        return branch.unifying(result, interpreter.database.finish(value))

    return _arithmetic(interpreter, branch, [term], assign)


def _compare(
    function: Callable[[Any, Any], Any],
    interpreter: Interpreter,
    branch: Branch,
    scope: Scope,
    a: Term,
    b: Term,
) -> Branches | None:
    def test(branch: Branch, x: sym.Value, y: sym.Value) -> Branches:
        return branch.given(interpreter.database.compare(function, x, y))

    return _arithmetic(interpreter, branch, [a, b], test)


def _order(
    function: Callable[[Any, Any], Any],
    interpreter: Interpreter,
    branch: Branch,
    scope: Scope,
    a: Term,
    b: Term,
) -> Branches | None:
    if not integers(map(branch.value, (a, b))):
        return None
    return _compare(function, interpreter, branch, scope, a, b)


def _between(
    interpreter: Interpreter, branch: Branch, scope: Scope, lo: Term, hi: Term, x: Term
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


def _succ(
    interpreter: Interpreter, branch: Branch, scope: Scope, a: Term, b: Term
) -> Branches | None:
    a, b = branch.value(a), branch.value(b)
    if integers((a,)) and sym.bounds(a)[0] >= 0 and type(b) is Var:
        return branch.unifying(b, sym.scaled(a, 1, 1))
    return None


def _type_test(test: Callable[[Term], bool]) -> Callable[..., Branches]:
    def model(interpreter: Interpreter, branch: Branch, scope: Scope, term: Term) -> Branches:
        term = branch.value(term)
        if type(term) is not sym.Expr:
            return branch.given(test(term))
        same_for_all_numbers = test(0) == test(0.5) == test(Fraction(1, 2))
        if term.kind is sym.Kind.INT or (term.kind is sym.Kind.NUMBER and same_for_all_numbers):
            return branch.given(test(0))
        if sym.values_of(term):
            return branch.given(sym.lift(test, term)[0])
        return branch.given(sym.apply(test, (term,), sym.Kind.BOOL))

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
    "ground": is_ground,
}


def _univ(
    interpreter: Interpreter, branch: Branch, scope: Scope, term: Term, parts: Term
) -> Branches | None:
    term, (items, tail) = branch.value(term), split_list(branch.value(parts))
    if type(term) is Struct and term.args and (tail is NIL or type(tail) is Var):
        return branch.unifying(parts, make_list((term.name, *term.args)))
    if type(term) is Var and tail is NIL and items and type(items[0]) is str:
        return branch.unifying(term, struct(*items))
    return None


def _choice(
    interpreter: Interpreter,
    branch: Branch,
    scope: Scope,
    group: Term,
    index: Term,
    chances: Term,
    key: Term,
) -> Branches:
    """Hold if the random choice `group` picks head `index` for the ground instance `key`.

    `chances` lists the probabilities, or names the distribution that is learned.
    """
    key, name = branch.value(key), chances if type(chances) is str else None
    failures: list[Failure] = []
    weights = [
        evaluate(p, branch.env, interpreter.database, failures) for p in split_list(chances)[0]
    ]
    if failures or not is_ground(key) or any(type(p) is sym.Expr for p in weights):
        raise UnsupportedError(
            "a probability that depends on many labels, or on an unbound variable"
        )
    own = prior(weights) if name is None else interpreter.distributions[name].probabilities
    choices = interpreter.choices.setdefault(group, Choices(interpreter.pool))
    return branch.given(sym.equal(choices.of(key, own, name), index))


def _perceived(
    interpreter: Interpreter, branch: Branch, scope: Scope, net: int, instance: Term, output: Term
) -> Branches:
    """Hold if a declared net has this output for the instance."""
    instance = branch.value(instance)
    if functor(instance) == INSTANCE and instance.support:
        cases = [(test, struct(instance.name, x)) for test, x in sym.cases_of(instance.args[0])]
    else:
        cases = [(True, instance)]
    found: Branches = []
    for test, one in cases:
        for own in branch.given(test):
            try:
                found += own.unifying(output, cast("Perceive", interpreter.perceive)(net, one))
            except KnowledgeError as error:
                interpreter.lose(own.guard, RaisedError(str(error)))
    return found


def _opaque(interpreter: Interpreter, branch: Branch, scope: Scope, why: Term) -> Branches:
    raise UnsupportedError(why)


def _halt(interpreter: Interpreter, branch: Branch, scope: Scope, status: Term = 0) -> Branches:
    raise RaisedError("the rules call halt")


_COMPARISONS = {"<": operator.lt, "=<": operator.le, ">": operator.gt, ">=": operator.ge}

_BUILTINS: dict[Functor, Callable[..., Branches | None]] = {
    **LISTS,
    **META,
    **{(name, 1): _type_test(test) for name, test in _TYPES.items()},
    **{(name, 2): partial(_compare, function) for name, function in _COMPARISONS.items()},
    **{("@" + name, 2): partial(_order, function) for name, function in _COMPARISONS.items()},
    ("true", 0): lambda interpreter, branch, scope: [branch],
    ("fail", 0): lambda interpreter, branch, scope: [],
    ("false", 0): lambda interpreter, branch, scope: [],
    ("=", 2): lambda interpreter, branch, scope, a, b: branch.unifying(a, b),
    ("\\=", 2): _relation(bind=True, wanted=False),
    ("==", 2): _relation(bind=False, wanted=True),
    ("\\==", 2): _relation(bind=False, wanted=False),
    ("dif", 2): _dif,
    ("=:=", 2): partial(_compare, operator.eq),
    ("=\\=", 2): partial(_compare, operator.ne),
    ("is", 2): _is,
    ("catch", 3): catch,
    ("throw", 1): throw,
    ("$without_catching", 1): without_catching,
    ("halt", 0): _halt,
    ("halt", 1): _halt,
    ("string_chars", 2): string_chars,
    ("between", 3): _between,
    ("succ", 2): _succ,
    ("=..", 2): _univ,
    ("$opaque", 1): _opaque,
    ("$choice", 4): _choice,
    ("$perceived", 3): _perceived,
}

MODELS = Models(CONTROL, _BUILTINS)
