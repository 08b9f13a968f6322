"""Knowledge bases: the interface that backends implement, and the loader."""

from ._base import KnowledgeBase
from ._loading import load_kb
from ._noise import Gaussian, Laplace
from ._rules import Rule

__all__ = ["Gaussian", "KnowledgeBase", "Laplace", "Rule", "load_kb"]
