"""The hooks that a plugin implements."""

from collections.abc import Callable

import pluggy

hookspec = pluggy.HookspecMarker("ablkit")
hookimpl = pluggy.HookimplMarker("ablkit")

Register = Callable[[str, type], None]


@hookspec
def register_backends(register: Register) -> None:
    """Call `register(name, cls)` for each subclass of `KnowledgeBase`."""


@hookspec
def register_solvers(register: Register) -> None:
    """Call `register(name, cls)` for each subclass of `Solver`."""


@hookspec
def register_selectors(register: Register) -> None:
    """Call `register(name, cls)` for each subclass of `Selector`."""


@hookspec
def register_curricula(register: Register) -> None:
    """Call `register(name, cls)` for each subclass of `Curriculum`."""
