"""The scikit-learn estimator: it sets a fit up, and uses and saves what was learned."""

from ._diagnostics import find_symmetries
from ._estimator import AbductiveEstimator, load
from ._explanation import Explanation, Explanations

__all__ = ["AbductiveEstimator", "Explanation", "Explanations", "find_symmetries", "load"]
