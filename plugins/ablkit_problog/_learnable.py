"""Learnable probabilities: `t(_)` and `t(0.5)`, on facts, rules and annotated disjunctions."""

import math
import random
from collections import Counter
from typing import Any

from ablkit.exceptions import KnowledgeError
from ablkit.knowledge import Distribution

from ._package import problog
from ._reading import heads_of

# Expected counts never lift a probability from 0.
_LEAST_START = 1e-3
# Equal starts would stay equal where the data cannot tell two hidden outcomes apart.
_JITTER = 0.1
_ROUNDING = 1e-9


def _is_learned(head: Any) -> bool:
    return getattr(head.probability, "functor", None) == "t"


def distributions_in(statements: list[tuple[Any, str]]) -> dict[int, Distribution]:
    """Return the distribution of each statement that has a learnable head, by its number.

    A distribution goes by the name of its first outcome.
    """
    found = {
        number: statement
        for number, (statement, _) in enumerate(statements)
        if any(map(_is_learned, heads_of(statement)))
    }
    names = iter(_names(list(found.values())))
    return {
        number: _distribution(heads, [next(names) for _ in heads], statements[number][1], number)
        for number, heads in zip(found, map(heads_of, found.values()), strict=True)
    }


def _names(statements: list[Any]) -> list[str]:
    """Name each head by its atom; if that repeats, by its rule; and if that does, by a count."""
    heads = [(str(head.with_probability()), s) for s in statements for head in heads_of(s)]
    uses = Counter(atom for atom, _ in heads)
    seen: Counter[str] = Counter()
    names = []
    for atom, statement in heads:
        is_vague = uses[atom] > 1 and hasattr(statement, "body")
        name = f"{atom} :- {statement.body}" if is_vague else atom
        seen[name] += 1
        names.append(name if seen[name] == 1 else f"{name} #{seen[name]}")
    return names


def _distribution(heads: list[Any], names: list[str], place: str, seed: int) -> Distribution:
    """Return the starting values. Several heads sum to 1, unless they are written to leave room."""
    starts = [_start(head, place) for head in heads]
    fixed = [i for i, head in enumerate(heads) if not _is_learned(head)]
    room = 1 - math.fsum(start for start in starts if start is not None)
    if room < -_ROUNDING:
        raise KnowledgeError(f"{place}: the probabilities add up to more than 1.")
    outcomes: list[str | None] = list(names)
    if len(heads) - len(fixed) == 1 or (None not in starts and room > _ROUNDING):
        outcomes.append(None)
        starts.append(None)
    rng = random.Random(seed)
    shares = {i: rng.uniform(1, 1 + _JITTER) for i, start in enumerate(starts) if start is None}
    values = [
        room * shares[i] / sum(shares.values()) if start is None else start
        for i, start in enumerate(starts)
    ]
    free = {i: max(value, _LEAST_START) for i, value in enumerate(values) if i not in fixed}
    scale = max(0.0, 1 - math.fsum(values[i] for i in fixed)) / math.fsum(free.values())
    chances = [free[i] * scale if i in free else value for i, value in enumerate(values)]
    return Distribution(tuple(outcomes), tuple(chances), tuple(fixed))


def _start(head: Any, place: str) -> float | None:
    """Return the number that a head's probability is, or starts at; None for `t(_)`."""
    written = head.probability
    if _is_learned(head):
        if len(written.args) != 1:
            raise KnowledgeError(
                f"{place}: the ProbLog backend cannot take {written}, a probability for each value "
                "of a variable. Write one t(_) for each value."
            )
        written = written.args[0]
        if problog.logic.is_variable(written) or written.is_var():
            if str(written) in map(str, head.variables()) and str(written) != "_":
                raise KnowledgeError(f"{place}: t({written}) must start at a number, or be t(_).")
            return None
    try:
        value = float(written)
    except problog.errors.ProbLogError, TypeError, ValueError:
        value = math.nan
    if not 0 <= value <= 1:
        raise KnowledgeError(
            f"{place}: {written} is not a number from 0 to 1, as t(...) and its neighbours need."
        )
    return value


def mark(statement: Any, name: str) -> None:
    """Put `t(Distribution, Outcome)` in the place of each probability, for formulas to keep."""
    logic = problog.logic
    for index, head in enumerate(heads_of(statement)):
        head.probability = logic.Term("t", logic.Constant(name), logic.Constant(index))


def marked(chances: list[Any]) -> tuple[str, list[int]] | None:
    """Return the distribution and the outcomes that `mark` put in place; None for numbers."""
    if getattr(chances[0], "functor", None) != "t":
        return None
    return chances[0].args[0].functor, [chance.args[1].functor for chance in chances]
