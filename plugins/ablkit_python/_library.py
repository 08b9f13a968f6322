"""Calls of built-in functions and the standard library, on symbolic values.

A function that is modelled keeps its structure. One that is only known to be pure is
tried on every combination of its arguments. Any other makes its path opaque.
"""

import collections
import functools
import inspect
import math
import operator
import re
import statistics
import types
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np

from ablkit import symbolic as sym
from ablkit.exceptions import UnsupportedError

from . import _iterators, _numpy, _reductions, _strings
from ._arrays import operate
from ._attributes import is_numpy_item
from ._containers import METHODS, collect, make_dict, pairs_of
from ._operations import Operations
from ._operators import FRACTION_OF_NUMPY, OPERATORS
from ._state import TRACED, VIEW, Array, Joined, Method, Raised, Ref, Value
from ._types import COLLECTIONS, IMMUTABLE, MAPPINGS, METACLASSES

_PRINTING = (format, repr, str)
_ON_NUMBERS = [
    *(x for x in vars(math).values() if inspect.isbuiltin(x)),
    *(x for x in map(vars(statistics).get, statistics.__all__) if inspect.isfunction(x)),
]
_PURE = [
    *(bin, chr, complex, float, hex, int, oct, ord, pow, round, type),
    *(re.match, re.fullmatch, re.search, *_ON_NUMBERS),
]
_READERS = frozenset({
    "__contains__", "__getitem__", "count", "get", "index", "item", "items", "keys", "max", "min",
    "sum", "tolist", "values",
})  # fmt: skip
"""The methods of real lists, dicts and arrays that leave them as they are."""
_UNTRACED_PACKAGES = ("numpy", "fractions", "random", "re", "statistics")
"""Their Python code reaches C within a few lines, so tracing it would only blur the reason."""
_PLAIN_EXCEPTIONS = (
    BaseException, Exception, ArithmeticError, AssertionError, IndexError, KeyError, LookupError,
    NotImplementedError, OverflowError, RuntimeError, TypeError, ValueError, ZeroDivisionError,
)  # fmt: skip
"""Exceptions that take any arguments, and mean nothing special to the interpreter."""


def is_library(callee: Value) -> bool:
    """Tell whether something is called as a whole, and not traced."""
    function = callee.__func__ if type(callee) is types.MethodType else callee
    if type(function) is types.FunctionType:
        return function.__globals__.get("__name__", "").partition(".")[0] in _UNTRACED_PACKAGES
    return isinstance(callee, type)


def call_native(
    ops: Operations, callee: Value, args: list[Value], keywords: dict[str, Value]
) -> Value:
    """Call anything that is not traced Python code."""
    if type(callee) is sym.Expr:
        ops.constant(callee)
    if type(callee) is types.MethodDescriptorType and args:
        if _is_instance(ops, args[0], callee.__objclass__) is True:
            return _call_method(ops, args[0], callee.__name__, args[1:], keywords)
    elif type(callee) is Method:
        return _call_method(ops, callee.owner, callee.name, args, keywords)
    elif inspect.isroutine(callee) or type(callee) is types.MethodWrapperType:
        owner = getattr(callee, "__self__", None)
        if owner is not None and not isinstance(owner, types.ModuleType | type):
            return _call_method(ops, owner, callee.__name__, args, keywords)
    if isinstance(callee, type) and issubclass(callee, BaseException) and not keywords:
        return exception_of(callee)
    if any(callee is x for x in OPERATORS.values()) and len(args) == 2 and not keywords:
        return operate(ops, callee, *args)
    model = _MODELS.get(id(callee))
    if type(callee) is np.ufunc and not {Array, Ref, tuple} & set(map(type, args)):
        model = model if all(sym.kind_of(x) <= sym.Kind.INT for x in args) else None
    if model is not None and _takes(model, len(args), tuple(keywords)):
        return model(ops, *args, **keywords)
    if any(callee is x for x in _PRINTING) and not keywords:
        return _strings.printed(ops, callee, *args)
    if type(callee) is operator.itemgetter and len(args) == 1 and not keywords:
        items = [operate(ops, operator.getitem, args[0], key) for key in callee.__reduce__()[1]]
        return items[0] if len(items) == 1 else tuple(items)
    if any(callee is x for x in _PURE) or _is_pure_ufunc(callee, args, keywords):
        return _call_pure(ops, callee, args, keywords)
    named = inspect.isroutine(callee) or isinstance(callee, type | np.ufunc)
    raise UnsupportedError(f"a call of {callee.__name__ if named else type(callee).__name__}")


def exception_of(kind: type[BaseException]) -> Raised:
    """Return a new exception of a class whose constructor does nothing but keep its arguments."""
    own = [base for base in kind.__mro__[:-1] if base not in _PLAIN_EXCEPTIONS]
    if type(kind) is not type or any({"__init__", "__new__"} & set(vars(base)) for base in own):
        raise UnsupportedError(f"a new {kind.__name__}")
    return Raised(kind)


def _is_pure_ufunc(callee: Value, args: list[Value], keywords: dict[str, Value]) -> bool:
    """Tell whether this is one of NumPy's own ufuncs, with no array to write to."""
    is_numpys = type(callee) is np.ufunc and vars(np).get(callee.__name__) is callee
    return is_numpys and len(args) == callee.nin and not keywords


def _call_pure(
    ops: Operations, function: Any, args: list[Value], keywords: dict[str, Value]
) -> Value:
    by_digits = function is round and len(args) + len(keywords) > 1
    if ops.uses_numpy and (function in (type, pow) or by_digits):
        raise UnsupportedError(f"{function.__name__}() of a number that may be NumPy's")
    if function is round and not keywords and list(map(type, args)) == [sym.Expr, int]:
        result = sym.rounded(*args)
        if result is not None:
            return result
    if function in _ON_NUMBERS:
        args = [collect(ops, list, x) if ops.kind(x) in (iter, VIEW) else x for x in args]

    def call(values: tuple[Any, ...], *positional: Any) -> Any:
        return function(*positional, **dict(zip(keywords, values, strict=True)))

    return ops.lifted(call, tuple(keywords.values()), *args, catchable=True)


@functools.cache
def _takes(model: Callable[..., Value], count: int, names: tuple[str, ...]) -> bool:
    try:
        inspect.signature(model).bind(None, *range(count), **dict.fromkeys(names))
    except TypeError:
        return False
    return True


def _call_method(
    ops: Operations, owner: Value, name: str, args: list[Value], keywords: dict[str, Value]
) -> Value:
    if type(owner) is str and name == "join" and len(args) == 1:
        return _strings.joined(ops, owner, args[0])
    if type(owner) is Joined and not keywords:
        result = _strings.call_on_pieces(ops, owner, name, args)
        if result is not None:
            return result
    if is_numpy_item(ops, owner, name) and not args:
        return owner
    model = METHODS.get(ops.kind(owner), {}).get(name) if type(owner) in (Ref, tuple) else None
    if type(owner) is Array or (type(owner) is np.ndarray and name not in _READERS):
        model = _numpy.ARRAY_METHODS.get(name)
    if model is not None and _takes(model, 1 + len(args), tuple(keywords)):
        return model(ops, owner, *args, **keywords)
    owners = [""] if type(owner) is Joined else sym.values_of(ops.scalar(owner)) or [0]
    mutable = [
        x for x in owners if type(x) not in IMMUTABLE and not isinstance(x, tuple | frozenset)
    ]
    callbacks = [x for arg in args for x in sym.values_of(arg) or () if callable(x)]
    if keywords or (mutable and name not in _READERS) or (callbacks and name != "get"):
        raise UnsupportedError(f"a call of the method {name}, which may have a side effect")

    def call(receiver: Any, *given: Any) -> Any:
        return getattr(receiver, name)(*given)

    if name in ("format", "format_map", "__format__", "__mod__", "__repr__", "__str__"):
        return _strings.printed(ops, call, owner, *args)
    return ops.lifted(call, owner, *args, catchable=True, any_order=name == "get")


def _dict(ops: Operations, source: Value = (), /, **keywords: Value) -> Value:
    return make_dict(ops, [*pairs_of(ops, source), *keywords.items()])


def _default_dict(ops: Operations, factory: Value) -> Value:
    if factory is not int:
        raise UnsupportedError("a defaultdict of anything but int")
    return make_dict(ops, (), collections.defaultdict)


def _int(ops: Operations, value: Value, /, base: Value = None) -> Value:
    if type(value) is Joined:
        return _strings.to_int(ops, value, 10 if base is None else ops.constant(base))
    if base is None and sym.kind_of(value) <= sym.Kind.INT:
        return sym.scaled(value, 1)
    return ops.lifted(int, value, *([] if base is None else [base]), catchable=True)


def _abs(ops: Operations, value: Value) -> Value:
    if type(value) is Array:
        return _numpy.MODELS[np.abs](ops, value)
    value = ops.modelled(ops.scalar(value))
    ops.check_not_numpy(value)
    return ops.checked(sym.absolute(value))


def _len(ops: Operations, value: Value) -> Value:
    if type(value) is Joined:
        return sym.linear((ops.lifted(len, piece), 1) for piece in value.pieces)
    if type(value) in (Ref, Array):
        ops.unless(ops.kind(value) is iter)
        return sym.count(ops.iterate(value).items)
    return len(value) if type(value) in COLLECTIONS | MAPPINGS else ops.lifted(len, value)


def _is_instance(ops: Operations, value: Value, classes: Value) -> Value:
    listed = getattr(classes, "__args__", classes) if type(classes) is types.UnionType else classes
    listed = listed if type(listed) is tuple else (listed,)
    if not METACLASSES.issuperset(map(type, listed)):
        raise UnsupportedError("isinstance() with anything but plain classes")
    kind = str if type(value) is Joined else ops.kind(value) if type(value) is Ref else None
    if isinstance(kind, type):
        return issubclass(kind, listed)
    if isinstance(value, TRACED):
        raise UnsupportedError("the type of an iterator, an array or a function")
    value = ops.scalar(value) if type(value) is sym.Expr else value
    if ops.uses_numpy and sym.kind_of(value) < sym.Kind.OTHER:
        raise UnsupportedError("the type of a number that may be NumPy's")
    if sym.kind_of(value) <= sym.Kind.INT:
        return issubclass(int if sym.kind_of(value) is sym.Kind.INT else bool, listed)
    if type(value) is tuple:
        return issubclass(tuple, listed)
    if ops.uses_numpy and any(sym.kind_of(x) < sym.Kind.OTHER for x in sym.values_of(value) or ()):
        raise UnsupportedError("the type of a number that may be NumPy's")
    return ops.checked(sym.lift(lambda x: issubclass(type(x), listed), value))


def _divmod(ops: Operations, a: Value, b: Value) -> Value:
    return operate(ops, operator.floordiv, a, b), operate(ops, operator.mod, a, b)


def _fraction(ops: Operations, numerator: Value = 0, denominator: Value = 1) -> Value:
    parts = [ops.scalar(numerator), ops.scalar(denominator)]
    if ops.uses_numpy:
        raise UnsupportedError(FRACTION_OF_NUMPY)
    return ops.checked(sym.fraction(*map(ops.modelled, parts)))


def _collector(kind: type) -> Callable[..., Value]:
    return lambda ops, values=(), /: collect(ops, kind, values)


_BUILT_INS: dict[Any, Callable[..., Value]] = {
    **{kind: _collector(kind) for kind in (frozenset, list, set, tuple)},
    abs: _abs,
    bool: lambda ops, x=False: ops.truth(x),
    dict: _dict,
    divmod: _divmod,
    int: _int,
    isinstance: _is_instance,
    len: _len,
    range: lambda ops, *ends: ops.lifted(range, *ops.constant(ends)),
    Fraction: _fraction,
    collections.defaultdict: _default_dict,
    operator.itemgetter: lambda ops, *keys: operator.itemgetter(*ops.constant(keys)),
}
_MODELS = {
    id(function): model
    for models in (_BUILT_INS, _iterators.MODELS, _numpy.MODELS, _reductions.MODELS)
    for function, model in models.items()
}
"""By address, since what the rules call need not be hashable."""
