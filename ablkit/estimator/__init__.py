"""The scikit-learn estimator: it sets a fit up, and uses and saves what was learned."""

from ._estimator import AbductiveEstimator, load
from ._explanation import Explanation, Explanations
from ._shortcuts import find_shortcuts, shortcut_warning

__all__ = [
    "AbductiveEstimator",
    "Explanation",
    "Explanations",
    "find_shortcuts",
    "load",
    "shortcut_warning",
]
