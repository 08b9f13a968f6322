"""The Prolog backend. SWI-Prolog starts when a rule file is loaded."""

import ablkit

from ._backend import PrologKB

__all__ = ["PrologKB"]


@ablkit.hookimpl
def register_backends(register: ablkit.Register) -> None:
    """Register "prolog"."""
    register("prolog", PrologKB)
