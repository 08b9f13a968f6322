"""Partial credit: how near the answers of some draws come to a target."""

import numbers
from collections.abc import Sequence, Set
from typing import Any

import numpy as np
from numpy.typing import NDArray as Array

from ablkit.knowledge import Answers

_KEPT_SHARE = 8
"""A kernel is as sharp as leaves one in so many draws most of the credit."""

_HUGE = 1e300


def distances(answers: Sequence[Answers], target: Any) -> Array:
    """Return the (draws, parts) distances of each draw's first answer; infinite if it has none.

    The parts of a tuple or a string are its places. Where lengths differ, and for a set, they are
    whether each element is present. Numbers lie apart by their difference, and other values by 1.
    """
    answered = np.array([len(row) > 0 for row in answers])
    values = [next(iter(row)) for row in answers if len(row)]
    apart = _apart(values, target) if values else np.zeros((0, 1))
    result = np.full((len(answers), apart.shape[1]), np.inf)
    result[answered] = apart
    return result


def has_parts(target: Any) -> bool:
    """Tell whether a target is a tuple, a set or a string of several characters."""
    return isinstance(target, tuple | Set) or (type(target) is str and len(target) > 1)


def _apart(values: list[Any], target: Any) -> Array:
    if not has_parts(target) or not all(isinstance(value, tuple | str | Set) for value in values):
        return np.array([[_gap(value, target)] for value in values])
    if isinstance(target, Set) or any(len(value) != len(target) for value in values):
        sets = [set(target), *map(set, values)]
        elements = dict.fromkeys(element for value in (target, *values) for element in value)
        present = np.array([[element in own for element in elements] for own in sets], float)
        return np.abs(present[1:] - present[0])
    if set(map(type, target)) <= {bool, int, float}:
        try:
            return np.abs(np.array(values, float) - np.array(target, float))
        except TypeError, ValueError, OverflowError:
            pass
    columns = map(_apart, map(list, zip(*values, strict=True)), target)
    return np.hstack([np.zeros((len(values), 0)), *columns])


def _gap(value: Any, target: Any) -> float:
    if value == target:
        return 0.0
    if not (isinstance(value, numbers.Number) and isinstance(target, numbers.Number)):
        return 1.0
    try:
        return float(abs(value - target))  # type: ignore[operator]
    except OverflowError:
        return _HUGE
    except TypeError:  # A Decimal and a float.
        return abs(float(value) - float(target))  # type: ignore[arg-type]


def credit(distance: Array) -> Array:
    """Return `exp(-excess / scale)` for each draw and part.

    The excess is over the part's least distance, and its scale is the excess of the draw that
    ranks an eighth of the way down. So no unit has to be chosen. If some draws get a part
    exactly right, they alone have its credit.
    """
    distance = np.nan_to_num(distance, nan=_HUGE, posinf=_HUGE)
    least = distance.min(axis=0)
    excess = distance - least
    rank = len(excess) // _KEPT_SHARE
    scale = np.partition(excess, rank, axis=0)[rank] * (least > 0)
    with np.errstate(divide="ignore", over="ignore"):
        return np.exp(-np.divide(excess, scale, out=np.zeros_like(excess), where=excess > 0))
