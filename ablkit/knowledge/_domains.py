"""The concept labels that each position may take, and their columns."""

import itertools
import reprlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from numpy.typing import NDArray as Array

from ._targets import plain

_BIAS = 4
"""How strongly a biased sequence favours some labels, in Gumbel scales."""


def typed(value: Any) -> tuple[Any, ...]:
    """Return a key that tells apart values that compare equal, such as 1, 1.0 and True."""
    return tuple(map(typed, value)) if type(value) is tuple else (type(value), value)


class Domains:
    """One list of labels for every position, one for each, or one for each named attribute.

    A label has one *column* in all arrays of probabilities, and a position's *domain* is the
    array of the columns that it may take. Attributes share no column, and an instance takes one
    position for each: `width` in all.
    """

    def __init__(self, labels: Iterable[Any]) -> None:
        self.attributes = _attributes(labels) if isinstance(labels, Mapping) else None
        given = list(_ordered(labels) if self.attributes is None else self.attributes.values())
        self._separate = bool(given) and all(isinstance(entry, list | range) for entry in given)
        rows = [_checked(row) for row in (given if self._separate else [given])]
        self.given = self.attributes or (rows if self._separate else rows[0])
        self.width = len(self.attributes or [None])
        keys = [[(n % self.width, typed(label)) for label in row] for n, row in enumerate(rows)]
        distinct = dict(zip(itertools.chain(*keys), itertools.chain(*rows), strict=True))
        self.labels = tuple(distinct.values())
        self._array = np.fromiter(self.labels, object, len(self.labels))
        self._equal_columns = defaultdict(list)
        for column, label in enumerate(self.labels):
            self._equal_columns[label].append(column)
        columns = {key: column for column, key in enumerate(distinct)}
        self._domains = [np.sort([columns[key] for key in row]) for row in keys]

    def at(self, length: int) -> list[Array]:
        """Return the domain of each of `length` positions."""
        if not self._separate:
            return self._domains * length
        if self.attributes:
            return list(itertools.islice(itertools.cycle(self._domains), length))
        if length > len(self._domains):
            raise ValueError(
                f"labels lists {len(self._domains)} positions, but an example has {length}."
            )
        return self._domains[:length]

    def allowed(self, length: int) -> Array:
        """Return the domains as a (length, labels) Boolean array."""
        allowed = np.full((length, len(self.labels)), not self._separate)
        for position, domain in enumerate(self.at(length) if self._separate else ()):
            allowed[position, domain] = True
        return allowed

    def column(self, label: Any, position: int | None = None) -> int:
        """Return the column of a label, or else of one that equals it, as 1.0 equals 1.

        Among equal labels, those that the `position` may take come first.
        """
        columns = self._equal_columns.get(label)
        if columns is None:
            raise ValueError(f"{label!r} is not among the labels, {reprlib.repr(self.labels)}.")
        if len(columns) == 1:
            return columns[0]
        if position is not None:
            domain = self.at(position + 1)[position]
            columns = [column for column in columns if column in domain] or columns
        return next((c for c in columns if typed(self.labels[c]) == typed(label)), columns[0])

    def decode(self, codes: ArrayLike) -> list[Any]:
        """Return the labels at an array of columns."""
        return self._array[np.asarray(codes, np.intp)].tolist()

    def grouped(self, labels: list[Any]) -> list[Any]:
        """Return the labels of some positions as the rules take them: a dict for each instance."""
        if self.attributes is None:
            return labels
        starts = range(0, len(labels), self.width)
        return [dict(zip(self.attributes, labels[i : i + self.width], strict=True)) for i in starts]

    def flattened(self, z: Iterable[Any]) -> Iterator[Any]:
        """Undo `grouped`. Labels that are not in a dict pass as they are."""
        for item in z:
            if self.attributes is None or not isinstance(item, Mapping):
                yield item
            elif item.keys() != self.attributes.keys():
                raise ValueError(f"{item!r} must have the attributes {list(self.attributes)}.")
            else:
                yield from map(item.__getitem__, self.attributes)


def _ordered(labels: Iterable[Any]) -> Iterable[Any]:
    if isinstance(labels, set | frozenset):
        raise ValueError("labels must have an order, since it fixes the columns; a set has none.")
    return labels


def _attributes(labels: Mapping[Any, Any]) -> dict[str, list[Any]]:
    for name, row in labels.items():
        if not isinstance(name, str) or isinstance(row, str) or not isinstance(row, Iterable):
            raise ValueError(
                "A dict of labels maps each attribute's name to a list of its labels, but it has "
                f"{name!r}: {row!r}."
            )
    return {name: _checked(_ordered(row)) for name, row in labels.items()}


def _checked(row: Iterable[Any]) -> list[Any]:
    labels = [plain(label) for label in row]
    if not labels or any(label is None for label in labels):
        raise ValueError("labels must not be empty, and None cannot be a label.")
    counts = Counter(map(typed, labels))
    for label in labels:
        if counts[typed(label)] > 1:
            raise ValueError(f"labels holds {label!r} more than once.")
    return labels


def random_codes(domains: list[Array], count: int, rng: np.random.Generator) -> Array:
    """Draw (count, length) columns: every other row uniform, the rest favouring a few labels."""
    codes = np.stack([domain[rng.integers(len(domain), size=count)] for domain in domains], axis=1)
    n_labels = 1 + max(domain[-1] for domain in domains)
    taste = np.exp(_BIAS * rng.gumbel(size=(count // 2, n_labels)))
    picks = rng.random((len(domains), count // 2, 1))
    cumulative: dict[int, Array] = {}
    for position, domain in enumerate(domains):
        if id(domain) not in cumulative:
            cumulative[id(domain)] = taste[:, domain].cumsum(axis=1)
        totals = cumulative[id(domain)]
        codes[1::2, position] = domain[(totals < picks[position] * totals[:, -1:]).sum(axis=1)]
    return codes
