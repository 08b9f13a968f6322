"""The real engine, asked in bulk and by label index. It is the authority for every solver."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import joblib
import numpy as np
from numpy.typing import ArrayLike
from numpy.typing import NDArray as Array

from ablkit import symbolic as sym
from ablkit.exceptions import KnowledgeError, UnsupportedError
from ablkit.knowledge import Answers, KnowledgeBase, random_codes
from ablkit.spaces import Diagram, Store

from ._goal import Case, Goal

Shared = TypeVar("Shared")

_LABELS_AT_ONCE = 200_000
"""Bounds the memory of the lists that one call of `solve` gets."""

_ROWS_AT_ONCE = 512
"""More lists than this live long enough to set off full collections, of torch's objects too."""

_WORTH_SPREADING = 64
"""Fewer sequences than this are not worth a trip to other processes."""


class Engine:
    """A knowledge base at one sequence length, under each joint value of its unknown facts.

    Attributes
    ----------
    kb : KnowledgeBase
    length : int
    domains : list of ndarray
        For each position, the indices of the labels that it may take.
    worlds : list of KnowledgeBase
        The rules under each joint value of the unknown facts, as `Case.world` numbers them.
        Facts that are drawn have just one, under which solvers check their work.
    store : Store
        Where diagrams are kept.
    """

    def __init__(self, kb: KnowledgeBase, worlds: list[KnowledgeBase], length: int, store: Store):
        self.kb, self.worlds, self.length, self.store = kb, worlds, length, store
        self.domains = kb.domains(length)
        self.n_sequences = math.prod(map(len, self.domains))
        self._outcomes = {n: d.mode for n, d in kb.open_distributions.items() if n in kb.unknown}
        self.shared: Callable[[Callable[[Engine], Shared]], Shared]
        self.shared = functools.cache(lambda make: make(self))
        """Returns `make(engine)`, made once for all solvers."""

    def ask(
        self, cases: Sequence[Case], blocks: Sequence[Array], spread: bool = False
    ) -> list[Answers]:
        """Return the answers for each row of each case's block of label indices.

        With `spread`, the rows are shared among the knowledge base's `n_jobs` processes.
        """
        n_rows = sum(map(len, blocks))
        spread = spread and self.kb.n_jobs is not None and n_rows >= _WORTH_SPREADING
        n_jobs = joblib.effective_n_jobs(self.kb.n_jobs) if spread else 1
        size = max(1, min(_LABELS_AT_ONCE // self.length, -(-n_rows // n_jobs)))
        jobs = []
        for world, group in itertools.groupby(
            zip(cases, blocks, strict=True), lambda p: p[0].world
        ):
            own_cases, own_blocks = zip(*group, strict=True)
            codes, contexts = np.concatenate(own_blocks), []
            for case, block in zip(own_cases, own_blocks, strict=True):
                contexts += [case.facts] * len(block)
            for start in range(0, len(codes), size):
                rows = slice(start, start + size)
                jobs.append((self.worlds[world], codes[rows], contexts[rows]))
        if n_jobs > 1:
            results = joblib.Parallel(n_jobs)(itertools.starmap(joblib.delayed(_solve), jobs))
        else:
            results = itertools.starmap(_solve, jobs)
        return list(itertools.chain.from_iterable(results))

    def log_weights(self, goal: Goal, codes: ArrayLike) -> Array:
        """Return the log weight of each row of label indices for a goal; `-inf` if it fails."""
        answers = self.ask([goal.case], [np.reshape(codes, (-1, self.length))])
        return np.array([self.kb.matcher.total(row, goal.target) for row in answers], float)

    def ground(self, case: Case, codes: Array) -> Iterator[sym.Program]:
        """Yield the answers for each row of label indices, as conditions on random choices."""
        for z in self.kb.sequences(codes):
            if not self.kb.draws_facts:
                yield self.worlds[case.world].ground(z, case.facts)
                continue
            # An engine needs values for the facts, so this is the work of the front end.
            program = KnowledgeBase.ground(self.kb, z, case.facts)
            answers = self.settled(program).evaluate(())
            if answers is not None and not agree(answers, *self.worlds[0].solve([z], [case.facts])):
                raise UnsupportedError(f"the traced rules and the engine disagree on {z}")
            yield program

    def settled(self, program: sym.Program) -> sym.Program:
        """Return a program under the values of the drawn facts with which the engine answers."""
        return sym.settled(program, self._outcomes) if self._outcomes else program

    def weighed_store(self) -> Store:
        """Return the store with the weights under which the engine answers."""
        if self.store.circuit is None:
            return self.store
        values = self.kb.open_distributions
        for name, outcome in self._outcomes.items():
            is_chosen = np.arange(len(values[name].outcomes)) == outcome
            values[name] = values[name].proportional_to(is_chosen)
        return self.store.weighed(self.store.circuit.weigh(values)[0])

    def ranks(self, codes: Array) -> Array:
        """Turn rows of label indices into each label's rank within its position's domain."""
        return np.column_stack(list(map(np.searchsorted, self.domains, codes.T)))

    def diagram(self, codes: ArrayLike, log_weights: ArrayLike = 0.0) -> Diagram:
        """Return the exact space that holds these distinct rows of label indices."""
        rows = np.asarray(codes, np.int64).reshape(-1, self.length)
        weights = np.broadcast_to(log_weights, len(rows))
        root = self.store.add_sequences(np.zeros(len(rows)), 1, rows, weights)[0]
        return Diagram(self.store, int(root))

    def check_repeatable(self, case: Case) -> None:
        """Refuse rules that answer differently when asked again."""
        codes = random_codes(
            self.domains, 16 if self.kb.query_cost == 1 else 2, np.random.default_rng(0)
        )
        twice = self.ask([case], [codes]), self.ask([case], [codes])
        for row, first, second in zip(codes, *twice, strict=True):
            if not agree(first, second):
                raise KnowledgeError(
                    f"{self.kb.name} is not deterministic: for the labels {self.kb.decode(row)} "
                    f"it gave {first!r}, then {second!r}."
                )


def _solve(kb: KnowledgeBase, codes: Array, contexts: list[Any]) -> list[Answers]:
    answers: list[Answers] = []
    for start in range(0, len(codes), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        answers += kb.solve(kb.sequences(codes[rows]), contexts[rows])
    return answers


def agree(first: Answers, second: Answers) -> bool:
    """Tell whether two lots of answers name the same targets, with the same probabilities."""
    ours, theirs = _log_chances(first), _log_chances(second)
    return ours.keys() == theirs.keys() and all(
        math.isclose(ours[target], theirs[target], abs_tol=1e-7) for target in ours
    )


def _log_chances(answers: Answers) -> dict[Any, float]:
    chances = answers if isinstance(answers, Mapping) else dict.fromkeys(answers, 1.0)
    return {target: sym.log(p) for target, p in chances.items() if p > 0 and not _holds_nan(target)}


def _holds_nan(value: Any) -> bool:
    return any(map(_holds_nan, value)) if type(value) is tuple else value != value
