"""The route "factor": a small diagram for each part of the rules, and messages between them."""

from ._solver import Factorise

__all__ = ["Factorise"]
