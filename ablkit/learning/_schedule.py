"""Which examples each step trains on, and in which phase."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray as Array

from ._curriculum import Phase
from ._task import Task

_PROBE_EVERY = 5


class Schedule:
    """Steps through the phases. Together, those before the last get at most half the steps.

    `records` has, for each phase, the step at which it began and how many it took.
    """

    def __init__(
        self,
        phases: Sequence[Phase],
        examples: Array,
        groups: Array,
        batch_size: int,
        epochs: int,
        seed: int,
    ) -> None:
        self.phases, self.seed = phases, seed
        self._examples, self._groups, self._size = examples, groups, batch_size
        self._pools = [
            examples if p.examples is None else np.intersect1d(p.examples, examples) for p in phases
        ]
        self.per_epoch = math.ceil(len(examples) / batch_size)
        early = [
            phase.share * (len(pool) > 0)
            for phase, pool in zip(phases[:-1], self._pools, strict=False)
        ]
        steps = epochs * self.per_epoch
        scale = steps * min(1.0, 0.5 / (sum(early) or 1.0))
        self._limits = [max(1, int(share * scale)) if share else 0 for share in early]
        self.epochs = max(epochs, math.ceil(2 * sum(self._limits) / self.per_epoch))
        self.step = self.current = 0
        self.records: list[dict[str, Any]] = [
            {
                "labels": list(phase.labels),
                "examples": len(pool),
                "start": 0,
                "steps": 0,
                "log10_size": math.nan,
            }
            for phase, pool in zip(phases, self._pools, strict=True)
        ]
        self._order: tuple[int, Array] = (-1, examples)

    @property
    def total(self) -> int:
        """The number of steps in the whole fit."""
        return self.epochs * self.per_epoch

    @property
    def record(self) -> dict[str, Any]:
        """The record of the current phase."""
        return self.records[self.current]

    def advance(self, task: Task, rng: np.random.Generator) -> tuple[Phase, Array]:
        """Return the phase and the examples of the next step."""
        while self.current < len(self._limits) and self._is_over(task):
            self.current += 1
            self.record["start"] = self.step
        epoch, turn = divmod(self.step, self.per_epoch)
        self.step += 1
        self.record["steps"] += 1
        pool = self._pools[self.current]
        if len(pool) < len(self._examples):
            return self.phases[self.current], rng.choice(
                pool, min(self._size, len(pool)), replace=False
            )
        if self._order[0] != epoch:
            self._order = epoch, self.shuffled(np.random.default_rng([self.seed, epoch]))
        order = self._order[1]
        start, stop = (len(order) * t // self.per_epoch for t in (turn, turn + 1))
        return self.phases[self.current], order[start:stop]

    def _is_over(self, task: Task) -> bool:
        taken = self.record["steps"]
        if taken >= self._limits[self.current]:
            return True
        return taken > 0 and taken % _PROBE_EVERY == 0 and self.phases[self.current].is_over(task)

    def shuffled(self, rng: np.random.Generator) -> Array:
        """Shuffle the examples, keeping each group together."""
        order = rng.permutation(self._examples)
        if not self._groups.any():
            return order
        rank = rng.permutation(self._groups.max() + 1)
        return order[np.argsort(rank[self._groups[order]], kind="stable")]
