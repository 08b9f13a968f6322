"""Targets whose abduction spaces are ready to be swept or searched."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray as Array

from ._batch import SpaceBatch
from ._goal import Case, Context, Goal
from ._graph import Graph
from ._planner import SEARCH, Planner
from ._search import Searcher
from ._store import EMPTY, Store
from ._table import spans

if TYPE_CHECKING:
    from ablkit.knowledge import KnowledgeBase


@dataclass(frozen=True)
class Observations:
    """The targets of some examples, as `KnowledgeBase.observe` returns them.

    Index it with an array of example numbers to get a batch. With unknown facts there is
    one space per example and *world* (a joint value of the facts); `log_priors`, of shape
    (examples, worlds), weighs them.
    """

    _searcher: Searcher
    _store: Store
    _goals: Array
    _roots: Array
    lengths: Array
    _sizes: dict[int, float]
    log_priors: Array | None = None

    @classmethod
    def of(
        cls, planner: Planner, targets: Sequence[Any], lengths: Array, contexts: Sequence[Any]
    ) -> Observations:
        """Build the spaces that `targets` need."""
        numbers: dict[Goal, int] = {}
        cases: dict[tuple[int, Context | None], Case] = {}
        index = []
        for target, length, facts in zip(targets, lengths.tolist(), contexts, strict=True):
            key = length, None if facts is None else Context(facts)
            case = cases.get(key) or cases.setdefault(key, Case(*key))
            index.append(numbers.setdefault(Goal(case, target), len(numbers)))
        goals = list(numbers)
        worlds = range(1, len(planner.engine.worlds))
        others = [Goal(case._replace(world=w), target) for w in worlds for case, target in goals]
        store, roots = planner.roots(goals + others)
        roots = roots.reshape(-1, len(goals)).T[index]
        return cls(
            Searcher(planner.engine),
            store,
            np.fromiter(goals, object, len(goals))[index],
            roots,
            lengths,
            {},
        )

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, index: Array | slice) -> Observations:
        priors = None if self.log_priors is None else self.log_priors[index]
        goals, roots, lengths = self._goals[index], self._roots[index], self.lengths[index]
        return Observations(self._searcher, self._store, goals, roots, lengths, self._sizes, priors)

    @cached_property
    def offsets(self) -> Array:
        """Where each example's positions start, and where the last one's end."""
        offsets = np.zeros(len(self) + 1, np.int64)
        self.lengths.cumsum(out=offsets[1:])
        return offsets

    def rows(self, examples: Array) -> Array:
        """Return the stacked positions of some examples."""
        return spans(self.offsets[examples], self.lengths[examples])

    @property
    def kb(self) -> KnowledgeBase:
        """The rules."""
        return self._searcher.kb

    @property
    def targets(self) -> list[Any]:
        """The target of each example."""
        return [goal.target for goal in self._goals]

    @property
    def contexts(self) -> list[Any]:
        """The context of each example."""
        return [goal.case.facts for goal in self._goals]

    @property
    def n_worlds(self) -> int:
        """The number of joint values of the unknown facts; 1 if there are none."""
        return self._roots.shape[1]

    @property
    def exact(self) -> Array:
        """Whether each example has a diagram, rather than a budgeted search."""
        return self._roots[:, 0] != SEARCH

    @property
    def impossible(self) -> Array:
        """Whether each example's target is known to follow from no labels at all."""
        return (self._roots == EMPTY).all(axis=1)

    @cached_property
    def log_sizes(self) -> Array:
        """The log of each space's total weight, by example and world; 0 if empty or searched."""
        roots, inverse = np.unique(self._roots, return_inverse=True)
        new = np.array(
            [root for root in roots.tolist() if root >= 0 and root not in self._sizes], np.int64
        )
        if len(new):
            graph = self._store.graph(new, np.zeros(len(new), np.int64))
            totals = graph.sweep(np.zeros((self.lengths.max(), self._store.n_labels)), False)[0]
            self._sizes.update(zip(new.tolist(), totals[graph.ends[0]].tolist(), strict=True))
        return np.array([self._sizes.get(root, 0.0) for root in roots.tolist()])[inverse].reshape(
            self._roots.shape
        )

    def forget(self) -> None:
        """Drop the answers that searches have remembered."""
        self._searcher.forget()

    def weighted(self, log_priors: Array) -> Observations:
        """Return these observations with other log priors on the worlds."""
        return replace(self, log_priors=log_priors)

    def spaces(
        self,
        log_proba: Array | None = None,
        allowed: Array | None = None,
        *,
        wanted: int = 1,
        rng: np.random.Generator | None = None,
    ) -> SpaceBatch:
        """Return the spaces, restricted to the `allowed` (positions, labels) cells.

        A searched space holds the candidates that a search guided by `log_proba` found.
        The search tries to prove the `wanted` best, unless it is given the `rng` of a
        training run, where good candidates soon are worth more than the best late.
        """
        roots, priors = self._roots, self.log_priors
        if priors is not None:
            roots = np.where(priors > -np.inf, roots, EMPTY)
        graph = self._store.graph(roots, self.offsets[:-1], priors)
        finished = np.ones(len(self), bool)
        if roots.min() == SEARCH:
            searched = np.flatnonzero((roots == SEARCH).any(axis=1))
            chains, finished[searched] = self._search(searched, log_proba, allowed, wanted, rng)
            graph = graph.replacing(searched, chains)
        spaces = SpaceBatch(graph, self.offsets, self._store.n_labels, finished)
        return spaces if allowed is None else spaces.restrict(allowed)

    def evidence(self, log_proba: Array, allowed: Array | None = None, best: bool = False) -> Array:
        """Return each target's log probability in each world, or its `best` candidate's."""
        scores = log_proba if allowed is None else np.where(allowed, log_proba, -np.inf)
        example, world = np.indices(self._roots.shape).reshape(2, -1)
        if not self.exact.all():
            priors = np.where(world[:, None] == np.arange(self.n_worlds), 0.0, -np.inf)
            scores = scores[self.rows(example)]
            spaces = self[example].weighted(priors).spaces(scores)
            totals = spaces.top_k(scores, 1)[1] if best else spaces.log_total(scores)
            return totals.reshape(self._roots.shape)
        # Worlds that give an example the same diagram are swept once.
        keys = example * (self._store.n_nodes + 1) + self._roots.ravel() + 1
        _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
        graph = self._store.graph(self._roots.ravel()[first], self.offsets[example[first]])
        return graph.sweep(scores, best)[0][graph.ends[0]][inverse].reshape(self._roots.shape)

    def _search(
        self,
        examples: Array,
        log_proba: Array | None,
        allowed: Array | None,
        wanted: int,
        rng: np.random.Generator | None,
    ) -> tuple[Graph, Array]:
        kb, n_labels = self.kb, self._store.n_labels
        scores = np.zeros((self.offsets[-1], n_labels)) if log_proba is None else log_proba
        if allowed is not None:
            scores = np.where(allowed, scores, -np.inf)
        priors = np.zeros(self._roots.shape) if self.log_priors is None else self.log_priors
        owners, worlds = np.nonzero(priors[examples] > -np.inf)
        goals, blocks = [], []
        for example, world in zip(examples[owners], worlds.tolist(), strict=True):
            case, target = self._goals[example]
            goals.append(Goal(case._replace(world=world), target))
            block = scores[self.offsets[example] : self.offsets[example + 1]]
            blocks.append(np.where(kb.allowed(case.length), block, -np.inf))
        results = self._searcher.search(goals, blocks, kb.limits.queries, wanted, rng)
        cells, weights, finished = [], [], []
        for owner, example in enumerate(examples):
            mine = range(*np.searchsorted(owners, [owner, owner + 1]))
            rows = np.arange(self.offsets[example], self.offsets[example + 1])
            cells.append(np.concatenate([results[i][0] for i in mine]) + rows * n_labels)
            weights.append(
                np.concatenate([results[i][1] + priors[example, worlds[i]] for i in mine])
            )
            finished.append(all(results[i][2] for i in mine))
        return Graph.of_chains(cells, weights), np.array(finished)
