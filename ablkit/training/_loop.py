"""The abductive learning loop: perceive, abduce, learn.

`Run.steps` is a generator. Whatever attaches to a run draws its steps and looks on.
"""

import math
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray as Array

from ._counting import Counts, after_round, after_step
from ._data import Instances
from ._interfaces import Batch, Phase, Selector, Task
from ._learner import Learner, Lesson
from ._recipe import Recipe, WarmUp, best_names, floored, recalibrated, trust
from ._schedule import Schedule
from ._training_set import TrainingSet

Row = dict[str, Any]

_MEANS = "loss", "consistent", "unexplained", "unfinished", "warm_up"
_REHEARSED = 1 / 4  # Labelled instances in a step, as a share of the others.
_SMOOTHING_FADES = 0.45, 0.65  # Between these shares of a fit, so that its end calibrates.
_SAME = 1e-6  # Probabilities this close differ only by a net's single precision.


@dataclass(eq=False)
class Run:
    """One model on its way through a schedule. `step` counts the steps that it has taken."""

    examples: TrainingSet
    learner: Learner
    selector: Selector
    schedule: Schedule
    recipe: Recipe
    task: Task
    seed: int
    step: int = 0
    history: list[Row] = field(default_factory=list)
    stopped: bool = False
    counts: Counts = field(default_factory=dict)
    _clock: float = field(default=0.0, init=False)

    def steps(self) -> Iterator[Row | None]:
        """Train. Yields None after each step, and a row of history after each epoch."""
        while self.step < self.schedule.total and not self.stopped:
            for phase, batches in self._begin_epoch():
                for index, instances in batches:
                    log_proba = self._perceive(instances)
                    batch = phase.narrow(self._abduction_spaces(index, log_proba))
                    selector = WarmUp() if self._is_warming_up else self.selector
                    labels = phase.supervise(selector, batch)
                    self._reweigh_rules(batch)
                    self._learn(index, batch, labels)
                    yield None
            self._refit_model()
            self._refit_rules(self.schedule.examples)
            yield self._end_epoch()

    @property
    def _is_warming_up(self) -> bool:
        return self.recipe.steps_before + self.step < self.recipe.warm_up

    @property
    def _progress(self) -> float:
        return min(1.0, (self.recipe.steps_before + self.step) / self.recipe.horizon)

    @property
    def validation(self) -> TrainingSet:
        """The set that `recipe.held_out` numbers, under the rules as they are now."""
        own, kb = self.recipe.validation or self.examples, self.examples.kb
        return own if own.kb is kb else own.with_rules(kb)

    # One step

    def _perceive(self, instances: Instances) -> Array:
        """Run the model over some examples, and on some instances to rehearse.

        Labelled instances join the steps, so that even a few are never drowned out.
        """
        data, recipe, extra = self.examples.data, self.recipe, self.recipe.rehearsed
        if extra is not None and self.step == recipe.naming_step:
            order = best_names(self.examples, self.schedule.examples, self.learner, extra)
            self.learner.nets[0].rename(order)
        self._instances = instances
        self._rehearsed = None
        if extra is not None and self.step not in recipe.pause:
            count = 1 + int(_REHEARSED * len(instances.positions))
            more, self._rehearsed = extra.draw(len(extra) if recipe.in_rounds else count, self._rng)
            instances = Instances.join([instances, more])
        log_proba = data.checked(self.learner.perceive(instances))
        self._lap("perception_time")
        return log_proba[: len(self._instances.positions) * data.n_concepts]

    def _abduction_spaces(self, index: Array, log_proba: Array) -> Batch:
        examples, recipe = self.examples, self.recipe
        batch = Batch(
            log_proba,
            examples.observations[index],
            None if examples.known is None else examples.allowed(index),
            examples.groups[index],
            self._rng,
            partial(self.learner.features, self._instances),
            self._progress,
        )
        if recipe.steps_before + self.step < recipe.balanced_steps:
            return batch.balanced(recipe.log_shares)
        return recalibrated(batch, examples.data.n_concepts) if recipe.in_rounds else batch

    def _reweigh_rules(self, batch: Batch) -> None:
        if not self.examples.kb.open_distributions:
            return
        if self.recipe.in_rounds:
            kb = after_round(batch)
        else:
            kb, self.counts = after_step(batch, self.counts, self.recipe.steps_before + self.step)
        self._use(self.examples.reweighed(kb))

    def _learn(self, index: Array, batch: Batch, labels: Array) -> None:
        labels = np.asarray(labels, np.float64)
        if labels.shape != batch.log_proba.shape or not 0 <= labels.min() <= labels.max() < np.inf:
            raise ValueError(
                f"{type(self.selector).__name__}.select must return finite, non-negative weights "
                f"of shape {batch.log_proba.shape}, but gave shape {labels.shape}."
            )
        self._tally(batch, labels)
        # A label that only repeats the model teaches nothing, and must not be smoothed either.
        labels = labels * (np.abs(labels - np.exp(batch.log_proba)).max(1, keepdims=True) > _SAME)
        if self.recipe.target_noise:
            labels *= trust(batch, self.recipe.target_noise)[batch.spaces.owner, None]
        if self.examples.known is not None:
            codes = self.examples.known[self.examples.observations.rows(index), None]
            labels = np.where(codes < 0, labels, codes == np.arange(labels.shape[1]))
        if self._rehearsed is not None:
            labels = np.concatenate([labels, self._rehearsed])
        self._lap("abduction_time")
        start, end = _SMOOTHING_FADES
        fading = min(1.0, max(0.0, (end - self._progress) / (end - start)))
        self._sums["loss"] += len(index) * self.learner.learn(
            labels, self.recipe.smoothing * fading
        )
        self._lap("perception_time")
        self.step += 1

    def _tally(self, batch: Batch, labels: Array) -> None:
        observed, sums = batch.observations, self._sums
        explained = np.add.reduceat(labels.ravel(), observed.offsets[:-1] * labels.shape[1])
        sums["examples"] += len(observed)
        sums["warm_up"] += len(observed) * self._is_warming_up
        sums["unexplained"] += len(observed) - np.count_nonzero(explained)
        if (spaces := batch.built_spaces) is not None and not spaces.exact.all():
            sums["unfinished"] += np.count_nonzero(~spaces.finished)
            sums["drawn"] += np.count_nonzero(is_drawn := spaces.effective_size < np.inf)
            sums["effective_size"] += spaces.effective_size[is_drawn].sum()
        sums["consistent"] += np.count_nonzero(batch.consistent)
        record = self.schedule.records[self.schedule.current]
        if self.step == record["start"] and observed.exact.all():
            sizes = batch.spaces.log_count() / math.log(10)
            record["log10_size"] = float(sizes[sizes >= 0].mean()) if sizes.max() >= 0 else math.nan

    def _lap(self, name: str) -> None:
        before, self._clock = self._clock, time.perf_counter()
        self._sums[name] += self._clock - before

    # One epoch

    def _begin_epoch(self) -> Iterator[tuple[Phase, Iterator[tuple[Array, Instances]]]]:
        """Seed the epoch from its number alone, and yield this process's part of its batches."""
        self._sums: dict[str, float] = defaultdict(float)
        order, self._rng = np.random.default_rng([self.seed, len(self.history)]).spawn(2)
        self.learner.begin_epoch(seed := int(self._rng.integers(2**31)))
        if self.step == 0 and not self.recipe.steps_before and self.examples.known is not None:
            # The rules first learn from whole rows of known labels, before they guide abduction.
            lowest = np.minimum.reduceat(
                self.examples.known, self.examples.observations.offsets[:-1]
            )
            self._refit_rules(np.intersect1d(np.flatnonzero(lowest >= 0), self.schedule.examples))
        rank, count = self.recipe.process
        for phase, batches in self.schedule.epoch(self.task, order):
            if count > 1:
                batches = [np.resize(b, max(len(b), count))[rank::count] for b in batches]
            self._clock = time.perf_counter()
            yield phase, self.examples.data.batches(batches, seed + self.step)

    def _refit_model(self) -> None:
        self._clock = time.perf_counter()
        self.learner.refit()
        self._lap("perception_time")

    def _refit_rules(self, index: Array) -> None:
        if self.examples.kb.learnable:
            self._clock = time.perf_counter()
            self._use(self.examples.refitted(self.learner, index, self._rng))
            self._lap("abduction_time")

    def _use(self, examples: TrainingSet) -> None:
        self.examples = examples
        self.task = replace(self.task, kb=examples.kb, observations=examples.observations)

    def _end_epoch(self) -> Row:
        sums, record = self._sums, self.schedule.records[self.schedule.current]
        row: Row = {"epoch": len(self.history) + 1, "step": self.step}
        row |= {key: float(sums[key] / sums["examples"]) for key in _MEANS}
        row |= {"phase": self.schedule.current}
        row |= {key: record[key] for key in ("labels", "log10_size")}
        row |= {key: sums[key] for key in ("perception_time", "abduction_time")}
        if sums["drawn"]:
            row["effective_size"] = float(sums["effective_size"] / sums["drawn"])
        row |= self.selector.report()
        lessons: list[Lesson] = []
        if len(self.recipe.held_out):
            row["valid_loss"], row["valid_acc"], lessons = self._validate()
        self.history.append(row)
        self.stopped = not self.learner.end_epoch(row, lessons)
        return row

    def _validate(self) -> tuple[float, float, list[Lesson]]:
        """Return the held-out targets' loss, the share predicted, and their abduced labels."""
        likelihood, consistent, lessons = [], [], []
        examples = self.validation
        for index, batch in examples.perceive(self.learner, self.recipe.held_out, size=512):
            spaces = batch.spaces
            likelihood.append(floored(spaces.log_total(batch.log_proba), batch))
            consistent.append(batch.consistent)
            best = spaces.best(batch.log_proba)
            labels = spaces.one_hot(np.where(best < 0, batch.prediction, best))
            lessons.append((examples.data.instances(index), labels))
        loss = -np.concatenate(likelihood).mean()
        return float(loss), float(np.concatenate(consistent).mean()), lessons

    # Between epochs

    def get_state(self) -> dict[str, Any]:
        """Return where the run stands. A search's memory is not kept, here or there."""
        self.examples.observations.forget()
        kb = self.examples.kb
        return {
            "perception": self.learner.get_state(),
            "selector": self.selector.get_state(),
            "schedule": {"current": self.schedule.current, "records": self.schedule.records},
            "history": self.history,
            "stopped": self.stopped,
            "kb": kb if kb.learnable else None,
            "probabilities": {name: d.probabilities for name, d in kb.open_distributions.items()},
            "counts": self.counts,
        }

    def set_state(self, state: dict[str, Any]) -> None:
        """Go on from what `get_state` returned."""
        self.learner.set_state(state["perception"])
        self.selector.set_state(state["selector"])
        self.schedule.current = state["schedule"]["current"]
        self.schedule.records = state["schedule"]["records"]
        self.history, self.stopped = state["history"], state["stopped"]
        self.step = len(self.history) * self.schedule.per_epoch
        if state["kb"] is not None:
            self._use(self.examples.with_rules(state["kb"]))
        if state.get("probabilities"):
            self.counts = state["counts"]
            self._use(self.examples.reweighed(self.examples.kb.reweighed(state["probabilities"])))
