"""What Python does with any value: truth, equality, iteration, and calls of pure code."""

from __future__ import annotations

import collections
import itertools
import operator
from collections.abc import Callable, Iterable, KeysView, Mapping, Sequence, Set, ValuesView
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ablkit import symbolic as sym
from ablkit.exceptions import UnsupportedError

from ._state import (
    SPENT,
    TRACED,
    Array,
    Cursor,
    Endless,
    Generator,
    Joined,
    Map,
    Marker,
    Ref,
    Seq,
    SplitError,
    State,
    Value,
    choose,
    leaves,
    present,
)

if TYPE_CHECKING:
    from ._machine import Machine

_MAX_ITEMS = 1_000_000


class Operations:
    """Operations on the values of one state."""

    def __init__(self, machine: Machine, state: State) -> None:
        self.machine, self.state = machine, state

    # The heap

    def read(self, ref: Ref) -> Any:
        """Return the object at an address."""
        content = self.state.heap[ref]
        if content is SPENT:
            raise UnsupportedError(SPENT.what)
        if self.machine.reads is not None:
            self.machine.reads.append((ref, content))
        return content

    def write(self, ref: Value, content: Any) -> None:
        """Change an object that the traced code made; changing another is a side effect."""
        if type(ref) is not Ref:
            raise UnsupportedError("a side effect")
        self.state.heap[ref] = content

    def build(self, kind: Any, items: Iterable[sym.Item], ordered: bool = True) -> Value:
        """Make a list, tuple or set."""
        seq = Seq(kind, tuple([item for item in items if item[0] is not False]), ordered)
        if kind in (set, frozenset):
            seq = Seq(set, self.unique((), seq.items), ordered=False)
        elif kind is tuple and ordered and not seq.guarded:
            return tuple(seq.values)
        return self.state.new(seq)

    def unique(self, kept: Sequence[sym.Item], items: Iterable[sym.Item]) -> tuple[sym.Item, ...]:
        """Add the items that equal no earlier one."""
        kept = list(kept)
        for guard, value in items:
            fresh = sym.all_([sym.not_(sym.and_(g, self.equal(x, value))) for g, x in kept])
            if (guard := sym.and_(guard, fresh)) is not False:
                kept.append((guard, value))
        return tuple(kept)

    # Failures

    def unless(self, fails: sym.Value) -> None:
        """Note that the operation at hand raises where `fails` holds."""
        if fails is True:
            raise UnsupportedError("an exception is raised")
        self.machine.lose(sym.and_(self.state.guard, fails), "an exception is raised")

    def checked(self, outcome: tuple[Value, sym.Value]) -> Value:
        """Return a value, noting the condition under which computing it raises."""
        self.unless(outcome[1])
        return outcome[0]

    # NumPy's scalars

    @property
    def uses_numpy(self) -> bool:
        """Whether an integer or Boolean may be NumPy's. The trace cannot tell which are."""
        return Array in self.machine.pool.memo

    def note_numpy(self, bits: int = 63) -> None:
        """Make `uses_numpy` true from here on, with integers that are exact up to `bits`."""
        memo = self.machine.pool.memo
        memo[Array] = min(2**bits, memo.get(Array, 2**bits))

    def bounded(self, value: Value) -> Value:
        """Return a result, unless NumPy might have wrapped or rounded it."""
        if self.uses_numpy and sym.kind_of(value) is sym.Kind.INT:
            low, high = sym.bounds(value)
            if max(-low, high) >= self.machine.pool.memo[Array]:
                raise UnsupportedError("an integer that may overflow in NumPy")
        return value

    def check_not_numpy(self, *operands: Value) -> None:
        """Refuse an operation on Booleans for which NumPy's differ from Python's."""
        if self.uses_numpy and all(sym.kind_of(x) is sym.Kind.BOOL for x in operands):
            raise UnsupportedError("an operation on Booleans that may be NumPy's")

    # Constants and pure functions

    def constant(self, value: Value) -> Any:
        """Return a value that holds nothing symbolic, splitting the path if need be."""
        for leaf in leaves(value):
            if type(leaf) is sym.Expr:
                raise SplitError(leaf)
            if isinstance(leaf, TRACED):
                raise UnsupportedError(
                    leaf.what if type(leaf) is Marker else "hashing a traced object"
                )
        return value

    def scalar(self, value: Value) -> Value:
        """Return a value in the form that the expression constructors take."""
        if type(value) is Joined:
            return self.lifted(lambda *pieces: "".join(pieces), *value.pieces)
        if type(value) is Marker:
            raise UnsupportedError(value.what)
        if type(value) is Array:
            raise UnsupportedError("this use of an array")
        if type(value) in (np.int64, np.float64, np.bool_, np.str_):
            return value.item()
        return sym.narrow(value, self.state.guard)

    def lifted(self, function: Callable[..., Any], *args: Value) -> Value:
        """Call a pure function on every combination of its symbolic arguments."""
        holes: dict[sym.Expr, int] = {}
        makers = [self._maker(arg, holes, top=True) for arg in args]
        return self.checked(
            sym.lift(lambda *row: function(*[make(row) for make in makers]), *holes)
        )

    def _maker(self, value: Value, holes: dict[sym.Expr, int], top: bool) -> Callable[[tuple], Any]:
        """Return what rebuilds `value` as a real object from the values of `holes`."""
        value = self.scalar(value)
        if type(value) is sym.Expr:
            return operator.itemgetter(holes.setdefault(value, len(holes)))
        if type(value) is tuple:
            parts = [self._maker(part, holes, False) for part in value]
            return lambda row: tuple([make(row) for make in parts])
        if (
            type(value) is Ref
            and top
            and type(content := self.read(value)) is Map
            and content.ordered
        ):
            pairs = self._maker(tuple(content.entries.items()), holes, False)
            mapping = collections.Counter if content.kind is collections.Counter else dict
            return lambda row: mapping({key: x for key, (guard, x) in pairs(row) if guard})
        if type(value) is Ref and top and self.kind(value) in (list, tuple, set, iter):
            kind, seq = self.kind(value), self.iterate(value)
            if seq.ordered or kind is set:
                items = self._maker(seq.items, holes, False)
                return lambda row: kind([x for guard, x in items(row) if guard])
        if isinstance(value, TRACED):
            raise UnsupportedError("library code is given a nested or unordered object")
        return lambda row: value

    def call(self, callee: Value, *args: Value, under: sym.Value = True) -> Value:
        """Call back into traced code, for the paths on which `under` holds."""
        state = self.state
        start = State(sym.and_(state.guard, under), state.heap.copy(), {}, [])
        return self._adopt(self.machine.call(start, callee, list(args), {}))

    def _adopt(self, ends: list[State]) -> Value:
        """Take over the outcome of code that ran ahead of its time, and so must be pure."""
        if not ends:
            raise UnsupportedError("code that cannot be followed")
        heap = self.state.heap
        for end in ends:
            for ref, content in end.heap.items():
                if heap.get(ref, content) is not content and content is not SPENT:
                    raise UnsupportedError("a generator or callback with a side effect")
        for end in ends:
            heap.update(end.heap)
        return choose([(end.guard, end.stack[-1]) for end in ends])

    # Iteration

    def iterate(self, value: Value) -> Seq:
        """Return all that iterating over `value` yields."""
        if type(value) is Cursor:
            return value.seq
        if type(value) is Joined:
            if any(len(x) != 1 for piece in value.pieces for x in sym.values_of(piece) or ("",)):
                raise UnsupportedError("the characters of a string whose length varies")
            return Seq(iter, present(value.pieces))
        if type(value) is Array:
            return self._iterate_array(value)
        if type(value) is not Ref:
            return self._iterate_constant(value)
        content = self.read(value)
        if type(content) is Map:
            items = tuple((guard, key) for key, (guard, _) in content.entries.items())
            return Seq(iter, items, content.ordered)
        if type(content) is Seq and content.kind is not iter:
            if content.kind is set and not any(type(x) is sym.Expr for x in leaves(content.items)):
                return Seq(iter, present(set(content.values)), sources=((value, content),))
            return Seq(iter, content.items, content.ordered, ((value, content),))
        if type(content) is Endless:
            raise UnsupportedError("an endless iterator")
        self.write(value, SPENT)
        seq = self._exhaust(content) if type(content) is Generator else content
        self.check_sources(seq)
        return seq

    def _iterate_array(self, array: Array) -> Seq:
        buffer = self.read(array.buffer)
        rows = [Array(array.buffer, x) if x.ndim else buffer.items[x][1] for x in array.places]
        items = zip(array.guards or (True,) * len(rows), rows, strict=True)
        kept = tuple(item for item in items if item[0] is not False)
        return Seq(iter, kept, sources=((array.buffer, buffer),))

    def _iterate_constant(self, value: Value) -> Seq:
        if type(value) is sym.Expr:
            raise SplitError(value)
        if not isinstance(value, Sequence | Set | Mapping | KeysView | ValuesView | np.ndarray):
            raise UnsupportedError(
                value.what if type(value) is Marker else f"iterating over a {type(value).__name__}"
            )
        if len(value) > _MAX_ITEMS:
            raise UnsupportedError("a very long loop")
        self.machine.pool.spend(len(value) // 8)
        return Seq(iter, present(value))

    def _exhaust(self, generator: Generator) -> Seq:
        machine, before = self.machine, set(self.state.heap)
        variables = generator.variables | {".yields": (yields := Ref())}
        start = State(self.state.guard, self.state.heap | {yields: Seq(list, ())}, {}, [])
        outer, reads = machine.reads, []  # type: ignore[var-annotated]
        machine.reads = reads
        try:
            ends = machine.run(start, generator.function, variables)
        finally:
            machine.reads = outer
        if len(ends) > 1:
            raise UnsupportedError("a generator whose paths cannot be merged")
        self._adopt(ends)
        heap = self.state.heap
        sources = {
            ref: content for ref, content in reads if ref in before and heap[ref] is not SPENT
        }
        return replace(heap.pop(yields), kind=iter, sources=tuple(sources.items()))

    def check_sources(self, seq: Seq) -> None:
        """Refuse to go on with items that were read before their source changed."""
        for ref, content in seq.sources:
            if self.read(ref) is not content:
                raise UnsupportedError("an object changes while a loop reads it")

    def in_order(self, value: Value) -> Seq:
        """Iterate where the order matters."""
        seq = self.iterate(value)
        if not seq.ordered:
            raise UnsupportedError("the order of a set or dict that depends on the labels")
        return seq

    def aligned(self, value: Value) -> Seq:
        """Iterate so that item `i` is the one at index `i`, present if the length allows."""
        seq = self.in_order(value)
        if not seq.guarded:
            return seq
        size = sym.count(seq.items)
        items = [
            (sym.not_(sym.within(size, 0, i)), choose(c))
            for i, c in enumerate(sym.slots(seq.items))
        ]
        return replace(seq, items=tuple(items))

    def listed(self, value: Value) -> list[Value]:
        """Iterate where the length must be known."""
        seq = self.in_order(value)
        if seq.guarded:
            raise UnsupportedError("a sequence whose length depends on the labels")
        return seq.values

    def unpack(self, value: Value, count: int) -> list[Value]:
        """Return exactly `count` values."""
        if type(value) in (list, tuple) and len(value) == count:
            return list(value)
        if type(value) is sym.Expr:
            self.unless(self.lifted(lambda x: len(x) != count, value))
            return [self.lifted(lambda x, i=i: tuple(x)[i], value) for i in range(count)]
        seq = self.aligned(value)
        self.unless(len(seq.items) < count or sym.not_(sym.equal(sym.count(seq.items), count)))
        return seq.values[:count]

    def join(self, pieces: Iterable[Value]) -> Value:
        """Concatenate strings."""
        flat = [
            x
            for piece in pieces
            for x in (piece.pieces if type(piece) is Joined else (self.scalar(piece),))
        ]
        if not all(self.is_text(piece) for piece in flat):
            raise UnsupportedError("joining values that may not be strings")
        if all(type(piece) is str for piece in flat):
            return "".join(flat)
        flat = [x for piece in flat for x in (piece if type(piece) is str else (piece,))]
        return flat[0] if len(flat) == 1 else Joined(tuple(flat))

    def is_text(self, value: Value) -> bool:
        """Tell whether a value is surely a string."""
        return type(value) is Joined or all(type(x) is str for x in sym.values_of(value) or (0,))

    # Tests

    def kind(self, value: Value) -> Any:
        """Return the container type of a value, or None."""
        if type(value) is Ref:
            return getattr(self.read(value), "kind", iter)
        return next(
            (t for t in (tuple, list, dict, set) if isinstance(value, t)),
            set if isinstance(value, frozenset) else None,
        )

    def truth(self, value: Value) -> sym.Value:
        """Return `bool(value)`."""
        if type(value) is sym.Expr and value.kind is not sym.Kind.OTHER:
            return value if value.kind is sym.Kind.BOOL else sym.not_(sym.equal(value, 0))
        if type(value) is Ref:
            return self.kind(value) is iter or sym.any_([g for g, _ in self.iterate(value).items])
        return bool(value) if type(value) in (bool, int, tuple) else self.lifted(bool, value)

    def identical(self, a: Value, b: Value) -> sym.Value:
        """Return `a is b`."""
        if Marker in (type(a), type(b)):
            raise UnsupportedError((a if type(a) is Marker else b).what)
        self.check_not_numpy(a, b)
        if sym.Expr not in (type(a), type(b)):
            return a is b
        if any(type(x) is sym.Expr and x.kind < sym.Kind.OTHER for x in (a, b)) and (
            a is None or b is None
        ):
            return False
        return sym.equal(a, b, sym.same)

    def equal(self, a: Value, b: Value) -> sym.Value:
        """Return `a == b`."""
        if Array in (type(a), type(b)):
            raise UnsupportedError("comparing arrays")
        kinds = self.kind(a), self.kind(b)
        if Joined in (type(a), type(b)) and sym.Expr not in (type(a), type(b)):
            return self.is_text(a) and self.is_text(b) and self._equal_items(a, b)
        if kinds == (None, None):
            a, b = self.scalar(a), self.scalar(b)
            if any(isinstance(x, np.ndarray) for x in (a, b)):
                raise UnsupportedError("comparing arrays")
            return self.checked(sym.binary(operator.eq, a, b))
        if sym.Expr in (type(a), type(b)) or {
            iter,
            dict,
            collections.Counter,
            collections.defaultdict,
        } & set(kinds):
            if any(type(x) is sym.Expr and x.kind < sym.Kind.OTHER for x in (a, b)):
                return False
            return self.lifted(operator.eq, a, b)
        if kinds[0] is not kinds[1]:
            return False
        if kinds[0] is set:
            return sym.and_(self.subset(a, b), self.subset(b, a))
        return self._equal_items(a, b)

    def _equal_items(self, a: Value, b: Value) -> sym.Value:
        first, second = self.aligned(a), self.aligned(b)
        if not first.guarded and not second.guarded:
            if len(first.items) != len(second.items):
                return False
            if (result := sym.equal_if_sorted(first.values, second.values)) is not None:
                return result
        pairs = itertools.zip_longest(first.items, second.items, fillvalue=(False, None))
        tests = []
        for (g, x), (h, y) in pairs:
            same = g is not False and h is not False and self.equal(x, y)
            tests.append(sym.ite(g, sym.and_(h, same), sym.not_(h)))
        return sym.all_(tests)

    def subset(self, a: Value, b: Value) -> sym.Value:
        """Return `set(a) <= set(b)`."""
        return sym.all_(
            [sym.or_(sym.not_(g), self.contains(b, x)) for g, x in self.iterate(a).items]
        )

    def contains(self, container: Value, value: Value) -> sym.Value:
        """Return `value in container`."""
        if type(container) is range and sym.kind_of(value) is sym.Kind.INT and container.step == 1:
            return sym.within(value, container.start, container.stop - 1)
        if type(container) is Joined and all(len(x) == 1 for x in sym.values_of(value) or ("",)):
            return sym.any_([self.equal(x, value) for x in self.listed(container)])
        if type(container) is Joined and type(value) is str:
            text = self.listed(container)
            starts = range(len(text) - len(value) + 1)
            return sym.any_([sym.all_(map(self.equal, text[i:], value)) for i in starts])
        constant = not any(isinstance(x, (sym.Expr, *TRACED)) for x in leaves(container))
        small = sym.combinations(leaves(value)) is not None and not isinstance(value, TRACED)
        if type(container) in (sym.Expr, str, Joined) or (constant and small):
            return self.lifted(operator.contains, container, value)
        return sym.any_(
            [sym.and_(g, self.equal(x, value)) for g, x in self.iterate(container).items]
        )
