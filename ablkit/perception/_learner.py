"""What the training loop needs from any kind of model."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray as Array

if TYPE_CHECKING:
    from ablkit.learning._supervision import Labelled


class Learner(ABC):
    """A private copy of the user's model, and the way to train it on soft labels.

    Instances come stacked, with the position of each. Log probabilities and soft labels
    have a row for each concept of each instance.
    """

    model: Any
    is_trained = False
    validation_fraction = 0.0

    @property
    def chooses_batch_size(self) -> bool:
        """Whether the user left the batch size open."""
        return False

    @abstractmethod
    def batch_size(self, n_instances: int) -> int:
        """Return how many of `n_instances` a step takes."""

    @abstractmethod
    def epochs(self, steps_per_epoch: int) -> int:
        """Return the model's own number of epochs."""

    @abstractmethod
    def begin(
        self, sample: Any, positions: Array, steps: int | None, seed: int, labelled: Labelled | None
    ) -> None:
        """Get ready for `steps` steps, or for one pass of an open-ended run."""

    @abstractmethod
    def predict(self, instances: Any, positions: Array, keep_features: bool = False) -> Array:
        """Return log probabilities, outside training."""

    @abstractmethod
    def forward(self, instances: Any, positions: Array) -> Array:
        """Return log probabilities, and remember the instances for `update`."""

    @abstractmethod
    def features(self) -> Array:
        """Return a vector for each row that the latest `forward` returned."""

    @abstractmethod
    def update(self, labels: Array) -> float:
        """Learn soft labels for the latest `forward`, and return the loss."""

    @abstractmethod
    def snapshot(self) -> Any:
        """Return a copy of what has been learned."""

    @abstractmethod
    def restore(self, snapshot: Any) -> None:
        """Go back to a `snapshot`."""

    @abstractmethod
    def get_state(self) -> Any:
        """Return all that prediction and further training need, for a file."""

    @abstractmethod
    def set_state(self, state: Any) -> None:
        """Take up what `get_state` returned."""

    def share_of(self, examples: Array) -> Array:
        """Return this process's part of a batch."""
        return examples

    def begin_epoch(self, seed: int) -> None:  # noqa: B027
        """Start an epoch."""

    def end_epoch(self, row: dict[str, Any]) -> bool:
        """End an epoch, given its row of history. Returns whether to go on."""
        return True

    def end(self) -> None:  # noqa: B027
        """Finish training."""

    def interrupt(self) -> None:
        """Become ready to predict, quickly."""
        self.end()
