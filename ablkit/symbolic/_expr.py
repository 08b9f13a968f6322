"""Expressions over finite variables, and their cofactors.

A *value* is either a plain Python constant or an `Expr`. Expressions are interned in a
`Pool`, so equal expressions are one object and equal remainders merge by identity.
Every operation is total: where the rules would raise, it yields an arbitrary value of
the right kind, and the front end records the condition apart.
"""

import contextlib
import enum
import heapq
import itertools
import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from fractions import Fraction
from typing import Any

from ablkit.exceptions import LimitError

Value = Any
Rebuild = Callable[["Expr", Sequence[Value]], Value]

MAX_VALUES = 4096
"""The most values, or combinations of values, that are ever listed for one operation."""

_SHORT_TABLE = 16
"""A table with more entries costs work, and so memory, by its length."""
_SHARED_INTEGERS = 256
"""Python shares the integers up to this. The entries of a longer table take memory each."""

_SMALLEST_EXPONENT = -960
"""Below this power of two, a product with a modest weight would leave the normal floats."""


class Kind(enum.IntEnum):
    """What an expression may evaluate to. BOOL and INT carry bounds."""

    BOOL = 0
    INT = 1
    NUMBER = 2
    OTHER = 3


_KINDS = {bool: Kind.BOOL, int: Kind.INT, float: Kind.NUMBER, Fraction: Kind.NUMBER}


class Expr:
    """One node: `op(node, args)` builds the same operation over other arguments."""

    __slots__ = ("args", "data", "hi", "kind", "lo", "op", "pool", "serial", "support")

    pool: Pool
    op: Rebuild
    args: tuple[Value, ...]
    data: Any
    kind: Kind
    lo: int
    hi: int
    support: int
    serial: int

    def __repr__(self) -> str:
        if self.op is table_op:
            return f"z{variable_of(self)}:{list(self.data)}"
        return f"{self.op.__name__}({', '.join(map(repr, self.args))}; {self.data!r})"

    def __bool__(self) -> bool:
        raise TypeError("A symbolic value has no truth value.")


class Pool:
    """The variables of one sequence length, and every expression built over them.

    Variables below `length` are positions. Those above are the independent random
    choices of a probabilistic program, each with a prior. A choice that has one of the
    `names` draws from that distribution of the knowledge base, which is learned. Choices are
    split on in the order of their making, but for those in the mask `unordered`.
    """

    def __init__(self, length: int, n_labels: int) -> None:
        self.length = length
        self.sizes = [n_labels] * length
        self.priors: dict[int, Sequence[float]] = {}
        self.names: dict[int, str] = {}
        self.unordered = 0
        self.chances: dict[Expr, tuple[float, int]] = {}
        self.memo: dict[Hashable, Any] = {}
        self.budget = float("inf")
        self._nodes: dict[Hashable, Expr] = {}

    def __len__(self) -> int:
        return len(self._nodes)

    def spend(self, work: int) -> None:
        """Charge `work` to the budget, and give up when it is gone."""
        self.budget -= work
        if self.budget < 0:
            raise LimitError("the compiler's work limit was reached")

    def choice(self, prior: Sequence[float], name: str | None = None) -> Value:
        """Add a random variable that is `i` with probability `prior[i]`."""
        if name is not None:
            self.names[len(self.sizes)] = name
        self.priors[len(self.sizes)] = prior
        self.sizes.append(len(prior))
        return self.table(len(self.sizes) - 1, range(len(prior)))

    @contextlib.contextmanager
    def reweighed(self, priors: Mapping[str, Sequence[float]]) -> Iterator[None]:
        """Give the named choices other priors for a while."""
        before = self.priors, self.chances
        if self.names:
            self.priors = self.priors | {i: priors[name] for i, name in self.names.items()}
            self.chances = {}
        try:
            yield
        finally:
            self.priors, self.chances = before

    def table(self, variable: int, values: Iterable[Any]) -> Value:
        """Return the value that is `values[i]` when `variable` is `i`."""
        values = tuple(values)
        if len(values) > _SHORT_TABLE:
            self.spend(len(values) if len(values) > _SHARED_INTEGERS else len(values) // 4)
        types = set(map(type, values))
        plain = len(types) == 1 and types <= _PLAIN
        key: tuple[Any, ...]
        key = (variable, values, *types) if plain else (variable, identity(values))
        node = self._nodes.get(key)
        if node is None:
            if len(set(values if plain else key[1])) == 1:
                return values[0]
            node = self._add(key, table_op, (), values, *describe(values))
            node.support = 1 << variable
        return node

    def node(
        self, op: Rebuild, args: tuple[Value, ...], data: Any, kind: Kind, lo: int = 0, hi: int = 1
    ) -> Expr:
        """Intern `op` over `args`. `data` must be hashable, and equal only if the same."""
        key = (op, tuple([a if type(a) is Expr else identity(a) for a in args]), data)
        node = self._nodes.get(key)
        return self._add(key, op, args, data, kind, lo, hi) if node is None else node

    def _add(
        self, key: Hashable, op: Rebuild, args: tuple, data: Any, kind: Kind, lo: int, hi: int
    ) -> Expr:
        self.spend(2)
        node = self._nodes[key] = Expr()
        node.pool, node.op, node.args, node.data = self, op, args, data
        node.kind, node.lo, node.hi, node.serial = kind, lo, hi, len(self._nodes)
        support = 0
        for arg in args:
            if type(arg) is Expr:
                support |= arg.support
        node.support = support
        return node


def table_op(node: Expr, args: Sequence[Value]) -> Value:
    """Mark a function of one variable; `data` lists its values."""
    return node


_PLAIN = frozenset({bool, int, str, type(None)})


def identity(value: Any) -> Hashable:
    """Return a key that tells `1`, `1.0` and `True` apart, and objects by address."""
    kind: Any = type(value)
    if kind in _PLAIN or kind is Fraction:
        return kind, value
    if kind is float:
        return kind, value.hex()
    if kind is tuple:
        return tuple(map(identity, value))
    return id(value)


def distinct(values: Iterable[Any]) -> tuple[Any, ...]:
    """Drop repeats, telling values apart as `identity` does."""
    return tuple({identity(value): value for value in values}.values())


def describe(values: Sequence[Any]) -> tuple[Kind, int, int]:
    """Return the kind and bounds that cover constants."""
    kind = common_kind({_KINDS.get(t, Kind.OTHER) for t in map(type, values)})
    return (kind, int(min(values)), int(max(values))) if kind <= Kind.INT else (kind, 0, 0)


def common_kind(kinds: set[Kind]) -> Kind:
    """Return the narrowest kind that keeps the type of every value."""
    return max(kinds) if len(kinds) == 1 else max(*kinds, Kind.NUMBER)


def kind_of(value: Value) -> Kind:
    """Return the kind of a constant or an expression."""
    return value.kind if type(value) is Expr else _KINDS.get(type(value), Kind.OTHER)


def bounds(value: Value) -> tuple[int, int]:
    """Return the least and greatest value of an integer or Boolean."""
    return (value.lo, value.hi) if type(value) is Expr else (int(value), int(value))


def is_table(value: Value) -> bool:
    """Tell whether `value` is a listed function of one variable."""
    return type(value) is Expr and value.op is table_op


def variable_of(value: Expr) -> int:
    """Return the first variable that `value` depends on."""
    return (value.support & -value.support).bit_length() - 1


def first_choice(value: Expr, among: int = -1) -> int:
    """Return the variable to split on first, `among` a mask of them.

    Of unordered ones it is that which is mentioned most, since it decides which others matter.
    """
    support = value.support & among
    unordered = support & value.pool.unordered
    if unordered.bit_count() < 2:
        support = unordered or support
        return (support & -support).bit_length() - 1
    mentions, queue, best = {value: 1}, [(-value.serial, value)], Counter[int]()
    while queue:
        node = heapq.heappop(queue)[1]
        if node.op is table_op:
            best[variable_of(node)] += mentions[node]
        for place, arg in enumerate(node.args):
            if type(arg) is Expr and arg.support & unordered:
                if arg not in mentions:
                    heapq.heappush(queue, (-arg.serial, arg))
                times = len(node.args) if node.op is pick_op and place == 0 else 1
                mentions[arg] = mentions.get(arg, 0) + times * mentions[node]
    return max(sorted(best), key=best.__getitem__)


def picked(index: Value, options: Sequence[Value]) -> Value:
    """Return `options[index]`, for options that are symbolic themselves."""
    if type(index) is not Expr:
        return options[index]
    if is_table(index) and len(used := sorted(set(index.data))) < len(options):
        index, options = zip_tables(used.index, (index,)), [options[i] for i in used]
    kind = common_kind(set(map(kind_of, options)))
    lows, highs = zip(*map(bounds, options), strict=True) if kind <= Kind.INT else ([0], [0])
    index.pool.spend(len(options) // 2)
    return index.pool.node(pick_op, (index, *options), None, kind, min(lows), max(highs))


def pick_op(node: Expr, args: Sequence[Value]) -> Value:
    """Rebuild a pick."""
    return picked(args[0], args[1:])


def zip_tables(function: Callable[..., Any], args: Sequence[Value]) -> Value:
    """Apply `function` label by label. Needs `on_one_variable(args)`."""
    first = next(arg for arg in args if type(arg) is Expr)
    columns = [arg.data if type(arg) is Expr else itertools.repeat(arg) for arg in args]
    return first.pool.table(variable_of(first), map(function, *columns))


def on_one_variable(args: Iterable[Value]) -> bool:
    """Tell whether `args` are constants and one or more tables of a single variable."""
    support = 0
    for arg in args:
        if type(arg) is Expr:
            if arg.op is not table_op or support not in (0, arg.support):
                return False
            support = arg.support
    return support != 0


def cofactors(value: Value, variable: int, size: int, memo: dict[Expr, Any]) -> Sequence[Value]:
    """Return what remains of `value` for each of the `size` values of `variable`."""
    if type(value) is not Expr or not value.support >> variable & 1:
        return (value,) * size
    if value.op is table_op:
        return value.data
    result = memo.get(value)
    if result is None:
        columns = [cofactors(arg, variable, size, memo) for arg in value.args]
        value.pool.spend(size * (4 + len(columns)) // 2)
        op = value.op
        result = memo[value] = [op(value, args) for args in zip(*columns, strict=True)]
    return result


def probability(condition: Value) -> float | Fraction:
    """Return the probability of a condition on random choices alone.

    One that is too small for a float is a `Fraction`, so only what is impossible gives 0.
    """
    mantissa, exponent = _scaled_probability(condition)
    if mantissa and exponent < _SMALLEST_EXPONENT:
        return Fraction(mantissa) / 2**-exponent
    return math.ldexp(mantissa, exponent)


def log(chance: float | Fraction) -> float:
    """Return the logarithm of a probability, however small."""
    if not chance:
        return -math.inf
    if type(chance) is Fraction:
        return math.log(chance.numerator) - math.log(chance.denominator)
    return math.log(chance)


def exp(log_chance: float) -> float | Fraction:
    """Return a probability from its finite logarithm, as `probability` would give it."""
    exponent = math.floor(log_chance / math.log(2))
    if exponent >= _SMALLEST_EXPONENT:
        return math.exp(log_chance)
    return Fraction(math.exp(log_chance - exponent * math.log(2))) / 2**-exponent


def log_probability(condition: Value) -> float:
    """Return the logarithm of `probability(condition)`."""
    return log(probability(condition))


def _scaled_probability(condition: Value) -> tuple[float, int]:
    """Return a probability as `math.frexp` does, but with no bound on the exponent."""
    if type(condition) is not Expr:
        return math.frexp(condition)
    pool = condition.pool
    if condition not in pool.chances:
        variable = first_choice(condition)
        prior = pool.priors[variable]
        terms = []
        for weight, rest in zip(prior, cofactors(condition, variable, len(prior), {}), strict=True):
            if weight:
                (a, i), (b, j) = math.frexp(weight), _scaled_probability(rest)
                terms.append((a * b, i + j))
        top = max((exponent for mantissa, exponent in terms if mantissa), default=0)
        total, shift = math.frexp(sum(math.ldexp(m, exponent - top) for m, exponent in terms))
        pool.chances[condition] = total, top + shift
    return pool.chances[condition]
