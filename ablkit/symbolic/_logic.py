"""Conditions: conjunction, negation, integer ranges, remainders and if-then-else.

The constructors simplify as they build. They are what prunes dead remainders (by
interval and by modulus) and what makes equal remainders identical.
"""

import operator
from collections.abc import Iterable, Sequence

from ._expr import (
    Expr,
    Kind,
    Value,
    bounds,
    common_kind,
    identity,
    kind_of,
    on_one_variable,
    table_op,
    zip_tables,
)
from ._linear import flattened, group, group_op, linear, scaled, split, sum_op, terms_of

_LONG_CONJUNCTION = 32
"""Past this many parts, new ones are compared only with those that share a variable."""

# Connectives


def not_(condition: Value) -> Value:
    """Return the negation of a condition."""
    if type(condition) is not Expr:
        return not condition
    op = condition.op
    if op is not_op:
        return condition.args[0]
    if op is table_op:
        return zip_tables(operator.not_, (condition,))
    if op is within_op:
        body, (lo, hi) = condition.args[0], condition.data
        if lo == body.lo:
            return within(body, hi + 1, body.hi)
        if hi == body.hi:
            return within(body, body.lo, lo - 1)
    return condition.pool.node(not_op, (condition,), None, Kind.BOOL)


def and_(*conditions: Value) -> Value:
    """Return the conjunction of conditions."""
    return all_(conditions)


def or_(*conditions: Value) -> Value:
    """Return the disjunction of conditions."""
    return any_(conditions)


def any_(conditions: Iterable[Value]) -> Value:
    """Return the disjunction of a collection of conditions."""
    return not_(all_(map(not_, conditions)))


def all_(conditions: Iterable[Value]) -> Value:
    """Return the conjunction of a collection of conditions."""
    parts = []
    for condition in conditions:
        if condition is False:
            return False
        if condition is not True:
            parts.append(condition)
    if len(parts) < 2:
        return parts[0] if parts else True
    if len(parts) == 2:
        short, long = sorted(parts, key=lambda part: len(conjuncts(part)))
        if len(conjuncts(long)) > _LONG_CONJUNCTION:
            return _extended(long, short)
    return _conjoined(parts)


def _extended(long: Expr, new: Expr) -> Value:
    """Return `long and new`, passing over the parts of `long` that have no bearing on `new`."""
    long.pool.spend(len(long.args) // 8)
    support = new.support
    near = [part for part in long.args if part.support & support]
    both = _conjoined([*near, new])
    if both is False:
        return False
    changed = set(conjuncts(both)).difference(near)
    if any(part.op in (table_op, within_op) and part.support & ~support for part in changed):
        return _conjoined([long, new])  # A fact about other variables may settle more.
    return _conjunction({*long.args}.difference(near).union(conjuncts(both)))


def _conjunction(literals: Iterable[Expr]) -> Value:
    """Return the conjunction of literals that are known not to simplify each other."""
    ordered = tuple(sorted(literals, key=_serial))
    if len(ordered) < 2:
        return ordered[0] if ordered else True
    return ordered[0].pool.node(and_op, ordered, None, Kind.BOOL)


def _conjoined(parts: list[Expr]) -> Value:
    facts = _Facts()
    if not all(facts.add(literal) for part in parts for literal in conjuncts(part)):
        return False
    literals = facts.literals()
    parts[0].pool.spend(6 + 2 * len(literals))
    if any(literal is False for literal in literals):
        return False
    if len(literals) == 1:
        return literals[0]
    shorter = [facts.shorten(literal) for literal in literals]
    if not all(map(operator.is_, shorter, literals)):
        return all_(shorter)
    return _conjunction(literals)


def conjuncts(condition: Value) -> tuple[Value, ...]:
    """List the parts of a conjunction."""
    if type(condition) is Expr and condition.op is and_op:
        return condition.args
    return () if condition is True else (condition,)


def join(first: Value, second: Value) -> tuple[Value, Value]:
    """Unite two guards. Also return a short test that holds under `first`.

    Where the guards exclude each other, the test fails under `second`.
    """
    left, right = conjuncts(first), conjuncts(second)
    shared = set(left).intersection(right)
    test = all_(part for part in left if part not in shared)
    other = all_(part for part in right if part not in shared)
    shorter = not_(other) if len(right) < len(left) else test
    return and_(_conjunction(shared), or_(test, other)), shorter


def disjoint(first: Value, second: Value, depth: int = 2) -> bool:
    """Try to prove that two conditions never hold together."""
    both = and_(first, second)
    if type(both) is not Expr:
        return not both
    if depth:
        for part in conjuncts(both)[::-1][:4]:
            cases = _alternatives(part)
            if 0 < len(cases) <= 8 and all(disjoint(both, not_(c), depth - 1) for c in cases):
                return True
    return False


def is_disjunction(condition: Value) -> bool:
    """Tell whether a condition says that one of several holds."""
    return type(condition) is Expr and bool(_alternatives(condition))


def _alternatives(literal: Expr) -> tuple[Expr, ...]:
    """List the conditions that a disjunction denies to hold all at once."""
    inner = literal.args[0] if literal.op is not_op else literal
    return inner.args if inner is not literal and inner.op is and_op else ()


_serial = operator.attrgetter("serial")


class _Facts:
    """The literals of a conjunction: one table a variable, and one range a body."""

    def __init__(self) -> None:
        self.tables: dict[int, Expr] = {}
        self.ranges: dict[Expr, Expr] = {}
        self.others: set[Expr] = set()
        self.denied: set[Expr] = set()

    def add(self, literal: Expr) -> bool:
        if literal.op is table_op:
            known = self.tables.setdefault(literal.support, literal)
            if known is not literal:
                literal = self.tables[known.support] = zip_tables(operator.and_, (known, literal))
        elif literal.op is within_op:
            known = self.ranges.setdefault(literal.args[0], literal)
            if known is not literal:
                lo, hi = max(known.data[0], literal.data[0]), min(known.data[1], literal.data[1])
                if lo > hi:
                    return False
                self.ranges[literal.args[0]] = _range(literal.args[0], lo, hi)
        else:
            self.others.add(literal)
            if literal.op is not_op:
                self.denied.add(literal.args[0])
        return literal is not False

    def literals(self) -> list[Value]:
        others = [
            False if literal.op is not_op and literal.args[0] in self.others else literal
            for literal in self.others
        ]
        return [*self.tables.values(), *self.ranges.values(), *others]

    def shorten(self, literal: Expr) -> Value:
        """Simplify a negation by what the other literals settle."""
        if literal.op is not not_op:
            return literal
        parts = conjuncts(literal.args[0])
        if len(parts) == 1:
            truth = self._range_truth(parts[0]) if parts[0].op is within_op else None
            return literal if truth is None else not truth
        parts[0].pool.spend(len(parts))
        truths = [self._truth(part) for part in parts]
        if False in truths:
            return True
        if True not in truths:
            return literal
        return not_(all_(part for part, truth in zip(parts, truths, strict=True) if not truth))

    def _truth(self, literal: Expr) -> bool | None:
        if literal.op is table_op:
            known = self.tables.get(literal.support)
            if known is None:
                return None
            seen = {x for x, allowed in zip(literal.data, known.data, strict=True) if allowed}
            return seen.pop() if len(seen) == 1 else None
        if literal.op is within_op and (truth := self._range_truth(literal)) is not None:
            return truth
        if literal in self.others:
            return True
        if literal.op is not_op:
            truth = self._truth(literal.args[0])
            return None if truth is None else not truth
        return False if literal in self.denied else None

    def _range_truth(self, literal: Expr) -> bool | None:
        known = self.ranges.get(literal.args[0])
        if known is None:
            return None
        if literal.data[0] <= known.data[0] and known.data[1] <= literal.data[1]:
            return True
        return False if known.data[1] < literal.data[0] or literal.data[1] < known.data[0] else None


def not_op(node: Expr, args: Sequence[Value]) -> Value:
    """Rebuild a negation."""
    return not_(args[0])


def and_op(node: Expr, args: Sequence[Value]) -> Value:
    """Rebuild a conjunction."""
    return all_(args)


# Integer ranges


def within(value: Value, lo: int, hi: int, opens_groups: bool = True) -> Value:
    """Return the condition `lo <= value <= hi` on an integer or Boolean.

    A sum at its least or greatest is a conjunction. Its groups stay whole while variables are
    being fixed, which keeps that conjunction short.
    """
    if type(value) is not Expr:
        return lo <= value <= hi
    body, scale, shift = split(value)
    lo, hi = (lo - shift, hi - shift) if scale > 0 else (shift - hi, shift - lo)
    lo, hi = max(-(-lo // abs(scale)), body.lo), min(hi // abs(scale), body.hi)
    if lo > hi:
        return False
    if lo == body.lo and hi == body.hi:
        return True
    if body.op is table_op:
        return zip_tables(lambda x: lo <= x <= hi, (body,))
    if body.kind is Kind.BOOL:
        return body if lo else not_(body)
    if body.op is group_op and opens_groups:
        return within(body.args[0], lo, hi)
    if body.op is mod_op and lo == hi != 0:
        return within(mod(scaled(body.args[0], 1, -lo), body.data), 0, 0)
    if body.op is ite_op or (body.op is sum_op and (hi == body.lo or lo == body.hi)):
        memo, key = body.pool.memo, (within, body, lo, hi, opens_groups)
        if key not in memo:
            memo[key] = _distribute(body, lo, hi, opens_groups)
        return memo[key]
    return _range(body, lo, hi)


def _distribute(body: Expr, lo: int, hi: int, opens_groups: bool) -> Value:
    """Push a range into the branches of a choice, or the terms of an extreme sum."""
    if body.op is ite_op:
        test, then, otherwise = body.args
        return ite(test, within(then, lo, hi), within(otherwise, lo, hi))
    ends = [(t, t.hi if (weight > 0) == (lo == body.hi) else t.lo) for t, weight in terms_of(body)]
    return all_([within(term, end, end, opens_groups) for term, end in ends])


def _range(body: Expr, lo: int, hi: int) -> Expr:
    return body.pool.node(within_op, (body,), (lo, hi), Kind.BOOL)


def as_equation(condition: Value) -> tuple[Expr, int] | None:
    """Return `body, total` if the condition says that a sum of tables is a constant."""
    if type(condition) is not Expr or condition.op is not within_op:
        return None
    body, (lo, hi) = condition.args[0], condition.data
    memo, key = body.pool.memo, (as_equation, body)
    if key not in memo:
        flat = flattened(body)
        is_equation = type(flat) is Expr and flat.op is sum_op
        memo[key] = flat if is_equation and all(x.op is table_op for x in flat.args) else None
    return (memo[key], lo) if lo == hi and memo[key] is not None else None


def within_op(node: Expr, args: Sequence[Value]) -> Value:
    """Rebuild a range."""
    lo, hi = node.data
    return within(args[0], lo, hi, opens_groups=False)


def mod(value: Value, modulus: int) -> Value:
    """Return `value % modulus` for a positive constant modulus."""
    if type(value) is not Expr:
        return value % modulus
    if value.op is table_op:
        return zip_tables(operator.mod, (value, modulus))
    body, scale, shift = split(value)
    inner = _reduced(body, scale % modulus, modulus)
    if type(inner) is not Expr or inner.op is table_op:
        return mod(scaled(inner, 1, shift), modulus)
    body, scale, offset = split(inner)
    inner = scaled(body, scale, (offset + shift) % modulus)
    if inner.lo // modulus == inner.hi // modulus:
        return scaled(inner, 1, -(inner.lo // modulus) * modulus)
    return body.pool.node(mod_op, (inner,), modulus, Kind.INT, 0, modulus - 1)


def _reduced(body: Expr, scale: int, modulus: int) -> Value:
    """Return a sum with small weights that has the remainder of `scale * body`."""
    memo, key = body.pool.memo, (mod, body, scale, modulus)
    if key not in memo:
        pairs: list[tuple[Value, int]] = []
        for term, weight in terms_of(body):
            weight = weight * scale % modulus
            if (
                term.op is group_op
                and type(part := _reduced(term.args[0], weight, modulus)) is Expr
            ):
                pairs += [group(part), (split(part)[2], 1)]
            elif term.op is group_op:
                pairs.append((part, 1))
            elif term.op is mod_op and weight * term.data % modulus == 0:
                pairs.append((term.args[0], weight))  # The outer remainder makes it needless.
            else:
                pairs.append((term, weight))
        memo[key] = linear(pairs)
    return memo[key]


def parity(first: Value, second: Value) -> Value:
    """Return `first ^ second` for two bits, as a remainder that later ones extend."""

    def as_sum(bit: Value) -> Value:
        if type(bit) is Expr and bit.op is within_op and bit.args[0].op is mod_op:
            remainder = bit.args[0]
            return scaled(remainder, 1, 1 - bit.data[0]) if remainder.data == 2 else bit
        return bit

    return mod(linear(((as_sum(first), 1), (as_sum(second), 1))), 2)


def mod_op(node: Expr, args: Sequence[Value]) -> Value:
    """Rebuild a remainder."""
    return mod(args[0], node.data)


# Choice


def ite(test: Value, then: Value, otherwise: Value) -> Value:
    """Return `then if test else otherwise`."""
    if type(test) is not Expr:
        return then if test else otherwise
    if then is otherwise or identity(then) == identity(otherwise):
        return then
    if on_one_variable((test, then, otherwise)):
        return zip_tables(lambda c, a, b: a if c else b, (test, then, otherwise))
    if test.op is not_op:
        test, then, otherwise = test.args[0], otherwise, then
    kind = common_kind({kind_of(then), kind_of(otherwise)})
    if kind is Kind.BOOL:
        if then is True or otherwise is True:
            return or_(test, otherwise) if then is True else or_(not_(test), then)
        return or_(and_(test, then), and_(not_(test), otherwise))
    if kind is not Kind.INT:
        return test.pool.node(ite_op, (test, then, otherwise), None, kind)
    gain = linear(((then, 1), (otherwise, -1)))
    if type(gain) is not Expr:
        return linear(((otherwise, 1), (test, gain)))
    if _size(gain) < max(_size(then), _size(otherwise)):
        return linear(((otherwise, 1), (ite(test, gain, 0), 1)))
    lows, highs = zip(bounds(then), bounds(otherwise), strict=True)
    return test.pool.node(ite_op, (test, then, otherwise), None, kind, min(lows), max(highs))


def _size(value: Value) -> int:
    if type(value) is not Expr:
        return 0
    body = split(value)[0]
    return len(body.args) if body.op is sum_op else 1


def ite_op(node: Expr, args: Sequence[Value]) -> Value:
    """Rebuild a choice."""
    return ite(*args)


def select(cases: Sequence[tuple[Value, Value]]) -> Value:
    """Return the value of the first case whose guard holds, or else of the last."""
    result = cases[-1][1]
    for guard, value in reversed(cases[:-1]):
        result = ite(guard, value, result)
    return result
