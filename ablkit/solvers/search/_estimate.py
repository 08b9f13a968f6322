"""A target's probability and posterior, from weighted draws.

Let `p` be the model's distribution, `z[k]` the draws with weights `u[k]`, and `w[k]` the weight
that the rules give a draw for the target. Then `sum(u * w)` is an unbiased estimate of the target's
probability, and by Bayes' rule the posterior of label `a` at position `i` is

    p(i, a) * E[w | z[i] = a] / E[w],

with both means taken over the draws. Where `w` is the same for all draws the ratio is exactly 1,
so an example that teaches nothing gets the model's own probabilities back, and moves nothing.

If no draw entails the target, each part of it gives partial credit in place of `w`, and the parts'
departures from 1 are added. That is a gradient step on the sum of the parts' log likelihoods.
Training takes that step for any target of several parts, since every draw then says something,
whereas a lucky hit says as much of the labels that did not matter as of those that did.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray as Array

from ._calls import Tried
from ._credit import credit, distances, has_parts


class Estimate(NamedTuple):
    """The target's log probability, the posterior, and `1 / sum(share ** 2)` over the draws.

    `sampled` is False if the draws were all the sequences there are.
    """

    log_total: float
    posterior: Array
    effective_size: float
    sampled: bool


def estimate(
    proba: Array, draws: Tried, weights: Array, target: Any, smooth: bool, by_parts: bool
) -> Estimate:
    """Estimate from draws of `proba`.

    Partial credit is given only if the rules are `smooth`; with `by_parts`, in spite of hits.
    """
    joint = np.log(weights) + draws.log_weights
    log_total = float(np.logaddexp.reduce(joint))
    sampled = len(weights) < math.prod(np.count_nonzero(proba, axis=1).tolist())
    is_hit = log_total > -math.inf
    if not (is_hit or sampled):
        return Estimate(log_total, np.zeros(proba.shape), len(weights), sampled)
    if smooth and sampled and (not is_hit or (by_parts and _is_plain(draws, target))):
        shares = weights[:, None] * credit(distances(draws.answers, target))
    else:
        shares = (np.exp(joint - log_total) if is_hit else weights)[:, None]
    shares = shares / shares.sum(axis=0)
    if not is_hit:
        log_total = math.log(weights.min()) - math.log(2)  # Below what the draws can resolve.
    gains = (shares - weights[:, None]).sum(axis=1)
    # Many parts may pull one way, but no draw can lose more than its weight. Cutting losses off
    # instead would favour rare labels, and keep the model from ever growing sure.
    gains /= max(1.0, (-gains / weights).max())
    posterior = _tilted(proba, draws.codes, weights, gains)
    return Estimate(log_total, posterior, 1 / (shares**2).sum(axis=0).mean(), sampled)


def _is_plain(draws: Tried, target: Any) -> bool:
    """Tell whether a target has parts, and the draws' only answers say all about their weights."""
    is_single = all(type(row) is tuple and len(row) <= 1 for row in draws.answers)
    return has_parts(target) and is_single and set(draws.log_weights) <= {0, -np.inf}


def _tilted(proba: Array, codes: Array, weights: Array, gains: Array) -> Array:
    """Scale each label's probability by what its draws gained, relative to their weight."""
    cells = (codes + np.arange(0, proba.size, proba.shape[1])).ravel()
    drawn = np.bincount(cells, weights.repeat(len(proba)), proba.size).reshape(proba.shape)
    gained = np.bincount(cells, gains.repeat(len(proba)), proba.size).reshape(proba.shape)
    scale = np.divide(proba, drawn, out=np.zeros(proba.shape), where=drawn > 0)
    posterior = np.maximum(proba + scale * gained, 0)
    return posterior / posterior.sum(axis=1, keepdims=True)
