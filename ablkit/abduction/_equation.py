"""The compiler's expansion, in bulk, for `f0(z0) + f1(z1) + ... == total`.

Here a remainder is just an integer: what the open positions must still add up to. It
lives only if it lies within their range and is a multiple of their common factor.
"""

from __future__ import annotations

import itertools
import math

import numpy as np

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

    ids = {total: i for i, total in enumerate(dict.fromkeys(totals))}
    roots = np.array([ids[total] for total in totals])
    children, unit = [], 1
    for step, low, high, factor in zip(steps, lows, highs, factors, strict=True):
        # Remainders are kept divided by `unit`, the factor that they all share.
        factor = factor or unit
        ratio, low, high = factor // unit, low // factor, high // factor
        options: dict[int, list[tuple[int, int]]] = {}
        for label, amount in enumerate(step):
            quotient, residue = divmod(amount // unit, ratio)
            options.setdefault(residue, []).append((label, quotient))
        current, ids, unit = ids, {}, factor
        max_nodes -= len(current)
        layer = [-1] * (len(current) * size)
        for cell, remainder in zip(itertools.count(0, size), current):
            quotient, residue = divmod(remainder, ratio)
            for label, amount in options.get(residue, ()):
                if low <= (rest := quotient - amount) <= high:
                    layer[cell + label] = ids.setdefault(rest, len(ids))
            if len(ids) > max_nodes:
                raise LimitError("the diagram passed its node limit")
        children.append(np.array(layer, np.int32).reshape(-1, size))
    return Layers(order, roots, children, np.zeros(len(ids)))
