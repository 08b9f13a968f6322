"""Soft labels from the exact posterior."""

from numpy.typing import NDArray as Array

from ablkit import Batch, Selector


class Posterior(Selector):
    """Trains on each position's posterior over the whole space.

    The gradient is that of the target's log likelihood.
    """

    def select(self, batch: Batch) -> Array:
        """Return the marginals."""
        return batch.spaces.marginals(batch.log_proba)
