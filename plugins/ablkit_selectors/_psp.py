"""Probabilistic Symbol Perception: a sequence network proposes which positions to revise."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray as Array

from ablkit import Batch, Task

from ._masks import top_masks
from ._querying import Queries, QuerySelector

_VALID_SEQUENCES = 256


class PSP(QuerySelector):
    """Queries the likeliest masks under a network that reads the probability rows.

    Parameters
    ----------
    n_queries
        The most queries for one example in one step.
    network
        `network(n_labels)` builds a torch module that maps (examples, positions, labels)
        probabilities to a logit of being wrong for each position. By default, a
        bidirectional LSTM with 10 hidden units.
    pretrain_steps
        Steps on corrupted valid sequences before training starts.
    lr
        The network's learning rate.

    Attributes
    ----------
    network_ : torch.nn.Module
    """

    def __init__(
        self,
        n_queries: int = 5,
        network: Callable[[int], Any] | None = None,
        pretrain_steps: int = 200,
        lr: float = 0.01,
    ) -> None:
        self.n_queries = n_queries
        self.network = network
        self.pretrain_steps = pretrain_steps
        self.lr = lr

    def start(self, task: Task, rng: np.random.Generator) -> None:
        """Build the network, and pretrain it to spot replaced symbols."""
        import torch

        from ._sequence_net import train_step

        super().start(task, rng)
        torch.default_generator.manual_seed(int(rng.integers(2**31)))
        n_labels = len(task.kb.labels)
        self._build(n_labels)
        observed = task.observations[
            rng.integers(
                len(task.observations), size=max(8, int(2048 / task.observations.lengths.mean()))
            )[:_VALID_SEQUENCES]
        ]
        if not self.pretrain_steps:
            return
        noise = rng.gumbel(size=(observed.offsets[-1], n_labels))
        valid = observed.spaces(noise, rng=rng).best(noise)
        usable = np.flatnonzero(valid[observed.offsets[:-1]] >= 0)
        for _ in range(self.pretrain_steps if len(usable) else 0):
            index = rng.choice(usable, min(32, len(observed)))
            lengths = observed.lengths[index]
            train_step(
                self.network_,
                self.optimizer_,
                *_corrupted(valid[observed.rows(index)], lengths, n_labels, rng),
            )

    def get_state(self) -> dict[str, Any]:
        """Return the network and its optimizer as plain tensors."""
        return super().get_state() | {
            "network_": self.network_.state_dict(),
            "optimizer_": self.optimizer_.state_dict(),
        }

    def set_state(self, state: dict[str, Any]) -> None:
        """Rebuild the network."""
        super().set_state(state)
        self._build(self.n_labels_)
        self.network_.load_state_dict(state["network_"])
        self.optimizer_.load_state_dict(state["optimizer_"])

    def _build(self, n_labels: int) -> None:
        import torch

        from ._sequence_net import BiLSTM

        self.n_labels_: int = n_labels
        self.network_ = (self.network or BiLSTM)(n_labels)
        self.optimizer_ = torch.optim.Adam(self.network_.parameters(), self.lr)

    def search(self, batch: Batch, examples: Array, queries: Queries) -> None:
        """Ask about the likeliest masks that free at least one position."""
        from ._sequence_net import wrong_logits

        lengths = batch.observations.lengths[examples]
        proba = np.exp(batch.log_proba[batch.observations.rows(examples)])
        chances = wrong_logits(self.network_, proba, lengths).detach().double().sigmoid().numpy()
        masks = [self.propose(p) for p in np.split(chances, np.cumsum(lengths)[:-1])]
        if any(map(len, masks)):
            queries.ask(
                np.repeat(examples, list(map(len, masks))).tolist(),
                [mask for rows in masks for mask in rows],
            )

    def propose(self, chances: Array) -> Array:
        """Return the masks to try for one example. The empty one has been checked already."""
        masks = top_masks(chances, self.n_queries + 1)
        return masks[masks.any(axis=1)][: self.n_queries]

    def feedback(self, batch: Batch, examples: Array, winning: Array) -> None:
        """Train the network on the winning masks."""
        from ._sequence_net import train_step

        if len(examples):
            rows, lengths = batch.observations.rows(examples), batch.observations.lengths[examples]
            train_step(
                self.network_,
                self.optimizer_,
                np.exp(batch.log_proba[rows]),
                lengths,
                winning[rows],
            )


class Reflection(PSP):
    """ABL-Refl: only the single mask that the network predicts. See `PSP` for the parameters."""

    n_queries = 1

    def __init__(
        self,
        network: Callable[[int], Any] | None = None,
        pretrain_steps: int = 200,
        lr: float = 0.01,
    ) -> None:
        self.network = network
        self.pretrain_steps = pretrain_steps
        self.lr = lr


def _corrupted(
    valid: Array, lengths: Array, n_labels: int, rng: np.random.Generator
) -> tuple[Array, Array, Array]:
    """Replace fewer than half of each sequence, and blur it as perception would.

    Sequences of one or two symbols may have one replaced, or there would be nothing to learn.
    The blur is slight and the same for replaced symbols, so that only structure gives them away.
    """
    counts = rng.integers(np.maximum((lengths - 1) // 2, 1) + 1)
    wrong = np.concatenate(
        [rng.permutation(length) < count for length, count in zip(lengths, counts, strict=True)]
    )
    seen = (valid + wrong * rng.integers(1, max(n_labels, 2), len(valid))) % n_labels
    sureness = rng.beta(6, 1, len(valid))
    blur = rng.dirichlet(np.ones(n_labels), len(valid)) * (1 - sureness[:, None])
    return blur + sureness[:, None] * (seen[:, None] == np.arange(n_labels)), lengths, wrong
