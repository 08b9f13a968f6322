"""Small random tasks, and their shortcuts by brute force."""

import itertools
from typing import NamedTuple

import numpy as np

from ablkit import load_kb


class Task(NamedTuple):
    table: dict
    domains: list
    rows: list
    separate: bool

    def kb(self, **options):
        table = self.table
        is_shared = all(domain == self.domains[0] for domain in self.domains)
        labels = self.domains[0] if is_shared else self.domains
        return load_kb(lambda z: table[tuple(z)], labels, **options)

    def slot(self, position, label):
        return position if self.separate else 0, label

    def maps(self):
        """Return every map from (head, label) to label that keeps all targets."""
        slots = sorted({self.slot(*cell) for row in self.rows for cell in enumerate(row)})
        labels = sorted(set().union(*self.domains))
        found = []
        for images in itertools.product(labels, repeat=len(slots)):
            to = dict(zip(slots, images, strict=True))
            if all(
                self.table.get(tuple(to[self.slot(*cell)] for cell in enumerate(row)))
                == self.table[row]
                for row in self.rows
            ):
                found.append(to)
        return found


def random_task(seed, separate=None):
    rng = np.random.default_rng(seed)
    separate = rng.random() < 0.3 if separate is None else separate
    n_labels = 2 if separate else int(rng.integers(3, 6))
    length = int(rng.integers(2, 5 if separate else 4))
    domains = [list(range(n_labels))] * length
    if n_labels > 3 and rng.random() < 0.25:
        domains = [list(range(n_labels - 1)), *[list(range(1, n_labels))] * (length - 1)]
    weights, modulus = rng.integers(0, 3, length), int(rng.integers(2, 7))
    rule = [
        sum,
        max,
        lambda z: int(weights @ z) % modulus,
        lambda z: len(set(z)),
        lambda z: abs(z[0] - z[-1]),
        lambda z: int(z[0] < z[-1]),
        lambda z: z[: length - 1],
        lambda z: int(rng.integers(modulus)),
    ][seed % 8]
    table = {z: rule(z) for z in itertools.product(*domains)}
    sequences = list(table)
    count = min(len(table), int(rng.choice([3, 6, 12, 200])))
    rows = [sequences[i] for i in rng.choice(len(table), count, replace=False)]
    return Task(table, domains, rows, bool(separate))
