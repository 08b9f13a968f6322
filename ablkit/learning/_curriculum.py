"""Curricula split training into phases."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray as Array
from sklearn.base import BaseEstimator

from ablkit.knowledge import KnowledgeBase, Rule

from ._selector import Batch, Selector
from ._task import Task


@dataclass(frozen=True)
class Phase:
    """A stretch of training. Subclass it to change how it supervises or when it ends.

    Attributes
    ----------
    labels
        The labels that it teaches.
    rules
        The rules that those labels need.
    examples
        The numbers of the examples that it trains on; None for all. If there are none,
        the phase is passed over.
    share
        The most that it may take of all training steps. The last phase takes the rest.
    reason
        Why the phase is what it is.
    """

    labels: tuple[Any, ...]
    rules: tuple[Rule, ...] = ()
    examples: Array | None = None
    share: float = 1.0
    reason: str = ""

    @classmethod
    def whole(cls, kb: KnowledgeBase) -> Phase:
        """Return the phase with all labels, rules and examples."""
        return Phase(tuple(kb.labels), tuple(kb.rules))

    def mask(self, kb: KnowledgeBase) -> Array:
        """Return which of the knowledge base's labels are this phase's."""
        return np.isin(np.arange(len(kb.labels)), kb.encode(self.labels))

    def narrow(self, batch: Batch) -> Batch:
        """Return the batch as this phase sees it."""
        return batch

    def supervise(self, selector: Selector, batch: Batch) -> Array:
        """Return the soft labels for a batch that `narrow` returned."""
        return selector.select(batch)

    def is_over(self, task: Task) -> bool:
        """Tell whether to move on early. It is asked every few steps."""
        return False


class Curriculum(BaseEstimator, ABC):
    """Plans the phases of a fit. Subclass it, and write `plan`."""

    uses_tau: ClassVar[bool] = False
    """Whether `plan` reads `task.tau`. If not, setting `tau` is an error."""

    needs_concepts: ClassVar[bool] = False
    """Whether `plan` reads `task.concepts`. If so, they are not trained on."""

    @abstractmethod
    def plan(self, task: Task) -> list[Phase]:
        """Return the phases. The last must cover all labels and examples."""
