"""The Python backend: any callable as a knowledge base."""

import ablkit

from ._backend import PythonKB

__all__ = ["PythonKB"]


@ablkit.hookimpl
def register_backends(register: ablkit.Register) -> None:
    """Register "python"."""
    register("python", PythonKB)
