"""The DIMACS backend, for formulas in conjunctive normal form. PySAT reads their clauses."""

import ablkit

from ._backend import DimacsKB

__all__ = ["DimacsKB"]


@ablkit.hookimpl
def register_backends(register: ablkit.Register) -> None:
    """Register "dimacs"."""
    register("dimacs", DimacsKB)
