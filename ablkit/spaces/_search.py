"""Budgeted search, for rules that can be neither compiled nor tabulated.

Sequences are tried from the most probable down, so the first that entails the target
is provably the best. When predictions are flat that rarely succeeds, and two things
help. Uniform samples are filed under what they entail, so a query made for one example may
explain another, without the bias of the model's own guesses. Where they give nothing
that the model finds plausible, the rest of the budget goes to local repair. Logic rules are also
called with variables at the open positions.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray as Array
from scipy.special import softmax

from ablkit.knowledge._targets import Answers

from ._engine import Engine
from ._goal import Case, Goal
from ._graph import Graph
from ._repair import Walk

_REMEMBERED = 1_000_000
_KEPT_PER_ANSWER = 192
_FRUITLESS_CALLS = 256
_EARLY_BUDGETS = 32
_CODE = np.int32


@dataclass
class _Hunt:
    """The search for one example."""

    goal: Goal
    scores: Array
    found: dict[bytes, float] = field(default_factory=dict)
    spent: int = 0
    finished: bool = False
    completed: bool = False

    @property
    def is_masked(self) -> bool:
        """Whether some positions are fixed, and some are open."""
        options = np.isfinite(self.scores).sum(axis=1)
        return bool(options.min() == 1 < options.max())

    @property
    def is_plausible(self) -> bool:
        """Whether the model scores a candidate as high as it does its own draws on average."""
        if not self.found:
            return False
        proba = softmax(self.scores, axis=1)
        _, weights, totals = self.candidates()
        typical = np.vdot(proba, np.where(proba > 0, self.scores, 0.0))
        return bool((totals - weights).max() >= typical - 1e-9)

    def candidates(self) -> tuple[Array, Array, Array]:
        """Return the codes, log weights and scores of what was found."""
        codes = np.frombuffer(b"".join(self.found), _CODE).reshape(-1, len(self.scores))
        weights = np.fromiter(self.found.values(), float)
        return codes, weights, weights + self.scores[np.arange(len(self.scores)), codes].sum(axis=1)


class Searcher:
    """Finds candidates for many examples at once, with one engine call a round."""

    def __init__(self, engine: Engine) -> None:
        self.kb = engine.kb
        self._ask, self._matcher, self._worlds = engine.ask, engine.kb.matcher, engine.worlds
        self.forget()

    def forget(self) -> None:
        """Start with no remembered answers."""
        self._answers: dict[Hashable, dict[bytes, Answers]] = {}
        self._explains: dict[Hashable, list[bytes]] = {}
        self._completions: dict[Hashable, Array] = {}
        self._size = self._sampled = 0
        self._patience: float = _FRUITLESS_CALLS

    def search(
        self,
        goals: Sequence[Goal],
        scores: Sequence[Array],
        budget: int,
        wanted: int,
        rng: np.random.Generator | None,
    ) -> list[tuple[Array, Array, bool]]:
        """Return each goal's candidates, their log weights, and whether the best are proven.

        Given `rng`, as in training, little of the budget goes to proving the best, and
        some to sampling.
        """
        if self._size > _REMEMBERED:
            self.forget()
        hunts = [_Hunt(goal, score) for goal, score in zip(goals, scores, strict=True)]
        if rng is None:
            self._complete([hunt for hunt in hunts if hunt.is_masked])
        share = (budget + 1) // 2 if rng is None else max(1, budget // 32)
        depth, reach = 0, wanted
        while depth < share and (active := [hunt for hunt in hunts if not hunt.finished]):
            reach = min(reach, share)
            self._best_first(active, depth, reach, wanted)
            depth, reach = reach, reach * 6
        active = [hunt for hunt in hunts if not hunt.finished]
        lost = [hunt for hunt in active if not hunt.found]
        if rng is not None and active:
            self._explore(active, budget, rng)
        self._complete([hunt for hunt in lost if not hunt.found and not hunt.completed])
        self._repair([hunt for hunt in lost if not hunt.is_plausible], budget, rng)
        active = [h for h in hunts if not h.finished and rng is None and h.spent == depth < budget]
        if active:
            self._best_first(active, depth, budget, wanted)
        return [(*hunt.candidates()[:2], hunt.finished) for hunt in hunts]

    def _complete(self, hunts: list[_Hunt]) -> None:
        """Call the rules with a variable at each open position, unless that has never worked."""
        for hunt in hunts:
            if not self._patience:
                return
            (case, target), hunt.completed = hunt.goal, True
            if (key := (hunt.goal, hunt.scores.tobytes())) not in self._completions:
                ranked = self.kb.decode(np.argsort(-hunt.scores, axis=1, kind="stable"))
                counts = np.isfinite(hunt.scores).sum(axis=1)
                pattern = [row[:count] for row, count in zip(ranked, counts, strict=True)]
                found = self._worlds[case.world].complete(pattern, case.facts, target)
                self._completions[key] = np.array(list(map(self.kb.encode, found)))
                self._size += hunt.scores.size
            if len(proposals := self._completions[key]):
                self._try([hunt], [proposals])
                hunt.spent -= len(proposals)  # They are the answers of one call.
            self._patience = math.inf if hunt.found else self._patience - 1

    def _explore(self, hunts: list[_Hunt], budget: int, rng: np.random.Generator) -> None:
        """File some uniform samples, and take up all that are filed under each target."""
        needy = [h for h in hunts if len(self._explains.get(h.goal, ())) < _KEPT_PER_ANSWER]
        # The first steps decide which labels a fresh model settles on, so they get more.
        count = budget // (2 if self._sampled < _EARLY_BUDGETS * budget else 16)
        self._sampled += count * len(needy)
        if needy and count:
            self._try(
                needy, [_uniform(np.isfinite(h.scores), count, rng) for h in needy], file=True
            )
        for hunt in hunts:
            case, target = hunt.goal
            keys = self._explains.get(hunt.goal, [])
            if keys and not np.isfinite(hunt.scores).all():
                codes = np.frombuffer(b"".join(keys), _CODE).reshape(len(keys), -1)
                keys = list(
                    itertools.compress(
                        keys, np.isfinite(hunt.scores[np.arange(case.length), codes]).all(axis=1)
                    )
                )
            if keys and not self._matcher.is_soft and type(self._answers[case][keys[0]]) is tuple:
                hunt.found |= dict.fromkeys(keys, 0.0)
            else:
                hunt.found |= {
                    key: self._matcher.total(self._answers[case][key], target) for key in keys
                }

    def _best_first(self, hunts: list[_Hunt], start: int, stop: int, wanted: int) -> None:
        """Try the sequences ranked from `start` up to `stop`."""
        lengths = [len(hunt.scores) for hunt in hunts]
        offsets = np.cumsum([0, *lengths])
        scores = np.concatenate([hunt.scores for hunt in hunts])
        graph = Graph.of_everything(offsets, scores.shape[1])
        labels, ranked = graph.top_k(scores, stop + 1, max(lengths))
        counts = np.isfinite(ranked[:stop]).sum(axis=0)
        self._try(
            hunts,
            [labels[start : counts[i], offsets[i] : offsets[i + 1]] for i in range(len(hunts))],
        )
        for hunt, bound in zip(hunts, ranked[stop], strict=True):
            # No weight is above one, so no untried sequence scores above `bound`.
            proven = np.count_nonzero(hunt.candidates()[2] >= bound) if hunt.found else 0
            hunt.finished = bool(bound == -np.inf or proven >= wanted)

    def _repair(self, hunts: list[_Hunt], budget: int, rng: np.random.Generator | None) -> None:
        """Walk from each prediction, until it meets a new candidate or the budget is spent."""
        walks = [Walk(h.scores, h.goal.target, rng or np.random.default_rng(0)) for h in hunts]
        before = [len(hunt.found) for hunt in hunts]
        while True:
            pairs = [
                (hunt, walk)
                for hunt, walk, count in zip(hunts, walks, before, strict=True)
                if len(hunt.found) == count and hunt.spent + hunt.scores.shape[1] <= budget
            ]
            if not pairs:
                return
            answers = self._try([hunt for hunt, _ in pairs], [walk.propose() for _, walk in pairs])
            for (_, walk), rows in zip(pairs, answers, strict=True):
                walk.move(rows)

    def _try(
        self, hunts: list[_Hunt], proposals: list[Array], file: bool = False
    ) -> list[list[Answers]]:
        keys = [
            np.ascontiguousarray(p, _CODE).view(f"V{4 * p.shape[1]}").ravel().tolist()
            for p in proposals
        ]
        fresh: dict[Case, dict[bytes, None]] = {}
        for hunt, rows in zip(hunts, keys, strict=True):
            known = self._answers.setdefault(hunt.goal.case, {})
            fresh.setdefault(hunt.goal.case, {}).update({k: None for k in rows if k not in known})
        blocks = [
            np.frombuffer(b"".join(rows), _CODE).reshape(-1, c.length) for c, rows in fresh.items()
        ]
        answers = iter(self._ask(list(fresh), blocks))
        for case, new in fresh.items():
            self._size += len(new)
            for key in new:
                self._answers[case][key] = row = next(answers)
                for answer in row if file else ():
                    kept = self._explains.setdefault((case, answer), [])
                    if len(kept) < _KEPT_PER_ANSWER:
                        kept.append(key)
        results = []
        for hunt, rows in zip(hunts, keys, strict=True):
            known, target = self._answers[hunt.goal.case], hunt.goal.target
            results.append([known[key] for key in rows])
            hunt.spent += len(rows)
            for key, row in zip(rows, results[-1], strict=True):
                if (weight := self._matcher.total(row, target)) > -math.inf:
                    hunt.found[key] = weight
        return results


def _uniform(allowed: Array, count: int, rng: np.random.Generator) -> Array:
    picks = (rng.random((count, len(allowed))) * allowed.sum(axis=1)).astype(int)
    return np.argsort(~allowed, axis=1, kind="stable")[np.arange(len(allowed)), picks]
