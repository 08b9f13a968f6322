"""From a Python function to a symbolic program."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

from ablkit import plain
from ablkit import symbolic as sym
from ablkit.exceptions import UnsupportedError

from ._machine import Machine
from ._operations import Operations
from ._state import TRACED, Array, Marker, Ref, Seq, SplitError, State, Value, present

UNKNOWN = Marker("an unknown fact is used")


def trace(
    pool: sym.Pool,
    function: Callable[..., Any],
    labels: list[Value],
    args: list[Any],
    keywords: dict[str, Any],
) -> sym.Program:
    """Run `function(labels, *args, **keywords)` symbolically."""
    machine, start = Machine(pool), State(True, {}, {}, [])
    answers: list[sym.Item] = []
    try:
        ends = machine.call(
            start, function, [start.new(Seq(list, present(labels))), *args], keywords
        )
    except (UnsupportedError, SplitError) as error:
        return sym.Program(opaque=True, reason=str(error))
    for end in ends:
        try:
            for guard, target in _targets(Operations(machine, end), end.stack[-1]):
                is_none = Operations(machine, end).identical(target, None)
                answers.append((sym.and_(end.guard, guard, sym.not_(is_none)), target))
        except UnsupportedError as error:
            machine.lose(end.guard, f"the result: {error}")
    return sym.Program.of(answers, machine.opaque)


def _targets(ops: Operations, value: Value) -> list[sym.Item]:
    """Turn a result into scalars and tuples, with one case for each length it may have."""
    if type(value) is Array or (type(value) in (Ref, tuple) and ops.kind(value) in (list, tuple)):
        seq = ops.aligned(value)
        parts = [_targets(ops, part) for part in seq.values]
        size = sym.count(seq.items)
        return [
            (sym.all_([sym.equal(size, n), *(g for g, _ in row)]), tuple(x for _, x in row))
            for n in range(0 if seq.guarded else len(parts), len(parts) + 1)
            for row in itertools.product(*parts[:n])
        ]
    value = ops.scalar(value)
    if isinstance(value, (*TRACED, dict, set)):
        raise UnsupportedError("only numbers, strings, tuples and lists are compiled")
    listed = sym.kind_of(value) is sym.Kind.OTHER and sym.values_of(value) is not None
    return [(True, ops.lifted(_hashable, value) if listed else value)]


def _hashable(value: Any) -> Any:
    hash(value := plain(value))
    return value
