"""Which real values the tracer may work on.

A type is modelled only if it is listed here, exactly, or is a class that adds no special
method to a listed one, such as an Enum or a dataclass. Real Python can then compare, hash
or print its values without running any of the user's code. Other values can be carried
about, and their attributes read, but any operation on them loses track.
"""

import abc
import collections
import dataclasses
import datetime
import enum
import re
import reprlib
import types
import typing
from decimal import Decimal
from fractions import Fraction
from typing import Any

import numpy as np

NUMPY_SCALARS = frozenset({np.int64, np.float64, np.bool_, np.str_})
"""NumPy's scalars that are traced as the Python values that they hold."""
IMMUTABLE = NUMPY_SCALARS | {
    bool, int, float, complex, str, bytes, range, Fraction, Decimal, re.Pattern, re.Match,
    datetime.date, datetime.datetime, datetime.time, datetime.timedelta, type(None), type(...),
}  # fmt: skip
MAPPINGS = frozenset({
    dict, collections.Counter, collections.OrderedDict, collections.defaultdict,
    types.MappingProxyType,
})  # fmt: skip
VIEWS = frozenset(
    type(view)
    for table in (dict[int, int](), collections.OrderedDict[int, int]())
    for view in (table.keys(), table.values(), table.items())
)
COLLECTIONS = VIEWS | {tuple, list, set, frozenset, collections.deque}
METACLASSES = frozenset({type, abc.ABCMeta, enum.EnumType})

_OPAQUE = METACLASSES | {types.FunctionType, types.BuiltinFunctionType, np.ufunc}
_BASES = frozenset({
    object, int, float, str, tuple, abc.ABC, typing.Generic, types.SimpleNamespace, enum.Enum,
    enum.Flag, enum.IntEnum, enum.IntFlag, enum.ReprEnum, enum.StrEnum,
})  # fmt: skip
_UNUSED_METHODS = frozenset({
    "__annotate_func__", "__call__", "__delattr__", "__getstate__", "__init__",
    "__init_subclass__", "__new__", "__post_init__", "__reduce__", "__reduce_ex__", "__setattr__",
})  # fmt: skip
"""Special methods that no operation on a value calls."""
_PRINTING_METHODS = frozenset({"__format__", "__repr__", "__str__"})
_METHOD_FACTORIES = frozenset(x.__file__ for x in (collections, dataclasses, enum, reprlib))


def first_unmodelled(value: Any, printed: bool, beside_numpy: bool) -> type | None:
    """Return the type of something in `value` that is not modelled, or None.

    `printed` says that it may be turned into text, and `beside_numpy` that it may meet a number
    that stands for one of NumPy's, with which narrower types and decimals work differently.
    """
    pending, seen, classes = [value], set(), set()
    while pending:
        value = pending.pop()
        kind = type(value)
        if kind is Decimal and beside_numpy:
            return kind
        if kind in IMMUTABLE or kind in _OPAQUE or id(value) in seen:
            continue
        seen.add(id(value))
        if kind in COLLECTIONS:
            pending += () if {bool, int, float, str}.issuperset(map(type, value)) else value
        elif kind in MAPPINGS:
            factory = getattr(value, "default_factory", int)
            if factory not in (None, int, float, str, list, set, dict, tuple):
                return kind
            pending += (value.keys(), value.values())
        elif kind is slice:
            pending += (value.start, value.stop, value.step)
        elif kind is np.ndarray or (isinstance(value, np.generic) and kind is value.dtype.type):
            if value.dtype.hasobject or (beside_numpy and value.dtype.type not in NUMPY_SCALARS):
                return kind
        elif kind in classes or is_plain_class(kind, printed):
            classes.add(kind)
            pending += _compared_parts(value)
        else:
            return kind
    return None


def is_plain_class(kind: type, printed: bool = False) -> bool:
    """Tell whether all the special methods of a class are the standard library's."""
    ignored = _UNUSED_METHODS if printed else _UNUSED_METHODS | _PRINTING_METHODS
    return type(kind) in METACLASSES and not any(
        name.startswith("__") and name not in ignored and _is_own_method(member)
        for base in kind.__mro__
        if base not in _BASES
        for name, member in vars(base).items()
    )


def _is_own_method(member: Any) -> bool:
    if type(member) is types.FunctionType:
        code = member.__code__
        return code.co_filename not in _METHOD_FACTORIES and "__create_fn__" not in code.co_qualname
    return callable(member) and getattr(member, "__objclass__", None) not in _BASES


def _compared_parts(value: Any) -> list[Any]:
    if isinstance(value, tuple):
        return list(value)
    if isinstance(value, enum.Enum):
        return [value._value_]
    if dataclasses.is_dataclass(value):
        return [getattr(value, field.name, None) for field in dataclasses.fields(value)]
    return list(vars(value).values()) if isinstance(value, types.SimpleNamespace) else []


def has_identity(value: Any) -> bool:
    """Tell whether `is` on a real value is fixed by the program, and not by Python's caches."""
    return (
        value is None
        or type(value) is bool
        or not (type(value) in IMMUTABLE or type(value) in (tuple, frozenset))
    )
