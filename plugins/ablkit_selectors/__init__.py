"""Selectors: the ways to turn an abduction space into supervision."""

import ablkit

from ._a3bl import A3BL
from ._masks import top_masks
from ._posterior import Posterior
from ._psp import PSP, Reflection
from ._querying import Queries, QuerySelector
from ._revisions import (
    AverageConfidence,
    Confidence,
    CostFunction,
    FewestRevisions,
    Rejection,
    Revising,
    Similarity,
)
from ._verification import Verification
from ._zoopt import PONSS, POSS, RACOS, SRACOS, SSRACOS

__all__ = [
    "A3BL",
    "PONSS",
    "POSS",
    "PSP",
    "RACOS",
    "SRACOS",
    "SSRACOS",
    "AverageConfidence",
    "Confidence",
    "CostFunction",
    "FewestRevisions",
    "Posterior",
    "Queries",
    "QuerySelector",
    "Reflection",
    "Rejection",
    "Revising",
    "Similarity",
    "Verification",
    "top_masks",
]


@ablkit.hookimpl
def register_selectors(register: ablkit.Register) -> None:
    """Register every selector that needs no arguments."""
    for cls in (Posterior, Confidence, A3BL, PSP, Reflection, Similarity, Rejection, Verification):
        register(cls.__name__.lower(), cls)
    register("average-confidence", AverageConfidence)
    register("fewest-revisions", FewestRevisions)
    for baseline in (RACOS, SRACOS, SSRACOS, POSS, PONSS):
        register(baseline.__name__.lower(), baseline)
