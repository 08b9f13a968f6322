"""A training problem, as selectors and curricula see it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from numpy.typing import NDArray as Array

from ablkit.knowledge import KnowledgeBase
from ablkit.spaces import Observations


@dataclass(frozen=True)
class Task:
    """What is known before training.

    Attributes
    ----------
    kb
        The rules.
    observations
        The target, length and context of every training example.
    tau
        The estimator's `tau`.
    concepts
        Each position's true label index, stacked, or -1. Only a curriculum with
        `needs_concepts` is given them.
    predict
        `predict(examples)` returns the current model's log probabilities, stacked.
    """

    kb: KnowledgeBase
    observations: Observations
    tau: int | None
    concepts: Array | None
    predict: Callable[[Array], Array]
