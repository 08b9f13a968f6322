"""The state of a function that runs on symbolic labels, and how two states merge.

Paths part at each branch on a label and merge where they meet again, so the work grows
with the length of the code and not with the number of paths.
"""

import collections
import itertools
import operator
from collections.abc import Iterable
from dataclasses import dataclass, field
from types import CodeType
from typing import Any

from numpy.typing import NDArray

from ablkit import symbolic as sym
from ablkit.exceptions import UnsupportedError

Value = Any

SETS = frozenset({set, frozenset})
VIEW = "view"
"""The kind of a dict's keys, values or items."""


class Ref:
    """The address of a mutable object that the traced code made."""

    __slots__ = ()


@dataclass(frozen=True, eq=False)
class Seq:
    """A list, tuple, set, view or iterator.

    `sources` is what an iterator has read ahead of time. The items of a `fleeting` one are of
    use only until the next is taken.
    """

    kind: Any
    items: tuple[sym.Item, ...]
    ordered: bool = True
    sources: tuple[tuple[Ref, Any], ...] = ()
    fleeting: bool = False

    @property
    def guarded(self) -> bool:
        """Whether any item may be absent."""
        return any(guard is not True for guard, _ in self.items)

    @property
    def values(self) -> list[Value]:
        """The items without their guards."""
        return [value for _, value in self.items]


@dataclass(frozen=True, eq=False)
class Map:
    """A dict, Counter or defaultdict(int) with constant keys."""

    kind: type
    entries: dict[Any, sym.Item]
    ordered: bool = True

    def real(self, entries: dict[Any, Any]) -> dict[Any, Any]:
        """Return a real mapping of this kind."""
        is_default = self.kind is collections.defaultdict
        return collections.defaultdict(int, entries) if is_default else self.kind(entries)


@dataclass(frozen=True, eq=False)
class Array:
    """A NumPy array: `places` in the `Seq` at `buffer`. A cell may be absent if it has `guards`."""

    buffer: Ref
    places: NDArray
    guards: tuple[sym.Value, ...] | None = None


@dataclass(frozen=True, eq=False)
class Cell:
    """A variable shared with a closure."""

    value: Value


@dataclass(frozen=True, eq=False)
class Function:
    """A Python function, whose `closure` holds real cells or addresses of traced ones."""

    code: CodeType
    globals: dict[str, Any]
    defaults: tuple[Value, ...] = ()
    keyword_defaults: dict[str, Value] = field(default_factory=dict)
    closure: tuple[Any, ...] = ()


@dataclass(frozen=True, eq=False)
class Generator:
    """A generator that has not started."""

    function: Function
    variables: dict[str, Value]


@dataclass(frozen=True, eq=False)
class Endless:
    """An iterator with no end, such as `itertools.cycle`."""

    iterator: Any
    args: tuple[Value, ...]
    sources: tuple[tuple[Ref, Any], ...] = ()


@dataclass(frozen=True)
class Cursor:
    """How far a loop has come."""

    seq: Seq
    index: int = 0


@dataclass(frozen=True, eq=False)
class Method:
    """A method of a symbolic or traced value."""

    owner: Value
    name: str


@dataclass(frozen=True, eq=False)
class Joined:
    """A string made of pieces, some of them symbolic."""

    pieces: tuple[Value, ...]


@dataclass(frozen=True)
class Raised:
    """An exception, of which only the class is followed."""

    kind: type[BaseException]


class Marker:
    """A value that traced code may carry around but not look at."""

    def __init__(self, what: str) -> None:
        self.what = what


NULL = Marker("a variable that is not set")
SPENT = Marker("an iterator that is used twice")
TRACED = (Ref, Array, Function, Method, Joined, Cursor, Raised, Marker)


class SplitError(Exception):
    """An instruction needs `value` to be a constant: run it once for each."""

    def __init__(self, value: sym.Expr) -> None:
        self.value = value


@dataclass(eq=False)
class State:
    """The paths on which `guard` holds."""

    guard: sym.Value
    heap: dict[Ref, Any]
    variables: dict[str, Value]
    stack: list[Value]
    pc: int = 0

    def fork(self, guard: sym.Value) -> State:
        """Return an independent copy under another guard."""
        return State(guard, self.heap.copy(), self.variables.copy(), self.stack.copy(), self.pc)

    def resumed(self, end: State) -> State:
        """Return this caller's state after a call that ended in `end`."""
        return State(end.guard, end.heap, self.variables.copy(), self.stack + end.stack, self.pc)

    def new(self, content: Any) -> Ref:
        """Put an object on the heap."""
        ref = Ref()
        self.heap[ref] = content
        return ref

    def pop(self, count: int) -> list[Value]:
        """Take the top `count` values off the stack."""
        values = self.stack[len(self.stack) - count :]
        del self.stack[len(self.stack) - count :]
        return values


def present(values: Iterable[Value]) -> tuple[sym.Item, ...]:
    """Turn values into items that are always there."""
    return tuple([(True, value) for value in values])


def is_plain(value: Value) -> bool:
    """Tell whether a value is an immutable constant, which real Python can work on."""
    return type(value) in _PLAIN or (type(value) is tuple and all(map(is_plain, value)))


_PLAIN = frozenset({bool, int, float, str, type(None)})


def leaves(value: Value) -> list[Value]:
    """List what a value holds, looking inside tuples."""
    return [leaf for part in value for leaf in leaves(part)] if type(value) is tuple else [value]


def is_constant(value: Value) -> bool:
    """Tell whether a value holds nothing symbolic and nothing that the traced code made."""
    return not any(isinstance(leaf, (sym.Expr, *TRACED)) for leaf in leaves(value))


def reachable(heap: dict[Ref, Any], value: Value) -> set[Ref]:
    """Return the addresses that a value leads to."""
    found, pending = set(), [value]
    while pending:
        value = pending.pop()
        if type(value) is Ref and value not in found:
            found.add(value)
            pending.append(heap.get(value))
        elif type(value) is tuple:
            pending += value
        elif type(value) in (Seq, Cell, Array, Method, Cursor):
            pending += vars(value).values()
        elif type(value) is Map:
            pending += value.entries.values()
        elif type(value) is Generator:
            pending += value.variables.values()
        elif type(value) is Function:
            pending += (value.closure, value.defaults, *value.keyword_defaults.values())
    return found


class _UnmergeableError(Exception):
    pass


def merge_all(states: list[State]) -> list[State]:
    """Merge the states that differ only in scalars, the latest branches first."""
    merged: list[State] = []
    for state in sorted(states, key=lambda s: len(sym.conjuncts(s.guard)))[::-1]:
        for i, other in enumerate(merged):
            try:
                merged[i] = _merge(state, other)
                break
            except _UnmergeableError:
                continue
        else:
            merged.append(state)
    return merged


def _merge(first: State, second: State) -> State:
    shapes = [(state.pc, len(state.stack), state.variables.keys()) for state in (first, second)]
    if shapes[0] != shapes[1]:
        raise _UnmergeableError
    guard, test = sym.join(first.guard, second.guard)
    merger = _Merger(test, first.heap, second.heap)
    stack = list(map(merger.values, first.stack, second.stack))
    variables = {
        name: merger.values(x, second.variables[name]) for name, x in first.variables.items()
    }
    for ref, content in first.heap.items():
        if second.heap.get(ref, content) is not content:
            merger.heap[ref] = merger.contents(content, second.heap[ref])
    return State(guard, merger.heap, variables, stack, first.pc)


def choose(cases: list[sym.Item]) -> Value:
    """Return the value of the first case whose guard holds, or else of the last."""
    result = cases[-1][1]
    try:
        for guard, value in reversed(cases[:-1]):
            result = _Merger(guard, {}, {}).values(value, result)
    except _UnmergeableError:
        raise UnsupportedError("a choice between values of different shapes") from None
    return result


class _Merger:
    """Builds `first if test else second` for anything that a state holds."""

    def __init__(self, test: sym.Value, first: dict[Ref, Any], second: dict[Ref, Any]) -> None:
        self.test, self.first, self.second = test, first, second
        self.heap = second | first
        self.twins: dict[Ref, Ref] = {}

    def values(self, a: Value, b: Value) -> Value:
        if a is b:
            return a
        kinds = {type(a), type(b)}
        if kinds == {tuple} and len(a) == len(b):
            return tuple(map(self.values, a, b))
        if kinds in ({Cursor}, {Raised}) and a == b:
            return a
        if kinds == {Ref}:
            return self._objects(a, b)
        if any(isinstance(x, (tuple, *TRACED)) for x in (a, b)) or _family(a) != _family(b):
            raise _UnmergeableError
        return sym.ite(self.test, a, b)

    def _objects(self, a: Ref, b: Ref) -> Ref:
        """Let an object that one path made stand in for one that the other made."""
        if self.twins.get(a) is not b:
            own = a in self.first and a not in self.second and b not in self.first
            if not own or a in self.twins or b in self.twins:
                raise _UnmergeableError
            self.twins[a], self.twins[b] = b, a
            self.heap[a], self.heap[b] = self.contents(self.first[a], self.second[b]), SPENT
        return a

    def contents(self, a: Any, b: Any) -> Any:
        kinds = {type(a), type(b)}
        if kinds == {Cell}:
            return Cell(self.values(a.value, b.value))
        if kinds == {Map} and a.kind is b.kind:
            if len({*a.entries, *b.entries}) < len({*map(sym.identity, (*a.entries, *b.entries))}):
                raise _UnmergeableError  # Keys such as 1 and True are equal, and not the same.
            entries = {}
            for key in a.entries | b.entries:
                items = self._items(a.entries.get(key), b.entries.get(key))
                if len(items) > 1:
                    raise _UnmergeableError
                entries[key] = items[0]
            ordered = a.ordered and b.ordered and list(a.entries) == list(b.entries)
            return Map(a.kind, entries, ordered)
        if kinds == {Seq} and a.kind is b.kind and a.kind not in (iter, VIEW):
            # Lists that grow on both paths start alike.
            differences = map(operator.is_not, a.items, b.items)
            start = next(itertools.compress(itertools.count(), differences), None)
            start = min(len(a.items), len(b.items)) if start is None else start
            pairs = itertools.zip_longest(a.items[start:], b.items[start:])
            rest = tuple([item for x, y in pairs for item in self._items(x, y)])
            return Seq(a.kind, a.items[:start] + rest, a.ordered and b.ordered)
        if a is SPENT or b is SPENT:
            return SPENT
        raise _UnmergeableError

    def _items(self, a: sym.Item | None, b: sym.Item | None) -> list[sym.Item]:
        if a is not None and b is not None:
            if a is b:
                return [a]
            paired = len(self.twins)
            try:
                return [(sym.ite(self.test, a[0], b[0]), self.values(a[1], b[1]))]
            except _UnmergeableError:
                while len(self.twins) > paired:
                    ref, _ = self.twins.popitem()
                    self.heap[ref] = (self.first if ref in self.first else self.second)[ref]
        sides = ((self.test, a), (sym.not_(self.test), b))
        return [(sym.and_(test, item[0]), item[1]) for test, item in sides if item is not None]


def _family(value: Value) -> Any:
    """Group values that the same operations apply to."""
    kind = sym.kind_of(value)
    return None if value is None else sym.Kind.NUMBER if kind is sym.Kind.INT else kind
