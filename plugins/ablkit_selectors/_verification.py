"""Verification: accept the likeliest sequences that the rules confirm."""

import numpy as np
from numpy.typing import NDArray as Array

from ablkit import Batch, Selector


class Verification(Selector):
    """Trains on the `top_k` likeliest sequences that entail the target, by their probability."""

    def __init__(self, top_k: int = 4) -> None:
        self.top_k = top_k

    def select(self, batch: Batch) -> Array:
        """Return the posterior over the verified sequences alone."""
        labels, totals = batch.spaces.top_k(batch.log_proba, self.top_k)
        evidence = np.maximum(np.logaddexp.reduce(totals), -1e300)
        return batch.spaces.mix(labels, np.exp(totals - evidence))
