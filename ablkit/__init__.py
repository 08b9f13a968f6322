"""Abductive learning: train a perception model from targets and logic rules."""

import importlib.util
from typing import TYPE_CHECKING, Any

from .extension import Register, hookimpl
from .knowledge import Answers, Gaussian, KnowledgeBase, Laplace, Limits, Rule, load_kb, plain
from .solvers import DeclinedError, Solver
from .spaces import AbductionSpace, Observations, Space, SpaceBatch

if TYPE_CHECKING:
    from .estimator import AbductiveEstimator, Explanation, load
    from .training import Batch, Curriculum, Examples, Phase, Selector, Task, group_rows

__version__ = "0.3.0"

__all__ = [
    "AbductionSpace",
    "AbductiveEstimator",
    "Answers",
    "Batch",
    "Curriculum",
    "DeclinedError",
    "Examples",
    "Explanation",
    "Gaussian",
    "KnowledgeBase",
    "Laplace",
    "Limits",
    "Observations",
    "Phase",
    "Register",
    "Rule",
    "Selector",
    "Solver",
    "Space",
    "SpaceBatch",
    "Task",
    "group_rows",
    "hookimpl",
    "load",
    "load_kb",
    "plain",
]


def __getattr__(name: str) -> Any:
    """Import what needs torch on first use, since rules and spaces work without it."""
    for home in ("training", "estimator") if name in __all__ else ():
        if hasattr(module := importlib.import_module(f".{home}", __name__), name):
            return getattr(module, name)
    if name.isalpha() and importlib.util.find_spec(f".{name}", __name__):
        return importlib.import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
