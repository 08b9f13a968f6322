"""Budgeted search, for rules that can be neither compiled nor tabulated.

Sequences are tried from the most probable down, so the first that entails the target
is provably the best. When predictions are flat that rarely succeeds, and two things
help. Every answer is remembered, so a query made for one example may explain another.
And what is left of the budget goes to local repair from sampled starting points.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray as Array

from ._engine import Engine
from ._goal import Case, Goal
from ._graph import Graph
from ._targets import Answers

_REMEMBERED = 1_000_000
_KEPT_PER_ANSWER = 512
_CODE = np.int32


@dataclass
class _Hunt:
    """The search for one example."""

    goal: Goal
    scores: Array
    found: dict[bytes, float] = field(default_factory=dict)
    spent: int = 0
    finished: bool = False

    def candidates(self) -> tuple[Array, Array, Array]:
        """Return the codes, log weights and scores of what was found."""
        codes = np.frombuffer(b"".join(self.found), _CODE).reshape(-1, len(self.scores))
        weights = np.fromiter(self.found.values(), float)
        return codes, weights, weights + self.scores[np.arange(len(self.scores)), codes].sum(axis=1)


class Searcher:
    """Finds candidates for many examples at once, with one engine call a round."""

    def __init__(self, engine: Engine) -> None:
        self.kb = engine.kb
        self._ask, self._matcher = engine.ask, engine.kb.matcher
        self._answers: dict[Hashable, dict[bytes, Answers]] = {}
        self._explains: dict[Hashable, list[bytes]] = {}
        self._size = 0

    def search(
        self,
        goals: Sequence[Goal],
        scores: Sequence[Array],
        budget: int,
        wanted: int,
        rng: np.random.Generator | None,
    ) -> list[tuple[Array, Array, bool]]:
        """Return each goal's candidates, their log weights, and whether the best are proven.

        Given `rng`, as in training, a goal that has remembered candidates settles for them
        after a few tries.
        """
        if self._size > _REMEMBERED:
            self._answers, self._explains, self._size = {}, {}, 0
        hunts = [_Hunt(goal, score) for goal, score in zip(goals, scores, strict=True)]
        for hunt in hunts:
            self._recall(hunt)
        depth, reach = 0, wanted
        while depth < (budget + 1) // 2:
            patient = rng is None or depth < budget // 32
            active = [h for h in hunts if not h.finished and (patient or not h.found)]
            if not active:
                break
            reach = min(reach, (budget + 1) // 2)
            self._best_first(active, depth, reach, wanted)
            depth, reach = reach, reach * 6
        lost = [hunt for hunt in hunts if not hunt.finished and not hunt.found]
        self._repair(lost, budget, np.random.default_rng(0) if rng is None else rng)
        active = [h for h in hunts if not h.finished and rng is None and h.spent == depth < budget]
        if active:
            self._best_first(active, depth, budget, wanted)
        return [(*hunt.candidates()[:2], hunt.finished) for hunt in hunts]

    def _recall(self, hunt: _Hunt) -> None:
        case, target = hunt.goal
        keys = self._explains.get((case, target), ())
        if keys and not self._matcher.is_soft:
            known = self._answers[case]
            unweighted = type(known[keys[0]]) is tuple
            for key in keys:
                hunt.found[key] = 0.0 if unweighted else self._matcher.total(known[key], target)
            usable = np.isfinite(hunt.candidates()[2])
            if not usable.all():
                pairs = zip(hunt.found.items(), usable, strict=True)
                hunt.found = dict(item for item, keep in pairs if keep)

    def _best_first(self, hunts: list[_Hunt], start: int, stop: int, wanted: int) -> None:
        """Try the sequences ranked from `start` up to `stop`."""
        lengths = [len(hunt.scores) for hunt in hunts]
        offsets = np.cumsum([0, *lengths])
        scores = np.concatenate([hunt.scores for hunt in hunts])
        graph = Graph.of_everything(offsets, scores.shape[1])
        labels, ranked = graph.top_k(scores, stop + 1, max(lengths))
        counts = np.isfinite(ranked[:stop]).sum(axis=0)
        self._try(hunts, [labels[start : counts[i], offsets[i] : offsets[i + 1]] for i in range(len(hunts))])
        for hunt, bound in zip(hunts, ranked[stop], strict=True):
            # No weight is above one, so no untried sequence scores above `bound`.
            proven = np.count_nonzero(hunt.candidates()[2] >= bound) if hunt.found else 0
            hunt.finished = bool(bound == -np.inf or proven >= wanted)

    def _repair(self, hunts: list[_Hunt], budget: int, rng: np.random.Generator) -> None:
        """Change one position at a time towards the target, and restart when stuck."""
        walks = [_Walk(hunt.scores, rng) for hunt in hunts]
        while True:
            pairs = [
                (hunt, walk)
                for hunt, walk in zip(hunts, walks, strict=True)
                if not hunt.found and hunt.spent + hunt.scores.shape[1] <= budget
            ]
            if not pairs:
                return
            answers = self._try([hunt for hunt, _ in pairs], [walk.propose() for _, walk in pairs])
            for (hunt, walk), rows in zip(pairs, answers, strict=True):
                target = hunt.goal.target
                walk.move([min((_distance(a, target) for a in row), default=math.inf) for row in rows])

    def _try(self, hunts: list[_Hunt], proposals: list[Array]) -> list[list[Answers]]:
        keys = [np.ascontiguousarray(p, _CODE).view(f"V{4 * p.shape[1]}").ravel().tolist() for p in proposals]
        fresh: dict[Case, dict[bytes, None]] = {}
        for hunt, rows in zip(hunts, keys, strict=True):
            known = self._answers.setdefault(hunt.goal.case, {})
            fresh.setdefault(hunt.goal.case, {}).update({k: None for k in rows if k not in known})
        blocks = [np.frombuffer(b"".join(rows), _CODE).reshape(-1, c.length) for c, rows in fresh.items()]
        answers = iter(self._ask(list(fresh), blocks))
        for case, new in fresh.items():
            self._size += len(new)
            for key in new:
                self._answers[case][key] = row = next(answers)
                for answer in row:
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


class _Walk:
    """Coordinate descent on the distance between an answer and the target."""

    def __init__(self, scores: Array, rng: np.random.Generator) -> None:
        self._scores, self._rng = scores, rng
        self._start(scores.argmax(axis=1))

    def _start(self, codes: Array) -> None:
        confidence = self._scores[np.arange(len(codes)), codes]
        self._codes, self._order = codes, np.argsort(confidence)
        self._step = self._idle = 0
        self._distance: float = math.inf

    def propose(self) -> Array:
        position = self._order[self._step % len(self._order)]
        labels = np.argsort(-self._scores[position], kind="stable")
        labels = labels[np.isfinite(self._scores[position, labels])]
        self._options = np.tile(self._codes, (len(labels), 1))
        self._options[:, position] = labels
        return self._options

    def move(self, distances: list[float]) -> None:
        closest = min(distances)
        self._step += 1
        self._idle = 0 if closest < self._distance else self._idle + 1
        self._codes, self._distance = self._options[distances.index(closest)], closest
        if self._idle >= len(self._order) or closest == math.inf:
            noise = self._rng.gumbel(size=self._scores.shape)
            self._start((self._scores / 2 + noise).argmax(axis=1))


def _distance(answer: Any, target: Any) -> float:
    if isinstance(answer, tuple | str) and type(answer) is type(target):
        mismatches = sum(a != b for a, b in zip(answer, target, strict=False))
        return mismatches + abs(len(answer) - len(target))
    try:
        return abs(answer - target)
    except (TypeError, OverflowError):
        return math.inf
