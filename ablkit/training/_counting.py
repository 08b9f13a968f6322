"""Fits the distributions inside the rules to expected counts, by EM.

Each step of a net moves running counts towards those of its batch, by a share that shrinks
(stepwise EM). A classifier's round sees all examples, and has several plain iterations.
"""

import numpy as np
from numpy.typing import NDArray as Array

from ablkit.knowledge import KnowledgeBase

from ._interfaces import Batch

Counts = dict[str, Array]

_FORGETTING = 0.6  # Step n takes the share n ** -this. EM converges for powers from 0.5 to 1.
_FLOOR = 1e-3  # Added to every count, so that an outcome can always come back.
_ITERATIONS = 5  # Of one round.


def after_step(batch: Batch, running: Counts, step: int) -> tuple[KnowledgeBase, Counts]:
    """Return the rules and the running counts after one more batch."""
    kb, share = batch.observations.kb, (step + 2) ** -_FORGETTING
    counts = _expected(batch, kb)
    for name, each in kb.open_distributions.items():
        before = running.get(name)
        if before is None:
            before = np.multiply(each.probabilities, max(counts[name].sum(), 1.0))
        counts[name] = (1 - share) * before + share * counts[name]
    return _fitted(kb, counts), counts


def after_round(batch: Batch) -> KnowledgeBase:
    """Return the rules after a batch that holds all examples."""
    kb = batch.observations.kb
    for _ in range(_ITERATIONS):
        kb = _fitted(kb, _expected(batch, kb))
    return kb


def _expected(batch: Batch, kb: KnowledgeBase) -> Counts:
    scores = batch.log_proba
    if batch.allowed is not None:
        scores = np.where(batch.allowed, scores, -np.inf)
    return batch.weighted_observations.under(kb).counts(scores)


def _fitted(kb: KnowledgeBase, counts: Counts) -> KnowledgeBase:
    """Leave alone a distribution that no example has drawn from."""
    return kb.reweighed({name: own + _FLOOR for name, own in counts.items() if own.sum() > _FLOOR})
