"""The network that tells which positions of a prediction are wrong."""

import numpy as np
import torch
from numpy.typing import NDArray as Array
from torch import Tensor, nn


class BiLSTM(nn.Module):
    """Maps (examples, positions, labels) probabilities to a logit for each position."""

    def __init__(self, n_labels: int, hidden_size: int = 10) -> None:
        super().__init__()
        self.lstm = nn.LSTM(n_labels, hidden_size, batch_first=True, bidirectional=True)
        self.head = nn.Linear(2 * hidden_size, 1)

    def forward(self, proba: Tensor) -> Tensor:
        """Return (examples, positions) logits."""
        return self.head(self.lstm(proba)[0]).squeeze(-1)


def wrong_logits(network: nn.Module, proba: Array, lengths: Array) -> Tensor:
    """Run the network on stacked rows. Short sequences are padded with leading zeros."""
    used = torch.from_numpy(np.arange(lengths.max(), 0, -1) <= lengths[:, None])
    padded = torch.zeros(*used.shape, proba.shape[1])
    padded[used] = torch.from_numpy(proba).float()
    return network(padded).reshape(used.shape)[used]


def train_step(
    network: nn.Module, optimizer: torch.optim.Optimizer, proba: Array, lengths: Array, wrong: Array
) -> None:
    """Take one step towards a mask."""
    optimizer.zero_grad()
    logits = wrong_logits(network, proba, lengths)
    nn.functional.binary_cross_entropy_with_logits(
        logits, torch.from_numpy(wrong).float()
    ).backward()
    optimizer.step()
