"""NumPy arrays of integers and Booleans: building, indexing and operators.

An array is a real NumPy array of places in a buffer on the heap. So NumPy itself works out
every shape, and what is a view of what.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ablkit import symbolic as sym
from ablkit.exceptions import UnsupportedError

from . import _containers, _operators
from ._operations import Operations
from ._state import Array, Ref, Seq, Value, present
from ._trace import RaisesError

Guards = tuple[sym.Value, ...] | None
_DTYPES = np.int64, bool


def attempt(function: Callable[..., Any], *args: Any, **keywords: Any) -> Any:
    """Call real NumPy."""
    try:
        return function(*args, **keywords)
    except IndexError, TypeError, ValueError:
        raise RaisesError from None


def objects(values: Sequence[Value], shape: Any = -1) -> NDArray:
    """Put values into a real array."""
    return np.fromiter(values, object, len(values)).reshape(shape)


def make(ops: Operations, cells: NDArray, guards: Guards = None) -> Value:
    """Return a new array of `cells`, or the scalar if they have no axis."""
    ops.pool.spend(cells.size)
    ops.note_numpy()
    values = list(cells.flat)
    kind = max(map(sym.kind_of, values), default=sym.Kind.INT)
    if kind > sym.Kind.INT:
        raise UnsupportedError("an array of anything but integers and Booleans")
    if kind is sym.Kind.INT:
        values = [ops.bounded(sym.scaled(value, 1)) for value in values]
    if not cells.ndim:
        return values[0]
    buffer = ops.state.new(Seq((np.ndarray, kind), present(values)))
    return Array(buffer, np.arange(cells.size).reshape(cells.shape), guards)


def unpack(ops: Operations, value: Value) -> tuple[NDArray, Guards]:
    """Return the cells of anything like an array, and where they are present."""
    if type(value) is Array:
        items, places = ops.read(value.buffer).items, value.places
        return objects([items[place][1] for place in places.flat], places.shape), value.guards
    if type(value) is np.ndarray:
        if value.dtype not in _DTYPES:
            raise UnsupportedError(f"an array of {value.dtype}")
        ops.pool.spend(value.size)
        return value.astype(object), None
    if type(value) is not range and ops.kind(value) not in (list, tuple):
        return objects([ops.scalar(value)], ()), None
    seq = ops.in_order(value)
    if not seq.items:
        raise UnsupportedError("an empty array")
    rows = attempt(np.stack, [cells_of(ops, row) for row in seq.values])
    if seq.guarded and rows.ndim > 1:
        raise UnsupportedError("an array whose rows depend on the labels")
    guards = tuple(guard for guard, _ in seq.items) if seq.guarded else None
    return unpack(ops, make(ops, rows, guards))


def cells_of(ops: Operations, value: Value) -> NDArray:
    """Return the cells of an array whose length must be known."""
    cells, guards = unpack(ops, value)
    if guards is not None:
        raise UnsupportedError("an array whose length depends on the labels")
    return cells


def as_array(ops: Operations, value: Value) -> Array:
    """Return `np.asarray(value)`."""
    array = value if type(value) is Array else make(ops, *unpack(ops, value))
    if type(array) is not Array:
        raise UnsupportedError("an array with no axis")
    if type(value) is np.ndarray:
        array.places.flags.writeable = False  # A change would be a side effect.
    return array


def elementwise(ops: Operations, function: Callable[..., Value], *args: Value) -> Value:
    """Apply a function of scalars, with broadcasting."""
    parts = [unpack(ops, arg) for arg in args]
    guards = {guards for cells, guards in parts if cells.ndim}
    if len(guards) > 1:
        raise UnsupportedError("an array whose length depends on the labels")
    rows = attempt(np.broadcast, *(cells for cells, _ in parts))
    ops.pool.spend(rows.size)
    ops.note_numpy()
    return make(ops, objects([function(*row) for row in rows], rows.shape), *guards)


def rearranged(ops: Operations, function: Callable[[NDArray], Any], value: Value) -> Value:
    """Apply a function that only moves cells about. Where NumPy gives a view, so does this."""
    array = as_array(ops, value)
    if array.guards is not None:
        raise UnsupportedError("an array whose length depends on the labels")
    places = attempt(function, array.places)
    if not places.ndim:
        return ops.read(array.buffer).items[places][1]
    view = Array(array.buffer, places)
    return view if np.may_share_memory(places, array.places) else make(ops, cells_of(ops, view))


def real(ops: Operations, value: Value) -> Any:
    """Return an argument that must be constant, such as an index, as a real object."""
    if type(value) is tuple:
        return tuple([real(ops, part) for part in value])
    if type(value) in (Array, Ref):
        cells = cells_of(ops, value)
        return np.reshape(ops.constant(tuple(cells.flat)), cells.shape)
    return ops.constant(value)


def dot(ops: Operations, a: Value, b: Value) -> Value:
    """Return `a @ b` for vectors and matrices."""
    left, right = cells_of(ops, a), cells_of(ops, b)
    if not {left.ndim, right.ndim} <= {1, 2} or left.shape[-1] != len(right) or not len(right):
        raise UnsupportedError("a product of arrays of these shapes")
    ops.pool.spend(left.size * right.size // len(right))
    ops.note_numpy()
    times = functools.partial(_operators.operate, ops, operator.mul)
    sums = [
        sym.linear((times(x, y), 1) for x, y in zip(row, column, strict=True))
        for row in np.atleast_2d(left)
        for column in np.atleast_2d(right.T)
    ]
    return make(ops, objects(sums, left.shape[:-1] + right.shape[1:]))


def _is_array(value: Value, other: Value) -> bool:
    """Tell whether `value` is a traced array, or a real one that meets traced values."""
    if type(value) is np.ndarray and value.dtype in _DTYPES:
        return type(other) in (Ref, sym.Expr, tuple)
    return type(value) is Array


def operate(ops: Operations, function: Callable[[Any, Any], Any], a: Value, b: Value) -> Value:
    """Apply a binary function of `operator` to any values."""
    if function is operator.getitem:
        return get_item(ops, a, b)
    if not (_is_array(a, b) or _is_array(b, a)):
        return _operators.operate(ops, function, a, b)
    if function is operator.matmul:
        return dot(ops, a, b)
    return elementwise(ops, functools.partial(_operators.operate, ops, function), a, b)


def signed(ops: Operations, function: Callable[[Any], Any], value: Value) -> Value:
    """Return `-value` or `+value`."""
    one = functools.partial(_operators.signed, ops, function)
    return elementwise(ops, one, value) if type(value) is Array else one(value)


def invert(ops: Operations, value: Value) -> Value:
    """Return `~value`, which for NumPy's Booleans is `not`."""
    if type(value) is Array:
        return elementwise(
            ops, lambda x: sym.not_(x) if _is_boolean(x) else sym.linear([(x, -1)], -1), value
        )
    value = ops.scalar(value)
    ops.check_not_numpy(value)
    if sym.kind_of(value) <= sym.Kind.INT:
        return sym.scaled(value, -1, -1)
    return ops.lifted(operator.invert, value)


def _is_boolean(value: Value) -> bool:
    return sym.kind_of(value) is sym.Kind.BOOL


def _mask(ops: Operations, container: Value, key: Value) -> Guards:
    """Return the tests of a key that picks cells by their labels, or None for any other key."""
    if type(key) is not Array or key.places.shape != np.shape(cells_of(ops, container)):
        return None
    tests = tuple(cells_of(ops, key).flat)
    # A constant mask is an ordinary index, unless it would leave nothing.
    ordinary = sym.Expr not in map(type, tests) and any(tests)
    return tests if all(map(_is_boolean, tests)) and not ordinary else None


def get_item(ops: Operations, container: Value, key: Value) -> Value:
    """Return `container[key]` for any container."""
    constant = type(container) is np.ndarray
    if not (type(container) is Array or (constant and type(key) in (Array, Ref))):
        return _containers.get_item(ops, container, key)
    if (tests := _mask(ops, container, key)) is not None:
        return make(ops, cells_of(ops, container).ravel(), tests)
    if constant and container.ndim == 1 and not any(map(_is_boolean, unpack(ops, key)[0].flat)):
        table = cells_of(ops, container).tolist()
        return elementwise(ops, functools.partial(ops.lifted, table.__getitem__), key)
    return rearranged(ops, operator.itemgetter(real(ops, key)), container)


def set_item(ops: Operations, container: Value, key: Value, value: Value) -> None:
    """Do `container[key] = value` for any container."""
    if type(container) is not Array:
        return _containers.set_item(ops, container, key, value)
    if not container.places.flags.writeable:
        raise UnsupportedError("a side effect")
    cells, guards = unpack(ops, value)
    tests = container.guards if key is ... else _mask(ops, container, key)
    if cells.ndim and guards != tests:
        raise UnsupportedError("an array whose length depends on the labels")
    if tests is None:
        cells_of(ops, container)
        places = np.asarray(attempt(operator.getitem, container.places, real(ops, key)))
    else:
        places = container.places.ravel()
    buffer = ops.read(container.buffer)
    values, boolean = buffer.values, buffer.kind[1] is sym.Kind.BOOL
    for place, new, test in zip(
        places.flat,
        attempt(np.broadcast_to, cells, places.shape).flat,
        tests or [True] * places.size,
        strict=True,
    ):
        if sym.kind_of(new) > sym.Kind.INT:
            raise UnsupportedError("an array of anything but integers and Booleans")
        new = ops.truth(new) if boolean else ops.bounded(sym.scaled(new, 1))
        values[place] = sym.ite(test, new, values[place])
    return ops.write(container.buffer, Seq(buffer.kind, present(values)))
