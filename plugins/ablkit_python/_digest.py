"""A hash of all the code and data that a callable reaches.

Attributes count if the code names them. What the code itself writes, such as a counter or
a cache, does not count. Installed libraries count by name alone.
"""

import argparse
import collections
import contextlib
import copyreg
import enum
import functools
import gc
import hashlib
import importlib.util
import inspect
import itertools
import marshal
import sys
import sysconfig
import types
from collections.abc import Iterator, Mapping, MutableMapping, MutableSequence, MutableSet
from typing import Any

import numpy as np

from ._usage import Write, usage_of

_ATOMS = frozenset({bool, int, float, complex, str, bytes, type(None), type(...)})
_CONTAINERS = frozenset({tuple, list, set, frozenset, dict})
_MUTABLE = (MutableMapping, MutableSequence, MutableSet, np.ndarray)
_NAMESPACES = (types.SimpleNamespace, argparse.Namespace)
_METHODS = (types.FunctionType, staticmethod, classmethod, property)
_REFLECTION = frozenset({"getattr", "vars", "__dict__", "asdict", "astuple"})
_STANDARD_LIBRARY = (sysconfig.get_path("stdlib"), "<frozen ")
_IMMUTABLE_TYPE = 1 << 8
"""The flag of a class that is written in C."""
_MAX_NESTING = 16
"""Data nested deeper than this may be cyclic, and is walked item by item."""
_SORT_TOKENS = 200
"""How much of each member of a set decides its place in the order."""
_MAX_CONSTANTS = 1_000
"""The most items that `constants` takes from one table."""


class Survey:
    """What `rules` reach, and what they are given beside their arguments."""

    def __init__(self, rules: Any, *given: Any) -> None:
        self._package = _package_of(getattr(rules, "func", rules))
        self._names = {"__call__"}
        self._methods: set[Any] = set()
        self._writes: dict[tuple[int | None, str], set[Write]] = {}
        self._hashes: dict[int, tuple[Any, bytes | None]] = {}
        self._data: list[Any] = []
        self._read_attributes = False
        known = self._knowledge()
        self.digest = self._hash([rules, *given])
        # Code that is met late may name or write a part of an object that was met early.
        while known != self._knowledge() and (self._read_attributes or self._writes):
            known, self._data = self._knowledge(), []
            self.digest = self._hash([rules, *given])

    def _knowledge(self) -> tuple[int, int]:
        return len(self._names), sum(map(len, self._writes.values()))

    def _hash(self, values: list[Any]) -> str:
        return hashlib.sha256(b"".join(self._tokens(values))).hexdigest()

    def constants(self) -> list[Any]:
        """List the numbers, strings and tuples that were met."""
        found: dict[Any, Any] = {}
        pending = collections.deque(self._data)
        while pending and len(found) < 10 * _MAX_CONSTANTS:
            value = pending.popleft()
            if isinstance(value, np.ndarray):
                value = np.atleast_1d(value)[:_MAX_CONSTANTS].tolist()
            if type(value) in (int, float, str):
                found[type(value), value] = value
            elif type(value) in _CONTAINERS:
                if type(value) in (tuple, list) and _ATOMS.issuperset(map(type, value)) and value:
                    found[tuple, tuple(value)] = tuple(value)
                items = value.items() if type(value) is dict else value
                pending += itertools.islice(items, _MAX_CONSTANTS)
        return list(found.values())

    def _tokens(self, pending: list[Any], sort_sets: bool = True) -> Iterator[bytes]:
        """Spell out values and all that they hold."""
        seen: dict[int, tuple[int, Any]] = {}
        while pending:
            value = pending.pop()
            if type(value) in _ATOMS:
                yield marshal.dumps(value, 2)
            elif (hashed := self._hash_data(value)) is not None:
                yield hashed
            elif id(value) in seen:
                yield b"again %d;" % seen[id(value)][0]
            else:
                seen[id(value)] = len(seen), value
                if isinstance(value, set | frozenset):
                    parts = sorted(value, key=self._sort_key) if sort_sets else []
                else:
                    parts = self._parts(value)
                yield f"{type(value).__name__} {len(parts)};".encode()
                pending += reversed(parts)

    def _sort_key(self, value: Any) -> list[bytes]:
        return list(itertools.islice(self._tokens([value], sort_sets=False), _SORT_TOKENS))

    def _hash_data(self, value: Any) -> bytes | None:
        """Hash an array or plain data in one go, as tables may be large; None for the rest."""
        if type(value) not in _CONTAINERS and type(value) is not np.ndarray:
            return None
        if id(value) not in self._hashes:
            self._hashes[id(value)] = value, _hash_at_once(value)
        return self._hashes[id(value)][1]

    def _parts(self, value: Any) -> list[Any]:
        """List what a value's behaviour depends on."""
        if type(value) in (list, tuple):
            return self._noted(value)
        if type(value) is collections.defaultdict:
            return [value.default_factory, *self._noted([_without_defaults(value)])]
        if type(value) in (dict, types.MappingProxyType):
            return self._noted([part for entry in value.items() for part in entry])
        if type(value) is types.BuiltinFunctionType and inspect.ismodule(value.__self__):
            return [value.__module__, value.__name__]
        if isinstance(value, np.ndarray) or hasattr(type(value), "__dlpack__"):
            return [value.tolist()]
        if type(value) is types.FunctionType:
            return self._function(value)
        if type(value) is types.MethodType:
            self._names.add(getattr(value.__func__, "__name__", ""))
            return [value.__func__, value.__self__]
        if isinstance(value, types.ModuleType):
            own = self._is_own(value.__name__, vars(value).get("__file__", "<frozen >"))
            return self._attributes(vars(value), holder=vars(value)) if own else [value.__name__]
        if isinstance(value, type):
            return self._class(value)
        if isinstance(value, staticmethod | classmethod | functools._lru_cache_wrapper):
            return [value.__wrapped__]
        if isinstance(value, np.vectorize):
            return [value.pyfunc, value.otypes]
        if isinstance(value, property | functools.cached_property):
            return [value.fget if isinstance(value, property) else value.func]
        return [type(value)] if isinstance(value, Iterator) else self._object(value)

    def _noted(self, values: Any) -> list[Any]:
        self._data += [x for x in values if type(x) in _ATOMS or self._hash_data(x)]
        return list(values)

    def _function(self, function: types.FunctionType) -> list[Any]:
        code, namespace = function.__code__, function.__globals__
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        if not self._is_own(namespace.get("__name__", ""), code.co_filename):
            # A library's wrapper may hold the user's functions, and a state of its own.
            held = [x for x in map(_contents, cells.values()) if callable(x)]
            registry = vars(function).get("registry")  # Of functools.singledispatch.
            return [namespace.get("__name__"), code.co_qualname, held, registry]
        usage = usage_of(code)
        self._data += usage.constants
        self._names |= usage.attributes | (usage.global_names & _REFLECTION)
        defaults = _defaults(function)
        variables: list[tuple[Any, str, Any]]
        variables = [(namespace, name, namespace.get(name)) for name in sorted(usage.global_names)]
        variables += [(cell, name, _contents(cell)) for name, cell in cells.items()]
        variables += [(function, name, value) for name, value in defaults.items()]
        holders = {name: id(holder) for holder, name, _ in variables}
        # A method that no code names, such as a setter, is how the user changes the rules.
        is_called = function not in self._methods or function.__name__ in self._names
        for write in usage.writes if is_called else ():
            holder = None if write.is_attribute else holders.get(write.name, id(namespace))
            self._writes.setdefault((holder, write.name), set()).add(write)
        values = [self._settled(value, name, holder) for holder, name, value in variables]
        modules = [self._own_module(name) for name in sorted(usage.imports)]
        return [usage.digest, *self._noted(values), *modules, *self._attributes(vars(function))]

    def _own_module(self, name: str) -> types.ModuleType | None:
        """Return a module that a function imports, if it is the user's."""
        with contextlib.suppress(ImportError, ValueError):
            spec = importlib.util.find_spec(name.partition(".")[0])
            if spec is not None and spec.has_location and self._is_own(name, spec.origin or ""):
                return importlib.import_module(name)
        return None

    def _settled(self, value: Any, name: str, holder: Any) -> Any:
        """Return the part of a variable or attribute that the rules do not write."""
        writes = self._writes.get((id(holder), name), set()) | self._writes.get((None, name), set())
        if any(not write.in_place for write in writes):
            return None
        if not writes or not isinstance(value, _MUTABLE):
            return value
        keys = {write.key for write in writes}
        if None in keys or not isinstance(value, Mapping):
            return None
        return {key: entry for key, entry in value.items() if key not in keys}

    def _attributes(
        self, attributes: Mapping[str, Any], holder: Any = None, every: bool = False
    ) -> list[Any]:
        if not attributes:
            return []
        self._read_attributes = True
        every = every or not self._names.isdisjoint(_REFLECTION)
        names = [x for x in attributes if not x.startswith("__") and (every or x in self._names)]
        pairs = [(name, self._settled(attributes[name], name, holder)) for name in sorted(names)]
        return self._noted([part for pair in pairs if pair[1] is not None for part in pair])

    def _class(self, kind: type) -> list[Any]:
        if not self._is_own_class(kind):
            return [kind.__module__, kind.__qualname__]
        self._methods.update(x for x in vars(kind).values() if type(x) is types.FunctionType)
        # Operators call special methods unnamed, and a library's base class may call any.
        methods = {
            name: member
            for name, member in sorted(vars(kind).items())
            if isinstance(member, _METHODS) and (name.startswith("__") or self._extends(kind))
            if name != "__annotate_func__"
        }
        members = list(kind) if isinstance(kind, enum.EnumMeta) else self._attributes(vars(kind))
        return [kind.__name__, kind.__bases__, methods, members]

    def _object(self, value: Any) -> list[Any]:
        kind = type(value)
        if isinstance(value, enum.Enum):
            return [kind, value.name, value.value, *self._attributes(vars(value))]
        if kind in _NAMESPACES or (self._is_own_class(kind) and not self._extends(kind)):
            return [kind, *self._attributes(_fields(value))]
        try:
            reducer = copyreg.dispatch_table.get(kind)
            recipe = reducer(value) if reducer else value.__reduce_ex__(4)
        except Exception:  # A lock, a file or a connection has no contents to hash.
            return [kind]
        if isinstance(recipe, str):
            return [kind, recipe, getattr(value, "__wrapped__", None)]
        _, args, state, items, entries = (*recipe, None, None, None)[:5]
        if type(state) is dict and all(type(name) is str for name in state):
            state = self._attributes(state, every=True)
        return [kind, args, state, list(items or ()), list(entries or ())]

    def _extends(self, kind: type) -> bool:
        """Tell whether a class inherits behaviour from a library."""
        bases = [base for base in kind.__mro__[:-1] if base.__module__ not in ("abc", "typing")]
        return not all(map(self._is_own_class, bases))

    def _is_own_class(self, kind: type) -> bool:
        if kind.__module__ == "builtins":
            # A class that `exec` defined is said to be built in, but can be changed.
            return not kind.__flags__ & _IMMUTABLE_TYPE
        path = getattr(sys.modules.get(kind.__module__), "__file__", None)
        built_in = kind.__module__ in sys.stdlib_module_names
        return self._is_own(kind.__module__, path or ("<frozen >" if built_in else ""))

    def _is_own(self, module: str, path: str | None) -> bool:
        """Tell whether code is the user's: not installed, or installed with the rules."""
        if "site-packages" in (path or "") or "dist-packages" in (path or ""):
            return module.partition(".")[0] == self._package
        return not (path or "").startswith(_STANDARD_LIBRARY)


def _package_of(rules: Any) -> str:
    package = str(getattr(rules, "__module__", "")).partition(".")[0]
    return "" if package == "numpy" else package


def _hash_at_once(value: Any) -> bytes | None:
    if type(value) is np.ndarray:
        if value.dtype.hasobject:
            return None
        return hashlib.sha256(f"{value.dtype}{value.shape}".encode() + value.tobytes()).digest()
    level = gc.get_referents(value)
    for _ in range(_MAX_NESTING):
        kinds = set(map(type, level))
        if kinds <= _ATOMS:
            # Version 2 has no back references, and writes a set's members in order.
            return hashlib.sha256(marshal.dumps(value, 2)).digest()
        if not kinds <= _ATOMS | _CONTAINERS:
            break
        level = gc.get_referents(*dict(zip(map(id, level), level, strict=True)).values())
    return None


def _without_defaults(table: collections.defaultdict) -> dict[Any, Any]:
    """Drop the entries that reading a `defaultdict` may have added."""
    try:
        default = table.default_factory()  # type: ignore[misc]
        return {key: value for key, value in table.items() if value != default}
    except TypeError, ValueError:
        return dict(table)


def _defaults(function: types.FunctionType) -> dict[str, Any]:
    names = function.__code__.co_varnames[: function.__code__.co_argcount]
    positional = zip(reversed(names), reversed(function.__defaults__ or ()), strict=False)
    return dict(positional) | (function.__kwdefaults__ or {})


def _contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return None


def _fields(value: Any) -> dict[str, Any]:
    """Return an object's attributes, but for those that `cached_property` has filled in."""
    state = object.__getstate__(value)
    in_dict, in_slots = state if type(state) is tuple else (state, {})
    return {
        name: field
        for name, field in ((in_dict or {}) | in_slots).items()
        if type(inspect.getattr_static(type(value), name, None)) is not functools.cached_property
    }
