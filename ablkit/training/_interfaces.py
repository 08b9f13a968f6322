"""What plugins are given and what they write: selectors, curricula and their phases."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray as Array
from sklearn.base import BaseEstimator, clone

from ablkit.extension import registry
from ablkit.knowledge import KnowledgeBase, Rule
from ablkit.spaces import Observations, SpaceBatch

_NEGLIGIBLE = 36.0  # A world this many nats behind the best changes no float64.
_MOST_AGAINST = 12.0  # The nats that one example, which may be wrong, can hold against a world.


@dataclass(frozen=True)
class Task:
    """What is known before training.

    Attributes
    ----------
    kb
        The rules.
    observations
        The target, length and context of every training example.
    tau
        The estimator's `tau`.
    concepts
        Each position's true label index, stacked, or -1. Only a curriculum with
        `needs_concepts` is given them.
    predict
        `predict(examples)` returns the current model's log probabilities, stacked.
    """

    kb: KnowledgeBase
    observations: Observations
    tau: int | None
    concepts: Array | None
    predict: Callable[[Array], Array]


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
    _built: list[SpaceBatch] = field(default_factory=list, init=False, repr=False)

    @property
    def spaces(self) -> SpaceBatch:
        """The candidates of each example. Unknown facts are marginalised out."""
        if not self._built:
            self._built.append(self._build_spaces())
        return self._built[0]

    @property
    def built_spaces(self) -> SpaceBatch | None:
        """`spaces`, if they have been asked for. A selector with a budget of queries never does."""
        return self._built[0] if self._built else None

    @cached_property
    def weighted_observations(self) -> Observations:
        """`observations`, with each world weighted by what the rest of the group says of it."""
        observed = self.observations
        if observed.n_worlds > 1 and observed.log_priors is None:
            return observed.weighted(self._world_priors())
        return observed

    def _build_spaces(self) -> SpaceBatch:
        spaces = self.weighted_observations.spaces(self.log_proba, self.allowed, rng=self.rng)
        return spaces if self.refine is None else self.refine(spaces)

    def fading(self, until: float) -> float:
        """Return 1 early in the fit, and fall to 0 over the last third of progress `until`."""
        return min(1.0, 3 * (1 - self.progress / until)) if self.progress < until else 0.0

    def perturbed(self, until: float) -> Array:
        """Return `log_proba` with Gumbel noise that fades out at progress `until`.

        The best candidate under it is nearly a draw from the posterior.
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

    def balanced(self, log_shares: Array | float = 0.0) -> Batch:
        """Return the batch as if its labels were as common as `log_shares`; by default, equally."""
        ratio = self.log_ratio + log_shares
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
        likely = joint > joint.max(axis=1, keepdims=True) - _NEGLIGIBLE
        return np.where(likely, others - self.observations.log_sizes, -np.inf)

    @cached_property
    def prediction(self) -> Array:
        """The index of the most probable label at each position."""
        return self.log_proba.argmax(axis=1)

    @cached_property
    def consistent(self) -> Array:
        """Whether each example's `prediction` already entails its target."""
        if self._built and self.allowed is None and self.refine is None:
            return self.spaces.contains(self.prediction)
        chosen = self.prediction[:, None] == np.arange(self.log_proba.shape[1])
        spaces = self.observations.spaces(self.log_proba, chosen, rng=self.rng)
        return spaces.contains(self.prediction)


def group_evidence(evidence: Array, groups: Array) -> tuple[Array, Array]:
    """Return each example's floored evidence for each world, and its group's total."""
    top = evidence.max(axis=1, keepdims=True)
    own = np.maximum(evidence - np.where(np.isfinite(top), top, 0.0), -_MOST_AGAINST)
    numbers = np.unique(groups, return_inverse=True)[1]
    totals = np.zeros((numbers.max() + 1, own.shape[1]))
    np.add.at(totals, numbers, own)
    return own, totals[numbers]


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

    def get_state(self) -> dict[str, Any]:
        """Return what a saved model keeps: by default, all attributes but the parameters."""
        params = self.get_params(deep=False)
        return {name: value for name, value in vars(self).items() if name not in params}

    def set_state(self, state: dict[str, Any]) -> None:
        """Take up what `get_state` returned."""
        self.__dict__.update(state)


@dataclass(frozen=True)
class Phase:
    """A stretch of training. Subclass it to change how it supervises or when it ends.

    Attributes
    ----------
    labels
        The labels that it teaches.
    rules
        The rules that those labels need.
    examples
        The numbers of the examples that it trains on; None for all. If there are none,
        the phase is passed over.
    share
        The most that it may take of all training steps. The last phase takes the rest.
    reason
        Why the phase is what it is.
    """

    labels: tuple[Any, ...]
    rules: tuple[Rule, ...] = ()
    examples: Array | None = None
    share: float = 1.0
    reason: str = ""

    @classmethod
    def whole(cls, kb: KnowledgeBase) -> Phase:
        """Return the phase with all labels, rules and examples."""
        return Phase(tuple(kb.labels), tuple(kb.rules))

    def mask(self, kb: KnowledgeBase) -> Array:
        """Return which of the knowledge base's labels are this phase's."""
        # Attributes may have a label in common, each in a column of its own.
        return np.isin(kb.encode(kb.labels), kb.encode(self.labels))

    def narrow(self, batch: Batch) -> Batch:
        """Return the batch as this phase sees it."""
        return batch

    def supervise(self, selector: Selector, batch: Batch) -> Array:
        """Return the soft labels for a batch that `narrow` returned."""
        return selector.select(batch)

    def is_over(self, task: Task) -> bool:
        """Tell whether to move on early. It is asked every few steps."""
        return False


class Curriculum(BaseEstimator, ABC):
    """Plans the phases of a fit. Subclass it, and write `plan`."""

    uses_tau: ClassVar[bool] = False
    """Whether `plan` reads `task.tau`. If not, setting `tau` is an error."""

    needs_concepts: ClassVar[bool] = False
    """Whether `plan` reads `task.concepts`. If so, they are not trained on."""

    @abstractmethod
    def plan(self, task: Task) -> list[Phase]:
        """Return the phases. The last must cover all labels and examples."""


def make_selector(selector: Any) -> Selector:
    """Return a fresh selector for a name or an instance."""
    return _make("selector", selector, Selector)


def make_curriculum(curriculum: Any, tau: int | None) -> Curriculum | None:
    """Return a fresh curriculum for a name or an instance, and check that `tau` suits it."""
    if isinstance(curriculum, str) and curriculum == "auto":
        curriculum = None if tau is None else "cabl"
    made = None if curriculum is None else _make("curriculum", curriculum, Curriculum)
    if tau is not None and not (made is not None and made.uses_tau):
        raise ValueError(f"tau={tau} would have no effect with curriculum={curriculum!r}.")
    return made


def _make(kind: str, given: Any, base: type) -> Any:
    made = registry().find(kind, given)() if isinstance(given, str) else given
    if not isinstance(made, base):
        raise TypeError(
            f"{kind} must be a registered name or an instance of ablkit.{base.__name__}, not "
            f"{given!r}."
        )
    return clone(made)
