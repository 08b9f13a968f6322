"""Summing random choices out of an expression."""

import math
from collections import defaultdict
from collections.abc import Generator, Sequence

from ablkit import symbolic as sym
from ablkit.spaces import LogWeights

Outcomes = dict[sym.Value, float]
"""The remainders that an expression may leave, each with its weight."""


class Summation:
    """Sums out the `choices`, a mask of variables, and remembers its work.

    With an `end`, nothing else may be left, and True is the only remainder. Its weight is that
    of the expression, which is a condition or a log weight, times `end`.
    """

    def __init__(self, weights: LogWeights, choices: int, end: float | None = None) -> None:
        self._weights, self._choices, self._end = weights, choices, end
        self._known: dict[sym.Expr, Outcomes] = {}
        self._cofactors: dict[int, dict] = defaultdict(dict)

    def steps(self, value: sym.Value) -> Generator[None, None, Outcomes]:
        """Return the outcomes, pausing after each choice that is tried."""
        stack = [value] if self._is_open(value) else []
        splits: dict[sym.Expr, tuple[int, Sequence[sym.Value]]] = {}
        while stack:
            top = stack[-1]
            if top in self._known:
                stack.pop()
            elif top in splits:
                self._known[top] = self._mixed(top.pool, *splits.pop(top))
            else:
                choice = sym.first_choice(top, self._choices)
                rests = sym.cofactors(top, choice, top.pool.sizes[choice], self._cofactors[choice])
                splits[top] = choice, rests
                stack += filter(self._is_open, rests)
                yield
        return self._outcomes(value)

    def weight(self, value: sym.Value) -> float:
        """Return the weight of the remainder True."""
        for _ in self.steps(value):
            pass
        return self._outcomes(value).get(True, -math.inf)

    def _is_open(self, value: sym.Value) -> bool:
        return type(value) is sym.Expr and bool(value.support & self._choices)

    def _outcomes(self, value: sym.Value) -> Outcomes:
        if self._is_open(value):
            return self._known[value]
        if value is False or value == -math.inf:
            return {}
        if self._end is None:
            return {value: 0.0}
        return {True: self._end if value is True else self._weights.total([(value, self._end)])}

    def _mixed(self, pool: sym.Pool, choice: int, rests: Sequence[sym.Value]) -> Outcomes:
        parts = list(map(self._outcomes, rests))
        mixed = {}
        for rest in dict.fromkeys(rest for part in parts for rest in part):
            pool.spend(2 + len(parts) // 2)
            own = [part.get(rest, -math.inf) for part in parts]
            weight = own[0] if len(set(own)) == 1 else self._weights.mixed(pool, choice, own)
            if weight > -math.inf:
                mixed[rest] = weight
        return mixed


def last_summation(weights: LogWeights, given: sym.Value = True) -> Summation:
    """Return the summation of all choices, which divides by the chance of what is `given`."""
    plain = Summation(weights, -1, 0.0)
    if given is True:
        return plain
    return Summation(
        weights, -1, weights.inverse(plain.weight(given), plain.weight(sym.not_(given)))
    )
