"""What the loop needs from any kind of model."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray as Array

from ._data import Instances

Lesson = tuple[Instances, Array]
"""Instances, and a soft label for each of their concepts."""


@dataclass(frozen=True)
class Outlook:
    """What a learner is told before it trains.

    Attributes
    ----------
    sample
        Some of the instances.
    strength
        How much the targets say, from 0 to 1, where 1 teaches as well as labels.
    labelled
        Instances with known labels, or None.
    steps
        The length of the fit; None for one pass of `partial_fit`.
    seed
    """

    sample: Instances
    strength: float
    labelled: Lesson | None
    steps: int | None
    seed: int


class Learner(ABC):
    """A private copy of the user's model, and the way to train it on soft labels.

    Log probabilities and soft labels have a row for each concept of each instance.
    """

    model: Any

    @abstractmethod
    def start(self, outlook: Outlook) -> None:
        """Get ready to train."""

    @abstractmethod
    def perceive(self, instances: Instances) -> Array:
        """Return log probabilities to abduce from, and remember the instances for `learn`."""

    @abstractmethod
    def learn(self, labels: Array, smoothing: float) -> float:
        """Learn soft labels for what was perceived last, and return the loss."""

    @abstractmethod
    def finish(self, hurried: bool) -> None:
        """Become ready to predict."""

    @abstractmethod
    def predict(self, instances: Instances) -> Array:
        """Return log probabilities, outside training."""

    @abstractmethod
    def features(self, instances: Instances) -> Array:
        """Return the model's view of the instances: a vector for each concept."""

    @abstractmethod
    def get_state(self) -> Any:
        """Return all that prediction and further training need."""

    @abstractmethod
    def set_state(self, state: Any) -> None:
        """Take up what `get_state` returned."""

    @abstractmethod
    def snapshot(self) -> Any:
        """Return a copy of what prediction needs."""

    @abstractmethod
    def restore(self, snapshot: Any) -> None:
        """Go back to a `snapshot`."""

    @abstractmethod
    def take_settings(self, other: Any) -> None:
        """Go on with the settings of an untrained learner, or raise `ValueError`."""

    @property
    def nets(self) -> list[Any]:
        """The `NetLearner`s within. They decide on batches, epochs and devices."""
        return []

    def begin_epoch(self, seed: int) -> None:  # noqa: B027
        """Start an epoch, whose random numbers must follow from `seed`."""

    def refit(self) -> None:  # noqa: B027
        """Take in the epoch's labels, if they were only kept."""

    def end_epoch(self, row: dict[str, Any], held_out: Iterable[Lesson]) -> bool:
        """End an epoch, given its row of history. Returns whether to go on."""
        return True


def refuse_change(what: str) -> ValueError:
    """Return the error for a setting that a trained model cannot take up."""
    return ValueError(
        f"{what} has changed, and the fitted model cannot go on with that. Call fit without "
        "warm_start to begin again."
    )
