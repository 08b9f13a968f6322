"""Inference as a solver."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from numpy.typing import NDArray as Array

from ablkit.knowledge import Answers, typed
from ablkit.spaces import DiagramBatch, Graph, Layer, Request, Space, SpaceBatch, Store

from .._engine import Engine
from .._goal import Case, Goal
from .._solver import DeclinedError, Solver, TooLargeError
from .._table import Table
from ._allowance import Allowance
from ._automaton import Automaton, by_child
from ._inference import Inference, infer

Question = tuple[Case, bool]
"""A case, and whether it matters only that a sequence has some answer."""

_LEAST_EXPLAINED = 0.9
"""The route declines unless it has found a sequence for this share of the targets."""

_CORRECTIONS = 4
"""How often one batch is tested and refined, outside training."""


class Diagrams:
    """An automaton, stored backwards, so that targets share it and differ only in their root."""

    def __init__(self, engine: Engine, automaton: Automaton) -> None:
        self.automaton, self.store = automaton, Store(len(engine.kb.labels))
        layers = []
        for position, table in reversed(list(enumerate(automaton.tables))):
            states, labels = np.divmod(by_child(table), table.shape[1])
            cells = position * self.store.n_labels + engine.domains[position][labels]
            layers.append(Layer(np.bincount(table.ravel()), cells, states))
        self._ends = self.store.add(layers, np.arange(len(automaton.answers)))
        self._table = Table(automaton.answers, engine)
        self._roots: dict[Hashable, int] = {}

    def root(self, target: Any) -> int:
        """Return the root of a target's space."""
        if (key := typed(target)) not in self._roots:
            ends, log_weights = self._table.select(target)
            self._roots[key] = self.store.unite(self._ends[ends], log_weights)
        return self._roots[key]


@dataclass(eq=False)
class Knowledge:
    """An inference and its diagrams. A fit refines a copy, so that no fit changes another."""

    engine: Engine
    inference: Inference
    diagrams: Diagrams
    calls_left: int = 0

    def test(self, codes: Array, own: bool) -> Knowledge | None:
        """Put rows to the engine. Returns what is known now, if that has changed."""
        allowance = Allowance(self.engine.kb)
        allowance.calls = len(codes) + (self.calls_left if own else allowance.calls)
        inference = self.inference.refined(codes, allowance, own)
        if inference.automaton is not self.diagrams.automaton:
            diagrams = Diagrams(self.engine, inference.automaton)
            return Knowledge(self.engine, inference, diagrams, allowance.calls)
        if inference is not self.inference:
            return Knowledge(self.engine, inference, self.diagrams)
        return None


@dataclass(frozen=True, eq=False)
class Inferred(Space):
    """A goal under an inferred diagram."""

    knowledge: Knowledge
    goal: Goal
    exact = False

    @property
    def family(self) -> Knowledge:
        """Goals of one case share an automaton."""
        return self.knowledge

    @classmethod
    def stack(cls, spaces: Sequence[Self], request: Request) -> SpaceBatch:
        """Test the model's prediction and its best candidates, and refine where they are wrong."""
        first, goals = spaces[0].knowledge, [space.goal for space in spaces]
        known = request.memory.get(first, first)
        batch = InferredBatch(known, goals, request)
        if request.log_proba is None:
            return batch
        for _ in range(_CORRECTIONS if request.rng is None else 1):
            better = known.test(batch.likely(request), own=known is not first)
            if better is None:
                break
            known = request.memory[first] = better
            batch = InferredBatch(known, goals, request)
        return batch


class InferredBatch(DiagramBatch):
    """Diagrams that may be wrong, so the engine confirms each sequence that is returned."""

    def __init__(self, known: Knowledge, goals: list[Goal], request: Request) -> None:
        roots = np.array([known.diagrams.root(goal.target) for goal in goals])
        graph = Graph.gather(known.diagrams.store, roots, request.offsets[:-1])
        super().__init__(graph, request.offsets, request.n_labels, np.zeros(len(goals), bool))
        self._engine, self._goals = known.engine, goals

    def likely(self, request: Request) -> Array:
        """Return rows worth a test: each prediction and, outside training, the best candidates."""
        allowed = np.tile(self._engine.kb.allowed(self._engine.length), (len(self), 1))
        scores = np.where(allowed, request.log_proba, -np.inf)  # type: ignore[arg-type]
        rows = [np.where(allowed, np.maximum(scores, -1e300), -np.inf).argmax(axis=1)]
        if request.rng is None:
            rows += list(super()._top_k(scores, request.wanted)[0])
        codes = np.reshape(rows, (-1, self._engine.length))
        return codes[codes[:, 0] >= 0]

    def _confirmed(self, labels: Array) -> Array:
        """Tell which sequences in (k, positions) labels entail their target, as (k, examples)."""
        codes = labels.reshape(len(labels), len(self), -1)
        confirmed = codes[:, :, 0] >= 0
        answers = self._engine.ask([self._goals[0].case], [codes[confirmed]])
        targets = [self._goals[example].target for example in np.nonzero(confirmed)[1]]
        weights = list(map(self._engine.kb.matcher.total, answers, targets))
        confirmed[confirmed.copy()] = np.greater(weights, -np.inf)
        return confirmed

    def _top_k(self, scores: Array, k: int) -> tuple[Array, Array]:
        labels, totals = super()._top_k(scores, k)
        confirmed = self._confirmed(labels)
        order = np.argsort(~confirmed, axis=0, kind="stable")
        labels, totals = (
            np.where(confirmed[:, self.owner], labels, -1),
            np.where(confirmed, totals, -np.inf),
        )
        return np.take_along_axis(labels, order[:, self.owner], 0), np.take_along_axis(
            totals, order, 0
        )

    def best(self, scores: ArrayLike) -> Array:
        """Return the best path, if the engine confirms it."""
        return self._or_none(super().best(scores))

    def sample(self, scores: ArrayLike, rng: np.random.Generator) -> Array:
        """Return a random path, if the engine confirms it."""
        return self._or_none(super().sample(scores, rng))

    def _or_none(self, labels: Array) -> Array:
        return np.where(self._confirmed(labels[None])[0, self.owner], labels, -1)


class Infer(Solver):
    """For any rules that have a small diagram in the order of their positions."""

    participle = "inferred"

    def __init__(self, engine: Engine) -> None:
        super().__init__(engine)
        self._known: dict[Question, Knowledge] = {}
        self._defeats: dict[bool, str] = {}

    def rank(self, goals: Sequence[Goal]) -> float:
        """Go after the exact routes."""
        return 50

    def solve(self, goals: Sequence[Goal]) -> list[Inferred]:
        """Infer an automaton for each new case."""
        # Whether a sequence has any answer may have a small diagram where the answer has none.
        any_will_do = all(goal.target is None for goal in goals) and not self.kb.matcher.cost
        if any_will_do in self._defeats:
            raise TooLargeError(self._defeats[any_will_do])
        targets: dict[Question, list[Any]] = {}
        for case, target in goals:
            if (case, any_will_do) not in self._known:
                targets.setdefault((case, any_will_do), []).append(target)
        try:
            self._learn(targets)
        except TooLargeError as error:
            self._defeats[any_will_do] = str(error)
            raise
        spaces = [Inferred(self._known[goal.case, any_will_do], goal) for goal in goals]
        explained = [space.knowledge.diagrams.root(space.goal.target) >= 0 for space in spaces]
        if self.kb.route == "auto" and np.mean(explained) < _LEAST_EXPLAINED:
            raise DeclinedError("inference found no sequence for some of the targets")
        inferences = [known.inference for known in self._known.values()]
        worst = max(inferences, key=lambda inference: inference.automaton.error)
        self.error = worst.automaton.error
        n_states = sum(inference.automaton.n_states for inference in inferences)
        self.remark = (
            f"{n_states:,} states were inferred from calls, and were wrong in "
            f"{round(self.error * worst.n_tests)} of the last {worst.n_tests:,} tests"
        )
        return spaces

    def _learn(self, targets: dict[Question, list[Any]]) -> None:
        allowance = Allowance(self.kb)
        for rank, ((case, any_will_do), own) in enumerate(targets.items()):
            if not self._known:
                self.engine.check_repeatable(case)
            share = allowance.share(len(targets) - rank)
            inference = infer(self.engine, case, share, _whether if any_will_do else None, own)
            diagrams = Diagrams(self.engine, inference.automaton)
            self._known[case, any_will_do] = Knowledge(self.engine, inference, diagrams)


def _whether(answers: Answers) -> Answers:
    """Keep of some answers only that there are any, and their total probability."""
    if isinstance(answers, Mapping):
        return {True: sum(answers.values())} if answers else ()
    return (True,) * bool(answers)
