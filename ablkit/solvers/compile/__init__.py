"""The route "compile": trace the rules on symbolic labels, and expand the result."""

from .._solver import symbolic_work
from ._check import check_empty
from ._expansion import expand
from ._solver import Compile
from ._tracer import Tracer

__all__ = ["Compile", "Tracer", "check_empty", "expand", "symbolic_work"]
