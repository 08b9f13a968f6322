"""Which examples each step trains on, and in which phase."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray as Array

from ._interfaces import Phase, Task
from ._training_set import TrainingSet

_ASK_EVERY = 5  # Steps between asking an early phase whether it is over.


class Schedule:
    """Steps through the phases. Together, those before the last get at most half the steps.

    Attributes
    ----------
    per_epoch, total
        The steps in an epoch, and in the whole fit.
    current
        The number of the phase under way.
    records
        For each phase, the step at which it began and how many it took.
    """

    def __init__(
        self,
        phases: Sequence[Phase],
        source: TrainingSet,
        examples: Array,
        batch_size: int,
        epochs: int,
    ) -> None:
        self.phases, self.examples = phases, examples
        self._groups, self._batch_size = source.groups, batch_size
        self._by_weight = source.by_weight
        self._pools = [
            examples if phase.examples is None else np.intersect1d(phase.examples, examples)
            for phase in phases
        ]
        self.per_epoch = math.ceil(len(examples) / batch_size)
        early = zip(phases[:-1], self._pools, strict=False)
        shares = [phase.share if len(pool) else 0 for phase, pool in early]
        steps = epochs * self.per_epoch / max(1, 2 * sum(shares))
        self._limits = [max(1, int(share * steps)) if share else 0 for share in shares]
        epochs = max(epochs, math.ceil(2 * sum(self._limits) / self.per_epoch))
        self.total = epochs * self.per_epoch
        self.current = 0
        unstarted = {"start": 0, "steps": 0, "log10_size": math.nan}
        self.records: list[dict[str, Any]] = [
            {"labels": list(phase.labels), "examples": len(pool), **unstarted}
            for phase, pool in zip(phases, self._pools, strict=True)
        ]

    @property
    def in_last_phase(self) -> bool:
        """Whether the early phases are over."""
        return self.current == len(self._limits)

    def epoch(self, task: Task, rng: np.random.Generator) -> Iterator[tuple[Phase, list[Array]]]:
        """Yield the batches of one epoch, a stretch of one phase at a time."""
        batches = np.array_split(self.shuffled(rng), self.per_epoch)
        while batches:
            self._leave_finished_phases(task)
            record, pool = self.records[self.current], self._pools[self.current]
            count = len(batches)
            if not self.in_last_phase:
                count = min(count, _ASK_EVERY, self._limits[self.current] - record["steps"])
            stretch, batches = batches[:count], batches[count:]
            if len(pool) < len(self.examples):
                size = min(self._batch_size, len(pool))
                pool = self._by_weight(pool, rng)
                stretch = [rng.choice(pool, size, replace=False) for _ in stretch]
            record["steps"] += count
            yield self.phases[self.current], stretch

    def _leave_finished_phases(self, task: Task) -> None:
        while not self.in_last_phase:
            record = self.records[self.current]
            has_time = record["steps"] < self._limits[self.current]
            if has_time and not (record["steps"] and self.phases[self.current].is_over(task)):
                return
            self.current += 1
            self.records[self.current]["start"] = record["start"] + record["steps"]

    def shuffled(self, rng: np.random.Generator) -> Array:
        """Shuffle the examples, each as often as its weight says, and keep groups together."""
        order = rng.permutation(self._by_weight(self.examples, rng))
        if not self._groups.any():
            return order
        rank = rng.permutation(self._groups.max() + 1)
        return order[np.argsort(rank[self._groups[order]], kind="stable")]
