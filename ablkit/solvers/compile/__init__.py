"""The route "compile": trace the rules on symbolic labels, and expand the result."""

from ._expansion import expand
from ._solver import Compile
from ._tracer import Tracer, symbolic_work

__all__ = ["Compile", "Tracer", "expand", "symbolic_work"]
