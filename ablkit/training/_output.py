"""How a module's output is read as probabilities, and scored against soft labels."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray as Array
from torch import Tensor, nn

_SIGMOID = type(torch.zeros(1, requires_grad=True).sigmoid().grad_fn)


class Output:
    """Reads a module's output as probabilities, with a row for each concept of each instance.

    A row holds all the concept's attributes side by side. `sizes` are their numbers of labels.

    Attributes
    ----------
    is_probability
        Whether the module returns probabilities. Its first output tells.
    floor
        The smoothing that is part of the weights, for those from format version 1.
    """

    def __init__(self, sizes: Sequence[int], n_concepts: int) -> None:
        self.sizes, self.n_labels, self.n_concepts = list(sizes), sum(sizes), n_concepts
        self._owns = np.eye(len(sizes), dtype=bool).repeat(sizes, axis=1)
        self.is_probability: bool | None = None
        self.ends_in_sigmoid = False
        self.floor = 0.0

    def __call__(self, output: Any) -> Tensor:
        """Return probabilities."""
        return self.without_floor(self.log_proba(output)).exp()

    def log_proba(self, output: Any) -> Tensor:
        """Return log probabilities."""
        rows = output = first_of(output)
        if self.n_concepts > 1 or output.shape[1:] != (self.n_labels,):
            self._check_width(math.prod(output.shape[1:]))
            rows = output.reshape(output.shape[0] * self.n_concepts, -1)  # Exportable, unlike len.
        rows, is_single = rows.float(), rows.shape[1] < self.n_labels
        if self.is_probability is None and is_single:
            self.is_probability = self.ends_in_sigmoid or isinstance(output.grad_fn, _SIGMOID)
        elif self.is_probability is None:
            self.is_probability = bool(rows.min() >= 0 and (self.mass(rows) - 1).abs().max() < 0.01)
        if is_single:
            rows = torch.cat([1 - rows if self.is_probability else 0 * rows, rows], dim=1)
        if self.is_probability:
            return (rows + 1e-30).log()
        if len(self.sizes) == 1:
            return rows.log_softmax(dim=1)
        return torch.cat([part.log_softmax(dim=1) for part in rows.split(self.sizes, dim=1)], dim=1)

    def mass(self, rows: Any) -> Any:
        """Return for each cell of an array or a tensor the sum over its attribute's labels."""
        if len(self.sizes) == 1:
            return rows.sum(-1, keepdims=True)
        owns = rows.new_tensor(self._owns) if isinstance(rows, Tensor) else self._owns
        return rows @ owns.T @ owns

    def smoothed(self, labels: Any, share: float) -> Any:
        """Spread a share of each soft label evenly over its attribute's labels."""
        counts = self.n_labels if len(self.sizes) == 1 else self.mass(labels**0)
        return (1 - share) * labels + share / counts * self.mass(labels)

    def by_position(self, log_proba: Tensor) -> Array:
        """Return a row for each attribute, in which the other attributes' labels are ruled out."""
        rows = log_proba.numpy(force=True).astype(np.float64)
        if len(self.sizes) == 1:
            return rows
        return np.where(self._owns, rows[:, None], -np.inf).reshape(-1, self.n_labels)

    def side_by_side(self, labels: Array) -> Array:
        """Join the soft labels of a concept's attributes into one row."""
        if len(self.sizes) == 1:
            return labels
        return (labels.reshape(-1, *self._owns.shape) * self._owns).sum(axis=1)

    def without_floor(self, log_proba: Tensor) -> Tensor:
        """Take the floor out, but leave a tenth of any probability."""
        if not self.floor:
            return log_proba
        proba = log_proba.double().exp()
        return torch.maximum(proba - self.floor / self.n_labels, proba / 10).log().log_softmax(1)

    def _check_width(self, width: int) -> None:
        one_logit_each = self.n_labels == 2 and width == self.n_concepts
        if width != self.n_concepts * self.n_labels and not one_logit_each:
            concepts = f" for each of {self.n_concepts} concepts" if self.n_concepts > 1 else ""
            raise ValueError(
                f"The net has {width} outputs, but it needs {self.n_labels}{concepts}: one for "
                f"each label{' of each attribute' * (len(self.sizes) > 1)}."
            )


class SoftCriterion:
    """Stands in for the net's criterion. On one-hot labels it gives the same loss."""

    def __init__(self, criterion: Any, output: Output, known: Any = (None, None)) -> None:
        self._criterion = getattr(criterion, "_orig_mod", criterion)
        self._output, self._known = output, known

    def __getattr__(self, name: str) -> Any:
        return getattr(self._criterion, name)

    def __call__(self, output: Any, labels: Tensor) -> Tensor:
        """Return the loss of a module's output, for rows of soft labels."""
        log_proba = self._known[1] if output is self._known[0] else self._output.log_proba(output)
        if type(self._criterion) in (nn.NLLLoss, nn.CrossEntropyLoss):
            return self._cross_entropy(log_proba, labels)
        # What a row lacks is filled with the prediction, which gives no gradient.
        lacking = (1 - self._output.mass(labels)).clamp(min=0)
        labels = labels + lacking * log_proba.detach().exp()
        if isinstance(self._criterion, nn.KLDivLoss):
            return self._criterion(log_proba, labels.log() if self.log_target else labels)
        if first_of(output).numel() < labels.numel():
            labels = labels[:, 1]
        return self._criterion(output, labels.reshape(first_of(output).shape))

    def _cross_entropy(self, log_proba: Tensor, labels: Tensor) -> Tensor:
        criterion = self._criterion
        count: Any = len(labels)
        if 0 <= criterion.ignore_index < labels.shape[1]:
            count = count - labels[:, criterion.ignore_index].sum()
            labels = labels.index_fill(1, labels.new_tensor([criterion.ignore_index]).long(), 0)
        if criterion.weight is not None:
            count = count * (labels @ criterion.weight).sum() / labels.sum().clamp(min=1e-30)
        if share := getattr(criterion, "label_smoothing", 0):
            labels = self._output.smoothed(labels, share)
        if criterion.weight is not None:
            labels = labels * criterion.weight
        scale = -1 if criterion.reduction == "sum" else -1 / (count + 1e-30)
        return (log_proba * (labels * scale)).sum()


def first_of(output: Any) -> Tensor:
    """Return the tensor that counts, if a module returns several."""
    return output[0] if isinstance(output, tuple) else output
