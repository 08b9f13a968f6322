"""Abductive learning: train a perception model from targets and logic rules."""

from .estimator import AbductiveEstimator, Explanation, load
from .extension import Register, hookimpl
from .knowledge import Answers, Gaussian, KnowledgeBase, Laplace, Limits, Rule, load_kb, plain
from .solvers import DeclinedError, Solver
from .spaces import AbductionSpace, Observations, Space, SpaceBatch
from .training import Batch, Curriculum, Examples, Phase, Selector, Task

__version__ = "0.2.0"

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
    "hookimpl",
    "load",
    "load_kb",
    "plain",
]
