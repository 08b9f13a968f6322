"""Library functions written again in the Python that the tracer follows.

These are traced in place of the real ones, and never run.
"""

import itertools
import statistics
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np


def group_by(iterable: Any, key: Any = None) -> Iterator[tuple[Any, Iterator[Any]]]:
    """Stand for `itertools.groupby`."""
    # Each group is built from its start alone, so the paths merge again after every item.
    items = list(iterable)
    keys = items if key is None else list(map(key, items))
    joins = [a == b for a, b in itertools.pairwise(keys)]
    for start, _ in enumerate(keys):
        group = [item for i, item in enumerate(items[start:]) if all(joins[start : start + i])]
        if start == 0 or not joins[start - 1]:
            yield keys[start], iter(group)


def _mean(data: Any) -> Any:
    values = list(data)
    if not all(isinstance(value, int) for value in values):
        raise TypeError("A sum of floats would be rounded in another way.")
    total, count = sum(values), len(values)
    return total / count if total % count else total // count


def _median(data: Any) -> Any:
    values = sorted(data)
    middle = len(values) // 2
    return values[middle] if len(values) % 2 else (values[middle - 1] + values[middle]) / 2


def _is_in(element: Any, test_elements: Any) -> Any:
    options = np.ravel(test_elements).tolist()
    return np.reshape([x in options for x in np.ravel(element)], np.asarray(element).shape)


def _polynomial(p: Any, x: Any) -> Any:
    total = 0
    for coefficient in np.asarray(p):
        total = total * np.multiply(x, 1) + coefficient
    return total


def _split(ary: Any, indices_or_sections: Any) -> list[Any]:
    ary = np.asarray(ary)
    size, rest = divmod(len(ary), indices_or_sections)
    if rest:
        raise ValueError("The parts would be unequal.")
    return [ary[i * size : (i + 1) * size] for i in range(indices_or_sections)]


_EQUIVALENTS: dict[Any, Callable[..., Any]] = {
    itertools.groupby: group_by,
    statistics.mean: _mean,
    statistics.median: _median,
    np.flatnonzero: lambda a: np.arange(np.ravel(a).size)[np.ravel(a) != 0],
    np.isin: _is_in,
    np.median: lambda a: _median(np.ravel(a) + 0) / 1,
    np.polyval: _polynomial,
    np.ptp: lambda a, axis=None: np.max(a, axis) - np.min(a, axis),
    np.split: _split,
}
_BY_ID = {id(function): equivalent for function, equivalent in _EQUIVALENTS.items()}


def find(callee: Any) -> Callable[..., Any] | None:
    """Return the equivalent of a callable, which need not be hashable."""
    return _BY_ID.get(id(callee))
