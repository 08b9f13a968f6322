"""What a front end hands to the compiler."""

import contextlib
import functools
import gc
import itertools
import operator
import os
import sys
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from ._expr import (
    Expr,
    Value,
    cofactors,
    distinct,
    exp,
    first_choice,
    probability,
    table_op,
    variable_of,
)
from ._frontier import joint_values, log_total
from ._lifting import equal, same
from ._logic import all_, and_, and_op, any_, ite_op, or_

MAX_DEPTH = 15_000
"""Python frames that tracing and compiling may use."""

_LONG_CHAIN = 12
"""With fewer random choices, splitting on each is as quick as a sweep."""

_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_lock._at_fork_reinit)  # type: ignore[attr-defined]


@dataclass(frozen=True)
class Reason:
    """Why a front end leaves some sequences to the real engine.

    Attributes
    ----------
    what
        What it met, such as "a call of print".
    place
        Where, as "file:line".
    raises
        True if the rules raise there, and False if the front end cannot follow them.
    """

    what: str
    place: str = ""
    raises: bool = False

    def __str__(self) -> str:
        return f"{self.place}: {self.what}" if self.place else self.what


@dataclass(frozen=True)
class Program:
    """Rules, run on symbolic labels.

    Attributes
    ----------
    answers
        Pairs of a condition and the target that is entailed under it. A target is a
        value or a tuple of targets.
    opaque
        The condition under which the front end lost track, or the rules raise. The
        real engine answers for those sequences.
    reason
        The place in the rules where that happened, and why.
    given
        A condition on random choices alone, on which all probabilities are conditioned.
    """

    answers: tuple[tuple[Value, Value], ...] = ()
    opaque: Value = False
    reason: str = ""
    given: Value = True

    @classmethod
    def of(
        cls,
        answers: Sequence[tuple[Value, Value]],
        lost: Sequence[tuple[Value, Reason | str]],
        given: Value = True,
    ) -> Program:
        """Build a program from its answers, and each opaque condition with its reason.

        The first code that could not be followed is reported, or else the first that raises.
        """
        reasons = [why if isinstance(why, Reason) else Reason(why) for _, why in lost]
        first = min(reasons, key=lambda reason: reason.raises, default="")
        kept = tuple(answer for answer in answers if answer[0] is not False)
        return cls(kept, any_(condition for condition, _ in lost), str(first), given)

    @property
    def targets(self) -> list[Value]:
        """The answers without their conditions."""
        return [target for _, target in self.answers]

    def evaluate(self, codes: Sequence[int]) -> dict[Any, Any] | None:
        """Return the targets of one sequence with their probabilities; None if opaque."""
        answers = self._answers_of(codes)
        if answers is None:
            return None
        if (swept := _swept(answers, self.given)) is not None:
            return swept
        whole, conditions = probability(self.given), _conditions(answers, self.given)
        chances = {target: probability(condition) for target, condition in conditions.items()}
        return {target: _ratio(chance, whole) for target, chance in chances.items() if chance > 0}

    def conditions(self, codes: Sequence[int]) -> dict[Any, Value] | None:
        """Return the targets of one sequence, each with the random choices that give it."""
        answers = self._answers_of(codes)
        return None if answers is None else _conditions(answers, self.given)

    def _answers_of(self, codes: Sequence[int]) -> list[tuple[Value, Value]] | None:
        memo: dict[Expr, Any] = {}

        def fix(value: Value) -> Value:
            return (
                tuple(map(fix, value)) if type(value) is tuple else _substitute(value, codes, memo)
            )

        if probability(fix(self.opaque)) > 0:
            return None
        guarded = ((fix(guard), value) for guard, value in self.answers)
        return [(guard, fix(value)) for guard, value in guarded if guard is not False]


def _conditions(answers: list[tuple[Value, Value]], given: Value) -> dict[Any, Value]:
    conditions: dict[Any, Value] = {}
    for guard, value in answers:
        for condition, target in _outcomes(value):
            conditions[target] = or_(conditions.get(target, False), and_(guard, condition))
    return {target: and_(condition, given) for target, condition in conditions.items()}


def _swept(answers: list[tuple[Value, Value]], given: Value) -> dict[Any, Any] | None:
    """Weigh the targets of a long chain of random choices in one pass; None for anything else."""
    roots = list(dict.fromkeys(_symbols((*answers, given))))
    n_choices = functools.reduce(operator.or_, (root.support for root in roots), 0).bit_count()
    if n_choices < _LONG_CHAIN or roots[0].pool.unordered:
        return None
    ends = joint_values(roots[0].pool, roots)
    if ends is None:
        return None
    whole, ways = [], defaultdict(list)
    for results, weight in ends:
        known = dict(zip(roots, results, strict=True))
        if _filled(given, known):
            whole.append(weight)
            for target in dict.fromkeys(x for holds, x in _filled(tuple(answers), known) if holds):
                ways[target].append(weight)
    return {target: exp(log_total(logs) - log_total(whole)) for target, logs in ways.items()}


def _filled(value: Value, known: dict[Expr, Any]) -> Any:
    if type(value) is tuple:
        return tuple(_filled(part, known) for part in value)
    return known[value] if type(value) is Expr else value


def _symbols(value: Value) -> Iterator[Expr]:
    if type(value) is tuple:
        for part in value:
            yield from _symbols(part)
    elif type(value) is Expr:
        yield value


def _ratio(part: float | Fraction, whole: float | Fraction) -> float | Fraction:
    """Divide probabilities, either of which may be too small for a float."""
    return part / whole if type(part) is type(whole) else Fraction(part) / Fraction(whole)


def _substitute(value: Value, codes: Sequence[int], memo: dict[Expr, Any]) -> Value:
    """Fix every position at once, passing over what a false test makes needless."""
    if type(value) is not Expr or not value.support & ((1 << len(codes)) - 1):
        return value
    if value.op is table_op:
        return value.data[codes[variable_of(value)]]
    if value not in memo:
        args = []
        for arg in value.args:
            args.append(_substitute(arg, codes, memo))
            if value.op is and_op and args[-1] is False:
                break
            if value.op is ite_op and type(args[0]) is bool:
                args += [_substitute(value.args[2 - args[0]], codes, memo)] * 2
                break
        memo[value] = value.op(value, args)
    return memo[value]


def _outcomes(value: Value) -> list[tuple[Value, Any]]:
    """Split a target that depends on random choices alone into its constants."""
    if type(value) is tuple:
        rows = itertools.product(*map(_outcomes, value))
        return [(all_(c for c, _ in row), tuple(x for _, x in row)) for row in rows]
    remainders = [value]
    while symbolic := [rest for rest in remainders if type(rest) is Expr]:
        variable = min(map(first_choice, symbolic))
        size, memo = value.pool.sizes[variable], {}  # type: ignore[var-annotated]
        remainders = list(
            distinct(x for r in remainders for x in cofactors(r, variable, size, memo))
        )
    return [(equal(value, constant, same), constant) for constant in remainders]


@contextlib.contextmanager
def deep_recursion() -> Iterator[None]:
    """Allow recursion as deep as a long sequence needs, one thread at a time.

    The cycle collector is paused too: it would scan millions of live nodes again and again.
    """
    with _lock:
        limit, collecting = sys.getrecursionlimit(), gc.isenabled()
        gc.disable()
        sys.setrecursionlimit(max(limit, MAX_DEPTH))
        try:
            yield
        finally:
            sys.setrecursionlimit(limit)
            if collecting:
                gc.enable()
