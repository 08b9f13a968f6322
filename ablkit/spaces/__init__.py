"""Abduction spaces: the protocol that training sees, and the diagrams that most often serve it."""

from ._batch import SpaceBatch, offsets_of, spans
from ._circuit import Circuit, LogWeights
from ._diagram import DiagramBatch, Graph
from ._observations import Catalogue, Observations
from ._single import AbductionSpace
from ._space import Diagram, Request, Space, SpaceList
from ._store import EMPTY, Layer, Store

__all__ = [
    "EMPTY",
    "AbductionSpace",
    "Catalogue",
    "Circuit",
    "Diagram",
    "DiagramBatch",
    "Graph",
    "Layer",
    "LogWeights",
    "Observations",
    "Request",
    "Space",
    "SpaceBatch",
    "SpaceList",
    "Store",
    "offsets_of",
    "spans",
]
