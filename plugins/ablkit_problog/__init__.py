"""The ProbLog backend. The `problog` package is imported when a rule file is loaded."""

import ablkit

from ._backend import ProbLogKB

__all__ = ["ProbLogKB"]


@ablkit.hookimpl
def register_backends(register: ablkit.Register) -> None:
    """Register "problog"."""
    register("problog", ProbLogKB)
