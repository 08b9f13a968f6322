"""Selectors turn abduction spaces into supervision."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray as Array
from sklearn.base import BaseEstimator

from ablkit.abduction import Observations, SpaceBatch

from ._task import Task


@dataclass(frozen=True)
class Batch:
    """What one training step has perceived, and what it has to explain.

    Attributes
    ----------
    log_proba : ndarray of shape (positions, labels)
        The model's log probabilities. The positions of all examples are stacked.
    observations
        The targets, contexts and `offsets` of the examples.
    allowed : ndarray of bool like `log_proba`, or None
        What known concept labels and the curriculum leave open. `spaces` respects it.
    groups : ndarray of shape (examples,)
        Examples with the same number share their unknown facts.
    rng
        The only source of randomness that keeps a run repeatable.
    features
        Call it for a (positions, features) array: the model's view of each instance.
    refine
        A curriculum's further restriction of `spaces`, or None.
    """

    log_proba: Array
    observations: Observations
    allowed: Array | None
    groups: Array
    rng: np.random.Generator
    features: Callable[[], Array]
    refine: Callable[[SpaceBatch], SpaceBatch] | None = None

    @cached_property
    def spaces(self) -> SpaceBatch:
        """The candidates of each example. Unknown facts are marginalised out."""
        observed = self.observations
        if observed.n_worlds > 1 and observed.log_priors is None:
            evidence = observed.evidence(self.log_proba, self.allowed)
            observed = observed.weighted(world_priors(evidence, self.groups))
        spaces = observed.spaces(self.log_proba, self.allowed, rng=self.rng)
        return spaces if self.refine is None else self.refine(spaces)

    @cached_property
    def prediction(self) -> Array:
        """The index of the most probable label at each position."""
        return self.log_proba.argmax(axis=1)

    @cached_property
    def consistent(self) -> Array:
        """Whether each example's `prediction` already entails its target."""
        chosen = self.prediction[:, None] == np.arange(self.log_proba.shape[1])
        spaces = vars(self).get("spaces")
        if spaces is None or self.allowed is not None or self.refine is not None:
            spaces = self.observations.spaces(self.log_proba, chosen, rng=self.rng)
        return spaces.log_weight(self.prediction) > -np.inf


def group_evidence(evidence: Array, groups: Array) -> tuple[Array, Array]:
    """Return each example's floored evidence for each world, and its group's total.

    The floor keeps one wrong example from ruling a world out for all the others.
    """
    top = evidence.max(axis=1, keepdims=True)
    own = np.maximum(evidence - np.where(np.isfinite(top), top, 0.0), -12.0)
    numbers = np.unique(groups, return_inverse=True)[1]
    totals = np.zeros((numbers.max() + 1, own.shape[1]))
    np.add.at(totals, numbers, own)
    return own, totals[numbers]


def world_priors(evidence: Array, groups: Array) -> Array:
    """Return each example's log belief in each world, given the rest of its group."""
    own, total = group_evidence(evidence, groups)
    others = total - own
    others -= np.logaddexp.reduce(others, axis=1, keepdims=True)
    joint = others + evidence
    # A world 36 nats behind the best changes no float64.
    return np.where(joint > joint.max(axis=1, keepdims=True) - 36, others, -np.inf)


class Selector(BaseEstimator, ABC):
    """Chooses what to train on. Subclass it, and write `select`.

    As in scikit-learn, `__init__` only stores its parameters. The estimator works on a
    clone, so state may be kept in attributes that end with an underscore.
    """

    def start(self, task: Task, rng: np.random.Generator) -> None:
        """Prepare for a fit, or raise `ValueError` if the task does not suit."""

    @abstractmethod
    def select(self, batch: Batch) -> Array:
        """Return non-negative weights shaped like `batch.log_proba`.

        A row is a soft label for its position, and its sum is how much it counts. Rows
        of zeros leave an example unexplained, and it is not trained on.
        """

    def report(self) -> dict[str, Any]:
        """Return extra entries for this epoch's row of `history_`."""
        return {}
