"""Abduction as a torch loss, for a training loop of one's own."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike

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
            On any device, with columns in the order of `kb.labels`.
        y
            The target of each example. None means that any well-formed labels will do.
        context
            The context of each example, if the rules take one.
        lengths
            The number of positions of each example. Logits past it are padding, and are ignored.
        """
        sizes = self._sizes(logits, y, context, lengths)
        log_proba = self._log_softmax(logits, sizes)
        scores = log_proba.detach().cpu().double().numpy()
        if np.isnan(scores).any():
            raise ValueError("logits must not hold NaN or +inf, nor -inf for all of a position.")
        offsets = np.append(0, sizes.cumsum())

        def perceive(examples: np.ndarray) -> np.ndarray:
            return np.concatenate([scores[offsets[i] : offsets[i + 1]] for i in examples])

        contexts = None if context is None else _on_host(context)
        planner = planner_of(self.kb)
        observed = planner.observe(self.kb, _on_host(y), sizes, contexts, perceive, self._memory)
        totals, marginals = _averaged(observed).spaces(scores, rng=self._rng).sweep(scores)
        losses = _Loss.apply(log_proba, totals, marginals, sizes)
        return losses if self.reduction == "none" else getattr(losses, self.reduction)()

    def _sizes(self, logits: torch.Tensor, y: Any, context: Any, lengths: Any) -> np.ndarray:
        """Check the arguments against each other, and return each example's length."""
        n_labels = len(self.kb.labels)
        if logits.ndim != 3 or logits.shape[2] != n_labels:
            raise ValueError(
                f"logits must have the shape (batch, positions, {n_labels}), "
                f"not {tuple(logits.shape)}."
            )
        count, longest = logits.shape[:2]
        for name, values in {"y": y, "context": context, "lengths": lengths}.items():
            if values is not None and len(values) != count:
                raise ValueError(f"logits has {count} examples, but {name} has {len(values)}.")
        sizes = np.full(count, longest) if lengths is None else np.asarray(_on_host(lengths))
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


def _on_host(values: Any) -> Any:
    """Return a tensor as an array, and other values in a list, with their tensors as arrays."""
    if isinstance(values, torch.Tensor):
        values = values.detach().cpu()
        return (values.float() if values.dtype is torch.bfloat16 else values).numpy()
    if hasattr(values, "__array__"):
        return np.asarray(values)
    return [_on_host(x)[()] if isinstance(x, torch.Tensor) else x for x in values]


def _averaged(observed: Observations) -> Observations:
    if observed.n_worlds == 1:
        return observed
    shape = len(observed), observed.n_worlds
    return observed.weighted(np.full(shape, -math.log(observed.n_worlds)))
