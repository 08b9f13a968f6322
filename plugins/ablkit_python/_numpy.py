"""Models of NumPy's functions, and of the methods of arrays."""

import functools
import math
import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ablkit import symbolic as sym
from ablkit.exceptions import UnsupportedError

from . import _operators, _reductions
from ._arrays import (
    as_array,
    attempt,
    cells_of,
    dot,
    elementwise,
    make,
    objects,
    real,
    rearranged,
    unpack,
)
from ._containers import METHODS
from ._operations import Operations
from ._path import EXACT_IN_FLOATS
from ._state import Array, Ref, Value, present

_Model = Callable[..., Value]
_BUILT_IN = _reductions.MODELS


def _lanes(ops: Operations, value: Value, axis: Value) -> tuple[list[Ref], tuple[int, ...]]:
    """Return the lists along an axis (None: all), and the shape that the other axes make."""
    cells, guards = unpack(ops, as_array(ops, value))
    cells = cells.ravel() if axis is None else attempt(np.moveaxis, cells, real(ops, axis), -1)
    if not cells.size:
        raise UnsupportedError("an empty array")
    rows = cells.reshape(-1, cells.shape[-1])
    guards = guards or (True,) * rows.shape[1]
    return [ops.build(list, zip(guards, row, strict=True)) for row in rows], cells.shape[:-1]


def _reduction(function: Callable[[Operations, Ref], Value]) -> _Model:
    def model(ops: Operations, a: Value, axis: Value = None) -> Value:
        lanes, shape = _lanes(ops, a, axis)
        return make(ops, objects([function(ops, lane) for lane in lanes], shape))

    return model


def _along(ops: Operations, function: Callable[[Ref], Value], a: Value, axis: Value) -> Value:
    """Replace each lane by the list that `function` makes of it."""
    lanes, shape = _lanes(ops, a, axis)
    results = list(map(function, lanes))
    if not shape:
        return as_array(ops, results[0])
    cells = cells_of(ops, tuple(results)).reshape(*shape, -1)
    return make(ops, np.moveaxis(cells, -1, real(ops, axis)))


def _arg(extreme: Any) -> _Model:
    return _reduction(
        lambda ops, lane: METHODS[list]["index"](ops, lane, _BUILT_IN[extreme](ops, lane))
    )


def _count_nonzero(ops: Operations, lane: Ref) -> Value:
    return sym.count([(sym.and_(g, ops.truth(x)), x) for g, x in ops.iterate(lane).items])


def _mean(ops: Operations, a: Value) -> Value:
    (lane,), _ = _lanes(ops, a, None)
    total = _BUILT_IN[sum](ops, lane)
    if max(map(abs, sym.bounds(total))) > EXACT_IN_FLOATS:
        raise UnsupportedError("a mean that floats would round")
    return _operators.operate(ops, operator.truediv, total, sym.count(ops.iterate(lane).items))


def _cumsum(ops: Operations, a: Value, axis: Value = None) -> Value:
    def sums(lane: Ref) -> Value:
        items = ops.iterate(lane).items
        totals = [_BUILT_IN[sum](ops, ops.build(list, items[: i + 1])) for i in range(len(items))]
        return ops.build(list, [(g, x) for (g, _), x in zip(items, totals, strict=True)])

    return _along(ops, sums, a, axis)


def _diff(ops: Operations, a: Value, *, axis: Value = -1) -> Value:
    def steps(lane: Ref) -> Value:
        row = ops.listed(lane)
        minus = functools.partial(_operators.operate, ops, operator.sub)
        return ops.build(list, present(map(minus, row[1:], row)))

    return _along(ops, steps, a, axis)


def _unique(ops: Operations, a: Value) -> Value:
    def ordered(lane: Ref) -> Value:
        items = ops.iterate(lane).items
        values = sorted({value for _, x in items for _, value in sym.cases_of(x)})
        return ops.build(list, [(ops.contains(lane, value), value) for value in values])

    return _along(ops, ordered, a, None)


def _bincount(ops: Operations, x: Value, *, minlength: Value = 0) -> Value:
    least = ops.constant(minlength)
    (lane,), shape = _lanes(ops, x, 0)
    items = ops.iterate(lane).items
    ops.unless(bool(shape) or any(sym.bounds(value)[0] < 0 for _, value in items))
    top = max(sym.bounds(value)[1] for _, value in items)
    ops.pool.spend(top + least)
    bins = [
        (
            i < least or sym.any_([sym.and_(g, sym.within(value, i, top)) for g, value in items]),
            METHODS[list]["count"](ops, lane, i),
        )
        for i in range(max(least, top + 1))
    ]
    return as_array(ops, ops.build(list, bins))


def _array_equal(ops: Operations, a: Value, b: Value) -> Value:
    first, second = cells_of(ops, a), cells_of(ops, b)
    ops.note_numpy()
    return first.shape == second.shape and ops.equal(tuple(first.flat), tuple(second.flat))


def _cast(ops: Operations, a: Value, dtype: Value = None) -> Value:
    if dtype is None:
        return make(ops, *unpack(ops, a))
    if ops.constant(dtype) in (bool, np.bool_):
        return elementwise(ops, ops.truth, a)
    if dtype in (int, np.int64):
        return elementwise(ops, lambda x: _operators.operate(ops, operator.add, x, 0), a)
    raise UnsupportedError("an array of anything but integers and Booleans")


def _asarray(ops: Operations, a: Value, dtype: Value = None) -> Value:
    array = as_array(ops, a)
    same = (None, bool, np.bool_), (None, int, np.int64)
    dtype = ops.constant(dtype)
    return array if dtype in same[ops.read(array.buffer).kind[1]] else _cast(ops, array, dtype)


def _to_list(ops: Operations, a: Value) -> Value:
    rows = [(g, _to_list(ops, x) if type(x) is Array else x) for g, x in ops.iterate(a).items]
    return ops.build(list, rows)


def _moving(function: Callable[..., Any]) -> _Model:
    def model(ops: Operations, a: Value, *args: Value, **keywords: Value) -> Value:
        given, named = real(ops, args), {name: real(ops, x) for name, x in keywords.items()}
        return rearranged(ops, lambda places: function(places, *given, **named), a)

    return model


def _joining(function: Callable[..., Any]) -> _Model:
    def model(ops: Operations, arrays: Value, *, axis: Value = None) -> Value:
        named = {} if axis is None else {"axis": real(ops, axis)}
        parts = [cells_of(ops, part) for part in ops.listed(arrays)]
        return make(ops, attempt(function, parts, **named))

    return model


def _creating(function: Callable[..., Any]) -> _Model:
    def model(ops: Operations, *args: Value, dtype: Value = None) -> Value:
        array = attempt(function, *real(ops, args), dtype=ops.constant(dtype))
        if array.dtype == np.float64 and function in (np.ones, np.zeros):
            # Only integers are ever stored, and as floats they have the same values.
            ops.note_numpy(EXACT_IN_FLOATS)
            array = array.astype(np.int64)
        return _cast(ops, array)

    return model


def _binary(function: Callable[[Any, Any], Any], of_truths: bool = False) -> _Model:
    def model(ops: Operations, a: Value, b: Value) -> Value:
        def one(*pair: Value) -> Value:
            return _operators.operate(ops, function, *(map(ops.truth, pair) if of_truths else pair))

        return elementwise(ops, one, a, b)

    return model


def _extreme(function: Any) -> _Model:
    def model(ops: Operations, a: Value, b: Value) -> Value:
        def one(*pair: Value) -> Value:
            ops.check_not_numpy(*pair)
            return _BUILT_IN[function](ops, *(sym.scaled(x, 1) for x in pair))

        return elementwise(ops, one, _cast(ops, a), _cast(ops, b))

    return model


def _where(ops: Operations, condition: Value, a: Value, b: Value) -> Value:
    def one(test: Value, x: Value, y: Value) -> Value:
        if sym.kind_of(x) is not sym.kind_of(y):
            x, y = sym.scaled(x, 1), sym.scaled(y, 1)
        return sym.ite(ops.truth(test), x, y)

    return elementwise(ops, one, condition, _cast(ops, a), _cast(ops, b))


def _absolute(ops: Operations, a: Value) -> Value:
    def one(x: Value) -> Value:
        return x if sym.kind_of(x) is sym.Kind.BOOL else ops.checked(sym.absolute(x))

    return elementwise(ops, one, a)


def _diagonal(ops: Operations, a: Value, k: Value = 0) -> Value:
    if as_array(ops, a).places.ndim != 2:
        raise UnsupportedError("a diagonal of anything but a matrix")
    return _moving(np.diagonal)(ops, a, k)


_sum = _reduction(_BUILT_IN[sum])
_maximum, _minimum = _extreme(max), _extreme(min)
_SHARED: dict[str, _Model] = {
    "all": _reduction(_BUILT_IN[all]),
    "any": _reduction(_BUILT_IN[any]),
    "argmax": _arg(max),
    "argmin": _arg(min),
    "clip": lambda ops, a, low, high: _minimum(ops, _maximum(ops, a, low), high),
    "copy": lambda ops, a: _cast(ops, a),
    "cumsum": _cumsum,
    "diagonal": _diagonal,
    "dot": dot,
    "max": _reduction(_BUILT_IN[max]),
    "mean": _mean,
    "min": _reduction(_BUILT_IN[min]),
    "prod": _reduction(_BUILT_IN[math.prod]),
    "sum": _sum,
    "trace": lambda ops, a: _sum(ops, _diagonal(ops, a)),
}
_MOVING = "ravel", "repeat", "reshape", "squeeze", "swapaxes", "transpose"
_UFUNCS = {
    "add": operator.add, "subtract": operator.sub, "multiply": operator.mul, "mod": operator.mod,
    "floor_divide": operator.floordiv, "power": operator.pow, "bitwise_xor": operator.xor,
    "equal": operator.eq, "not_equal": operator.ne, "less": operator.lt, "greater": operator.gt,
}  # fmt: skip

ARRAY_METHODS: dict[str, _Model] = {
    **_SHARED,
    **{name: _moving(getattr(np.ndarray, name)) for name in (*_MOVING, "flatten")},
    "astype": _cast,
    "tolist": _to_list,
}
MODELS: dict[Any, _Model] = {
    **{getattr(np, name): model for name, model in _SHARED.items()},
    **{getattr(np, name): _moving(getattr(np, name)) for name in _MOVING},
    **{getattr(np, name): _binary(function) for name, function in _UFUNCS.items()},
    **{f: _moving(f) for f in (np.flip, np.fliplr, np.flipud, np.roll, np.rot90, np.tile)},
    **{f: _joining(f) for f in (np.concatenate, np.stack, np.hstack, np.vstack)},
    **{f: _creating(f) for f in (np.arange, np.full, np.ones, np.zeros)},
    np.abs: _absolute,
    np.array: _cast,
    np.array_equal: _array_equal,
    np.asarray: _asarray,
    np.bincount: _bincount,
    np.count_nonzero: _reduction(_count_nonzero),
    np.diag: _diagonal,
    np.diff: _diff,
    np.logical_and: _binary(operator.and_, of_truths=True),
    np.logical_not: lambda ops, a: elementwise(ops, lambda x: sym.not_(ops.truth(x)), a),
    np.logical_or: _binary(operator.or_, of_truths=True),
    np.logical_xor: _binary(operator.xor, of_truths=True),
    np.matmul: dot,
    np.maximum: _maximum,
    np.minimum: _minimum,
    np.sign: lambda ops, a: _maximum(ops, _minimum(ops, a, 1), -1),
    np.sort: lambda ops, a, axis=-1: _along(
        ops, functools.partial(_BUILT_IN[sorted], ops), a, axis
    ),
    np.unique: _unique,
    np.where: _where,
}


def array_attribute(ops: Operations, array: Array, name: str) -> Value | None:
    """Return an attribute that is not a method, or None."""
    if name == "T":
        return replace(array, places=array.places.T)
    if name == "size" and array.guards is not None:
        return sym.count(ops.iterate(array).items)
    if name in ("ndim", "shape", "size"):
        return getattr(cells_of(ops, array), name)
    return None
