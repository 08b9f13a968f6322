"""Totals, marginals and candidates from weighted draws.

Let `p` be the model's distribution, `z[k]` the draws with weights `u[k]`, and `w[k]` the weight
that the rules give a draw for the target. Then `sum(u * w)` is an unbiased estimate of the target's
probability, and by Bayes' rule the posterior of label `a` at position `i` is

    p(i, a) * E[w | z[i] = a] / E[w],

with both means taken over the draws. Where `w` is the same for all draws the ratio is exactly 1,
so an example that teaches nothing gets the model's own probabilities back, and moves nothing.

If no draw entails the target, each part of it gives partial credit in place of `w`, and the parts'
departures from 1 are added. That is a gradient step on the sum of the parts' log likelihoods.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from numpy.typing import NDArray as Array

from ablkit.knowledge import Answers
from ablkit.spaces import Request, SpaceList

from .._likeliest import likeliest, score_of
from ._credit import credit, distances

_TRAINING_SHARE = 16
"""A round of draws takes one in so many of `Limits.queries`. Training makes a single round."""

_SETTLED = 0.99
"""In training, a prediction this likely that entails its target needs no draws."""

_REMEMBERED_LABELS = 8_000_000
_GROWTH = 6
"""By how much each round of the likeliest sequences exceeds the one before."""

_STEP = 0.7
"""How far a round moves the draws towards its posterior, in the hunt for a first candidate."""


class Draws(NamedTuple):
    """Rows of label indices with their weights, answers and log weights by the rules."""

    codes: Array
    weights: Array
    answers: list[Answers]
    log_fits: Array


class SearchBatch(SpaceList):
    """Asks the engine once a round, for all examples."""

    def __init__(self, spaces: Sequence[Any], request: Request) -> None:
        super().__init__(spaces, request)
        self._engine, self._kb = spaces[0].engine, spaces[0].engine.kb
        self._training = request.rng is not None
        self.allowed = np.tile(self._kb.allowed(self._engine.length), (len(self), 1))
        self._last: tuple[Array, Any] | None = None

    def _sweep(self, scores: Array) -> tuple[Array, Array]:
        if self._last is None or not np.array_equal(self._last[0], scores):
            self._last = scores, self._estimate(scores)
        totals, marginals = self._last[1]
        return totals.copy(), marginals.copy()

    def _estimate(self, scores: Array) -> tuple[Array, Array]:
        proba, totals = self._normalised(scores)
        live = np.flatnonzero(totals > -np.inf).tolist()
        marginals, rng = np.zeros(proba.shape), self.request.rng or np.random.default_rng(0)
        queries = self._kb.limits.queries
        sure = [i for i in live if self._training and proba[i].max(axis=1).prod() > _SETTLED]
        tried = self._draw(
            {i: proba[i] == proba[i].max(axis=1, keepdims=True) for i in sure}, 1, rng
        )
        tried = {i: draws for i, draws in tried.items() if draws.log_fits[0] == 0}
        count = max(2, queries // _TRAINING_SHARE) if self._training else queries
        tried |= self._draw({i: proba[i] for i in live if i not in tried}, count, rng)
        self.effective_size = np.zeros(len(self))
        for example, draws in tried.items():
            shares, log_total = self._shares(example, draws)
            marginals[example] = _posterior(proba[example], draws, shares)
            self.effective_size[example] = 1 / (shares**2).sum(axis=0).mean()
            self.finished[example] = draws.log_fits[draws.weights.argmax()] > -np.inf
            whole = len(draws.codes) == math.prod(np.count_nonzero(proba[example], axis=1).tolist())
            if log_total == -np.inf and whole:
                marginals[example] = 0.0
            elif log_total == -np.inf:
                log_total = math.log(draws.weights.min() / 2)  # It lies below what draws resolve.
            totals[example] += log_total
        return totals, marginals.reshape(self.shape)

    def _shares(self, example: int, draws: Draws) -> tuple[Array, float]:
        """Return each draw's (draws, parts) posterior, and the log probability of the target."""
        joint, space = np.log(draws.weights) + draws.log_fits, self.spaces[example]
        log_total = float(np.logaddexp.reduce(joint))
        if log_total > -np.inf:
            return np.exp(joint - log_total)[:, None], log_total
        if not space.smooth:
            return draws.weights[:, None], log_total
        shares = draws.weights[:, None] * credit(distances(draws.answers, space.goal.target))
        return shares / shares.sum(axis=0), log_total

    def _top_k(self, scores: Array, k: int) -> tuple[Array, Array]:
        """Try the likeliest sequences, then a call with variables, then draws that close in."""
        proba, totals = self._normalised(scores)
        blocks, queries = scores.reshape(proba.shape), self._kb.limits.queries
        round_size = max(2, queries // _TRAINING_SHARE)
        found: list[dict[bytes, float]] = [{} for _ in self.spaces]
        self.finished = totals == -np.inf
        depth = self._enumerate(blocks, k, k if self._training else (queries + 1) // 2, found)
        self._complete(blocks, found)
        rng = self.request.rng or np.random.default_rng(0)
        hunting = {i: proba[i] for i in np.flatnonzero(~self.finished).tolist()}
        for _ in range(1 if self._training else (queries - depth) // round_size):
            for example, draws in self._draw(hunting, round_size, rng).items():
                _record(found[example], draws.codes, draws.log_fits, blocks[example])
                current = hunting[example]
                aim = _posterior(current, draws, self._shares(example, draws)[0])
                hunting[example] = (
                    (1 - _STEP) * proba[example] + _STEP * aim
                    if found[example]
                    else (1 - _STEP) * current + _STEP * aim
                )
        labels, totals = self._no_candidates(k)
        for example, own in enumerate(found):
            for rank, key in enumerate(sorted(own, key=own.__getitem__, reverse=True)[:k]):
                labels[rank, self.rows[example]] = np.frombuffer(key, np.int64)
                totals[rank, example] = own[key]
        return labels, totals

    def _enumerate(self, blocks: Array, k: int, most: int, found: list[dict[bytes, float]]) -> int:
        """Try up to `most` sequences from the likeliest down, and return how deep that went."""
        depth, reach = 0, min(k, most)
        while depth < most and not self.finished.all():
            ranked = {i: likeliest(blocks[i], reach + 1) for i in np.flatnonzero(~self.finished)}
            rows = {i: codes[depth:reach] for i, (codes, _) in ranked.items()}
            for example, (_, log_fits) in self._ask(rows).items():
                _record(found[example], rows[example], log_fits, blocks[example])
                # No weight is above one, so no untried sequence scores above the next in line.
                untried = ranked[example][1][reach:]
                proven = sum(
                    score >= untried.max(initial=-np.inf) for score in found[example].values()
                )
                self.finished[example] = not len(untried) or proven >= k
            depth, reach = reach, min(most, _GROWTH * reach)
        return depth

    def _complete(self, blocks: Array, found: list[dict[bytes, float]]) -> None:
        """Call the rules with variables, for the examples that have no candidate yet."""
        proposals = {}
        for example in np.flatnonzero(~self.finished).tolist():
            open_labels = np.isfinite(blocks[example]).sum(axis=1)
            if found[example] or (self._training and open_labels.min() > 1):
                continue
            case, target = self.spaces[example].goal
            ranked = self._kb.decode(np.argsort(-blocks[example], axis=1, kind="stable"))
            pattern = [row[:count] for row, count in zip(ranked, open_labels, strict=True)]
            if rows := self._engine.worlds[case.world].complete(pattern, case.facts, target):
                proposals[example] = np.array([self._kb.encode(z, range(len(z))) for z in rows])
        for example, (_, log_fits) in self._ask(proposals).items():
            _record(found[example], proposals[example], log_fits, blocks[example])

    def log_weight(self, labels: Array) -> Array:
        """Ask the engine."""
        codes = labels.reshape(len(self), 1, -1)
        fits = (self.one_hot(labels) & self.allowed).any(axis=1).reshape(len(self), -1).all(axis=1)
        weights = np.full(len(self), -np.inf)
        for example, (_, log_fits) in self._ask(
            {i: codes[i] for i in np.flatnonzero(fits)}
        ).items():
            weights[example] = log_fits[0]
        return weights

    def log_size(self) -> Array:
        """Return zeros: uniform draws would seldom find a candidate, and cost a call each."""
        return np.zeros(len(self))

    def _normalised(self, scores: ArrayLike) -> tuple[Array, Array]:
        """Return (examples, positions, labels) probabilities, and each example's log total."""
        blocks = np.reshape(scores, (len(self), -1, self.n_labels))
        norms = np.logaddexp.reduce(blocks, axis=2, keepdims=True)
        return np.exp(blocks - np.nan_to_num(norms, neginf=0.0)), norms.sum(axis=(1, 2))

    def _draw(
        self, proba: dict[int, Array], count: int, rng: np.random.Generator
    ) -> dict[int, Draws]:
        from ._draws import draw

        luck = rng.random((len(proba), self._engine.length, count))
        drawn = {
            i: draw(p.astype(float), own) for (i, p), own in zip(proba.items(), luck, strict=True)
        }
        asked = self._ask({example: codes for example, (codes, _) in drawn.items()})
        return {i: Draws(codes, weights, *asked[i]) for i, (codes, weights) in drawn.items()}

    def _ask(self, rows: dict[Any, Array]) -> dict[Any, tuple[list[Answers], Array]]:
        """Return the answers and log weights of some examples' rows, asking only for new ones."""
        length, total = self._engine.length, self._kb.matcher.total
        memory = self.request.memory.setdefault((SearchBatch, self._engine), {})
        if sum(map(len, memory.values())) * length > _REMEMBERED_LABELS:
            memory.clear()
        kind = np.min_scalar_type(self.n_labels)
        keys, new = {}, {}  # type: ignore[var-annotated]
        for example, codes in rows.items():
            case = self.spaces[example].goal.case
            packed = np.ascontiguousarray(codes, kind).view(f"V{kind.itemsize * length}")
            keys[example], known = packed.ravel().tolist(), memory.setdefault(case, {})
            new.setdefault(case, {}).update(
                {key: None for key in keys[example] if key not in known}
            )
        blocks = [np.frombuffer(b"".join(own), kind).reshape(-1, length) for own in new.values()]
        answers = iter(self._engine.ask(list(new), blocks, spread=True))
        for case, own in new.items():
            memory[case].update(zip(own, answers, strict=False))
        results = {}
        for example, own in keys.items():
            case, target = self.spaces[example].goal
            entailed = list(map(memory[case].__getitem__, own))
            results[example] = entailed, np.array([total(row, target) for row in entailed], float)
        return results


def _posterior(proba: Array, draws: Draws, shares: Array) -> Array:
    """Tilt the model's probabilities by how much more the draws with each label are credited."""
    gains = (shares - draws.weights[:, None]).sum(axis=1)
    gains /= max(1.0, np.abs(gains).sum() / 2)
    cells = (draws.codes + np.arange(0, proba.size, proba.shape[1])).ravel()
    length = len(proba)
    drawn = np.bincount(cells, draws.weights.repeat(length), proba.size)
    gained = np.bincount(cells, gains.repeat(length), proba.size)
    ratio = 1 + np.divide(gained, drawn, out=np.zeros(proba.size), where=drawn > 0)
    posterior = proba * np.maximum(ratio, 0).reshape(proba.shape)
    return posterior / posterior.sum(axis=1, keepdims=True)


def _record(found: dict[bytes, float], codes: Array, log_fits: Array, scores: Array) -> None:
    """Add the rows that entail the target to `found`, with their scores."""
    totals = score_of(scores, codes) + log_fits
    for row in np.flatnonzero(totals > -np.inf):
        found[codes[row].astype(np.int64).tobytes()] = totals[row]
