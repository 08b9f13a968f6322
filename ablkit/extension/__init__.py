"""Plugins: the hooks, and the registry of what is installed."""

from ._hooks import Register, hookimpl
from ._registry import Registry, registry

__all__ = ["Register", "Registry", "hookimpl", "registry"]
