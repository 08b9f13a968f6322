"""Testing a guess against the engine, and refining it until the tests come out clean."""

import copy
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray as Array

from ablkit.knowledge import Answers, random_codes

from .._engine import Engine
from .._goal import Case
from .._solver import TooLargeError
from .._witnesses import witnesses
from ._allowance import Allowance
from ._automaton import Automaton
from ._learner import Ask, Learner, key_of

_CLEAN_TESTS = 40_000
"""So many tests in a row must pass. It is halved until it takes a ninth of the allowance."""

_FIRST_ROUND = 256
_AT_ONCE = 64
"""Counterexamples that are worked on together."""

_TOLERATED = 0.002
_PATIENCE = 16
"""After so many times the clean tests, or when the allowance ends, that error will do."""

_SURPRISES = 512
"""The last so many counterexamples are kept, since more tend to lie near them."""

_PREFIXES = 384
_IDLE_SUFFIXES, _STILL = 12, 0.95
"""Prefixes are told apart until so many suffixes in a row leave this share of pairs alike."""

_CHUNK = 2048
"""Calls between two looks at the clock."""


class Inference:
    """What is known of the rules in one case. `view` picks the part of the answers that counts."""

    def __init__(self, engine: Engine, case: Case, view: Callable[[Answers], Answers] | None):
        self._engine, self._case, self._view = engine, case, view
        self._sizes = np.array(list(map(len, engine.domains)))
        self._columns = np.zeros((engine.length, self._sizes.max()), np.int64)
        for position, domain in enumerate(engine.domains):
            self._columns[position, : len(domain)] = domain
        self._learner: Learner | None = None
        self.automaton: Automaton
        self.n_tests = 0

    def learn(self, allowance: Allowance, targets: Sequence[Any]) -> None:
        """Infer the automaton, or raise `TooLargeError`."""
        ask, rng = self._asker(allowance), np.random.default_rng(0)
        self._refuse_the_wide(ask, allowance, rng)
        needed = min(_CLEAN_TESTS, 8 * self._engine.n_sequences)
        while needed > max(_FIRST_ROUND, allowance.transitions() / 3):
            needed //= 2
        learner = self._learner = Learner(self._sizes.tolist(), ask)
        self.automaton = guess = learner.automaton()
        rows = surprises = self._engine.ranks(witnesses(self._engine, _FIRST_ROUND, targets))
        size, clean, patience = _FIRST_ROUND, 0, _PATIENCE * needed
        try:
            while clean < needed and (patience > 0 or self.automaton.error > _TOLERATED):
                wrong, truths = _mistakes(guess, rows, ask)
                clean = 0 if truths else clean + len(rows)
                patience -= len(rows)
                error = len(wrong) / len(rows) if len(rows) >= min(_FIRST_ROUND, needed) else 1.0
                guess = _corrected(learner, guess, wrong, truths, ask)
                self.automaton = dataclasses.replace(guess, error=error)
                self.n_tests = clean or len(rows)
                if len(wrong) < _AT_ONCE:
                    size = max(_FIRST_ROUND, min(2 * size, needed // 4))
                surprises = np.concatenate([surprises, wrong])[-_SURPRISES:]
                rows = self._tests(guess, surprises, size, rng)
        except TooLargeError:
            self._learner = None
            if self.automaton.error > _TOLERATED:
                raise

    def refined(self, codes: Array, allowance: Allowance, own: bool) -> Inference:
        """Return an inference that is right on these rows too: this one if it is, or if `own`."""
        if self._learner is None:
            return self
        ask, other = self._asker(allowance), self
        try:
            wrong = _mistakes(self.automaton, self._engine.ranks(codes), ask)
            if len(wrong[0]):
                if not own:
                    other = copy.copy(self)
                    other._learner = copy.deepcopy(self._learner)
                assert other._learner is not None
                guess = _corrected(other._learner, self.automaton, *wrong, ask)
                other.automaton = dataclasses.replace(guess, error=self.automaton.error)
        except TooLargeError:
            other = other if own else copy.copy(other)
            other._learner = None
        return other

    def _asker(self, allowance: Allowance) -> Ask:
        def ask(rows: Array) -> list[Answers]:
            allowance.spend(len(rows))
            codes, answers = self._columns[np.arange(rows.shape[1]), rows], []
            for start in range(0, len(codes), _CHUNK):
                allowance.spend(0)
                answers += self._engine.ask([self._case], [codes[start : start + _CHUNK]])
            return answers if self._view is None else list(map(self._view, answers))

        return ask

    def _uniform(self, count: int, rng: np.random.Generator) -> Array:
        return rng.integers(self._sizes, size=(count, len(self._sizes)))

    def _refuse_the_wide(self, ask: Ask, allowance: Allowance, rng: np.random.Generator) -> None:
        """Give up at once if random prefixes behave alike so seldom that states must be many.

        If one pair in `n` behaves alike, their layer has at least `n` states.
        """
        length = len(self._sizes)
        for cut in sorted({length - 1, (length + 1) // 2}, reverse=True):
            rows, groups = self._uniform(_PREFIXES, rng), np.zeros(_PREFIXES, int)
            pairs = alike = _PREFIXES * (_PREFIXES - 1) // 2
            idle = 0
            while idle < _IDLE_SUFFIXES:
                rows[:, cut:] = self._uniform(1, rng)[:, cut:]
                numbers: dict[Any, int] = {}
                keys = zip(groups.tolist(), map(key_of, ask(rows)), strict=True)
                groups = np.array([numbers.setdefault(key, len(numbers)) for key in keys])
                sizes = np.bincount(groups)
                before, alike = alike, int((sizes * (sizes - 1)).sum()) // 2
                idle = idle + 1 if alike > _STILL * before else 0
                width = min(pairs / (alike + 1), self._sizes[:cut].prod(dtype=float))
                if width * self._sizes.sum() / 2 > allowance.transitions():
                    raise TooLargeError("an inferred diagram would be too large")
                rows, groups = rows[sizes[groups] > 1], groups[sizes[groups] > 1]
                if not alike:
                    break

    def _tests(
        self, guess: Automaton, surprises: Array, count: int, rng: np.random.Generator
    ) -> Array:
        """Return random sequences, and near misses of counterexamples and of every answer."""
        length, share = len(self._sizes), -(-count // 8)
        members = guess.members(rng.integers(len(guess.answers), size=4 * share), rng)
        members = np.concatenate([members, rng.choice(surprises, 3 * share)])
        members = rng.permutation(members).reshape(7, share, length)
        places, fresh = np.arange(length), self._uniform(share, rng)
        low, high = np.sort(rng.integers(length, size=(2, share, 1)), axis=0)
        inside = (low <= places) & (places <= high)
        turned = low + (places - low + rng.integers(1, length + 1, size=(share, 1))) % (
            high - low + 1
        )
        swapped = np.where(places == low, high, np.where(places == high, low, places))
        changed = [
            np.where(places == low, fresh, members[0]),
            np.where((places == low) | (places == high), fresh, members[1]),
            np.where((places == low) | (places == low + 1), fresh, members[2]),
            np.take_along_axis(members[3], swapped, axis=1),
            np.take_along_axis(members[4], np.where(inside, turned, places), axis=1),
            np.where(places <= high, members[5], members[5, ::-1]),
            members[6],
            self._engine.ranks(random_codes(self._engine.domains, share, rng)),
        ]
        return rng.permutation(np.concatenate(changed) % self._sizes)


def infer(
    engine: Engine,
    case: Case,
    allowance: Allowance,
    view: Callable[[Answers], Answers] | None = None,
    targets: Sequence[Any] = (),
) -> Inference:
    """Learn the rules of one case from calls. The `targets` suggest some first tests."""
    inference = Inference(engine, case, view)
    inference.learn(allowance, targets)
    return inference


def _mistakes(guess: Automaton, rows: Array, ask: Ask) -> tuple[Array, list[Any]]:
    """Return the rows that the guess gets wrong, and their true answers."""
    return _still_wrong(guess, rows, list(map(key_of, ask(rows))))


def _still_wrong(guess: Automaton, rows: Array, truths: list[Any]) -> tuple[Array, list[Any]]:
    ends = guess.run(rows)[:, -1].tolist()
    wrong = [i for i, end in enumerate(ends) if key_of(guess.answers[end]) != truths[i]]
    return rows[wrong], [truths[i] for i in wrong]


def _corrected(
    learner: Learner, guess: Automaton, rows: Array, truths: list[Any], ask: Ask
) -> Automaton:
    """Refine until the guess is right on all the rows."""
    while len(rows):
        learner.refine(rows[:_AT_ONCE], ask)
        guess = learner.automaton()
        rows, truths = _still_wrong(guess, rows, truths)
    return guess
