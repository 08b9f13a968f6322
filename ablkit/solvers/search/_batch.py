"""Searched spaces behind the protocol."""

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray as Array

from ablkit.spaces import Request, SpaceList

from .._likeliest import weighted_draws
from ._calls import Calls, Tried
from ._candidates import Hunt
from ._estimate import estimate

_ROUND = 16
"""A round of draws takes one in so many of `Limits.queries`. Training makes a single round."""

_SETTLED = 0.99
"""In training, a prediction this likely that entails its target needs no draws."""


class SearchBatch(SpaceList):
    """Searches anew under each lot of scores, for all examples at once."""

    def __init__(self, spaces: Sequence[Any], request: Request) -> None:
        super().__init__(spaces, request)
        engine = spaces[0].engine
        self._calls = Calls(engine, [space.goal for space in spaces], request.memory)
        self._training = request.rng is not None
        self._queries = engine.kb.limits.queries
        self._round = max(2, self._queries // _ROUND)
        self._last: tuple[Array, Array, Array] | None = None
        self.allowed = np.tile(engine.kb.allowed(engine.length), (len(self), 1))

    def _sweep(self, scores: Array) -> tuple[Array, Array]:
        if self._last is None or not np.array_equal(self._last[0], scores):
            self._last = scores, *self._estimate(scores)
        return self._last[1].copy(), self._last[2].copy()

    def _estimate(self, scores: Array) -> tuple[Array, Array]:
        proba, totals = self._normalised(scores)
        drawn = self._settled(proba) if self._training else {}
        rest = [i for i in np.flatnonzero(totals > -np.inf).tolist() if i not in drawn]
        drawn |= self._draw(proba, rest, self._round)
        if not self._training:
            drawn |= self._draw(proba, self._unresolved(drawn), self._queries)
        marginals, self.effective_size = np.zeros(proba.shape), np.zeros(len(self))
        for example, draws in self._calls({i: codes for i, (codes, _) in drawn.items()}).items():
            space, weights = self.spaces[example], drawn[example][1]
            found = estimate(
                proba[example], draws, weights, space.goal.target, space.smooth, self._training
            )
            totals[example] += found.log_total
            marginals[example], self.effective_size[example] = found.posterior, found.effective_size
            if self._training and found.sampled and not self._can_teach(space, draws):
                marginals[example] = 0.0
            self.finished[example] = draws.log_weights[weights.argmax()] > -np.inf
        return totals, marginals.reshape(self.shape)

    def _unresolved(self, drawn: dict[int, tuple[Array, Array]]) -> list[int]:
        """Return the examples whose lightest draw is not yet tiny beside the weight of the hits."""
        tried = self._calls({i: codes for i, (codes, _) in drawn.items()})
        hits = {i: np.exp(tried[i].log_weights) @ weights for i, (_, weights) in drawn.items()}
        return [i for i, (_, weights) in drawn.items() if weights.min() * self._queries > hits[i]]

    def _can_teach(self, space: Any, draws: Tried) -> bool:
        """Tell whether draws say anything. Unless rules are smooth, only unlikely hits do."""
        is_hit = bool((draws.log_weights > -np.inf).any())
        return space.smooth or (is_hit and space.chance * self._round < 1)

    def _settled(self, proba: Array) -> dict[int, tuple[Array, Array]]:
        """Return the sure predictions that entail their targets, each as the only draw."""
        sure = np.flatnonzero(proba.max(axis=2).prod(axis=1) > _SETTLED).tolist()
        tried = self._calls({i: proba[i].argmax(axis=1)[None] for i in sure})
        return {i: (t.codes, np.ones(1)) for i, t in tried.items() if t.log_weights[0] == 0}

    def _top_k(self, scores: Array, k: int) -> tuple[Array, Array]:
        proba, log_norms = self._normalised(scores)
        hunts, steps = {}, {}
        live = np.flatnonzero(log_norms > -np.inf).tolist()
        for i, (draws, _) in self._draw(proba, live, self._round).items():
            hunt = hunts[i] = Hunt(
                self._calls.engine, self._calls.goals[i], scores[self.rows[i]], k
            )
            steps[i] = (
                hunt.quickly(draws) if self._training else hunt.thoroughly(draws, self._queries)
            )
        rows = {example: next(own) for example, own in steps.items()}
        while rows:
            results, rows = self._calls(rows), {}
            for example, tried in results.items():
                hunts[example].record(tried)
                with contextlib.suppress(StopIteration):
                    rows[example] = steps[example].send(tried)
        labels, totals = self._no_candidates(k)
        self.finished = np.ones(len(self), bool)
        for example, hunt in hunts.items():
            codes, values = hunt.best()
            labels[: len(codes), self.rows[example]], totals[: len(codes), example] = codes, values
            self.finished[example] = hunt.finished
        return labels, totals

    def log_weight(self, labels: Array) -> Array:
        """Ask the engine."""
        codes, weights = labels.reshape(len(self), 1, -1), np.full(len(self), -np.inf)
        fits = (self.one_hot(labels) & self.allowed).any(axis=1).reshape(len(self), -1).all(axis=1)
        for example, tried in self._calls(
            {i: codes[i] for i in np.flatnonzero(fits).tolist()}
        ).items():
            weights[example] = tried.log_weights[0]
        return weights

    def log_size(self) -> Array:
        """Return zeros: uniform draws would seldom find a candidate, and cost a call each."""
        return np.zeros(len(self))

    def _normalised(self, scores: Array) -> tuple[Array, Array]:
        """Return (examples, positions, labels) probabilities, and each example's log total."""
        blocks = scores.reshape(len(self), -1, self.n_labels)
        norms = np.logaddexp.reduce(blocks, axis=2, keepdims=True)
        return np.exp(blocks - np.nan_to_num(norms, neginf=0.0)), norms.sum(axis=(1, 2))

    def _draw(
        self, proba: Array, examples: list[int], count: int
    ) -> dict[int, tuple[Array, Array]]:
        return {i: weighted_draws(proba[i], count, self.request.rng) for i in examples}
