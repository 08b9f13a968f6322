"""From a Python function to a symbolic program."""

import contextlib
import itertools
import math
import operator
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from ablkit import plain
from ablkit import symbolic as sym
from ablkit.exceptions import LimitError, UnsupportedError

from ._interpreter import Interpreter
from ._operations import Operations
from ._state import Array, Joined, Map, Marker, Seq, State, Value, present

UNKNOWN = Marker("an unknown fact is used")


class Table(dict):
    """Unknown facts by key, which may be symbolic."""


def trace(
    pool: sym.Pool,
    function: Callable[..., Any],
    labels: list[Value],
    args: list[Any],
    keywords: dict[str, Any],
    place: str = "",
) -> sym.Program:
    """Run `function(labels, *args, **keywords)` symbolically. Only `LimitError` is raised.

    What is lost outside any line of it, as in its result, is reported at `place`.
    """
    interpreter, start = Interpreter(pool), State(True, {}, {}, [])
    sequence = start.new(Seq(list, present(_on_heap(start, label) for label in labels)))
    keywords = {name: _on_heap(start, value) for name, value in keywords.items()}
    answers: list[sym.Item] = []
    ends: list[State] = []
    with _or_lose(interpreter, True):
        args = [_on_heap(start, arg) for arg in args]
        ends = interpreter.call(start, function, [sequence, *args], keywords)
    for end in ends:
        with _or_lose(interpreter, end.guard):
            ops = Operations(interpreter, end)
            for guard, target in _targets(ops, end.stack[-1]):
                is_none = ops.identical(target, None)
                answers.append((sym.and_(end.guard, guard, sym.not_(is_none)), target))
    lost = [(guard, replace(why, place=why.place or place)) for guard, why in interpreter.lost]
    return sym.Program.of(answers, lost)


def _on_heap(state: State, value: Value) -> Value:
    """Make objects of the trace of tables, and of the lists and dicts that hold symbolic values."""
    if type(value) not in (list, tuple, dict, Table):
        return value
    items = list(value.values() if isinstance(value, dict) else value)
    parts = [_on_heap(state, item) for item in items]
    is_constant = all(map(operator.is_, parts, items)) and sym.Expr not in map(type, parts)
    if is_constant and type(value) is not Table:
        return value
    if isinstance(value, dict):
        return state.new(Map(dict, dict(zip(value, present(parts), strict=True))))
    return tuple(parts) if type(value) is tuple else state.new(Seq(list, present(parts)))


@contextlib.contextmanager
def _or_lose(interpreter: Interpreter, condition: sym.Value) -> Iterator[None]:
    try:
        yield
    except LimitError:
        raise
    except Exception as error:
        interpreter.lose(condition, error)


def _targets(ops: Operations, value: Value) -> list[sym.Item]:
    """Turn a result into scalars and tuples, with one case for each length it may have."""
    if type(value) is Array or ops.kind(value) in (list, tuple):
        seq = ops.aligned(value)
        parts = [_targets(ops, part) for part in seq.values]
        ops.pool.spend(math.prod(map(len, parts)))
        size = sym.count(seq.items)
        return [
            (sym.all_([sym.equal(size, n), *(g for g, _ in row)]), tuple(x for _, x in row))
            for n in range(0 if seq.guarded else len(parts), len(parts) + 1)
            for row in itertools.product(*parts[:n])
        ]
    if ops.kind(value) is not None:
        raise UnsupportedError("a result other than numbers, strings, tuples and lists")
    if type(value) is Joined and sym.combinations(value.pieces) is None:
        return [(True, sym.text(value.pieces))]
    value = ops.scalar(value)
    return [(True, ops.lifted(_hashable, value) if sym.kind_of(value) is sym.Kind.OTHER else value)]


def _hashable(value: Any) -> Any:
    hash(value := plain(value))
    return value
