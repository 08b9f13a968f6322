"""Abduction spaces: building them from rules, and sweeping them."""

from ._batch import SpaceBatch
from ._limits import Limits
from ._observations import Observations
from ._planner import Plan
from ._space import AbductionSpace
from ._targets import Answers, plain

__all__ = ["AbductionSpace", "Answers", "Limits", "Observations", "Plan", "SpaceBatch", "plain"]
