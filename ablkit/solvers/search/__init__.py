"""The route "search": estimate each space from draws of the model."""

from ._solver import Search

__all__ = ["Search"]
