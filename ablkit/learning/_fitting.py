"""Sets one call of `fit` or `partial_fit` up, and drives its runs."""

from __future__ import annotations

import math
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray as Array
from sklearn.base import clone
from sklearn.utils import check_random_state
from tqdm.auto import tqdm

from ablkit.extension import registry
from ablkit.knowledge import KnowledgeBase

from . import _diagnostics
from ._curriculum import Curriculum, Phase
from ._data import Data
from ._hints import find_hints
from ._problem import Problem, predict
from ._restarts import race, race_length
from ._run import Run, Settings
from ._schedule import Schedule
from ._selector import Selector
from ._supervision import Labelled
from ._task import Task

if TYPE_CHECKING:
    from ablkit.perception._learner import Learner

    from ._estimator import AbductiveEstimator

_SAMPLED_INSTANCES = 1024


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
            f"{kind} must be a registered name or an instance of ablkit.{base.__name__}, not "
            f"{given!r}."
        )
    return clone(made)


class Fit:
    """All that can be checked before training, and then the training.

    A fit is `resumed` if it goes on from the estimator's fitted model, and `online` if it
    is one pass of `partial_fit`. `runs[0]` is the run to keep.
    """

    def __init__(
        self,
        estimator: AbductiveEstimator,
        kb: KnowledgeBase,
        data: Data,
        supervision: tuple[Any, Any, Any],
        resumed: bool,
        online: bool,
    ) -> None:
        y, concepts, labelled = supervision
        self.estimator, self.resumed, self.online = estimator, resumed, online
        self.past: list[dict[str, Any]] = estimator.history_ if resumed else []
        self.runs: list[Run] = []
        self._selector = make_selector(estimator.selector)
        self._curriculum = make_curriculum(estimator.curriculum, estimator.tau)
        self.problem = problem = Problem(kb, data, y, concepts)
        self._scheduling_labels = None
        if self._curriculum is not None and self._curriculum.needs_concepts:
            if problem.known is None:
                raise ValueError(
                    f"{self._curriculum!r} schedules by concept labels: call fit(X, y, concepts=Z)."
                )
            self._scheduling_labels, problem.known = problem.known, None
        self.longest = int(data.lengths.max())
        self._separate, known = None, [problem.known]
        if labelled is not None:
            instances, labels = labelled
            self._separate = Labelled.separate(
                instances, labels, kb, estimator.n_concepts, self.longest
            )
            known.append(self._separate.codes)
        self.impossible = _diagnostics.find_impossible(problem, strict=not online)
        self.symmetries = (
            [] if online else _diagnostics.find_symmetries(problem.observations, known)
        )

        entropy = int(check_random_state(estimator.random_state).randint(2**31))
        rng = np.random.default_rng([entropy, len(self.past)])
        # The first seed holds examples out, and each other starts a run.
        self._seeds = rng.integers(2**31, size=1 + estimator.n_init).tolist()
        self._checkpoint = None
        if estimator.checkpoint is not None:
            from ablkit.storage._checkpoint import Checkpoint

            params = estimator.get_params(deep=False)
            self._checkpoint = Checkpoint(estimator.checkpoint, params, problem, self._seeds)
            self._seeds = self._checkpoint.seeds

    def start(self) -> None:
        """Build the runs."""
        self.runs = [self._start(seed) for seed in self._seeds[1:]]
        if self._checkpoint is not None:
            self._checkpoint.restore(self.runs[0])

    def train(self) -> None:
        """Train until one run is left and has finished."""
        runs, verbose = self.runs, self.estimator.verbose
        hidden = (self.online or None) if verbose is None else not verbose
        total, done = race_length(len(runs), runs[0].schedule.total), runs[0].schedule.step
        with tqdm(total=total, initial=done, disable=hidden, unit="step", desc="fit") as bar:

            def on_epoch(run: Run) -> None:
                row = run.history[-1]
                bar.set_postfix(
                    loss=f"{row['loss']:.3f}", consistent=f"{row['consistent']:.1%}", refresh=False
                )
                if self._checkpoint is not None and len(runs) == 1:
                    self._checkpoint.write(run)

            race(runs, bar.update, on_epoch)
        runs[0].finish()

    def _start(self, seed: int) -> Run:
        estimator, problem, data = self.estimator, self.problem, self.problem.data
        learner = estimator._learner if self.resumed else estimator._new_learner(self.longest)
        fraction = (
            estimator.validation_fraction
            if estimator.early_stopping
            else learner.validation_fraction
        )
        order = np.random.default_rng(self._seeds[0]).permutation(len(data))
        held_out, shuffled = np.split(order, [math.ceil(fraction * len(data))])
        if len(shuffled) == 0:
            raise ValueError(
                f"Holding out {fraction:.0%} of {len(data)} example(s) leaves none to train on."
            )
        model = partial(predict, learner, data)
        task = Task(problem.kb, problem.observations, estimator.tau, self._scheduling_labels, model)
        schedule = self._schedule(task, learner, np.sort(shuffled), seed)

        labelled = problem.labelled(np.sort(shuffled), self._separate)
        sample = np.sort(shuffled[: max(1, round(_SAMPLED_INSTANCES / data.sizes.mean()))])
        data.check_finite(sample, instances := data.instances(sample))
        steps = None if self.online else schedule.total
        learner.begin(instances, data.positions(sample), steps, seed, labelled)
        if self.resumed and self.online:
            selector = estimator.selector_
        else:
            selector = clone(self._selector)
            selector.start(task, np.random.default_rng(seed))

        before = self.past[-1]["step"] if self.past else 0
        # partial_fit has no end, so it counts as long as a usual fit on its data.
        usual = schedule.per_epoch * learner.epochs(schedule.per_epoch)
        patience = estimator.n_iter_no_change if estimator.early_stopping else None
        settings = Settings(
            estimator.target_noise,
            self._balances(),
            patience,
            before,
            usual if steps is None else before + steps,
        )
        hints = None
        if selector.takes_hints and labelled is None and not (self.resumed or self.online):
            hints = find_hints(problem, shuffled, schedule.total)
        run = Run(
            problem, learner, selector, schedule, task, settings, labelled, np.sort(held_out), hints
        )
        if not self.resumed:
            run.seed_rules()
        return run

    def _balances(self) -> bool:
        if self.estimator.balance is not None:
            return self.estimator.balance
        problem = self.problem
        # A few examples, as in one call of partial_fit, may share a target by chance.
        constant = len(problem.targets) > 16 and len(set(problem.targets)) == 1
        return bool(problem.kb.unknown) or (
            constant and problem.data.contexts is None and problem.known is None
        )

    def _schedule(self, task: Task, learner: Learner, examples: Array, seed: int) -> Schedule:
        phases = [Phase.whole(task.kb)]
        if self._curriculum is not None and not (self.resumed and self.online):
            phases = self._curriculum.plan(task)
        if not phases or phases[-1].examples is not None or not phases[-1].mask(task.kb).all():
            raise ValueError(
                f"The last phase of {self._curriculum!r} must cover all labels and all examples."
            )
        n_instances = int(self.problem.data.sizes[examples].sum())
        exact = learner.batch_size(n_instances) * len(examples) / n_instances
        # A step has a fixed cost, so where the size is ours to choose, one example is too few.
        size = max(2 if exact > 1 and learner.chooses_batch_size else 1, round(exact))
        if self._checkpoint is not None and self._checkpoint.per_epoch is not None:
            saved = self._checkpoint.per_epoch
            if math.ceil(len(examples) / size) != saved:  # An earlier release chose the size.
                size = math.ceil(len(examples) / saved)
        epochs = self.estimator.max_epochs or learner.epochs(math.ceil(len(examples) / size))
        return Schedule(
            phases, examples, self.problem.groups, size, 1 if self.online else epochs, seed
        )
