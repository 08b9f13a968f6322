"""Knowledge bases: the interface that backends implement, and the loader."""

from ._base import KnowledgeBase
from ._limits import Limits
from ._loading import load_kb
from ._noise import Gaussian, Laplace
from ._rules import Rule
from ._targets import Answers, as_target, plain

__all__ = [
    "Answers",
    "Gaussian",
    "KnowledgeBase",
    "Laplace",
    "Limits",
    "Rule",
    "as_target",
    "load_kb",
    "plain",
]
