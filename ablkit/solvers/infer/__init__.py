"""The route "infer": learn the diagram from calls alone."""

from ._allowance import Allowance
from ._automaton import Automaton
from ._inference import infer
from ._solver import Infer

__all__ = ["Allowance", "Automaton", "Infer", "infer"]
