"""The estimator, its training loop, and the interfaces of selectors and curricula."""

from ._curriculum import Curriculum, Phase
from ._estimator import AbductiveEstimator, load
from ._examples import Examples
from ._explanation import Explanation, Explanations
from ._selector import Batch, Selector
from ._task import Task

__all__ = [
    "AbductiveEstimator",
    "Batch",
    "Curriculum",
    "Examples",
    "Explanation",
    "Explanations",
    "Phase",
    "Selector",
    "Task",
    "load",
]
