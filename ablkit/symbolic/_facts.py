"""Unknown facts as random choices, and tables of them.

If an example drew each entry of a table once, a diagram would have to remember every entry that
it had read, and grow exponentially with their number. So each look-up by a symbolic key draws
afresh. The two agree once every distribution has settled on one value.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ._expr import Expr, Pool, Value, is_table, pick_op, picked, variable_of
from ._linear import linear
from ._program import Program


def fact(pool: Pool, name: str, values: Sequence[Any], prior: Sequence[float]) -> Value:
    """Return one of `values`, drawn from the named distribution."""
    return pool.table(_new_draw(pool, name, prior), values)


def _new_draw(pool: Pool, name: str, prior: Sequence[float]) -> int:
    variable = len(pool.sizes)
    pool.choice(prior, name)
    pool.unordered |= 1 << variable
    return variable


def pick(index: Value, entries: Sequence[Value]) -> Value:
    """Return `entries[index]`, where they are facts, constants, or picks from columns of such."""
    if type(index) is not Expr:
        return entries[index]
    columns = [x.args for x in entries if type(x) is Expr and x.op is pick_op]
    if len(columns) == len(entries) and len({(args[0], len(args)) for args in columns}) == 1:
        both = linear([(index, len(columns[0]) - 1), (columns[0][0], 1)])
        return pick(both, [entry for args in columns for entry in args[1:]])
    return picked(index, [_drawn_afresh(entry, index) for entry in entries])


def _drawn_afresh(entry: Value, index: Expr) -> Value:
    pool = index.pool
    if not (is_table(entry) and entry.support & pool.unordered):
        return entry
    old = variable_of(entry)
    key = pick, index, pool.names[old]
    if key not in pool.memo:
        pool.memo[key] = _new_draw(pool, pool.names[old], pool.priors[old])
    return pool.table(pool.memo[key], entry.data)


def settled(program: Program, outcomes: Mapping[str, int]) -> Program:
    """Return a program in which every draw of each fact has the outcome of that number."""
    memo: dict[Expr, Value] = {}

    def fix(value: Value) -> Value:
        if type(value) is tuple:
            return tuple(map(fix, value))
        if type(value) is not Expr or not value.support & value.pool.unordered:
            return value
        if is_table(value):
            return value.data[outcomes[value.pool.names[variable_of(value)]]]
        if value not in memo:
            memo[value] = value.op(value, list(map(fix, value.args)))
        return memo[value]

    return replace(program, answers=fix(program.answers), opaque=fix(program.opaque))
