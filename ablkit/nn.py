"""Abduction as a torch loss, for a training loop of one's own."""

import math
import warnings
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from ablkit.exceptions import AbductionWarning
from ablkit.knowledge import KnowledgeBase, planner_of
from ablkit.spaces import Observations, offsets_of, spans

__all__ = ["AbductiveLoss"]

_REDUCTIONS = ("mean", "sum", "none")


class AbductiveLoss(torch.nn.Module):
    """Minus the log probability that the labels entail the targets.

    Each position's label is drawn from the softmax of its logits, over the labels that it may
    take. The gradient is exact wherever the route is, and the solver's estimate elsewhere. Each
    distinct target is compiled once. A target that follows from no labels has an infinite
    loss and no gradient. Unknown facts are averaged over, for each example apart.

    Parameters
    ----------
    kb
        The rules, from `load_kb`.
    reduction
        "mean" or "sum" over the examples, or "none".

    Examples
    --------
    >>> from ablkit import load_kb
    >>> loss = AbductiveLoss(load_kb(sum, range(10)))
    >>> round(loss(torch.zeros(1, 2, 10), [9]).neg().exp().item(), 3)
    0.1
    """

    def __init__(self, kb: KnowledgeBase, reduction: str = "mean") -> None:
        super().__init__()
        if not isinstance(kb, KnowledgeBase):
            raise TypeError(f"kb must be a knowledge base from load_kb, not {kb!r}.")
        if reduction not in _REDUCTIONS:
            raise ValueError(f"reduction must be one of {_REDUCTIONS}, not {reduction!r}.")
        self.kb, self.reduction = kb, reduction
        self._memory: dict[Hashable, Any] = {}
        self._rng = np.random.default_rng(torch.initial_seed())

    def forward(
        self,
        logits: torch.Tensor,
        y: Any,
        context: Sequence[Any] | None = None,
        lengths: ArrayLike | torch.Tensor | None = None,
    ) -> torch.Tensor:
        """Return the loss.

        Parameters
        ----------
        logits : tensor of shape (batch, positions, labels)
            On any device, with columns in the order of `kb.labels`. With named attributes a row
            holds those of one instance, side by side.
        y
            The target of each example. None means that any well-formed labels will do.
        context
            The context of each example, if the rules take one.
        lengths
            The number of positions of each example. Logits past it are padding, and are ignored.
        """
        sizes = self._sizes(logits, lengths)
        targets = _rows("y", y, len(sizes))
        contexts = (
            None if context is None else list(map(_plain, _rows("context", context, len(sizes))))
        )
        if len(sizes) == 0:
            return self._reduced(logits.sum(dim=(1, 2)))
        width, sizes = self.kb.width, sizes * self.kb.width
        is_used = np.arange(logits.shape[1] * width) < sizes[:, None]
        scores = self._log_softmax(logits, is_used)

        def perceive(examples: np.ndarray) -> np.ndarray:
            return scores[spans(offsets_of(sizes)[examples], sizes[examples])]

        observed = planner_of(self.kb).observe(
            self.kb, targets, sizes, contexts, perceive, self._memory
        )
        if observed.impossible.any():
            example = observed.impossible.argmax()
            warnings.warn(
                f"No {sizes[example]} labels entail the target {observed.targets[example]!r} in "
                f"{self.kb.name}, so its loss is infinite.",
                AbductionWarning,
                stacklevel=4,
            )
        totals, marginals = _averaged(observed).spaces(scores, rng=self._rng).sweep(scores)
        gradient = np.zeros((*is_used.shape, scores.shape[1]))
        gradient[is_used] = np.exp(scores) * marginals.sum(axis=1, keepdims=True) - marginals
        gradient = gradient.reshape(*logits.shape[:2], width, -1).sum(axis=2)
        return self._reduced(_Loss.apply(logits, -totals, gradient))

    def _reduced(self, losses: torch.Tensor) -> torch.Tensor:
        return losses if self.reduction == "none" else getattr(losses, self.reduction)()

    def _sizes(self, logits: torch.Tensor, lengths: Any) -> np.ndarray:
        """Check the shape of the logits, and return each example's length."""
        n_labels = len(self.kb.labels)
        if logits.ndim != 3 or logits.shape[2] != n_labels:
            raise ValueError(
                f"logits must have the shape (batch, positions, {n_labels}), "
                f"not {tuple(logits.shape)}."
            )
        count, longest = logits.shape[:2]
        if lengths is None or count == 0:
            return np.full(count, longest)
        sizes = np.asarray(_rows("lengths", lengths, count))
        if sizes.dtype.kind not in "iu" or ((sizes < 1) | (sizes > longest)).any():
            raise ValueError(f"lengths must be whole numbers from 1 to {longest}, not {sizes}.")
        return sizes

    def _log_softmax(self, logits: torch.Tensor, is_used: np.ndarray) -> np.ndarray:
        """Return the log probabilities of the positions that are not padding, stacked."""
        examples, positions = np.nonzero(is_used)
        rows = logits.detach().cpu().double().numpy()[examples, positions // self.kb.width]
        rows[~self.kb.allowed(int(positions.max()) + 1)[positions]] = -np.inf
        top = rows.max(axis=1, keepdims=True)
        if not np.isfinite(top).all():
            raise ValueError("logits must not hold NaN or +inf, nor -inf for all of a position.")
        rows -= top
        return rows - np.log(np.exp(rows).sum(axis=1, keepdims=True))

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_memory": {}}

    def extra_repr(self) -> str:
        """Show the rules and the reduction."""
        return f"{self.kb!r}, reduction={self.reduction!r}"


class _Loss(torch.autograd.Function):
    """Ties each example's loss and gradient, which were worked out on the host, to its logits."""

    @staticmethod
    def forward(ctx: Any, logits: torch.Tensor, losses: Any, gradient: Any) -> torch.Tensor:
        kind = torch.promote_types(logits.dtype, torch.float32)
        ctx.gradient = torch.as_tensor(gradient, dtype=kind, device=logits.device)
        return torch.as_tensor(losses, dtype=kind, device=logits.device)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, outer: torch.Tensor) -> tuple[Any, ...]:
        return ctx.gradient * outer[:, None, None], None, None


def _rows(name: str, values: Any, count: int) -> Any:
    """Return one entry for each example, with tensors as arrays.

    A DataLoader collates tuples and dicts into a list or a dict of columns. That is undone.
    """
    if isinstance(values, Mapping):
        columns = (_rows(name, column, count) for column in values.values())
        return [dict(zip(values, row, strict=True)) for row in zip(*columns, strict=True)]
    if isinstance(values, str) or not hasattr(values, "__len__") or getattr(values, "ndim", 1) == 0:
        raise ValueError(f"{name} must have an entry for each example, but it is {values!r}.")
    if hasattr(values, "__array__"):
        rows: Any = _on_host(values)
    elif _are_columns(values, count):
        if len(values) == count:
            raise ValueError(
                f"{name} is {count} tensors of {count} entries, which may be its rows or, from a "
                f"DataLoader, its columns. Pass a tensor with a row for each example, or tuples."
            )
        rows = list(zip(*(_rows(name, column, count) for column in values), strict=True))
    else:
        rows = [_on_host(x)[()] if isinstance(x, torch.Tensor) else x for x in values]
    if len(rows) != count:
        raise ValueError(f"logits has {count} examples, but {name} has {len(rows)}.")
    return rows


def _are_columns(values: Any, count: int) -> bool:
    has_tensor = any(isinstance(x, torch.Tensor) and x.ndim for x in values)
    return has_tensor and len(values) * count > 1 and all(len(x) == count for x in values)


def _on_host(values: Any) -> np.ndarray:
    if isinstance(values, torch.Tensor):
        values = values.detach().cpu()
        values = values.float() if values.dtype is torch.bfloat16 else values
    return np.asarray(values)


def _plain(context: Any) -> Any:
    """Turn NumPy's scalars into Python's, which do not overflow, and float32's 0.3 into 0.3."""
    if isinstance(context, np.generic):
        return float(str(context)) if isinstance(context, np.floating) else context.item()
    if type(context) is dict:
        return {key: _plain(value) for key, value in context.items()}
    return tuple(map(_plain, context)) if type(context) is tuple else context


def _averaged(observed: Observations) -> Observations:
    if observed.n_worlds == 1:
        return observed
    shape = len(observed), observed.n_worlds
    return observed.weighted(np.full(shape, -math.log(observed.n_worlds)))
