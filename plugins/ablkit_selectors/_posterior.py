"""Soft labels from the exact posterior."""

import numpy as np
from numpy.typing import NDArray as Array

from ablkit import Batch, Selector, Task


class Posterior(Selector):
    """Trains on each position's posterior over the whole space.

    Parameters
    ----------
    balance
        If False, the gradient is that of the target's log likelihood. If True, each
        probability is first divided by its label's mean in the batch, so that predicting one
        sequence for everything gains nothing. None balances where that would otherwise be a
        perfect fit: when facts are unknown, or all examples have one target and context.
    """

    def __init__(self, balance: bool | None = None) -> None:
        self.balance = balance

    def start(self, task: Task, rng: np.random.Generator) -> None:
        """Decide whether to balance."""
        observed = task.observations
        constant = (
            len(set(observed.targets)) == 1 and observed.contexts[0] is None and len(observed) > 8
        )
        self.balance_ = (
            (observed.n_worlds > 1 or constant) if self.balance is None else self.balance
        )

    def select(self, batch: Batch) -> Array:
        """Return the marginals."""
        return batch.spaces.marginals(batch.log_ratio if self.balance_ else batch.log_proba)
