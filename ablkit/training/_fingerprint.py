"""Tells whether settings have changed, across copies and processes."""

import functools
import hashlib
import inspect
import types
from collections.abc import Mapping, Set
from enum import Enum
from typing import Any

import numpy as np

_DEPTH = 6  # Objects within objects. It ends those that refer to each other.


def fingerprint(value: Any, named: list[Any] | None = None) -> str:
    """Return a digest of a value's settings, without what it has learned.

    The classes and functions among them are added to `named`.
    """
    outline = _outline(value, [] if named is None else named, _DEPTH)
    return hashlib.sha256(repr(outline).encode()).hexdigest()


def _outline(value: Any, named: list[Any], depth: int) -> Any:
    def inner(part: Any) -> Any:
        return _outline(part, named, depth)

    if value is None or isinstance(value, str | bytes | float | range | np.generic | Enum):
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
        return value.__qualname__, inner(_code_of(value))
    if hasattr(value, "detach"):
        return inner(value.detach().cpu().double().numpy())
    if isinstance(value, np.ndarray) and value.dtype != object:
        return value.shape, hashlib.sha256(value.tobytes()).hexdigest()
    if hasattr(value, "tolist"):
        return inner(value.tolist())
    return inner(type(value)), _outline(settings_of(value), named, depth - 1) if depth else None


def _code_of(routine: Any) -> Any:
    """Return a function's code, and the numbers and strings that it was made with."""
    if not inspect.isfunction(routine):
        return None
    captured = [cell.cell_contents for cell in routine.__closure__ or ()]
    constants = [value for value in captured if isinstance(value, int | float | str)]
    return routine.__code__, routine.__defaults__, constants


def settings_of(thing: Any) -> Any:
    """Return what an object was made with, as far as it tells."""
    if hasattr(thing, "named_modules"):
        return repr(thing)  # A torch module, whose weights are no settings.
    if hasattr(thing, "num_processes"):
        return thing.num_processes  # An Accelerator, whose other attributes move with each step.
    if hasattr(thing, "get_params"):
        values = thing.get_params(deep=False)
    elif hasattr(thing, "__dict__"):
        values = vars(thing)
    else:
        return str(thing) if type(thing).__str__ is not object.__str__ else None
    return {name: value for name, value in values.items() if "_" not in (name[0], name[-1])}
