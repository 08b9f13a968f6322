"""A guess at the rules: a layered automaton whose last states have answers."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray as Array

from ablkit.knowledge import Answers


@dataclass(frozen=True, eq=False)
class Automaton:
    """`tables[i][state, label]` is the state after position `i`; labels count within its domain.

    `error` is the share of fresh test sequences that it got wrong.
    """

    tables: list[Array]
    answers: list[Answers]
    error: float = 1.0

    @property
    def n_states(self) -> int:
        """The number of states."""
        return sum(map(len, self.tables)) + len(self.answers)

    def run(self, rows: Array) -> Array:
        """Return the state of each row before each position, and after the last."""
        states = np.zeros((len(rows), len(self.tables) + 1), np.int64)
        for position, table in enumerate(self.tables):
            states[:, position + 1] = table[states[:, position], rows[:, position]]
        return states

    def members(self, ends: Array, rng: np.random.Generator) -> Array:
        """Draw a sequence that leads to each of `ends`, by walking backwards.

        Half are uniform among such sequences. The others take each edge alike, and so visit the
        states that few sequences reach.
        """
        prefixes = [np.ones(1)]
        for table in self.tables[:-1]:
            counts = np.bincount(table.ravel(), prefixes[-1].repeat(table.shape[1]))
            prefixes.append(np.maximum(counts / counts.max(), 1e-300))
        rows, states = np.empty((len(ends), len(self.tables)), np.int64), ends
        for position in reversed(range(len(self.tables))):
            table = self.tables[position]
            edges = by_child(table)
            children, weights = table.ravel()[edges], prefixes[position][edges // table.shape[1]]
            first = np.searchsorted(children, [states, states + 1])
            luck = rng.random(len(ends))
            # The shares of each child's edges add up to 1, so child `c` owns the span from `c` on.
            reach = np.cumsum(weights / np.bincount(children, weights)[children])
            picks = np.searchsorted(reach, states + luck)
            picks[::2] = (first[0] + luck * (first[1] - first[0]))[::2]
            picks = picks.clip(first[0], first[1] - 1)
            states, rows[:, position] = np.divmod(edges[picks], table.shape[1])
        return rows


def by_child(table: Array) -> Array:
    """Return a table's flat indices, sorted by the state that they lead to."""
    return np.argsort(table.astype(np.min_scalar_type(table.max())), axis=None, kind="stable")
