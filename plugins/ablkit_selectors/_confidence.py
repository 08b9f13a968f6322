"""The most confident candidate."""

import numpy as np
from numpy.typing import NDArray as Array

from ablkit import Batch, Selector


class Confidence(Selector):
    """Trains on the candidate with the highest product of probabilities.

    Parameters
    ----------
    balance
        Divide each probability by the mean for its label in the batch, to this power,
        before choosing. This keeps labels that are seldom chosen from dying out.
    """

    def __init__(self, balance: float = 0.0) -> None:
        self.balance = balance

    def select(self, batch: Batch) -> Array:
        """Return the best candidate as hard labels."""
        scores = batch.log_proba
        if self.balance:
            scores = scores - self.balance * np.log(np.exp(scores).mean(axis=0) + 1e-12)
        return batch.spaces.one_hot(batch.spaces.best(scores))
