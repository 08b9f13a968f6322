"""Sequences made from the rules' own constants, which land where random ones seldom do."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray as Array

from ablkit.knowledge import random_codes

from ._engine import Engine

_LONGEST_NUMBER = 2**2000
"""Larger integers are not spelled out, which Python may refuse to do."""


def witnesses(engine: Engine, count: int, targets: Iterable[Any] = ()) -> Array:
    """Return at most `count` rows of label indices.

    A string or a tuple is read as a run of labels, and a number as the run of its digits. Each run
    is tried at the start, at the end and repeated throughout. So is each label alone.
    """
    kb, length, rng = engine.kb, engine.length, np.random.default_rng(0)
    columns = {str(label): column for column, label in enumerate(kb.labels)}
    constants = [*targets, *kb.constants()]
    spelled = [[columns.get(str(part)) for part in _parts(constant)] for constant in constants]
    spelled.append([columns[str(c)] for c in constants if _parts(c) and str(c) in columns])
    runs = [tuple(run[:length]) for run in spelled if len(run) > 1 and None not in run]
    runs = sorted(dict.fromkeys(runs), key=len, reverse=True)[: count // 2]
    n_labels = len(kb.labels)
    runs += [tuple(range(n_labels))[:length], *((column,) for column in range(n_labels)[:count])]
    fillers = random_codes(engine.domains, 2 * len(runs), rng)[::2]
    placings = itertools.zip_longest(*map(_placed, runs, fillers))
    rows = np.array([row for rows in placings for row in rows if row is not None])
    fits = kb.allowed(length)[np.arange(length), rows]
    lowest = np.array([domain[0] for domain in engine.domains])
    distinct = dict.fromkeys(map(tuple, np.where(fits, rows, lowest).tolist()))
    return np.array(list(distinct)[:count])


def _parts(constant: Any) -> Any:
    if isinstance(constant, int):
        return str(abs(constant)) if abs(constant) < _LONGEST_NUMBER else ()
    return constant if isinstance(constant, str | tuple) else ()


def _placed(run: tuple[Any, ...], filler: Array) -> Iterator[Array]:
    yield np.resize(run, len(filler))
    if 1 < len(run) < len(filler):
        yield np.append(np.zeros(len(filler) - len(run), int), run)
        yield np.append(run, filler[len(run) :])
        yield np.append(filler[len(run) :], run)
