"""Classes and functions by name, and which names a stranger's file may use."""

import functools
import os
import pkgutil
import sys
import types
from collections.abc import Iterable, Mapping
from typing import Any

from ablkit.extension import registry
from ablkit.knowledge import load_kb

Trusted = Iterable[Any] | Mapping[str, Any] | bool

MOVED: dict[str, str] = {}
"""Today's name for each class that an earlier release saved under another."""

_CLASSES = (
    "ablkit.perception.", "ablkit_selectors.", "ablkit_curricula.", "torch.nn.", "torch.optim.",
    "skorch.",
)  # fmt: skip
"""Where any class is trusted. Functions are not, since a file could call them as its rules."""
_FUNCTIONS = ("torch.nn.functional.", "torch.nn.init.")
_NAMES = {
    *(f"builtins.{x}" for x in ("all", "any", "len", "max", "min", "print", "sorted", "sum")),
    *(f"builtins.{x}" for x in ("dict", "float", "int", "list", "set", "tuple", "str.join")),
    *(f"ablkit.{x}" for x in ("Gaussian", "Laplace", "Limits", "perception.by_shape")),
    *(f"ablkit.datasets.{x}" for x in ("add", "any_attack", "evaluate_formula", "sentence")),
    *(f"skorch.utils.{x}" for x in ("noop", "train_loss_score", "valid_loss_score")),
    *(f"skorch.utils.{x}" for x in ("freeze_parameter", "unfreeze_parameter")),
    *("skorch.utils._make_split", "ablkit.datasets.Images", "ablkit.training._output.Output"),
    *(f"ablkit.training._tables.{x}" for x in ("as_floats", "as_strings")),
    *("math.prod", "numpy.dtype", "torch.utils.data.DataLoader"),
}
_NEVER = ("skorch.callbacks.LoadInitState", "skorch.hf.", "skorch.llm.", "torch.nn.parallel.")

_DIGEST_SCHEME = f"1 {sys.implementation.cache_tag}"
"""Digests compare only within one scheme. Raise the number if the Python backend's changes."""


def name_of(thing: Any) -> str:
    """Return the shortest dotted name that leads to a class or function."""
    parts = (getattr(thing, "__module__", None) or "builtins").split(".")
    name = getattr(thing, "__qualname__", thing.__name__)
    for end in range(1, len(parts)):
        if getattr(sys.modules.get(".".join(parts[:end])), "__dict__", {}).get(name) is thing:
            return ".".join([*parts[:end], name])
    return ".".join([*parts, name])


def is_named(thing: Any) -> bool:
    """Tell whether something is stored by name, as classes and functions are."""
    return callable(thing) and hasattr(thing, "__name__")


def signature_of(thing: Any) -> list[str] | None:
    """Return what tells a lambda or a closure from others of its name; None for anything else."""
    if type(thing) is not types.FunctionType:
        return None
    home = sys.modules.get(thing.__module__)
    found = functools.reduce(lambda x, y: getattr(x, y, None), thing.__qualname__.split("."), home)
    return None if found is thing else [_DIGEST_SCHEME, _digest(thing)]


def _digest(function: Any) -> str:
    return load_kb(function, [0], backend="python").digest()


class Trust:
    """Finds what a file names, among what is trusted always and what the user `trusted`."""

    def __init__(self, trusted: Trusted) -> None:
        self._all = trusted is True
        self._assigned = dict(trusted) if isinstance(trusted, Mapping) else {}
        if isinstance(trusted, bool):
            trusted = []
        elif isinstance(trusted, str | os.PathLike) or callable(trusted):
            trusted = [trusted]
        self._listed: set[str] = set()
        self._given: list[Any] = []
        for entry in trusted:
            self._add(entry)
        plugins = [cls for classes in registry().entries.values() for cls in classes.values()]
        self._plugins = {name_of(cls): cls for cls in plugins}
        self._served: dict[int, str] = {}

    def _add(self, entry: Any) -> None:
        if isinstance(entry, str | os.PathLike):
            self._listed.add(os.fspath(entry))
        elif isinstance(entry, types.ModuleType):
            self._listed.add(entry.__name__)
        elif isinstance(entry, functools.partial):
            self._add(entry.func)
        else:
            thing = entry if is_named(entry) else type(entry)
            if all(thing is not other for other in self._given):
                self._given.append(thing)
            if isinstance(entry, types.MethodType):
                self._add(entry.__self__)

    def assign(self, things: Mapping[str, Any]) -> None:
        """Say what names stand for."""
        self._assigned.update(things)

    def __call__(self, name: str) -> bool:
        """Tell whether the user trusts a name."""
        return self._all or name in self._listed

    def find(self, name: str, signature: list[str] | None = None, shared: bool = False) -> Any:
        """Return the class or function that was saved as `name`.

        `shared` says that the file holds several of that name.
        """
        if name in self._assigned:
            return self._assigned[name]
        plain = MOVED.get(name, name).partition("#")[0]
        candidates = self._candidates(plain)
        comparable = signature is not None and signature[0] == _DIGEST_SCHEME
        candidates = candidates or [self._plugins.get(plain) or self._import(plain)]
        if signature is not None and comparable:
            candidates = [x for x in candidates if _digest(x) == signature[1]][:1]
        if len(candidates) != 1 or (shared and not comparable):
            raise ValueError(
                f"The file names {name}. What is trusted under that name has other code or values, "
                "which may give other answers, or cannot be told from its namesakes. Pass the one "
                f"that was saved, or say which to use: trusted={{{name!r}: ...}}."
            )
        self._served[id(candidates[0])] = plain
        return candidates[0]

    def _candidates(self, name: str) -> list[Any]:
        exact = [thing for thing in self._given if name_of(thing) == name]
        if exact or name in _NAMES or name in self._plugins or name.startswith(_CLASSES):
            return exact
        # A script's own class or function may have moved to another module since.
        namesakes = [x for x in self._given if x.__name__ == name.rpartition(".")[2]]
        return [x for x in namesakes if self._served.get(id(x), name) == name]

    def _import(self, name: str) -> Any:
        owner, _, method = name.rpartition(".")
        for cls in self._candidates(owner):
            if isinstance(cls, type) and method in vars(cls):
                return getattr(cls, method)
        if not (self(name) or name in _NAMES or name.startswith(_CLASSES)):
            raise _untrusted(name)
        try:
            found = pkgutil.resolve_name(name)
        except AttributeError, ImportError, ValueError:
            raise ValueError(
                f"{name} cannot be imported here. Pass the object itself in trusted=[...]."
            ) from None
        if not (self(name) or name in _NAMES):
            # A trusted module's attributes lead to whatever it imports.
            real = name_of(found) if is_named(found) else name
            usual = real.startswith(_CLASSES if isinstance(found, type) else _FUNCTIONS)
            if not usual or real.startswith(_NEVER):
                raise _untrusted(real)
        return found


def _untrusted(name: str) -> ValueError:
    return ValueError(
        f"The file names {name}, which is not a class of ablkit, torch or skorch. If you trust it, "
        "pass it, or its name, in trusted=[...]."
    )
