"""Selectors turn abduction spaces into supervision."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray as Array
from sklearn.base import BaseEstimator

from ablkit.spaces import Observations, SpaceBatch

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
    progress
        How much of the fit is done, from 0 to 1.
    refine
        A curriculum's further restriction of `spaces`, or None.
    """

    log_proba: Array
    observations: Observations
    allowed: Array | None
    groups: Array
    rng: np.random.Generator
    features: Callable[[], Array]
    progress: float = 1.0
    refine: Callable[[SpaceBatch], SpaceBatch] | None = None

    @cached_property
    def spaces(self) -> SpaceBatch:
        """The candidates of each example. Unknown facts are marginalised out."""
        observed = self.observations
        if observed.n_worlds > 1 and observed.log_priors is None:
            observed = observed.weighted(self._world_priors())
        spaces = observed.spaces(self.log_proba, self.allowed, rng=self.rng)
        return spaces if self.refine is None else self.refine(spaces)

    def fading(self, until: float) -> float:
        """Return 1 early in the fit, and fall to 0 over the last third of progress `until`."""
        return min(1.0, 3 * (1 - self.progress / until)) if self.progress < until else 0.0

    def perturbed(self, until: float) -> Array:
        """Return `log_proba` with Gumbel noise that fades out at progress `until`.

        The best candidate under it is nearly a draw from the posterior. A selector that
        commits to one candidate needs that early on, or it locks in the net's first guess.
        """
        scale = self.fading(until)
        return self.log_proba + (scale and scale * self.rng.gumbel(size=self.log_proba.shape))

    @cached_property
    def log_ratio(self) -> Array:
        """`log_proba`, less the log of each label's mean probability in the batch.

        It says how much likelier an instance makes a label, so a model gains nothing by
        favouring a label everywhere.
        """
        return self.log_proba - np.log(np.exp(self.log_proba).mean(axis=0) + 1e-300)

    def balanced(self) -> Batch:
        """Return the batch with `log_ratio`, normalised, as its `log_proba`."""
        ratio = self.log_ratio
        return replace(self, log_proba=ratio - np.logaddexp.reduce(ratio, axis=1, keepdims=True))

    @cached_property
    def evidence(self) -> Array:
        """For each example and world, the log likelihood of the instances given the target.

        It is known up to a constant, and takes all of a space's candidates to be equally
        likely. Unlike the likelihood of the target, it does not reward collapse onto one
        sequence, nor a world in which almost anything holds.
        """
        sizes = self.observations.log_sizes
        return self.observations.evidence(self.log_ratio, self.allowed) - sizes

    def _world_priors(self) -> Array:
        """Return the log weight of a candidate in each world, given the rest of its group."""
        own, total = group_evidence(self.evidence, self.groups)
        others = total - own
        others -= np.logaddexp.reduce(others, axis=1, keepdims=True)
        joint = others + self.evidence
        # A world 36 nats behind the best changes no float64.
        likely = joint > joint.max(axis=1, keepdims=True) - 36
        return np.where(likely, others - self.observations.log_sizes, -np.inf)

    @cached_property
    def prediction(self) -> Array:
        """The index of the most probable label at each position."""
        return self.log_proba.argmax(axis=1)

    @cached_property
    def consistent(self) -> Array:
        """Whether each example's `prediction` already entails its target."""
        spaces = vars(self).get("spaces")
        if spaces is None or self.allowed is not None or self.refine is not None:
            chosen = self.prediction[:, None] == np.arange(self.log_proba.shape[1])
            spaces = self.observations.spaces(self.log_proba, chosen, rng=self.rng)
        return spaces.contains(self.prediction)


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


class Selector(BaseEstimator, ABC):
    """Chooses what to train on. Subclass it, and write `select`.

    As in scikit-learn, `__init__` only stores its parameters. The estimator works on a
    clone, so state may be kept in attributes that end with an underscore.
    """

    takes_hints: ClassVar[bool] = False
    """Whether the first steps may also train on the few positions that the rules alone say
    much about, such as the leading digits of long sums."""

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

    def get_state(self) -> dict[str, Any]:
        """Return what a saved model keeps: by default, all attributes but the parameters."""
        params = self.get_params(deep=False)
        return {name: value for name, value in vars(self).items() if name not in params}

    def set_state(self, state: dict[str, Any]) -> None:
        """Take up what `get_state` returned."""
        self.__dict__.update(state)
