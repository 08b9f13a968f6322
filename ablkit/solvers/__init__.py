"""Solvers: the ways to answer an abduction space, and the choice among them."""

from ablkit.extension import Register, hookimpl

from ._engine import Engine, agree
from ._goal import Goal
from ._likeliest import weighted_draws
from ._planner import Plan
from ._solver import DeclinedError, DisagreementError, LostTrackError, Solver, TooLargeError
from .compile import Compile
from .factor import Factorise
from .infer import Infer
from .search import Search
from .tabulate import Tabulate

__all__ = [
    "DeclinedError",
    "DisagreementError",
    "Engine",
    "Goal",
    "LostTrackError",
    "Plan",
    "Solver",
    "TooLargeError",
    "agree",
    "weighted_draws",
]


@hookimpl
def register_solvers(register: Register) -> None:
    """Register the built-in routes."""
    register("tabulate", Tabulate)
    register("compile", Compile)
    register("factor", Factorise)
    register("infer", Infer)
    register("search", Search)
