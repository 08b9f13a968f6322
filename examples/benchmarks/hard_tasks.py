"""Rules that the compiler cannot answer, each with a way to draw examples of it."""

import hashlib
import heapq
import itertools
import math
from collections.abc import Callable
from decimal import ROUND_HALF_UP, Decimal
from typing import NamedTuple

import numpy as np

TERRAIN = (8, 12, 53, 77, 92)
CELLS = list(itertools.product(range(9), repeat=2))
GROUPS = [
    [i for i, cell in enumerate(CELLS) if key(*cell) == n]
    for key in (lambda r, c: r, lambda r, c: c, lambda r, c: r // 3 * 3 + c // 3)
    for n in range(9)
]
WIRES = [(i, i + 1) for i in range(36) if i % 6 < 5] + [(i, i + 6) for i in range(30)]


def evaluated_sum(z):
    return eval("+".join(map(str, z)))


def class_counts(z):
    return tuple(z.count(label) for label in range(10))


def is_sudoku(z):
    return all(len({z[i] for i in group}) == 9 for group in GROUPS)


def order(z):
    return tuple(sorted(range(len(z)), key=z.__getitem__))


def receipt(z):
    """Each line is a quantity and a price in cents, and tax is 8%."""
    lines = (z[i : i + 4] for i in range(0, len(z), 4))
    cents = sum(count * (100 * a + 10 * b + c) for count, a, b, c in lines)
    return (cents * Decimal("0.0108")).quantize(Decimal("0.01"), ROUND_HALF_UP)


def connected(z):
    """Do the closed wires of a 6x6 grid join two opposite corners?"""
    neighbours = {node: [] for node in range(36)}
    for (a, b), closed in zip(WIRES, z, strict=True):
        if closed:
            neighbours[a].append(b)
            neighbours[b].append(a)
    seen, stack = {0}, [0]
    while stack:
        for node in neighbours[stack.pop()]:
            if node not in seen:
                seen.add(node)
                stack.append(node)
    return 35 in seen


def cheapest_path(z):
    """Which cells lie on the cheapest king's walk across a square grid?"""
    side, frontier, previous = math.isqrt(len(z)), [(0, 0, -1)], {}
    while len(z) - 1 not in previous:
        cost, cell, before = heapq.heappop(frontier)
        if cell in previous:
            continue
        previous[cell] = before
        row, column = divmod(cell, side)
        for r in range(max(0, row - 1), min(side, row + 2)):
            for step in range(r * side + max(0, column - 1), r * side + min(side, column + 2)):
                if step not in previous:
                    heapq.heappush(frontier, (cost + TERRAIN[z[step]], step, cell))
    on_path, cell = [False] * len(z), len(z) - 1
    while cell >= 0:
        on_path[cell], cell = True, previous[cell]
    return tuple(on_path)


def hashed(z):
    return int.from_bytes(hashlib.md5(bytes(z)).digest()[:4])


def hashed_bit(z):
    return hashed(z) % 2


def uniform(n_labels, *lengths):
    return lambda rng: rng.integers(n_labels, size=rng.choice(lengths))


def board(rng):
    """Shuffle a solved board, and spoil one cell of every other."""
    rows, columns = (
        np.concatenate([3 * band + rng.permutation(3) for band in rng.permutation(3)])
        for _ in range(2)
    )
    z = rng.permutation(9)[(3 * (rows[:, None] % 3) + rows[:, None] // 3 + columns) % 9].ravel()
    z[rng.integers(81)] += rng.integers(2) * rng.integers(1, 9)
    return z % 9


class Task(NamedTuple):
    rule: Callable
    n_labels: int
    draw: Callable
    n_examples: int
    labels_each: int = 0


TASKS = {
    "sum8": Task(sum, 10, uniform(10, 8), 7500),
    "eval8": Task(evaluated_sum, 10, uniform(10, 8), 7500),
    "sum32": Task(sum, 10, uniform(10, 32), 4000),
    "eval32": Task(evaluated_sum, 10, uniform(10, 32), 4000),
    "counts": Task(class_counts, 10, uniform(10, 64), 1000),
    "sudoku": Task(is_sudoku, 9, board, 1000, labels_each=1),
    "order": Task(order, 10, uniform(10, 8), 7500),
    "receipts": Task(receipt, 10, uniform(10, 8, 12, 16, 20), 4300),
    "connected": Task(connected, 2, lambda rng: (rng.random(60) < 0.6).astype(int), 1000),
    "paths": Task(cheapest_path, 5, uniform(5, 144), 1000),
    "hash": Task(hashed, 10, uniform(10, 16), 2000),
    "hashed_bit": Task(hashed_bit, 10, uniform(10, 16), 2000),
}


def examples(task, images, classes, rng, count=None):
    """Return images, targets and labels. No image is used again before all of its class are."""
    pools = [itertools.cycle(rng.permutation(np.flatnonzero(classes == c))) for c in range(10)]
    Z = [task.draw(rng).tolist() for _ in range(count or task.n_examples)]
    X = [images[[next(pools[label]) for label in z]] for z in Z]
    return (np.stack(X) if len(set(map(len, Z))) == 1 else X), list(map(task.rule, Z)), Z
