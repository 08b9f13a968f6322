"""Library functions written again in the Python that the tracer follows.

These are traced in place of the real ones, and never run.
"""

from __future__ import annotations

import itertools
import statistics
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np


def _group_by(iterable: Any, key: Any = None) -> Iterator[tuple[Any, list[Any]]]:
    # Each group is built from its start alone, so the paths merge again after every item.
    items = list(iterable)
    keys = items if key is None else list(map(key, items))
    joins = [a == b for a, b in itertools.pairwise(keys)]
    for start, _ in enumerate(keys):
        group = [item for i, item in enumerate(items[start:]) if all(joins[start : start + i])]
        if start == 0 or not joins[start - 1]:
            yield keys[start], group


def _mean(data: Any) -> Any:
    values = list(data)
    if not all(isinstance(value, int) for value in values):
        raise TypeError("A sum of floats would be rounded in another way.")
    return sum(values) / len(values)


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
    size = len(ary) // indices_or_sections
    return [ary[i * size : (i + 1) * size] for i in range(indices_or_sections)]


_STAND_INS: dict[Any, Callable[..., Any]] = {
    itertools.groupby: _group_by,
    statistics.mean: _mean,
    statistics.median: _median,
    np.flatnonzero: lambda a: np.arange(np.ravel(a).size)[np.ravel(a) != 0],
    np.isin: _is_in,
    np.median: lambda a: _median(np.ravel(a) + 0),
    np.polyval: _polynomial,
    np.ptp: lambda a, axis=None: np.max(a, axis) - np.min(a, axis),
    np.split: _split,
}
_BY_ID = {id(function): stand_in for function, stand_in in _STAND_INS.items()}


def find(callee: Any) -> Callable[..., Any] | None:
    """Return the stand-in for a callable, which need not be hashable."""
    return _BY_ID.get(id(callee))
