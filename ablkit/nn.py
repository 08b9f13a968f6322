"""Abduction as a torch loss, for a training loop of one's own."""

from __future__ import annotations

import math
import warnings
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from ablkit.exceptions import AbductionWarning
from ablkit.knowledge import KnowledgeBase, planner_of
from ablkit.spaces import Observations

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
        if (width := self.kb.width) > 1:
            logits, sizes = logits.repeat_interleave(width, dim=1), sizes * width
        log_proba = self._log_softmax(logits, sizes)
        scores = log_proba.detach().cpu().double().numpy()
        if np.isnan(scores).any():
            raise ValueError("logits must not hold NaN or +inf, nor -inf for all of a position.")
        offsets = np.append(0, sizes.cumsum())

        def perceive(examples: np.ndarray) -> np.ndarray:
            return np.concatenate([scores[offsets[i] : offsets[i + 1]] for i in examples])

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
        return self._reduced(_Loss.apply(log_proba, totals, marginals, sizes))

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

    def _log_softmax(self, logits: torch.Tensor, sizes: np.ndarray) -> torch.Tensor:
        """Return the log probabilities of the positions that are not padding, stacked."""
        longest = int(sizes.max(initial=1))
        logits = logits[:, :longest].to(torch.promote_types(logits.dtype, torch.float32))
        allowed = self.kb.allowed(longest)
        if not allowed.all():
            logits = logits.masked_fill(torch.tensor(~allowed, device=logits.device), -math.inf)
        rows = logits.flatten(end_dim=1)
        if (sizes < longest).any():
            used = np.flatnonzero(np.arange(longest) < sizes[:, None])
            rows = rows[torch.tensor(used, device=rows.device)]
        return rows.log_softmax(dim=1)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_memory": {}}

    def extra_repr(self) -> str:
        """Show the rules and the reduction."""
        return f"{self.kb!r}, reduction={self.reduction!r}"


class _Loss(torch.autograd.Function):
    """Minus the log totals, whose gradient in the log probabilities is minus the marginals."""

    @staticmethod
    def forward(
        ctx: Any, log_proba: torch.Tensor, totals: Any, marginals: Any, sizes: Any
    ) -> torch.Tensor:
        ctx.owner = torch.tensor(np.repeat(np.arange(len(sizes)), sizes), device=log_proba.device)
        ctx.gradient = log_proba.new_tensor(-marginals)
        return log_proba.new_tensor(-totals)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, outer: torch.Tensor) -> tuple[Any, ...]:
        return ctx.gradient * outer[ctx.owner, None], None, None, None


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
