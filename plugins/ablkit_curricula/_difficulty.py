"""Curricula that start with simple examples and keep all labels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray as Array

from ablkit import Batch, Curriculum, Phase, Selector, SpaceBatch, Task

from ._cabl import with_shares


class ByLength(Curriculum):
    """Short examples first.

    Parameters
    ----------
    lengths
        The longest example of each early phase. By default, every length in the data.
    share
        The part of all steps that those phases divide among them.
    """

    def __init__(self, lengths: Sequence[int] | None = None, share: float = 0.2) -> None:
        self.lengths = lengths
        self.share = share

    def plan(self, task: Task) -> list[Phase]:
        """Return a phase for each length but the longest, then one for all."""
        lengths, whole = task.observations.lengths, Phase.whole(task.kb)
        bounds = [
            n
            for n in np.unique(lengths if self.lengths is None else self.lengths)
            if n < lengths.max()
        ]
        early = [
            replace(whole, examples=np.flatnonzero(lengths <= n), reason=f"length up to {n}")
            for n in bounds
        ]
        return with_shares([*early, whole], self.share)


@dataclass(frozen=True)
class _AttributePhase(Phase):
    inactive: int = 0
    most: int = 1

    def narrow(self, batch: Batch) -> Batch:
        return replace(batch, refine=self._limit)

    def _limit(self, spaces: SpaceBatch) -> SpaceBatch:
        return spaces.near(np.full(spaces.offsets[-1], self.inactive), slack=None, limit=self.most)

    def supervise(self, selector: Selector, batch: Batch) -> Array:
        """Count each example by the probability that it belongs to the phase."""
        everything = replace(batch, refine=None).spaces.log_total(batch.log_proba)
        inside = np.exp(batch.spaces.log_total(batch.log_proba) - np.maximum(everything, -1e300))
        return selector.select(batch) * inside[batch.spaces.owner, None]


class ByAttributes(Curriculum):
    """Phase `p` admits only candidates with at most `p` active attributes (C-ABL's Eq. 17).

    Parameters
    ----------
    most
        The bound of the last phase that has one.
    inactive
        The label of an attribute that is absent. By default, the first label.
    share
        The part of all steps that those phases divide among them.
    """

    def __init__(self, most: int = 3, inactive: Any = None, share: float = 0.3) -> None:
        self.most = most
        self.inactive = inactive
        self.share = share

    def plan(self, task: Task) -> list[Phase]:
        """Return a phase for each bound, then one with none."""
        whole, code = (
            Phase.whole(task.kb),
            0 if self.inactive is None else task.kb.encode([self.inactive])[0],
        )
        bounds = range(1, min(self.most + 1, task.observations.lengths.max()))
        early = [
            _AttributePhase(
                whole.labels, whole.rules, reason=f"up to {p} active", inactive=code, most=p
            )
            for p in bounds
        ]
        return with_shares([*early, whole], self.share)
