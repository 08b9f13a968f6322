"""Knowledge bases: the interface that backends implement, and the loader."""

from ._base import KnowledgeBase, Lineage, planner_of
from ._distributions import Distribution
from ._domains import random_codes, typed
from ._limits import Limits
from ._loading import load_kb
from ._nets import NamesNets
from ._noise import Gaussian, Laplace
from ._rules import Rule
from ._targets import AnswerIndex, Answers, as_target, plain

__all__ = [
    "AnswerIndex",
    "Answers",
    "Distribution",
    "Gaussian",
    "KnowledgeBase",
    "Laplace",
    "Limits",
    "Lineage",
    "NamesNets",
    "Rule",
    "as_target",
    "load_kb",
    "plain",
    "planner_of",
    "random_codes",
    "typed",
]
