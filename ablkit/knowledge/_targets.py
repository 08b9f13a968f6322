"""What a target is, and when an answer of the rules matches one."""

import bisect
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np

from ablkit import symbolic as sym

Answers = Sequence[Any] | Mapping[Any, float]
"""What one label sequence entails: targets, or targets with their probabilities."""


class Float32(float):
    """A target that was stored in single precision, and so stands for the numbers around it."""

    __slots__ = ()


_NUMBERS = (int, float, Float32, Fraction, Decimal, bool)
_SIMPLE = frozenset({*_NUMBERS, str, type(None)})


def plain(value: Any) -> Any:
    """Turn arrays and lists into tuples, and NumPy's and torch's scalars into Python's."""
    if type(value) in _SIMPLE:
        return value
    if type(value) is tuple and _SIMPLE.issuperset(map(type, value)):
        return value
    if hasattr(value, "tolist"):
        value = value.tolist()
    return tuple(map(plain, value)) if isinstance(value, list | tuple) else value


def as_target(value: Any) -> Any:
    """Return `plain(value)`, with the floats that were stored in single precision marked."""
    if isinstance(value, list | tuple) or getattr(value, "dtype", None) == np.dtype(object):
        return tuple(map(as_target, value))
    if str(getattr(value, "dtype", "")).lower().endswith("float32"):
        return _marked(plain(value))
    return plain(value)


def _marked(value: Any) -> Any:
    if type(value) is tuple:
        return tuple(map(_marked, value))
    return Float32(value) if type(value) is float else value


@dataclass(frozen=True)
class Matcher:
    """Gives an answer its log weight for a target. A target of None accepts any answer."""

    tolerance: float
    noise: Callable[[Any, Any], float] | None
    cost: bool

    @property
    def is_soft(self) -> bool:
        """Whether answers get weights other than 0 and 1."""
        return self.cost or self.noise is not None

    def window(self, target: Any) -> tuple[Any, Any] | None:
        """Return the exact range of numbers that match; None if only equality does."""
        if type(target) is int and self.tolerance == 0:
            return target, target
        if not _is_finite(target):
            return None
        width = self.tolerance
        if type(target) is Float32:
            width += float(np.spacing(np.float32(abs(target)))) / 2
        centre, radius = Fraction(target), Fraction(width)
        return centre - radius, centre + radius

    def log_weight(self, answer: Any, target: Any) -> float:
        """Return the log weight of one answer."""
        if self.cost:
            return -float(answer)
        if target is None:
            return 0.0
        if self.noise is not None:
            return float(self.noise(answer, target))
        return 0.0 if self.matches(answer, target) else -math.inf

    def matches(self, answer: Any, target: Any) -> bool:
        """Tell whether an answer equals the target, within the tolerance."""
        if answer == target:
            return True
        if type(answer) is tuple and type(target) is tuple:
            return len(answer) == len(target) and all(map(self.matches, answer, target))
        if self.tolerance == 0 and type(target) is not Float32:
            return False
        if type(answer) is type(target) is int and self.tolerance < 1:
            return False
        if not _is_finite(answer):
            return False
        window = self.window(target)
        return window is not None and window[0] <= answer <= window[1]

    def total(self, answers: Answers, target: Any) -> float:
        """Return the log weight of a sequence, given all that it entails."""
        if type(answers) is tuple or not isinstance(answers, Mapping):
            if len(answers) == 1:
                return self.log_weight(answers[0], target)
            return max([self.log_weight(a, target) for a in answers], default=-math.inf)
        terms = [sym.log(p) + self.log_weight(a, target) for a, p in answers.items() if p > 0]
        return float(np.logaddexp.reduce(terms, initial=-math.inf))

    def condition(self, answers: Iterable[tuple[sym.Value, sym.Value]], target: Any) -> sym.Value:
        """Return when symbolic answers match or, if `is_soft`, their log weight."""
        if not self.is_soft:
            if target is None:
                return sym.any_([guard for guard, _ in answers])
            return sym.any_([sym.and_(guard, self._match(x, target)) for guard, x in answers])
        weigh, result = partial(_total_weight, self, target), -math.inf
        for guard, value in answers:
            weight = sym.ite(guard, sym.apply(weigh, (value,), sym.Kind.NUMBER), -math.inf)
            result = sym.apply(max, (result, weight), sym.Kind.NUMBER)
        return result

    def _match_either_way(self, first: Any, second: Any) -> bool:
        return self.matches(first, second) or self.matches(second, first)

    def _match(self, value: sym.Value, target: Any) -> sym.Value:
        if type(value) is tuple:
            fits = type(target) is tuple and len(target) == len(value)
            return fits and sym.all_(map(self._match, value, target))
        if type(value) is not sym.Expr:
            return self.matches(value, target)
        if value.kind <= sym.Kind.INT and type(target) in (bool, int) and self.tolerance < 1:
            return sym.within(value, int(target), int(target))
        if value.kind is sym.Kind.OTHER and sym.values_of(value) is not None:
            return sym.equal(value, target, self._match_either_way)
        window = self.window(target)
        return sym.equal(value, target) if window is None else sym.between(value, *window)


def _total_weight(matcher: Matcher, target: Any, answer: Any) -> float:
    # Under a false guard the answer is arbitrary, and so may be the weight.
    try:
        return matcher.log_weight(answer, target)
    except ArithmeticError, TypeError, ValueError:
        return -math.inf


class AnswerIndex:
    """Finds the answers that match a target without trying them all."""

    def __init__(self, matcher: Matcher, answers: Iterable[Any]) -> None:
        self._matcher = matcher
        self._ids = {answer: i for i, answer in enumerate(answers)}
        self._numbers = sorted(filter(_is_finite, self._ids))
        self._inexact = matcher.tolerance >= 1 or any(map(_holds_float, self._ids))

    def find(self, target: Any) -> tuple[list[int], list[float]]:
        """Return the indices and log weights of the matching answers."""
        matcher = self._matcher
        vague = type(target) is tuple and (self._inexact or _holds_float(target))
        if matcher.is_soft or target is None or vague:
            weights = {i: matcher.log_weight(answer, target) for answer, i in self._ids.items()}
            ids = [i for i, weight in weights.items() if weight > -math.inf]
            return ids, [weights[i] for i in ids]
        window = matcher.window(target)
        if window is None:
            ids = [self._ids[target]] if target in self._ids else []
        else:
            lo, hi = (
                bisect.bisect_left(self._numbers, window[0]),
                bisect.bisect(self._numbers, window[1]),
            )
            ids = [self._ids[answer] for answer in self._numbers[lo:hi]]
        return ids, [0.0] * len(ids)


def _is_finite(value: Any) -> bool:
    return type(value) in _NUMBERS and value == value and abs(value) != math.inf


def _holds_float(value: Any) -> bool:
    if type(value) is tuple:
        return any(map(_holds_float, value))
    return type(value) in _NUMBERS and not isinstance(value, int)
