"""Hard selection among the candidates that revise few positions."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray as Array

from ablkit import Batch, Selector, SpaceBatch


class Revising(Selector):
    """Picks the best-scoring candidate within a bound on revisions. Subclasses write `scores`.

    Parameters
    ----------
    max_revisions
        The most positions to change: a number, a share of the length, or None for any.
        An example that needs more is left unexplained.
    slack
        How many more changes than the fewest possible a candidate may make; None for any.
    """

    def __init__(self, max_revisions: int | float | None = None, slack: int | None = None) -> None:
        self.max_revisions = max_revisions
        self.slack = slack

    def candidates(self, batch: Batch) -> SpaceBatch:
        """Return the spaces, cut down to the bounds."""
        limit: Any = self.max_revisions
        if any(bound is not None and bound < 0 for bound in (limit, self.slack)):
            raise ValueError("max_revisions and slack cannot be negative; None means no bound.")
        if limit is None and self.slack is None:
            return batch.spaces
        if isinstance(limit, float):
            limit = np.round(limit * batch.observations.lengths)
        return batch.spaces.near(batch.prediction, self.slack, limit)

    def scores(self, batch: Batch) -> Array:
        """Return a score for each position and label; a candidate scores their sum."""
        return batch.log_proba

    def select(self, batch: Batch) -> Array:
        """Return the best candidate as hard labels."""
        spaces = self.candidates(batch)
        return spaces.one_hot(spaces.best(self.scores(batch)))


class Confidence(Revising):
    """Plain ABL: the candidate with the highest product of probabilities.

    Parameters
    ----------
    explore
        The first share of the fit in which fading noise is added to the scores. The
        published method has none.
    max_revisions, slack
        As for `Revising`.
    """

    def __init__(
        self,
        explore: float = 0.0,
        max_revisions: int | float | None = None,
        slack: int | None = None,
    ) -> None:
        super().__init__(max_revisions, slack)
        self.explore = explore

    def scores(self, batch: Batch) -> Array:
        """Return the log probabilities."""
        return batch.perturbed(self.explore)


class AverageConfidence(Revising):
    """The candidate with the highest mean probability. See `Revising` for the bounds."""

    def scores(self, batch: Batch) -> Array:
        """Return the probabilities."""
        return np.exp(batch.log_proba)


class FewestRevisions(Revising):
    """The candidate nearest to the prediction in Hamming distance; the likeliest of a tie.

    `max_revisions` is as for `Revising`.
    """

    slack = 0

    def __init__(self, max_revisions: int | float | None = None) -> None:
        self.max_revisions = max_revisions


class Similarity(Revising):
    """ABLSim: prefers labels whose other instances in the batch look alike.

    A label scores an instance's mean cosine similarity to the instances that abduction
    gives that label, less its mean similarity to the rest.

    Parameters
    ----------
    weight
        The share of the score that is similarity; the rest is probability.
    rounds
        How often the labels are revised, starting from the most confident candidates.
    max_revisions, slack
        As for `Revising`.
    """

    def __init__(
        self,
        weight: float = 0.5,
        rounds: int = 2,
        max_revisions: int | float | None = None,
        slack: int | None = None,
    ) -> None:
        super().__init__(max_revisions, slack)
        self.weight = weight
        self.rounds = rounds

    def scores(self, batch: Batch) -> Array:
        """Return similarity and probability, mixed."""
        features = batch.features()
        features = features - features.mean(axis=0)
        features /= np.linalg.norm(features, axis=1, keepdims=True) + 1e-12
        own, proba = np.square(features).sum(axis=1, keepdims=True), np.exp(batch.log_proba)
        members, scores = batch.spaces.marginals(batch.log_proba), proba
        for _ in range(self.rounds):
            alike, count = (
                features @ (features.T @ members) - own * members,
                members.sum(axis=0) - members,
            )
            others = (alike.sum(axis=1, keepdims=True) - alike) / np.maximum(
                count.sum(axis=1, keepdims=True) - count, 1
            )
            scores = (
                self.weight * (alike / np.maximum(count, 1) - others) + (1 - self.weight) * proba
            )
            members = batch.spaces.marginals(scores / 0.05)
        return scores


class Rejection(Revising):
    """Mixes confidence with a penalty for each revision, and rejects what costs too much.

    A candidate costs `1 - alpha` times its mean improbability, plus `alpha` times the share
    of positions that it revises.

    Parameters
    ----------
    alpha
    threshold
        An example whose best candidate costs more is not trained on.
    max_revisions, slack
        As for `Revising`.
    """

    def __init__(
        self,
        alpha: float = 0.5,
        threshold: float = 0.95,
        max_revisions: int | float | None = None,
        slack: int | None = None,
    ) -> None:
        super().__init__(max_revisions, slack)
        self.alpha = alpha
        self.threshold = threshold

    def scores(self, batch: Batch) -> Array:
        """Return one less each position's cost."""
        return (1 - self.alpha) * np.exp(batch.log_proba) + self.alpha * batch.spaces.one_hot(
            batch.prediction
        )

    def select(self, batch: Batch) -> Array:
        """Return the best candidate, unless it is rejected."""
        labels, observed = super().select(batch), batch.observations
        merit = (
            np.add.reduceat((labels * self.scores(batch)).sum(axis=1), observed.offsets[:-1])
            / observed.lengths
        )
        return labels & np.repeat(1 - merit <= self.threshold, observed.lengths)[:, None]


class CostFunction(Revising):
    """The candidate that the user's function finds cheapest.

    Parameters
    ----------
    cost
        `cost(candidate, proba, target)` takes a list of labels, the example's (positions,
        labels) probabilities and its target. `inf` rejects a candidate.
    top_k
        How many of the likeliest candidates it is asked about.
    max_revisions, slack
        As for `Revising`.
    """

    def __init__(
        self,
        cost: Callable[[list[Any], Array, Any], float],
        top_k: int = 32,
        max_revisions: int | float | None = None,
        slack: int | None = None,
    ) -> None:
        super().__init__(max_revisions, slack)
        self.cost = cost
        self.top_k = top_k

    def select(self, batch: Batch) -> Array:
        """Return the cheapest candidate as hard labels."""
        spaces, proba, kb = self.candidates(batch), np.exp(batch.log_proba), batch.observations.kb
        codes, totals = spaces.top_k(batch.log_proba, self.top_k)
        chosen = np.full(len(proba), -1)
        for i, target in enumerate(batch.observations.targets):
            rows = slice(*spaces.offsets[i : i + 2])
            options = codes[totals[:, i] > -np.inf, rows]
            costs = [self.cost(z, proba[rows], target) for z in kb.decode(options)]
            if min(costs, default=np.inf) < np.inf:
                chosen[rows] = options[np.argmin(costs)]
        return spaces.one_hot(chosen)
