"""One path of a trace: its heap, its failures, and the real functions that it calls."""

import collections
import operator
import sys
from collections.abc import Callable
from typing import Any

from ablkit import symbolic as sym
from ablkit.exceptions import UnsupportedError

from ._state import (
    SPENT,
    TRACED,
    Array,
    Joined,
    Map,
    Marker,
    Raised,
    Ref,
    Seq,
    SplitError,
    State,
    Value,
    is_plain,
    leaves,
)
from ._trace import CaughtError, RaisesError, Trace
from ._types import NUMPY_SCALARS, first_unmodelled

EXACT_IN_FLOATS = 2**53
_EXACT_IN_NUMPY = 2**63
_MAX_BITS = 1 << 18
"""The longest integer. Past it one product takes long, and a loop that squares never ends."""
_MAX_BYTES = 1 << 22
"""The largest string or other value that a real function may give."""

_Builder = Callable[[tuple[Any, ...]], Any]


class Path:
    """The basic steps on one state."""

    def __init__(self, trace: Trace, state: State) -> None:
        self.trace, self.state, self.pool = trace, state, trace.pool

    # The heap

    def read(self, ref: Ref) -> Any:
        """Return the object at an address."""
        content = self.state.heap[ref]
        if content is SPENT:
            raise UnsupportedError(SPENT.what)
        if self.trace.reads is not None:
            self.trace.reads.setdefault(ref, content)
        return content

    def write(self, ref: Value, content: Any) -> None:
        """Change an object that the traced code made; changing another is a side effect."""
        if type(ref) is not Ref:
            raise UnsupportedError("a side effect")
        if ref in self.trace.yielded:
            raise UnsupportedError("a generator changes what it has yielded")
        self.state.heap[ref] = content

    # Failures

    def unless(self, fails: sym.Value, error: type[BaseException] | None = None) -> None:
        """Note that the operation at hand raises where `fails` holds.

        Give the `error` only if the instruction raises just that, and just there: then a
        handler may catch it. Otherwise `fails` may hold too often, as the engine is asked.
        """
        if fails is False:
            return
        state = self.state
        if error is None or not self.trace.may_catch():
            if fails is True:
                raise RaisesError
            self.trace.lose(sym.and_(state.guard, fails), RaisesError())
        elif (guard := sym.and_(state.guard, fails)) is not False:
            raising = state.fork(guard)
            raising.stack.append(Raised(error))
            self.trace.frames[-1].raising.append(raising)
            state.guard = sym.and_(state.guard, sym.not_(fails))
            if state.guard is False:
                raise CaughtError

    def checked(self, outcome: tuple[Value, sym.Value]) -> Value:
        """Return a value, noting the condition under which computing it raises."""
        self.unless(outcome[1])
        return outcome[0]

    # NumPy's scalars

    @property
    def numpy_limit(self) -> int | None:
        """The least integer that NumPy might wrap or round; None if no number is NumPy's."""
        return self.pool.memo.get(Array)

    @property
    def uses_numpy(self) -> bool:
        """Whether a number or Boolean may be NumPy's. The trace cannot tell which are."""
        return Array in self.pool.memo

    def note_numpy(self, limit: int = _EXACT_IN_NUMPY) -> None:
        """Make `uses_numpy` true from here on."""
        self.pool.memo[Array] = min(limit, self.numpy_limit or limit)

    def bounded(self, value: Value) -> Value:
        """Return a result, unless it is huge or NumPy might have wrapped or rounded it."""
        if sym.kind_of(value) is sym.Kind.INT:
            low, high = sym.bounds(value)
            size = max(-low, high)
            if size.bit_length() > _MAX_BITS:
                raise UnsupportedError("an integer that grows without bound")
            if size >= (self.numpy_limit or size + 1):
                raise UnsupportedError("an integer that may overflow in NumPy")
        elif type(value) is complex and self.uses_numpy:
            raise UnsupportedError("a root that NumPy may leave undefined")
        elif type(value) is not sym.Expr and sys.getsizeof(value) > _MAX_BYTES:
            raise UnsupportedError("a value that grows without bound")
        return value

    def check_not_numpy(self, *operands: Value) -> None:
        """Refuse an operation on Booleans for which NumPy's differ from Python's."""
        if self.uses_numpy and all(_may_be_boolean(x) for x in operands):
            raise UnsupportedError("an operation on Booleans that may be NumPy's")

    # Real values

    def modelled(self, value: Value, printed: bool = False) -> Value:
        """Return a real or symbolic value, unless it may be of a type that is not modelled."""
        if sym.kind_of(value) is not sym.Kind.OTHER or type(value) is str or value is None:
            return value
        if isinstance(value, TRACED):
            raise UnsupportedError(
                value.what if type(value) is Marker else "this use of a function or container"
            )
        key = (first_unmodelled, id(value), printed, self.uses_numpy)
        if key not in self.pool.memo:
            if (values := sym.values_of(value)) is None:
                raise UnsupportedError("an operation on values with too many combinations")
            # The memo keeps the value, so that no other takes its address.
            self.pool.memo[key] = first_unmodelled(tuple(values), *key[2:]), value
        if (kind := self.pool.memo[key][0]) is not None:
            raise UnsupportedError(f"an operation on a {kind.__name__}")
        return value

    def check_keys(self, table: dict[Any, Any]) -> None:
        """Refuse a real dict whose keys are not modelled."""
        key = (dict, id(table))
        if key not in self.pool.memo:
            self.pool.memo[key] = table.keys()
        self.modelled(self.pool.memo[key])

    def constant(self, value: Value) -> Any:
        """Return a value that holds nothing symbolic, splitting the path if need be."""
        for leaf in leaves(value):
            if type(leaf) is sym.Expr:
                raise SplitError(leaf)
            self.modelled(leaf)
        return value

    def scalar(self, value: Value) -> Value:
        """Return a value in the form that the expression constructors take."""
        if type(value) is Joined:
            return self.lifted(lambda *pieces: "".join(pieces), *value.pieces)
        if type(value) is Marker:
            raise UnsupportedError(value.what)
        if type(value) is Array:
            raise UnsupportedError("this use of an array")
        if type(value) in NUMPY_SCALARS:
            self.note_numpy()
            return value.item()
        return sym.narrow(value, self.state.guard)

    # Real functions

    def lifted(
        self,
        function: Callable[..., Any],
        *args: Value,
        catchable: bool = False,
        printed: bool = False,
        any_order: bool = False,
    ) -> Value:
        """Call a pure function on every combination of its symbolic arguments.

        `catchable` says that this call is all that the instruction does, `printed` that it may
        turn its arguments into text, and `any_order` that it never loops over a set or dict.
        """
        arguments = _Arguments(self, printed, any_order)
        builders = [arguments.builder(arg) for arg in args]
        errors: set[type[BaseException]] = set()

        def call(*row: Any) -> Any:
            built = [build(row) for build in builders]
            try:
                result = function(*built)
            except Exception as error:
                errors.add(type(error))
                raise
            for arg, copy in zip(args, built, strict=True):
                if type(arg) is Ref and result is copy:
                    self.write(arg, SPENT)  # The copy lives on, and would miss a change.
            return self.bounded(self.scalar(result) if row else result)

        value, fails = sym.lift(call, *arguments.holes)
        self.unless(fails, errors.pop() if catchable and len(errors) == 1 else None)
        return value


def _may_be_boolean(value: Value) -> bool:
    if sym.kind_of(value) is sym.Kind.NUMBER:  # A choice between a Boolean and a number.
        return bool in map(type, sym.values_of(value) or ())
    return sym.kind_of(value) is sym.Kind.BOOL


class _Arguments:
    """Rebuilds traced values as real ones, from the values of the expressions in `holes`."""

    def __init__(self, path: Path, printed: bool, any_order: bool) -> None:
        self._path, self._printed, self._any_order = path, printed, any_order
        self.holes: dict[sym.Expr, int] = {}

    def builder(self, value: Value, nested: bool = False) -> _Builder:
        path = self._path
        if type(value) is tuple and not is_plain(value):
            parts = [self.builder(part, nested=True) for part in value]
            return lambda row: tuple([build(row) for build in parts])
        if type(value) is Ref and not nested:
            return self._container(path.read(value))
        if type(value) in (sym.Expr, Joined):
            value = path.scalar(value)
        if type(value) is sym.Expr:
            path.modelled(value, self._printed)
            return operator.itemgetter(self.holes.setdefault(value, len(self.holes)))
        if type(value) is not tuple:
            path.modelled(value, self._printed)
        if type(value) is collections.defaultdict:
            return lambda row: value.copy()  # Reading one may add to it.
        return lambda row: value

    def _container(self, content: Any) -> _Builder:
        if type(content) is Map and (content.ordered or self._any_order):
            pairs = self.builder(tuple(content.entries.items()))
            return lambda row: content.real({key: x for key, (guard, x) in pairs(row) if guard})
        if type(content) is Seq and content.kind in (list, tuple, set, frozenset):
            is_set = content.kind in (set, frozenset)
            if self._any_order if is_set else content.ordered:
                items = self.builder(content.items)
                return lambda row: content.kind([x for guard, x in items(row) if guard])
        raise UnsupportedError("library code is given an iterator, or an object in unknown order")
