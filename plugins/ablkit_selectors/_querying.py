"""Selectors that may put only a few questions to the knowledge base."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray as Array

from ablkit import Batch, Selector, Task

_DECIMALS = 9  # Answers that agree this far are one, reached by two masks.


class Queries:
    """The questions of one batch. Each frees some positions of a prediction, by a mask.

    The answer is the log probability of the best labels that entail the target and agree
    with the prediction outside the mask, or `-inf`.
    """

    def __init__(self, batch: Batch, budget: int, scores: Array | None = None) -> None:
        self._batch, self.budget = batch, budget
        self._scores = batch.log_proba if scores is None else scores
        self.spent = np.zeros(len(batch.observations), int)
        self._examples: list[int] = []
        self._masks: list[Array] = []
        self._evidence: list[Array] = []

    def ask(self, examples: Sequence[int], masks: Sequence[Array]) -> Array:
        """Put one query for each pair of an example and a mask."""
        spent = self.spent + np.bincount(examples, minlength=len(self.spent))
        if spent.max() > self.budget:
            raise RuntimeError(
                f"An example would get {spent.max()} queries, with a budget of {self.budget}."
            )
        self.spent = spent
        return self.check(examples, masks)

    def check(self, examples: Sequence[int], masks: Sequence[Array]) -> Array:
        """Answer without counting, as for the empty mask, which is plain deduction."""
        batch, index = self._batch, np.asarray(examples)
        rows = batch.observations.rows(index)
        evidence = batch.observations[index].evidence(
            self._scores[rows], self._allowed(rows, np.concatenate(masks)), best=True
        )
        self._examples += list(examples)
        self._masks += list(masks)
        self._evidence.append(evidence)
        return evidence.max(axis=1)

    def _allowed(self, rows: Array, mask: Array) -> Array:
        batch = self._batch
        open_cells = (
            np.isfinite(batch.log_proba[rows]) if batch.allowed is None else batch.allowed[rows]
        )
        kept = np.where(open_cells, batch.log_proba[rows], -np.inf).argmax(axis=1)
        return open_cells & (mask[:, None] | (kept[:, None] == np.arange(open_cells.shape[1])))

    def settle(self) -> tuple[Batch, Array]:
        """Return the batch, narrowed to each example's winning mask, and those masks.

        The likeliest answer wins, by the smallest mask that gives it. With unknown facts, each
        group takes the world in which most of its examples hold.
        """
        batch, evidence = self._batch, np.concatenate(self._evidence)
        examples = np.array(self._examples)
        best = np.full((len(self.spent), evidence.shape[1]), -np.inf)
        np.maximum.at(best, examples, evidence)
        groups = np.unique(batch.groups, return_inverse=True)[1]
        votes = np.zeros((groups.max() + 1, evidence.shape[1]))
        np.add.at(votes, groups, np.maximum(best - batch.observations.log_sizes, -1e6))
        worlds = votes.argmax(axis=1)[groups]
        answers = evidence[np.arange(len(examples)), worlds[examples]].round(_DECIMALS)
        order = np.lexsort((list(map(np.count_nonzero, self._masks)), -answers, examples))
        winners = order[np.searchsorted(examples[order], np.arange(len(best)))]
        mask = np.concatenate([self._masks[winner] for winner in winners])
        priors = np.where(worlds[:, None] == np.arange(evidence.shape[1]), 0.0, -np.inf)
        narrowed = replace(
            batch,
            observations=batch.observations.weighted(priors),
            allowed=self._allowed(np.arange(len(mask)), mask),
        )
        return narrowed, mask


class QuerySelector(Selector):
    """Revises a prediction with at most `n_queries` queries. Subclass it, and write `search`.

    A prediction that already entails its target costs none.

    Attributes
    ----------
    n_queries_ : int
        The queries put so far.
    """

    n_queries: int

    def start(self, task: Task, rng: np.random.Generator) -> None:
        """Reset the count."""
        if not self.n_queries >= 1:
            raise ValueError(f"n_queries must be at least 1, not {self.n_queries!r}.")
        self.n_queries_ = self._reported = 0

    @abstractmethod
    def search(self, batch: Batch, examples: Array, queries: Queries) -> None:
        """Put queries about the given examples."""

    def feedback(self, batch: Batch, examples: Array, winning: Array) -> None:
        """Learn from the examples that were explained, and their stacked winning masks."""

    def select(self, batch: Batch) -> Array:
        """Return the best answer to any query, as hard labels."""
        observed = batch.observations
        queries, scores = Queries(batch, self.n_queries), batch.log_proba
        holds = (
            queries.check(range(len(observed)), [np.zeros(n, bool) for n in observed.lengths])
            > -np.inf
        )
        # Under unknown facts or noise, holding somehow is not yet the best that can be.
        open_examples = np.flatnonzero(
            ~holds | (observed.n_worlds > 1) | observed.kb.matcher.is_soft
        )
        if len(open_examples):
            self.search(batch, open_examples, queries)
        self.n_queries_ += int(queries.spent.sum())
        narrowed, winning = queries.settle()
        # On a searched knowledge base this repeats the winning query, from memory.
        spaces = narrowed.observations.spaces(scores, narrowed.allowed)
        spaces = spaces if batch.refine is None else batch.refine(spaces)
        labels = spaces.best(scores)
        self.feedback(batch, np.flatnonzero(labels[observed.offsets[:-1]] >= 0), winning)
        return spaces.one_hot(labels)

    def report(self) -> dict[str, Any]:
        """Report this epoch's queries."""
        new, self._reported = self.n_queries_ - self._reported, self.n_queries_
        return {"queries": new}
