"""The targets that rules give, and that training saw, where they are few enough to list."""

import contextlib
import itertools
import math
from collections.abc import Iterable, Sequence
from decimal import Decimal
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray as Array

from ablkit.knowledge import AnswerIndex, Answers, KnowledgeBase, planner_of, random_codes

FEW_TARGETS, FEW_SEQUENCES = 1024, 4096
"""No more than these are listed."""

_DECIMALS = 9
"""Those of the default tolerance."""

_PROBES = 512
"""The sequences of one round of the hunt for targets."""

_LEAST_NEIGHBOURS = 16
_IDLE_ROUNDS = 3
"""A new target's neighbours are tried in so many rounds."""


def n_sequences(kb: KnowledgeBase, length: int) -> int:
    """Return the number of label sequences."""
    return math.prod(map(len, kb.domains(length)))


def entailed(kb: KnowledgeBase, codes: Array, contexts: Sequence[Any] | None) -> list[Answers]:
    """Return the answers of rows of label indices. Without contexts, equal rows are asked once."""
    if contexts is not None:
        return planner_of(kb).answers(kb, kb.sequences(codes), contexts)
    codes = np.ascontiguousarray(codes)
    keys = codes.view(f"V{codes.itemsize * codes.shape[1]}").ravel().tolist()
    distinct = dict(zip(keys, itertools.count()))
    answers = entailed(kb, codes[list(distinct.values())], [None] * len(distinct))
    return list(map(dict(zip(distinct, answers, strict=True)).__getitem__, keys))


def find_targets(kb: KnowledgeBase, length: int) -> list[Any] | None:
    """Return the targets of rules without a context; None if they are many.

    All sequences are tried if they are few, and else the neighbours of each new target's.
    """
    domains, rng = kb.domains(length), np.random.default_rng(0)
    is_listed = n_sequences(kb, length) <= FEW_SEQUENCES
    codes = (
        np.array([*itertools.product(*domains)])
        if is_listed
        else random_codes(domains, _PROBES, rng)
    )
    members: dict[Any, Array] = {}
    counts = [0] * _IDLE_ROUNDS
    while True:
        for row, answers in zip(codes, entailed(kb, codes, None), strict=True):
            members.update({target: row for target in answers if target not in members})
        recent = list(members.values())[counts[-_IDLE_ROUNDS] :]
        counts.append(len(members))
        if len(members) > FEW_TARGETS:
            return None
        if is_listed or not recent:
            return list(members)
        codes = _neighbours(np.array(recent), domains, rng)


def _neighbours(rows: Array, domains: list[Array], rng: np.random.Generator) -> Array:
    """Return copies of each row with one or two positions drawn anew."""
    rows = rows.repeat(max(_LEAST_NEIGHBOURS, _PROBES // len(rows)), axis=0)
    places = rng.integers(len(domains), size=(2, len(rows), 1))
    places[1, ::2] = places[0, ::2]
    changed = (places == np.arange(len(domains))).any(axis=0)
    return np.where(changed, random_codes(domains, len(rows), rng), rows)


def twin_key(kb: KnowledgeBase, target: Any) -> Any:
    """Return what floats share that differ only by rounding, and so match the same targets."""
    if type(target) is tuple:
        return tuple(twin_key(kb, part) for part in target)
    is_loose = type(target) is float and kb.matcher.tolerance >= 10.0**-_DECIMALS
    return round(target, _DECIMALS) if is_loose else target


def with_seen(kb: KnowledgeBase, targets: Iterable[Any], seen: Iterable[Any]) -> list[Any]:
    """Add the `seen` targets that match none of `targets`, and sort all if they can be."""
    tidiest_last = sorted(targets, key=lambda y: -len(repr(y)) if type(y) is float else 0)
    found = list({twin_key(kb, target): target for target in tidiest_last}.values())
    index = AnswerIndex(kb.matcher, found)
    found += [y for y in dict.fromkeys(map(kb.normalise, seen)) if not index.find(y)[0]]
    with contextlib.suppress(TypeError):
        return sorted(found)
    return found


def few_targets(*lots: Sequence[Any] | None) -> list[Any] | None:
    """Return the distinct targets that a file can hold without trust; None if they are many."""
    if any(lot is None for lot in lots):
        return None
    distinct = dict.fromkeys(target for lot in lots for target in lot or ())
    return list(filter(_is_plain, distinct)) if len(distinct) <= FEW_TARGETS else None


def _is_plain(target: Any) -> bool:
    if type(target) is tuple:
        return all(part is None or _is_plain(part) for part in target)
    return type(target) in (bool, int, str, Fraction, Decimal) or isinstance(target, float)
