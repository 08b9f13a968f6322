"""Binary equations whose operator is unknown: the DBA, RBA and HMS tasks."""

import itertools
import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray as Array

from ablkit.knowledge import KnowledgeBase, load_kb

from ._base import Split, render, rule_file

SYMBOLS = (0, 1, "+", "=")
"""The labels of the "equations" rules."""

ADDITION_TABLE = {"operator(0, 0)": (0,), "operator(0, 1)": (1,), "operator(1, 1)": (1, 0)}
"""The operator table of binary addition."""


def equation_kb(complete: bool = False, **options: Any) -> KnowledgeBase:
    """Return the rules with the operator table unknown or, if `complete`, that of addition."""
    results = [bits for size in (1, 2) for bits in itertools.product((0, 1), repeat=size)]
    unknown = dict.fromkeys(ADDITION_TABLE, results)
    kb = load_kb(rule_file("equations"), SYMBOLS, query="equation", unknown=unknown, **options)
    return kb.assume(ADDITION_TABLE) if complete else kb


def make_equations(
    images: Array,
    classes: Array,
    *,
    n_examples: int = 1800,
    lengths: Iterable[int] = range(5, 11),
    operation: Callable[[int, int], int] = operator.add,
    false_share: float = 0.0,
    random_state: Any = None,
) -> Split:
    """Write equations X+Y=Z in images, with each length equally likely.

    Images of class `i` stand for `SYMBOLS[i]`. A share of the equations is well-formed
    but false. Lengths that no such equation has are passed over.
    """
    rng, lengths = np.random.default_rng(random_state), set(lengths)
    pools: dict[bool, dict[int, list[str]]] = {True: {}, False: {}}
    numerals = {
        size: [n for n in range(2**size) if max(n.bit_length(), 1) == size]
        for size in range(1, max(lengths) - 3)
    }
    for sizes in itertools.product(numerals, repeat=3):
        for x, y, z in (
            itertools.product(*map(numerals.__getitem__, sizes))
            if sum(sizes) + 2 in lengths
            else ()
        ):
            pools[operation(x, y) == z].setdefault(sum(sizes) + 2, []).append(f"{x:b}+{y:b}={z:b}")
    truths, rows = rng.random(n_examples) >= false_share, []
    shared = sorted(pools[True].keys() & pools[False].keys())
    for truth in truths.tolist():
        pool = pools[truth][int(rng.choice(shared))]
        rows.append(["01+=".index(symbol) for symbol in pool[rng.integers(len(pool))]])
    return Split(
        render(rows, images, classes, rng), truths, [[SYMBOLS[i] for i in row] for row in rows]
    )
