"""The best members of a network, by branch and bound."""

import heapq

import numpy as np
from numpy.typing import NDArray as Array

from .._likeliest import score_of
from ._network import ROUGH, Conjunction, Violation

_JITTER = 1e-10
"""Breaks ties, so that the best label of each position belongs to one and the same sequence."""

_SLACK = 1e-7
"""A branch is cut unless it may beat the last of the best by this much, relative to its size."""


def best_members(
    network: Conjunction | Violation, scores: Array, k: int, budget: float
) -> tuple[Array, Array, bool]:
    """Return up to `k` members, their scores, and whether `budget` branches proved them the best.

    The search is depth first. Each branch passes messages, which also rule labels out, drops the
    cells that cannot beat the `k`-th best so far, and splits on one label at one position.
    """
    found: dict[bytes, float] = {}

    def offer(codes: Array) -> bool:
        score = float(score_of(scores, codes))
        member = bool(score > -np.inf) and network.holds(codes)
        if member:
            found[codes.tobytes()] = score
        return member

    done = offer(scores.argmax(axis=1)) and k == 1
    if not done and network.tree is None:
        offer(network.sweep(scores, ROUGH)[1].argmax(axis=1))
    jitter = _JITTER * np.random.default_rng(0).random(scores.shape)
    branches = [] if done else [network.start(scores + jitter)]
    while branches and budget >= 1:
        state, budget = branches.pop(), budget - 1
        if (bound := network.bound(state)) is None:
            continue
        member = offer(bound.guess)
        last = heapq.nlargest(k, found.values())[-1] if len(found) >= k else -np.inf
        # Messages that have not settled may bound less tightly than the scores alone do.
        own = _through_each_cell(np.where(bound.cells > -np.inf, scores, -np.inf))
        enough = last + _SLACK * (1 + abs(last)) if len(found) >= k else last
        allowed = np.minimum(bound.cells, own) > enough
        if not allowed.any(axis=1).all():
            continue
        cells = np.where(allowed, bound.cells, -np.inf)
        position = _to_split(cells if member else cells + own, member)
        if position is None:
            offer(cells.argmax(axis=1))
            continue
        chosen, others = allowed.copy(), allowed.copy()
        label = cells[position].argmax()
        chosen[position] = np.arange(cells.shape[1]) == label
        others[position, label] = False
        # After a member, the next best differs from it; before one, its likeliest label is best.
        branches += map(state.within, (chosen, others) if member else (others, chosen))
    best = heapq.nlargest(k, found, key=found.__getitem__)
    codes = np.frombuffer(b"".join(best), np.intp).reshape(-1, len(scores))
    return codes, np.array([found[key] for key in best]), not branches


def _through_each_cell(scores: Array) -> Array:
    """Return the best score of any sequence, whatever the rules, that uses each cell."""
    tops = scores.max(axis=1, keepdims=True)
    return scores - tops + tops.sum()


def _to_split(cells: Array, member: bool) -> int | None:
    """Choose the open position that is in most doubt if a member is in hand, else the surest."""
    is_open = np.isfinite(cells).sum(axis=1) > 1
    if not is_open.any():
        return None
    gaps = cells - cells.max(axis=1, keepdims=True)
    if member:
        return int(np.where(is_open, np.partition(gaps, -2, axis=1)[:, -2], -np.inf).argmax())
    return int(np.where(is_open, np.exp(gaps).sum(axis=1), np.inf).argmin())
