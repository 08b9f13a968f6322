"""Ambiguity-aware abductive learning (He et al., 2024)."""

import numpy as np
from numpy.typing import NDArray as Array

from ablkit import Batch, Selector


class A3BL(Selector):
    """Trains on a weighted mix of the best candidates near the prediction.

    A candidate's weight is the softmax of the sum of its probabilities over `temperature`,
    among those within `slack` revisions of the fewest. The `top_k` heaviest are kept, and
    their weights are not renormalised. None lifts either bound.
    """

    def __init__(
        self, temperature: float = 0.2, top_k: int | None = 32, slack: int | None = 2
    ) -> None:
        self.temperature = temperature
        self.top_k = top_k
        self.slack = slack

    def select(self, batch: Batch) -> Array:
        """Return the kept candidates' weights, added up at each position."""
        if not self.temperature > 0:
            raise ValueError(f"temperature must be positive, not {self.temperature!r}.")
        spaces = (
            batch.spaces if self.slack is None else batch.spaces.near(batch.prediction, self.slack)
        )
        scores = np.exp(batch.log_proba) / self.temperature
        if self.top_k is None:
            return spaces.marginals(scores)
        labels, totals = spaces.top_k(scores, self.top_k)
        return spaces.mix(labels, np.exp(totals - np.maximum(spaces.log_total(scores), -1e300)))
