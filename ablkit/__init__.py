"""Abductive learning: train a perception model from targets and logic rules."""

from .abduction import AbductionSpace, Answers, Limits, Observations, SpaceBatch, plain
from .extension import Register, hookimpl
from .knowledge import Gaussian, KnowledgeBase, Laplace, Rule, load_kb
from .learning import (
    AbductiveEstimator,
    Batch,
    Curriculum,
    Examples,
    Explanation,
    Phase,
    Selector,
    Task,
    load,
)

__version__ = "0.2.0"

__all__ = [
    "AbductionSpace",
    "AbductiveEstimator",
    "Answers",
    "Batch",
    "Curriculum",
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
    "SpaceBatch",
    "Task",
    "hookimpl",
    "load",
    "load_kb",
    "plain",
]
