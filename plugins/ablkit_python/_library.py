"""Calls of built-in functions and the standard library, on symbolic values.

A function that is modelled keeps its structure. One that is only known to be pure is
tried on every combination of its arguments. Any other makes its path opaque.
"""

from __future__ import annotations

import collections
import functools
import inspect
import operator
import re
import types
from collections.abc import Callable, Hashable
from fractions import Fraction
from typing import Any

import numpy as np

from ablkit import symbolic as sym
from ablkit.exceptions import UnsupportedError

from . import _iterators, _numpy, _reductions
from ._arrays import operate
from ._containers import METHODS, make_dict
from ._operations import Operations
from ._state import Array, Joined, Method, Ref, Value

_PURE_BUILTINS = {
    bin,
    chr,
    complex,
    float,
    format,
    hex,
    issubclass,
    oct,
    ord,
    pow,
    repr,
    round,
    str,
    type,
}
_PURE_MODULES = {"math", "statistics", "fractions"}
_IMMUTABLE = (str, bytes, int, float, tuple, frozenset, range, Fraction, re.Pattern, np.generic)
_READERS = {
    "get",
    "index",
    "count",
    "keys",
    "values",
    "items",
    "tolist",
    "item",
    "sum",
    "min",
    "max",
}


def get_attribute(ops: Operations, owner: Value, name: str) -> Value:
    """Return `owner.name`."""
    if type(owner) is Array and (value := _numpy.array_attribute(ops, owner, name)) is not None:
        return value
    if type(owner) in (Ref, Array, Joined, tuple) or _is_item(ops, owner, name):
        return Method(owner, name)
    if type(owner) is sym.Expr and any(
        callable(getattr(x, name, None)) for x in sym.values_of(owner) or ()
    ):
        return Method(owner, name)
    return ops.lifted(getattr, owner, name)


def _is_item(ops: Operations, owner: Value, name: str) -> bool:
    return name == "item" and ops.uses_numpy and sym.kind_of(owner) < sym.Kind.OTHER


def call_native(
    ops: Operations, callee: Value, args: list[Value], keywords: dict[str, Value]
) -> Value:
    """Call anything that is not traced Python code."""
    owner = getattr(callee, "__self__", None)
    if type(callee) is sym.Expr:
        ops.constant(callee)
    if type(callee) is types.MethodDescriptorType and args:
        callee, args = Method(args[0], callee.__name__), args[1:]
    elif owner is not None and not isinstance(owner, types.ModuleType | type):
        callee = Method(owner, callee.__name__)
    if type(callee) is Method:
        return _call_method(ops, callee.owner, callee.name, args, keywords)
    name = getattr(callee, "__name__", "")
    if (
        getattr(callee, "__module__", None) == "_operator"
        and len(args) == 2
        and not name.startswith(("i", "set", "del", "call"))
    ):
        return operate(ops, callee, *args)
    model = _MODELS.get(callee) if isinstance(callee, Hashable) else None
    if type(callee) is np.ufunc and not {Array, Ref, tuple} & set(map(type, args)):
        model = model if all(sym.kind_of(x) <= sym.Kind.INT for x in args) else None
    if model is not None and _takes(model, args, keywords):
        return model(ops, *args, **keywords)
    pure = (
        type(callee) in (np.ufunc, operator.itemgetter)
        or getattr(callee, "__module__", None) in _PURE_MODULES
    )
    if (
        pure
        or callee in (re.match, re.fullmatch, re.search, int)
        or (model is None and callee in [*_PURE_BUILTINS])
    ):
        return ops.lifted(
            lambda values, *a: callee(*a, **dict(zip(keywords, values, strict=True))),
            tuple(keywords.values()),
            *args,
        )
    raise UnsupportedError(f"a call of {name or type(callee).__name__}")


def _takes(model: Callable[..., Value], args: list[Value], keywords: dict[str, Value]) -> bool:
    return _accepts(model, len(args) + 1, tuple(keywords))


@functools.cache
def _accepts(model: Callable[..., Value], count: int, names: tuple[str, ...]) -> bool:
    try:
        inspect.signature(model).bind(*range(count), **dict.fromkeys(names))
    except TypeError:
        return False
    return True


def _call_method(
    ops: Operations, owner: Value, name: str, args: list[Value], keywords: dict[str, Value]
) -> Value:
    if type(owner) is str and name == "join" and len(args) == 1:
        return ops.join([x for value in ops.listed(args[0]) for x in (owner, value)][1:])
    if (
        type(owner) is Joined
        and name == "count"
        and len(args) == 1
        and type(args[0]) is str
        and len(args[0]) == 1
    ):
        owner = tuple(ops.listed(owner))
    if _is_item(ops, owner, name) and not args:
        return owner
    model = METHODS.get(ops.kind(owner), {}).get(name) if type(owner) in (Ref, tuple) else None
    if type(owner) is Array or (type(owner) is np.ndarray and name not in _READERS):
        model = _numpy.ARRAY_METHODS.get(name)
    if model is not None and _takes(model, [owner, *args], keywords):
        return model(ops, owner, *args, **keywords)
    owners = [""] if type(owner) is Joined else sym.values_of(ops.scalar(owner)) or [0]
    reads = name in _READERS and all(isinstance(x, list | dict | np.ndarray) for x in owners)
    if keywords or not (reads or all(isinstance(x, _IMMUTABLE) for x in owners)):
        raise UnsupportedError(f"a call of the method {name}, which may have a side effect")
    return ops.lifted(lambda x, *a: getattr(x, name)(*a), owner, *args)


def _collect(kind: type) -> Callable[..., Value]:
    def model(ops: Operations, values: Value = ()) -> Value:
        seq = ops.iterate(values)
        return ops.build(kind, seq.items, seq.ordered)

    return model


def _dict(ops: Operations, pairs: Value = (), **keywords: Value) -> Value:
    if ops.kind(pairs) in (dict, collections.Counter, collections.defaultdict):
        pairs = _call_method(ops, pairs, "items", [], {})
    rows = [ops.unpack(pair, 2) for pair in ops.listed(pairs)]
    return make_dict(ops, [*((key, value) for key, value in rows), *keywords.items()])


def _default_dict(ops: Operations, factory: Value) -> Value:
    if factory is not int:
        raise UnsupportedError("a defaultdict of anything but int")
    return make_dict(ops, (), collections.defaultdict)


def _int(ops: Operations, value: Value, base: Value = None) -> Value:
    if type(value) is Joined:
        radix = 10 if base is None else ops.constant(base)
        if radix < 2:
            raise UnsupportedError("int() with base 0")
        # A piece that is not one digit, such as a sign, is left to the real function.
        digits = [
            ops.lifted(lambda x: int(x if len(x) == 1 else "", radix), p) for p in value.pieces
        ]
        return sym.linear((digit, radix**i) for i, digit in enumerate(reversed(digits)))
    if base is None and sym.kind_of(value) <= sym.Kind.INT:
        return sym.scaled(value, 1)
    return ops.lifted(int, value) if base is None else ops.lifted(int, value, base)


def _abs(ops: Operations, value: Value) -> Value:
    if type(value) is Array:
        return _numpy.MODELS[np.abs](ops, value)
    return ops.checked(sym.absolute(ops.scalar(value)))


def _len(ops: Operations, value: Value) -> Value:
    if type(value) in (Ref, Array, Joined):
        return sym.count(ops.iterate(value).items)
    return len(value) if type(value) is tuple else ops.lifted(len, value)


def _isinstance(ops: Operations, value: Value, classes: Value) -> Value:
    if type(value) in (Ref, tuple, Joined):
        kind = ops.kind(value) or str
        if kind in (list, tuple, str, dict):
            return ops.lifted(issubclass, kind, classes)
    if ops.uses_numpy and sym.kind_of(value) < sym.Kind.OTHER:
        raise UnsupportedError("the type of a number that may be NumPy's")
    if sym.kind_of(value) <= sym.Kind.INT:
        value = 0 if sym.kind_of(value) is sym.Kind.INT else False
    return ops.lifted(isinstance, value, classes)


_MODELS: dict[Any, Callable[..., Value]] = {
    **_iterators.MODELS,
    **_numpy.MODELS,
    **_reductions.MODELS,
    abs: _abs,
    bool: lambda ops, x=False: ops.truth(x),
    dict: _dict,
    divmod: lambda ops, a, b: (
        operate(ops, operator.floordiv, a, b),
        operate(ops, operator.mod, a, b),
    ),
    frozenset: _collect(set),
    int: _int,
    isinstance: _isinstance,
    len: _len,
    list: _collect(list),
    range: lambda ops, *ends: ops.lifted(range, *ops.constant(ends)),
    set: _collect(set),
    tuple: _collect(tuple),
    Fraction: lambda ops, *args: ops.checked(sym.fraction(*map(ops.scalar, args or (0,)))),
    collections.defaultdict: _default_dict,
}
