"""Sets a fit up, and drives its runs: restarts, progress and checkpoints."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray as Array
from sklearn.base import clone

from ablkit.extension import registry

from ._curriculum import Curriculum, Phase
from ._problem import Problem, predict
from ._run import Run, Settings
from ._schedule import Schedule
from ._selector import Selector
from ._supervision import Labelled
from ._task import Task

if TYPE_CHECKING:
    from ablkit.perception._learner import Learner

    from ._estimator import AbductiveEstimator

_JUDGED_INSTANCES = 4096


def make_selector(selector: Any) -> Selector:
    """Return a fresh selector for a name or an instance."""
    return _make("selector", selector, Selector)


def make_curriculum(curriculum: Any, tau: int | None) -> Curriculum | None:
    """Return a fresh curriculum for a name or an instance, and check that `tau` suits it."""
    if isinstance(curriculum, str) and curriculum == "auto":
        curriculum = None if tau is None else "cabl"
    made = None if curriculum is None else _make("curriculum", curriculum, Curriculum)
    if tau is not None and not (made is not None and made.uses_tau):
        raise ValueError(f"tau={tau} would have no effect with curriculum={curriculum!r}.")
    return made


def _make(kind: str, given: Any, base: type) -> Any:
    made = registry().find(kind, given)() if isinstance(given, str) else given
    if not isinstance(made, base):
        raise TypeError(
            f"{kind} must be a registered name or an instance of ablkit.{base.__name__}, not {given!r}."
        )
    return clone(made)


def start_run(
    estimator: AbductiveEstimator,
    problem: Problem,
    learner: Learner,
    selector: Selector,
    curriculum: Curriculum | None,
    concepts: Array | None,
    separate: Labelled | None,
    seeds: tuple[int, int],
    online: bool,
) -> Run:
    """Plan one run. All runs of a fit share `seeds[0]`, which holds examples out."""
    data, kb = problem.data, problem.kb
    fraction = (
        estimator.validation_fraction if estimator.early_stopping else learner.validation_fraction
    )
    order = np.random.default_rng(seeds[0]).permutation(len(data))
    held_out, examples = map(np.sort, np.split(order, [math.ceil(fraction * len(data))]))
    if len(examples) == 0:
        raise ValueError(
            f"Holding out {fraction:.0%} of {len(data)} example(s) leaves none to train on."
        )
    task = Task(kb, problem.observations, estimator.tau, concepts, partial(predict, learner, data))
    phases = [Phase.whole(kb)] if curriculum is None else curriculum.plan(task)
    if not phases or phases[-1].examples is not None or set(phases[-1].labels) != set(kb.labels):
        raise ValueError(
            f"The last phase of {curriculum!r} must cover all labels and all examples."
        )
    if online:
        phases = phases[-1:] if learner.is_trained else phases
    n_instances = int(data.sizes[examples].sum())
    batch_size = max(1, round(learner.batch_size(n_instances) * len(examples) / n_instances))
    epochs = (
        1
        if online
        else estimator.max_epochs or learner.epochs(math.ceil(len(examples) / batch_size))
    )
    schedule = Schedule(phases, examples, problem.groups, batch_size, epochs, seeds[1])
    labelled = problem.labelled(examples, separate)
    sample = np.sort(order[len(held_out) :][: max(1, round(1024 / data.sizes.mean()))])
    instances = data.instances(sample)
    data.check_finite(sample, instances)
    learner.begin(
        instances, data.positions(sample), None if online else schedule.total, seeds[1], labelled
    )
    patience = estimator.n_iter_no_change if estimator.early_stopping else None
    before = estimator.history_[-1]["step"] if learner.is_trained and estimator.history_ else 0
    # partial_fit has no end, so it counts as long as a typical fit on its data.
    horizon = (
        schedule.per_epoch * learner.epochs(schedule.per_epoch)
        if online
        else before + schedule.total
    )
    settings = Settings(estimator.target_noise, patience, before, horizon)
    return Run(problem, learner, selector, schedule, task, settings, labelled, held_out)


def race(runs: list[Run], on_step: Callable[[], Any], on_epoch: Callable[[Run], None]) -> None:
    """Train, dropping the less likely half of `runs` at set points, until one is left."""
    problem = runs[0].problem
    count = max(1, int(_JUDGED_INSTANCES / problem.data.sizes.mean()))
    judged = np.setdiff1d(np.arange(len(problem.data)), runs[0].held_out)
    judged = (
        judged[np.argsort(problem.groups[judged], kind="stable")]
        if problem.groups.any()
        else np.random.default_rng(0).permutation(judged)
    )
    for until, kept in race_plan(len(runs), runs[0].schedule.total):
        for run in runs:
            run.train(until, on_step, on_epoch)
        if len(runs) > 1:
            runs.sort(key=lambda run: -run.merit(judged[:count]))
            del runs[kept:]


def race_plan(n_runs: int, total: int) -> list[tuple[int, int]]:
    """Return the steps at which runs are compared, each with how many stay."""
    rounds = math.ceil(math.log2(n_runs))
    cuts = [
        (max(1, round(total * 0.4 * (i + 2) / (rounds + 1))), math.ceil(n_runs / 2 ** (i + 1)))
        for i in range(rounds)
    ]
    return [*cuts, (total, 1)]


def race_length(n_runs: int, total: int) -> int:
    """Return the number of steps that `race` takes over all runs."""
    steps = done = 0
    for until, kept in race_plan(n_runs, total):
        steps, done, n_runs = steps + n_runs * (until - done), until, kept
    return steps
