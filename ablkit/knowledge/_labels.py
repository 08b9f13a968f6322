"""The concept labels of a knowledge base, and their indices."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from numpy.typing import NDArray as Array

from ._targets import plain


class LabelSet:
    """One list of labels for every position, or one for each."""

    def __init__(self, labels: Iterable[Any]) -> None:
        if isinstance(labels, set | frozenset):
            raise ValueError(
                "labels must have an order, since it fixes the columns; a set has none."
            )
        given = list(labels)
        separate = bool(given) and all(isinstance(entry, list | range) for entry in given)
        rows = [[plain(label) for label in row] for row in (given if separate else [given])]
        for row in rows:
            if not row or None in row:
                raise ValueError("labels must not be empty, and None cannot be a label.")
            if repeated := [label for label, count in Counter(row).items() if count > 1]:
                raise ValueError(f"labels holds {repeated[0]!r} more than once.")
        self.given = rows if separate else rows[0]
        self.labels = tuple(dict.fromkeys(label for row in rows for label in row))
        self._index = {label: i for i, label in enumerate(self.labels)}
        self._array = np.fromiter(self.labels, object, len(self.labels))
        self._allowed = None
        if separate:
            self._allowed = np.array([[label in row for label in self.labels] for row in rows])

    def allowed(self, length: int) -> Array:
        """Return which labels each of `length` positions may take."""
        if self._allowed is None:
            return np.ones((length, len(self.labels)), bool)
        if length > len(self._allowed):
            raise ValueError(
                f"labels lists {len(self._allowed)} positions, but an example has {length}."
            )
        return self._allowed[:length]

    def encode(self, labels: Iterable[Any]) -> list[int]:
        """Return the index of each label."""
        try:
            return [self._index[label] for label in map(plain, labels)]
        except KeyError as error:
            raise ValueError(
                f"{error.args[0]!r} is not among the labels, {list(self.labels)}."
            ) from None

    def decode(self, codes: ArrayLike) -> list[Any]:
        """Return the labels at an array of indices."""
        return self._array[np.asarray(codes, np.intp)].tolist()
