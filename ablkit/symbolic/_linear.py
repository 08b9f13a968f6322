"""Linear normal form: an integer is `scale * body + shift`.

A body is a single term or a sum of terms whose coefficients have no common factor, the
first positive. Remainders that differ only in a constant therefore share their body,
and fixing a variable in them costs constant time.

A long sum is folded into a tree of groups, each a single term. Adding a term or fixing a
variable then touches one branch of the tree, and not every term.
"""

import math
import operator
from collections.abc import Iterable, Sequence

from ._expr import Expr, Kind, Value, table_op, variable_of, zip_tables

_LONGEST_WRITTEN = 256
"""The most terms that a sum keeps flat while it is built, when like terms may still cancel."""
_LONGEST_REMAINDER = 48
"""The most that it keeps flat once variables are being fixed."""
_TERMS_PER_GROUP = 8


def linear(
    pairs: Iterable[tuple[Value, int]], shift: int = 0, longest: float = _LONGEST_WRITTEN
) -> Value:
    """Return `shift` plus the sum of `coefficient * value` over integers and Booleans."""
    terms: dict[Expr, int] = {}
    tables: dict[int, tuple[Expr, int]] = {}
    for value, factor in pairs:
        if type(value) is not Expr:
            shift += factor * value
            continue
        body, scale, offset = split(value)
        shift += factor * offset
        for term, coefficient in terms_of(body):
            coefficient *= factor * scale
            if term.op is not table_op:
                terms[term] = terms.get(term, 0) + coefficient
            elif term.support not in tables:
                tables[term.support] = term, coefficient
            else:
                other, weight = tables.pop(term.support)
                both = (_affine(term, coefficient, 0), _affine(other, weight, 0))
                if all(type(part) is not Expr for part in both):
                    continue
                total = zip_tables(operator.add, both)
                if type(total) is Expr:
                    term, coefficient, total = split(total)
                    tables[term.support] = term, coefficient
                shift += total
    kept = [pair for pair in (*tables.values(), *terms.items()) if pair[1]]
    if len(kept) > longest:
        kept = _grouped(kept)
    if len(kept) < 2:
        return _affine(*kept[0], shift) if kept else shift
    kept.sort(key=lambda pair: pair[0].serial)
    args, weights = zip(*kept, strict=True)
    scale = math.gcd(*weights) * (1 if weights[0] > 0 else -1)
    if scale != 1:
        weights = tuple([weight // scale for weight in weights])
    lo = hi = 0
    for term, weight in zip(args, weights, strict=True):
        lo += weight * (term.lo if weight > 0 else term.hi)
        hi += weight * (term.hi if weight > 0 else term.lo)
    args[0].pool.spend(len(args))
    return _affine(args[0].pool.node(sum_op, args, weights, Kind.INT, lo, hi), scale, shift)


def _grouped(terms: list[tuple[Expr, int]]) -> list[tuple[Expr, int]]:
    """Fold the terms of neighbouring variables together, level by level, until few are left."""
    terms = sorted(terms, key=lambda pair: variable_of(pair[0]))
    while len(terms) > _TERMS_PER_GROUP:
        starts = range(0, len(terms), _TERMS_PER_GROUP)
        sums = [
            linear(terms[start : start + _TERMS_PER_GROUP], longest=math.inf) for start in starts
        ]
        terms = [group(total) for total in sums if type(total) is Expr]
    return terms


def group(total: Expr) -> tuple[Expr, int]:
    """Return one term, and its coefficient, for a sum without a constant."""
    body, scale, _ = split(total)
    if body.op is sum_op:
        body = body.pool.node(group_op, (body,), None, Kind.INT, body.lo, body.hi)
    return body, scale


def flattened(body: Expr) -> Value:
    """Return a body with all its groups opened."""

    def opened(part: Expr, factor: int) -> Iterable[tuple[Expr, int]]:
        for term, weight in terms_of(part):
            if term.op is group_op:
                yield from opened(term.args[0], weight * factor)
            else:
                yield term, weight * factor

    return linear(opened(body, 1), longest=math.inf)


def scaled(value: Value, scale: int, shift: int = 0) -> Value:
    """Return `scale * value + shift` in constant time."""
    if type(value) is not Expr:
        return scale * value + shift
    body, factor, offset = split(value)
    return _affine(body, scale * factor, scale * offset + shift)


def split(value: Expr) -> tuple[Expr, int, int]:
    """Return the body, scale and shift of an integer or Boolean expression."""
    if value.op is affine_op:
        return value.args[0], *value.data
    if value.op is not table_op:
        return value, 1, 0
    memo, key = value.pool.memo, (split, value)
    if key not in memo:
        shift = int(value.data[0])
        steps = [entry - shift for entry in value.data]
        scale = math.gcd(*steps) * (1 if next(filter(None, steps)) > 0 else -1)
        body = value.pool.table(variable_of(value), [step // scale for step in steps])
        memo[key] = body, scale, shift
    return memo[key]


def terms_of(body: Expr) -> Iterable[tuple[Expr, int]]:
    """List the terms of a body with their coefficients."""
    return zip(body.args, body.data, strict=True) if body.op is sum_op else ((body, 1),)


def _affine(body: Expr, scale: int, shift: int) -> Value:
    if scale == 0:
        return shift
    if scale == 1 and shift == 0 and body.kind is Kind.INT:
        return body
    if body.op is table_op:
        return body.pool.table(variable_of(body), [scale * x + shift for x in body.data])
    lo, hi = sorted((scale * body.lo + shift, scale * body.hi + shift))
    return body.pool.node(affine_op, (body,), (scale, shift), Kind.INT, lo, hi)


def sum_op(node: Expr, args: Sequence[Value]) -> Value:
    """Rebuild a body."""
    return linear(zip(args, node.data, strict=True), longest=_LONGEST_REMAINDER)


def group_op(node: Expr, args: Sequence[Value]) -> Value:
    """Open a group, one of whose variables was fixed."""
    return args[0]


def affine_op(node: Expr, args: Sequence[Value]) -> Value:
    """Rebuild a scaled and shifted body."""
    return scaled(args[0], *node.data)
