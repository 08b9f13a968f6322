"""Finds installed plugins, one at a time, so that a bad one harms no other."""

import functools
import warnings
from collections.abc import Iterable
from importlib.metadata import EntryPoint, entry_points
from typing import Any

import pluggy

from ablkit.exceptions import PluginError

from . import _hooks

_DISTRIBUTION = "ablkit-sklearn"
_HOOKS = {
    "backend": "register_backends",
    "solver": "register_solvers",
    "selector": "register_selectors",
    "curriculum": "register_curricula",
}


class Registry:
    """What the installed plugins provide.

    Attributes
    ----------
    entries : dict
        For "backend", "solver", "selector" and "curriculum", the classes by name.
    owners : dict
        The plugin behind each (kind, name).
    problems : list of str
        Plugins that failed to load, and names that clash.
    """

    def __init__(self, points: Iterable[EntryPoint]) -> None:
        self.entries: dict[str, dict[str, Any]] = {kind: {} for kind in _HOOKS}
        self.owners: dict[tuple[str, str], str] = {}
        self.problems: list[str] = []
        # Built-ins go first, so that no stranger can take their names.
        for point in sorted(
            points, key=lambda p: (_origin(p) != _DISTRIBUTION, _origin(p), p.name)
        ):
            owner = f"{point.name} ({_origin(point)})"
            try:
                offers = _offers(point)
            except (Exception, SystemExit) as error:
                self.problems.append(
                    f"The plugin {owner} is broken: {type(error).__name__}: {error}"
                )
                continue
            for kind, name, cls in offers:
                if (kind, name) in self.owners:
                    self.problems.append(
                        f"The {kind} {name!r} of the plugin {owner} is ignored: "
                        f"the plugin {self.owners[kind, name]} has that name."
                    )
                else:
                    self.entries[kind][name], self.owners[kind, name] = cls, owner

    @property
    def backends(self) -> dict[str, Any]:
        """The backend classes by name."""
        return self.entries["backend"]

    def find(self, kind: str, name: str) -> Any:
        """Return the class that is registered under `name`."""
        if name not in self.entries[kind]:
            known = ", ".join(sorted(self.entries[kind]))
            raise PluginError(
                " ".join([f"Unknown {kind} {name!r}. Known: {known}.", *self.problems])
            )
        return self.entries[kind][name]


def _origin(point: EntryPoint) -> str:
    return point.dist.name if point.dist else "unknown distribution"


def _offers(point: EntryPoint) -> list[tuple[str, str, type]]:
    manager = pluggy.PluginManager("ablkit")
    manager.add_hookspecs(_hooks)
    manager.register(point.load(), point.name)
    manager.check_pending()
    offers: list[tuple[str, str, type]] = []

    def register(kind: str, name: str, cls: type) -> None:
        if not isinstance(name, str) or not isinstance(cls, type):
            raise TypeError(f"register takes a name and a class, not {name!r} and {cls!r}")
        offers.append((kind, name, cls))

    for kind, hook in _HOOKS.items():
        getattr(manager.hook, hook)(register=functools.partial(register, kind))
    return offers


@functools.cache
def registry() -> Registry:
    """Return this process's registry, and load the plugins on first use."""
    found = Registry(entry_points(group="ablkit"))
    for problem in found.problems:
        warnings.warn(problem, RuntimeWarning, stacklevel=2)
    return found
