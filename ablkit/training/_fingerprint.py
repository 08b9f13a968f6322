"""Tells whether settings have changed, across copies and processes."""

from __future__ import annotations

import functools
import hashlib
import inspect
import types
from collections.abc import Mapping, Set
from typing import Any

import numpy as np

_DEPTH = 8  # Deeper than any settings lie, and an end to objects that refer to each other.


def fingerprint(value: Any, named: list[Any] | None = None) -> str:
    """Return a digest of a value's settings, without what it has learned.

    The classes and functions among them are added to `named`.
    """
    outline = _outline(value, [] if named is None else named, _DEPTH)
    return hashlib.sha256(repr(outline).encode()).hexdigest()


def _outline(value: Any, named: list[Any], depth: int) -> Any:
    def inner(part: Any) -> Any:
        return _outline(part, named, depth - 1) if depth else None

    if value is None or isinstance(value, str | bytes | float | range | np.generic):
        return value
    if isinstance(value, int):
        return hex(value)
    if isinstance(value, list | tuple):
        return list(map(inner, value))
    if isinstance(value, Set):
        return sorted(repr(inner(item)) for item in value)
    if isinstance(value, Mapping):
        return sorted(repr([inner(key), inner(item)]) for key, item in value.items())
    if isinstance(value, functools.partial):
        return inner([value.func, value.args, value.keywords])
    if isinstance(value, types.CodeType):
        return inner([value.co_code, value.co_consts, value.co_names])
    if inspect.isclass(value) or inspect.isroutine(value):
        named.append(value)
        code = inner([value.__code__, value.__defaults__]) if inspect.isfunction(value) else None
        return value.__qualname__, code
    if hasattr(value, "tolist"):
        return inner(value.tolist())
    return inner(type(value)), inner(settings_of(value))


def settings_of(thing: Any) -> Any:
    """Return what an object was made with, as far as it tells."""
    if hasattr(thing, "named_modules"):
        return repr(thing)  # A torch module, whose weights are no settings.
    if hasattr(thing, "get_params"):
        values = thing.get_params(deep=False)
    elif hasattr(thing, "__dict__"):
        values = vars(thing)
    else:
        return str(thing) if type(thing).__str__ is not object.__str__ else None
    return {name: value for name, value in values.items() if "_" not in (name[0], name[-1])}
