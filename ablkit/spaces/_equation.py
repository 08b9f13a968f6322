"""The compiler's expansion, in bulk, for `f0(z0) + f1(z1) + ... == total`.

Here a remainder is just an integer: what the open positions must still add up to. It
lives only if it lies within their range and is a multiple of their common factor.
"""

from __future__ import annotations

import bisect
import itertools
import math
import operator
from collections import defaultdict
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray as Array

from ablkit import symbolic as sym
from ablkit.exceptions import LimitError

from ._store import Layers


def expand_equations(body: sym.Expr, totals: list[int], max_nodes: int) -> Layers:
    """Return the diagram of `body == total` for each of `totals`."""
    pool, size = body.pool, body.pool.sizes[0]
    terms = {sym.variable_of(term): (weight, term.data) for term, weight in sym.terms_of(body)}
    weights, tables = zip(
        *(terms.get(i, (0, (0,) * size)) for i in range(pool.length)), strict=True
    )
    order = sorted(range(pool.length), key=lambda position: abs(weights[position]))
    steps = [[weights[position] * entry for entry in tables[position]] for position in order]
    # What the positions after each one can contribute.
    later = [[0], *steps[:0:-1]]
    lows = list(itertools.accumulate(map(min, later)))[::-1]
    highs = list(itertools.accumulate(map(max, later)))[::-1]
    factors = list(itertools.accumulate((math.gcd(*step) for step in later), math.gcd))[::-1]

    remainders = sorted(set(totals))
    roots = np.array([bisect.bisect_left(remainders, total) for total in totals])
    children, unit = [], 1
    for step, low, high, factor in zip(steps, lows, highs, factors, strict=True):
        # Remainders are kept divided by `unit`, the factor that they all share.
        factor = factor or unit
        max_nodes -= len(remainders)
        amounts, bounds = [amount // unit for amount in step], (low // factor, high // factor)
        layer, remainders = _layer(remainders, amounts, factor // unit, bounds, max_nodes)
        children.append(layer)
        unit = factor
    return Layers(order, roots, children, np.zeros(len(remainders)))


def _layer(
    remainders: list[int], amounts: list[int], ratio: int, bounds: tuple[int, int], max_nodes: int
) -> tuple[Array, list[int]]:
    """Take each amount from the sorted remainders, and keep what `ratio` divides within `bounds`.

    Returns the children and their sorted remainders. These may be too big for NumPy, so each
    label is one pass of `map` over the remainders that it suits.
    """
    classes: dict[int, tuple[Any, list[int]]] = {0: (np.arange(len(remainders)), remainders)}
    if ratio > 1:
        classes = defaultdict(lambda: ([], []))
        for node, (quotient, residue) in enumerate(map(divmod, remainders, repeat(ratio))):
            nodes, quotients = classes[residue]
            nodes.append(node)
            quotients.append(quotient)
    layer, numbers = np.full((len(remainders), len(amounts)), -1, np.int32), itertools.count()
    ids: dict[int, int] = {}
    for label, amount in enumerate(amounts):
        shift, residue = divmod(amount, ratio)
        nodes, quotients = classes[residue]
        start = bisect.bisect_left(quotients, bounds[0] + shift)
        stop = bisect.bisect_right(quotients, bounds[1] + shift)
        rests = map(operator.sub, quotients[start:stop], repeat(shift))
        layer[nodes[start:stop], label] = np.fromiter(map(ids.setdefault, rests, numbers), np.int32)
        if len(ids) > max_nodes:
            raise LimitError("the diagram passed its node limit")
    kept, ranks = sorted(ids), np.full(next(numbers) + 1, -1, np.int32)
    ranks[np.fromiter(map(ids.__getitem__, kept), int)] = np.arange(len(kept))
    return ranks[layer], kept
