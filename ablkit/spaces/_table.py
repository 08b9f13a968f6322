"""Tabulation: ask the real engine about every sequence of a region."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray as Array

from ablkit.knowledge._targets import AnswerIndex, Answers, Matcher

from ._graph import Graph


def list_paths(graph: Graph, length: int, n_labels: int) -> Array:
    """Return every sequence of a one-example graph as a row of label indices."""
    first = np.searchsorted(graph.source, np.arange(graph.n_nodes + 1))
    nodes = graph.ends[0]
    codes = np.zeros((1, length), np.min_scalar_type(n_labels))
    for _ in range(length):
        degrees = first[nodes + 1] - first[nodes]
        edges = spans(first[nodes], degrees)
        codes, nodes = np.repeat(codes, degrees, axis=0), graph.target[edges]
        position, label = np.divmod(graph.cell[edges], n_labels)
        codes[np.arange(len(codes)), position] = label
    return codes


def spans(starts: Array, lengths: Array) -> Array:
    """Concatenate `arange(start, start + length)` over both arrays."""
    stops = np.cumsum(lengths)
    return np.repeat(starts - stops + lengths, lengths) + np.arange(stops[-1] if len(stops) else 0)


class Table:
    """Sequences, grouped by what they entail."""

    def __init__(self, codes: Array, answers: Sequence[Answers], matcher: Matcher) -> None:
        self.codes = codes
        ids: dict[Any, int] = {}
        found = np.array([ids.setdefault(a, len(ids)) for row in answers for a in row], np.int64)
        rows = np.repeat(np.arange(len(answers)), np.fromiter(map(len, answers), np.int64))
        self._weighted = any(issubclass(kind, Mapping) for kind in set(map(type, answers)))
        log_p = np.zeros(len(rows))
        if self._weighted:
            chances = (
                row.values() if isinstance(row, Mapping) else [1] * len(row) for row in answers
            )
            log_p[:] = [math.log(p) if p > 0 else -math.inf for row in chances for p in row]
        order = np.argsort(found, kind="stable")
        self._rows, self._log_p = rows[order], log_p[order]
        self._first = np.searchsorted(found[order], np.arange(len(ids) + 1))
        self._index = AnswerIndex(matcher, ids)
        self._repeats = bool((rows[1:] == rows[:-1]).any())

    def select(self, target: Any) -> tuple[Array, Array]:
        """Return the sequences that entail `target`, and their log weights."""
        matches, weights = self._index.find(target)
        ids = np.array(matches, np.int64)
        sizes = self._first[ids + 1] - self._first[ids]
        entries = spans(self._first[ids], sizes)
        rows, log_weights = self._rows[entries], self._log_p[entries] + np.repeat(weights, sizes)
        if self._repeats:
            rows, inverse = np.unique(rows, return_inverse=True)
            merged = np.full(len(rows), -np.inf)
            (np.logaddexp if self._weighted else np.maximum).at(merged, inverse, log_weights)
            log_weights = merged
        return self.codes[rows], log_weights
