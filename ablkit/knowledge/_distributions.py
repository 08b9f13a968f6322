"""Categorical distributions inside the rules, which are learned with the model."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

_ROUNDING = 1e-6
"""How far probabilities may sum away from 1."""


@dataclass(frozen=True)
class Distribution:
    """What a random choice in the rules draws from.

    Attributes
    ----------
    outcomes
        The name of each outcome in `kb.params`, or None to leave it out there. For an unknown
        fact, its values.
    probabilities
        That of each outcome.
    fixed
        The indices of the probabilities that are not learned.
    """

    outcomes: Sequence[Any]
    probabilities: Sequence[float]
    fixed: Sequence[int] = ()

    def __post_init__(self) -> None:
        chances = self.probabilities
        is_whole = abs(math.fsum(chances) - 1) <= _ROUNDING
        if len(chances) != len(self.outcomes) or not is_whole or min(chances) < 0:
            raise ValueError(
                f"{list(chances)} are not probabilities of {list(self.outcomes)} that sum to 1."
            )

    @classmethod
    def uniform(cls, outcomes: Sequence[Any]) -> Self:
        """Return the distribution that favours no outcome."""
        return cls(tuple(outcomes), (1 / len(outcomes),) * len(outcomes))

    @property
    def mode(self) -> int:
        """The index of the likeliest outcome."""
        return max(range(len(self.outcomes)), key=self.probabilities.__getitem__)

    def proportional_to(self, weights: Iterable[float]) -> Self:
        """Return a copy whose learned outcomes share what the fixed ones leave, by weight."""
        free = {i: float(weight) for i, weight in enumerate(weights) if i not in self.fixed}
        left = max(0.0, 1 - math.fsum(self.probabilities[i] for i in self.fixed))
        if not (total := math.fsum(free.values())) > 0:
            return self
        chances = (
            left * free[i] / total if i in free else p for i, p in enumerate(self.probabilities)
        )
        return replace(self, probabilities=tuple(chances))
