"""Abduction spaces: building them from rules, and sweeping them."""

from ._batch import SpaceBatch
from ._observations import Observations
from ._planner import Plan
from ._space import AbductionSpace

__all__ = ["AbductionSpace", "Observations", "Plan", "SpaceBatch"]
