"""Attributes, read without running any of the user's code."""

import collections
import enum
import functools
import inspect
import types
from typing import Any

import numpy as np

from ablkit import symbolic as sym
from ablkit.exceptions import UnsupportedError

from . import _numpy
from ._operations import Operations
from ._state import TRACED, Array, Joined, Marker, Method, Ref, SplitError, Value
from ._types import COLLECTIONS, IMMUTABLE, MAPPINGS

_BUILT_IN = IMMUTABLE | COLLECTIONS | MAPPINGS | {np.ndarray, np.ufunc}
_INERT_DESCRIPTORS = (
    types.FunctionType,
    types.MemberDescriptorType,
    types.GetSetDescriptorType,
    types.MethodDescriptorType,
    types.ClassMethodDescriptorType,
    functools._lru_cache_wrapper,
    staticmethod,
    classmethod,
    type(collections.namedtuple("Pair", "first").first),  # type: ignore[attr-defined]
)
_MISSING = object()


def get_attribute(ops: Operations, owner: Value, name: str) -> Value:
    """Return `owner.name`."""
    if type(owner) is Array and (value := _numpy.array_attribute(ops, owner, name)) is not None:
        return value
    if type(owner) in (Ref, Array, Joined, tuple):
        kind = {Array: np.ndarray, Joined: str}.get(type(owner)) or ops.kind(owner)
        if not inspect.isroutine(getattr(kind, name, None)):
            raise UnsupportedError(f"the attribute {name}")
        return Method(owner, name)
    if isinstance(owner, TRACED):
        raise UnsupportedError(owner.what if type(owner) is Marker else f"the attribute {name}")
    if is_numpy_item(ops, owner, name):
        return Method(owner, name)
    if type(owner) is sym.Expr:
        return _of_symbolic(ops, ops.scalar(owner), owner, name)
    source = _source(owner, name)
    if type(source) in (property, functools.cached_property) and not isinstance(owner, type):
        return ops.call(source.fget if type(source) is property else source.func, owner)
    if not _is_inert(source):
        raise UnsupportedError(f"the attribute {name} of a {type(owner).__name__}")
    return getattr(owner, name)


def is_numpy_item(ops: Operations, owner: Value, name: str) -> bool:
    """Tell whether this is the method `item` of a number that may be NumPy's."""
    return name == "item" and ops.uses_numpy and sym.kind_of(owner) < sym.Kind.OTHER


def _of_symbolic(ops: Operations, owner: Value, on_stack: sym.Expr, name: str) -> Value:
    """Read an attribute label by label; split the path if any label's is code of the user's."""
    if (values := sym.values_of(owner)) is None:
        raise UnsupportedError(f"the attribute {name} of a value that depends on many labels")
    owners = [x for x in values if type(x) not in _BUILT_IN or hasattr(x, name)]
    if not all(_is_inert(_source(x, name)) for x in owners):
        raise SplitError(on_stack)
    methods = [x for x in owners if callable(getattr(x, name))]
    if methods and len(methods) == len(owners) and all(type(x) in _BUILT_IN for x in methods):
        return Method(owner, name)
    if methods:
        raise SplitError(on_stack)
    return ops.checked(sym.lift(lambda x: ops.scalar(getattr(x, name)), owner))


def _source(owner: Any, name: str) -> Any:
    """Return the descriptor that gives an attribute, None if it is plain data, or `_MISSING`."""
    if type(owner) in _BUILT_IN:
        return None if hasattr(owner, name) else _MISSING
    if type(type(owner).__getattribute__) is not types.WrapperDescriptorType:
        return _MISSING
    if type(owner) is types.ModuleType:
        return None if name in vars(owner) else _MISSING
    found = inspect.getattr_static(owner, name, _MISSING)
    in_class = isinstance(owner, type) or found is inspect.getattr_static(type(owner), name, None)
    return found if found is _MISSING or (in_class and hasattr(type(found), "__get__")) else None


def _is_inert(source: Any) -> bool:
    """Tell whether reading an attribute from this source runs no code of the user's."""
    if type(source) is enum.property:
        return source.fget is None or source.fget.__module__ == "enum"
    return source is None or type(source) in _INERT_DESCRIPTORS
