"""One training run: the abductive learning loop."""

from __future__ import annotations

import math
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray as Array

from ._curriculum import Phase
from ._data import concatenate
from ._examples import take
from ._hints import Hints
from ._problem import Problem, checked
from ._schedule import Schedule
from ._selector import Batch, Selector, group_evidence
from ._supervision import Labelled
from ._task import Task

if TYPE_CHECKING:
    from ablkit.perception._learner import Learner

_FLOOR = -10.0
_MEANS = "loss", "consistent", "unexplained", "unfinished"
_OF_PHASE = "labels", "log10_size"
_TIMES = "perception_time", "abduction_time"


@dataclass(frozen=True)
class Settings:
    """What the loop reads of the estimator. Progress counts `steps_before`, up to `horizon`."""

    target_noise: float
    balance: bool
    patience: int | None
    steps_before: int
    horizon: int


class Run:
    """A model, a selector and a schedule, which can be advanced step by step."""

    def __init__(
        self,
        problem: Problem,
        learner: Learner,
        selector: Selector,
        schedule: Schedule,
        task: Task,
        settings: Settings,
        labelled: Labelled | None,
        held_out: Array,
        hints: Hints | None,
    ) -> None:
        self.problem, self.learner, self.selector = problem, learner, selector
        self.schedule, self.task, self.settings = schedule, task, settings
        self.labelled, self.held_out, self.hints = labelled, held_out, hints
        self.history: list[dict[str, Any]] = []
        self.stopped = False
        self.best: tuple[float, int, Any] = (math.inf, 0, None)
        self._sums: dict[str, Any] = defaultdict(float)

    def step(self) -> None:
        """Perceive a batch, abduce from that one forward pass, and learn from the result."""
        data, learner, started = self.problem.data, self.learner, time.perf_counter()
        phase, index = self.schedule.advance(self.task, self.rng)
        index = learner.share_of(index)
        instances, positions, replayed = self._with_labelled(index)
        log_proba = checked(learner.forward(instances, positions), data, index, instances)
        perceived = time.perf_counter()

        batch = phase.narrow(self._batch(index, log_proba[: len(log_proba) - len(replayed)]))
        labels = self._supervise(phase, batch, index)
        abduced = time.perf_counter()

        loss = learner.update(np.concatenate([labels, replayed]) if len(replayed) else labels)
        self._sums["loss"] += loss * len(index)
        self._sums["abduction_time"] += abduced - perceived
        self._sums["perception_time"] += time.perf_counter() - abduced + perceived - started

    def train(
        self, until: int, on_step: Callable[[], Any], on_epoch: Callable[[Run], None]
    ) -> None:
        """Take steps until the schedule has made `until`, or the run stops early."""
        schedule = self.schedule
        while schedule.step < until and not self.stopped:
            if schedule.step % schedule.per_epoch == 0:
                self.rng = np.random.default_rng([schedule.seed, len(self.history), 1])
                self.learner.begin_epoch(int(self.rng.integers(2**31)))
            self.step()
            on_step()
            if schedule.step % schedule.per_epoch == 0:
                self._end_epoch()
                on_epoch(self)

    def _with_labelled(self, index: Array) -> tuple[Any, Array, Array]:
        """Return the instances and positions of a step, and the labels of those added to it.

        Some labelled instances join every step, so that even a few are never drowned out.
        Without any, hints may join the first steps.
        """
        data, n_labels = self.problem.data, self.problem.n_labels
        instances, positions = data.instances(index), data.positions(index)
        pool = self.labelled or self.hints
        if pool is None or (isinstance(pool, Hints) and self.schedule.step > pool.steps):
            return instances, positions, np.zeros((0, n_labels))
        most = len(pool) if self.schedule.per_epoch == 1 else 1 + len(positions) // 4
        picks = self.rng.choice(len(pool), min(len(pool), most), replace=False)
        instances = concatenate([instances, take(pool.instances, picks)])
        if isinstance(pool, Hints):
            labels = pool.labels[picks]
        else:
            labels = (pool.codes[picks].reshape(-1, 1) == np.arange(n_labels)).astype(float)
        return instances, np.concatenate([positions, pool.positions[picks]]), labels

    def _batch(self, index: Array, log_proba: Array) -> Batch:
        def features() -> Array:
            return self.learner.features()[: len(log_proba)]

        progress = (self.settings.steps_before + self.schedule.step - 1) / self.settings.horizon
        batch = self.problem.batch(index, log_proba, self.rng, features, min(1.0, progress))
        return batch.balanced() if self.settings.balance else batch

    def _supervise(self, phase: Phase, batch: Batch, index: Array) -> Array:
        labels = np.asarray(phase.supervise(self.selector, batch), np.float64)
        if labels.shape != batch.log_proba.shape or not 0 <= labels.min() <= labels.max() < np.inf:
            raise ValueError(
                f"{type(self.selector).__name__}.select must return finite, non-negative weights "
                f"of shape {batch.log_proba.shape}, but gave shape {labels.shape}."
            )
        self._tally(batch, labels)
        if self.settings.target_noise:
            labels = labels * self._trust(batch)[batch.spaces.owner, None]
        if self.problem.known is not None:
            codes = self.problem.known[self.problem.observations.rows(index), None]
            labels = np.where(codes < 0, labels, codes == np.arange(labels.shape[1]))
        return labels

    def _tally(self, batch: Batch, labels: Array) -> None:
        observed, sums, record = batch.observations, self._sums, self.schedule.record
        explained = np.add.reduceat(labels.ravel(), observed.offsets[:-1] * labels.shape[1])
        sums["examples"] += len(observed)
        sums["consistent"] += np.count_nonzero(batch.consistent)
        sums["unexplained"] += len(observed) - np.count_nonzero(explained)
        # A selector with a budget of queries never builds the whole spaces.
        if "spaces" in vars(batch):
            sums["unfinished"] += len(observed) - np.count_nonzero(batch.spaces.finished)
        if record["steps"] == 1 and observed.exact.all():
            sizes = batch.spaces.log_count() / math.log(10)
            record["log10_size"] = float(sizes[sizes >= 0].mean()) if sizes.max() >= 0 else math.nan

    def _trust(self, batch: Batch) -> Array:
        """Return the chance that each target is right; a wrong one is that of random labels."""
        noise, spaces = self.settings.target_noise, batch.spaces
        live = np.isfinite(batch.log_proba)
        flat = np.where(live, -np.log(live.sum(axis=1, keepdims=True)), -np.inf)
        right = math.log1p(-noise) + spaces.log_total(batch.log_proba)
        wrong = math.log(noise) + spaces.log_total(flat)
        return np.exp(right - np.logaddexp(right, np.maximum(wrong, -1e300)))

    def _end_epoch(self) -> None:
        sums, self._sums, schedule = self._sums, defaultdict(float), self.schedule
        if self.problem.kb.learnable:
            started = time.perf_counter()
            self._refit_rules(np.arange(len(self.problem.data)))
            sums["abduction_time"] += time.perf_counter() - started
        row: dict[str, Any] = {"epoch": len(self.history) + 1, "step": schedule.step}
        row |= {key: float(sums[key] / sums["examples"]) for key in _MEANS}
        row |= {"phase": schedule.current} | {key: schedule.record[key] for key in _OF_PHASE}
        row |= {key: sums[key] for key in _TIMES} | self.selector.report()
        if len(self.held_out):
            row["valid_loss"], row["valid_acc"] = self.evaluate(self.held_out)
        self.history.append(row)
        self.stopped = not self.learner.end_epoch(row)
        if self.settings.patience is not None and schedule.current == len(schedule.phases) - 1:
            if row["valid_loss"] < self.best[0]:
                self.best = row["valid_loss"], len(self.history), self.learner.snapshot()
            self.stopped |= len(self.history) - self.best[1] >= self.settings.patience

    def seed_rules(self) -> None:
        """Fit learnable rules to the fully labelled examples, before they guide any abduction."""
        problem = self.problem
        if problem.kb.learnable and problem.known is not None:
            lowest = np.minimum.reduceat(problem.known, problem.observations.offsets[:-1])
            self._refit_rules(np.flatnonzero(lowest >= 0))

    def _refit_rules(self, examples: Array) -> None:
        rng = np.random.default_rng([self.schedule.seed, len(self.history), 2])
        drawn = self.problem.draw(self.learner, np.setdiff1d(examples, self.held_out), rng)
        if drawn:
            self.use_rules(self.problem.kb.refit(*map(list, zip(*drawn, strict=True))))

    def use_rules(self, kb: Any) -> None:
        """Go on with another knowledge base."""
        self.problem = self.problem.with_rules(kb)
        self.task = replace(self.task, kb=kb, observations=self.problem.observations)

    def evaluate(self, index: Array) -> tuple[float, float]:
        """Return the targets' mean negative log likelihood, and the share predicted."""
        batches = [batch for _, batch in self.problem.perceive(self.learner, index)]
        likelihood = np.concatenate([batch.spaces.log_total(batch.log_proba) for batch in batches])
        consistent = np.concatenate([batch.consistent for batch in batches])
        return float(-self._floored(likelihood, index).mean()), float(consistent.mean())

    def merit(self, index: Array) -> float:
        """Return the mean log likelihood of the instances given their targets, to rank runs by."""
        evidence = np.concatenate(
            [batch.evidence for _, batch in self.problem.perceive(self.learner, index)]
        )
        worlds = group_evidence(evidence, self.problem.groups[index])[1].argmax(axis=1)
        return float(self._floored(evidence[np.arange(len(index)), worlds], index).mean())

    def _floored(self, likelihood: Array, index: Array) -> Array:
        return np.maximum(likelihood, _FLOOR * self.problem.data.lengths[index])

    def finish(self) -> None:
        """Leave the model ready to predict."""
        if self.best[2] is not None:
            self.learner.restore(self.best[2])
        self.learner.end()
