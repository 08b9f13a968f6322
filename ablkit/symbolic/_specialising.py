"""Fixes some variables of a program to many rows of values at once.

Each node is rebuilt once for each distinct combination of its arguments, and not for each row.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray as Array

from ablkit.exceptions import UnsupportedError

from ._expr import Expr, Kind, Value, identity, is_table, variable_of
from ._program import Program


class _Column(NamedTuple):
    """The distinct values that something takes, and which of them it has in each row."""

    values: Sequence[Value]
    picks: Array


def specialised(program: Program, columns: Mapping[int, Array]) -> list[Program]:
    """Return the program for each row, given each variable's column. Equal ones are one object."""
    mask = sum(1 << variable for variable in columns)
    same = np.zeros(len(next(iter(columns.values()))), np.int64)
    memo: dict[Expr, _Column] = {}

    def fix(value: Value) -> _Column:
        if type(value) is tuple:
            return _applied(tuple, list(map(fix, value)), same)
        if type(value) is not Expr or not value.support & mask:
            return _Column([value], same)
        if value.kind is Kind.NUMBER:  # Rebuilt, it would forget which ratio it stands for.
            raise UnsupportedError("floats that depend on the variables")
        if value not in memo and is_table(value):
            memo[value] = _merged(value.data, columns[variable_of(value)])
        elif value not in memo:
            memo[value] = _applied(partial(value.op, value), list(map(fix, value.args)), same)
        return memo[value]

    parts, picks = fix((program.answers, program.opaque))
    programs = [
        replace(program, answers=tuple(a for a in answers if a[0] is not False), opaque=opaque)
        for answers, opaque in parts
    ]
    return [programs[pick] for pick in picks.tolist()]


def _applied(
    function: Callable[[Sequence[Value]], Value], args: list[_Column], same: Array
) -> _Column:
    rows, keys = same[:1], same
    for values, picks in args:
        if len(values) > 1:
            _, rows, keys = np.unique(keys * len(values) + picks, True, True)
    given = [map(values.__getitem__, picks[rows].tolist()) for values, picks in args]
    return _merged(list(map(function, zip(*given, strict=True) if args else [()])), keys)


def _merged(values: Sequence[Value], picks: Array) -> _Column:
    keys = list(map(identity, values))
    distinct = dict(zip(keys, values, strict=True))
    numbers = {key: number for number, key in enumerate(distinct)}
    return _Column(list(distinct.values()), np.array([numbers[key] for key in keys])[picks])
