"""Sets one call of `fit` or `partial_fit` up, and drives its runs."""

import logging
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray as Array
from sklearn.base import clone
from sklearn.utils import check_random_state
from tqdm.auto import tqdm

from ablkit import training
from ablkit.knowledge import KnowledgeBase
from ablkit.training import (
    Data,
    EarlyStopping,
    Labelled,
    Learner,
    Phase,
    Run,
    Schedule,
    Selector,
    TrainingSet,
)

from ._checkpoint import Checkpoint
from ._diagnostics import find_impossible, warn_if_inexact, warn_of_no_gain, warn_of_shortcuts
from ._shortcuts import Check, Shortcuts, heads_of, known_labels

_SAMPLED_INSTANCES = 1024
_ROUNDS = 12  # The epochs of a classifier.
_SMOOTHING = 0.2
_WARM_UP = 1 / 3  # Of a fit. Boolean targets, as in chess, need this long to take hold.
_FIRST_STEPS = 40  # By then a fresh net has chosen which way to go.
_FEW_EACH = 3  # With more known instances of each label, no class is named wrongly.
_SELF_SUPPORTING = 0.5  # Stronger targets hold classes apart with no help from known labels.
_FEW = 16  # So few examples, as in one call of partial_fit, may share a target by chance.


@dataclass(frozen=True)
class Earlier:
    """What a fit goes on from."""

    learner: Learner
    selector: Selector
    history: list[dict[str, Any]]


@dataclass(frozen=True)
class Supervision:
    """The arguments of `fit` beside `X`."""

    y: Any
    concepts: Any
    labelled: Any
    sample_weight: Any
    X_val: Any
    y_val: Any


class Fit:
    """All that can be checked before training, and then the training.

    `params` are the estimator's. A fit `is_online` if it is one pass of `partial_fit`.
    `runs[0]` is the run to keep, once there is one.
    """

    def __init__(
        self,
        params: dict[str, Any],
        kb: KnowledgeBase,
        data: Data,
        given: Supervision,
        earlier: Earlier | None,
        is_online: bool,
    ) -> None:
        self._params = options = SimpleNamespace(**params)
        self._earlier, self._is_online = earlier, is_online
        self._selector = training.make_selector(options.selector)
        self._curriculum = training.make_curriculum(options.curriculum, options.tau)
        self.learners = [self._learner(kb, int(data.lengths.max())) for _ in range(options.n_init)]
        self.examples = examples = TrainingSet(
            kb, data, given.y, given.concepts, self.learners[0], given.sample_weight
        )
        self._validation, self._separate = self._read_validation(given.X_val, given.y_val), None
        if (labelled := given.labelled) is not None:
            self._separate = examples.read_labelled(labelled[0], labelled[1], options.n_concepts)
        entropy = int(check_random_state(options.random_state).randint(2**31))
        rng = np.random.default_rng([entropy, len(earlier.history) if earlier else 0])
        # The first seed holds examples out, and each other starts a run.
        self._seeds = rng.integers(2**31, size=1 + options.n_init).tolist()
        self._checkpoint = None
        if options.checkpoint is not None:
            self._checkpoint = Checkpoint(
                params, examples, self._validation, self._separate, self._seeds
            )
            self._seeds = self._checkpoint.seeds
        self._scheduling_labels = None
        if self._curriculum is not None and self._curriculum.needs_concepts:
            if examples.known is None:
                raise ValueError(
                    f"{self._curriculum!r} schedules by concept labels: call fit(X, y, concepts=Z)."
                )
            self._scheduling_labels, examples.known = examples.known, None
        if earlier is None:
            warn_if_inexact(examples)
        self.impossible = find_impossible(examples, strict=not is_online)
        self.shortcuts, self._check = Shortcuts(), None
        if not is_online:
            heads = heads_of(options.perception, data.n_concepts, int(data.lengths.max()))
            known = known_labels(examples, self._separate, heads)
            self._check = Check(examples.observations, heads, known)
            self.shortcuts = self._check.before_training()
            warn_of_shortcuts(self.shortcuts, examples, None)
        self.runs: list[Run] = []
        self._fallbacks: dict[int, tuple[Any, training.Survey]] = {}

    def _learner(self, kb: KnowledgeBase, longest: int) -> Learner:
        options = self._params
        if self._earlier is not None:
            learner = self._earlier.learner
        else:
            learner = training.make_learner(options.perception, kb, options.n_concepts, longest)
        if options.label_smoothing and not learner.nets:
            raise ValueError("label_smoothing would have no effect: only nets take it.")
        if options.n_init > 1 and any(net.writes_files for net in learner.nets):
            raise ValueError("With n_init, every start would write the same skorch Checkpoint.")
        return learner

    def _read_validation(self, X: Any, y: Any) -> TrainingSet | None:
        """Check the user's own validation set, which is given to `fit` or else to a net."""
        if (X is None) != (y is None):
            raise ValueError("Give both X_val and y_val, or neither.")
        kb, learner, options = self.examples.kb, self.learners[0], self._params
        if X is None:
            X, y = next(filter(None, (net.validation for net in learner.nets)), (None, None))
        if X is None:
            return None
        loading = training.loader_options(options.perception, "iterator_valid")
        data = Data(X, options.n_concepts, len(kb.labels), kb.width, loading)
        data.check_like(self.examples.data.instance_shape, self.examples.data.columns, "X_val")
        return TrainingSet(kb, data, training.check_targets(y, len(data), "_val"), None, learner)

    def train(self) -> None:
        """Train until one run is left and has finished."""
        options = self._params
        starts = zip(self.learners, self._seeds[1:], strict=False)  # A checkpoint has one.
        runs = [self._start(learner, seed) for learner, seed in starts]
        patience = options.n_iter_no_change if options.early_stopping else math.inf
        stopping = {run: EarlyStopping(patience) for run in runs}
        if self._checkpoint is not None:
            self._checkpoint.restore(runs[0], stopping[runs[0]])
        self.runs = runs
        logging.getLogger("ablkit").info("%s", self.examples.kb.describe())
        with self._progress_bar() as bar:
            steps: dict[Run, Iterator[Any]] = {
                run: training.with_progress(
                    stopping[run].watch(run, training.with_logging(run, run.steps())), bar
                )
                for run in runs
            }
            training.race(runs, steps)
            (run,) = runs
            for row in steps[run]:
                if row is not None and self._checkpoint is not None:
                    self._checkpoint.write(run, stopping[run])
        stopping[run].keep_best(run)
        run.learner.finish(hurried=False)
        if run.seed in self._fallbacks:
            weights, survey = self._fallbacks[run.seed]
            if not training.beats_blind(run.validation, run.recipe.held_out, run.learner, survey):
                run.learner.restore(weights)
                warn_of_no_gain()
        if self._check is not None:
            earlier = self.shortcuts
            self.shortcuts = self._check.after_training(run.examples, run.learner)
            warn_of_shortcuts(self.shortcuts, run.examples, earlier)

    def _progress_bar(self) -> tqdm:
        verbose, first = self._params.verbose, self.runs[0]
        hidden = (self._is_online or None) if verbose is None else not verbose
        total = training.race_length(len(self.runs), first.schedule.total)
        return tqdm(total=total, initial=first.step, disable=hidden, unit="step", desc="fit")

    def _start(self, learner: Learner, seed: int) -> Run:
        examples, data = self.examples, self.examples.data
        held_out, shuffled = self._split(learner)
        labelled = examples.labelled(np.sort(shuffled), self._separate)
        survey = training.survey(examples, shuffled)
        if labelled is None and self._is_on_trial(learner, shuffled, survey):
            self._fallbacks[seed] = learner.snapshot(), survey
            # With no history either, it was only initialised, and needs the help of a cold start.
            learner.nets[0].is_pretrained = bool(learner.model.history)
            if self._validation is None:
                count = max(0, max(_FEW, len(data) // 10) - len(held_out))
                held_out, shuffled = np.union1d(held_out, shuffled[:count]), shuffled[count:]
        if self._validation is None:
            held_out = examples.by_weight(held_out, np.random.default_rng(seed))
        predict = partial(training.predict, learner, data)
        task = training.Task(
            examples.kb, examples.observations, self._params.tau, self._scheduling_labels, predict
        )
        schedule, usual_steps = self._schedule(task, learner, np.sort(shuffled), survey.strength)
        split = held_out, shuffled
        recipe = self._recipe(learner, schedule.per_epoch, usual_steps, survey, labelled, split)
        sample = np.sort(shuffled[: max(1, round(_SAMPLED_INSTANCES / data.sizes.mean()))])
        outlook = training.Outlook(
            data.instances(sample),
            survey.strength,
            labelled.draw(len(labelled), np.random.default_rng(seed)) if labelled else None,
            None if self._is_online else schedule.total,
            seed,
        )
        learner.start(outlook)
        return Run(
            examples, learner, self._started_selector(task, seed), schedule, recipe, task, seed
        )

    def _is_on_trial(self, learner: Learner, index: Array, survey: training.Survey) -> bool:
        """Tell whether a pretrained net explains the targets no better than a blind guess.

        If they hold nothing that it can learn, their gradient is noise that would ruin it. So
        it keeps its weights unless, after the fit, it does better on held-out examples.
        """
        is_pretrained = learner.nets == [learner] and learner.nets[0].is_pretrained
        is_settled = not self.examples.kb.learnable and not self.examples.kb.open_distributions
        can_tell = len(index) >= 3 * _FEW and not survey.is_drawn and is_settled
        if self._is_online or not is_pretrained or not can_tell:
            return False
        return not training.beats_blind(self.examples, index, learner, survey)

    def _split(self, learner: Learner) -> tuple[Array, Array]:
        """Return the examples to hold out, and the others in a random order."""
        counted, seed = self.examples.counted, self._seeds[0]
        if self._validation is not None:
            return self._validation.counted, np.random.default_rng(seed).permutation(counted)
        share, own_seed = max(
            (net.split for net in learner.nets), default=(0, None), key=lambda s: s[0]
        )
        if self._params.early_stopping:
            share = self._params.validation_fraction
        order = np.random.default_rng(seed if own_seed is None else own_seed).permutation(counted)
        held_out, shuffled = np.split(order, [math.ceil(share * len(order))])
        if len(shuffled) == 0:
            raise ValueError(
                f"Holding out {share:.0%} of {len(order)} example(s) leaves none to train on."
            )
        return np.sort(held_out), shuffled

    def _may_collapse(self) -> bool:
        """Tell whether predicting one sequence for everything might be a perfect fit."""
        targets = self.examples.targets
        is_constant = len(targets) > _FEW and len(set(targets)) == 1
        return bool(self.examples.kb.unknown) or (is_constant and not self.examples.data.contexts)

    def _balance(
        self, survey: training.Survey, steps: int, has_nets: bool
    ) -> tuple[float, Array | float]:
        """Return for how many steps to hold the labels' shares, and their logarithms."""
        if self._params.balance is not None:
            return math.inf if self._params.balance else 0, 0.0
        # Draws miss a label that the model has begun to neglect, so it would never come back.
        if survey.is_drawn or self._may_collapse():
            return steps, 0.0
        # Under weak targets, such as comparisons, a fresh net merges labels and never parts them.
        return steps if has_nets and survey.strength < 1 else 0, survey.log_shares

    def _schedule(
        self, task: training.Task, learner: Learner, index: Array, strength: float
    ) -> tuple[Schedule, int]:
        """Return the schedule, and the steps of a whole fit: `partial_fit` has no end."""
        phases = [Phase.whole(task.kb)]
        if self._curriculum is not None and not (self._earlier and self._is_online):
            phases = self._curriculum.plan(task)
        if not phases or phases[-1].examples is not None or not phases[-1].mask(task.kb).all():
            raise ValueError(
                f"The last phase of {self._curriculum!r} must cover all labels and all examples."
            )
        n_instances = int(self.examples.data.sizes[index].sum())
        sizes = [net.batch_size(len(index), n_instances, strength) for net in learner.nets]
        size = min(sizes, default=len(index))
        per_epoch = math.ceil(len(index) / size)
        own = max((net.epochs(per_epoch) for net in learner.nets), default=_ROUNDS)
        epochs = 1 if self._is_online else self._params.max_epochs or own
        schedule = Schedule(phases, self.examples, index, size, epochs)
        return schedule, own * per_epoch if self._is_online else schedule.total

    def _recipe(
        self,
        learner: Learner,
        per_epoch: int,
        steps: int,
        survey: training.Survey,
        labelled: Labelled | None,
        split: tuple[Array, Array],
    ) -> training.Recipe:
        options, nets, (held_out, shuffled) = self._params, learner.nets, split
        before = self._earlier.history[-1]["step"] if self._earlier and self._earlier.history else 0
        is_fresh = not any(net.is_pretrained for net in nets)
        begins = is_fresh and self._earlier is None and not self._is_online
        if options.warm_up == "auto":
            warm_up = int(_WARM_UP * steps) if is_fresh else 0
        else:
            warm_up = math.ceil(options.warm_up * per_epoch)

        rehearsed, pause, naming_step = labelled, range(0), None
        first_steps = min(_FIRST_STEPS, steps // 8, warm_up) if begins else 0
        if first_steps and labelled is None:
            rehearsed = training.find_hints(self.examples, shuffled)
            pause = range(first_steps, steps)
        elif first_steps and labelled is not None and nets == [learner] and nets[0].is_built_in:
            is_few = len(labelled) <= _FEW_EACH * self.examples.n_labels
            # Until a table of facts is learned, only the known labels hold the classes apart.
            can_pause = survey.strength > _SELF_SUPPORTING and not self.examples.kb.draws_facts
            if is_few and can_pause and options.n_concepts is None:
                naming_step = min(warm_up, steps // 2)
                pause = range(first_steps, naming_step)

        smoothing = options.label_smoothing
        if smoothing is None:
            # It erases whatever the targets do not teach again, and a fit that may stop early
            # gives it no time to fade.
            is_safe = begins and survey.strength == 1 and labelled is None and len(held_out) == 0
            is_safe &= not self.examples.kb.open_distributions  # They would take it for noise.
            smoothing = _SMOOTHING if is_safe and all(net.is_built_in for net in nets) else 0.0
        # A table of unknown facts can learn to do without a label, even one that is known.
        may_lose_labels = labelled is None or self.examples.kb.draws_facts
        balanced, log_shares = self._balance(survey, warm_up * may_lose_labels, bool(nets))
        return training.Recipe(
            steps_before=before,
            horizon=steps if self._is_online else before + steps,
            warm_up=warm_up,
            balanced_steps=balanced,
            log_shares=log_shares,
            rehearsed=rehearsed,
            pause=pause,
            naming_step=naming_step,
            smoothing=smoothing,
            target_noise=options.target_noise,
            in_rounds=not nets,
            held_out=held_out,
            validation=self._validation,
            process=nets[0].process if nets else (0, 1),
        )

    def _started_selector(self, task: training.Task, seed: int) -> Selector:
        if self._earlier is not None and self._is_online:
            selector = self._earlier.selector
            if training.fingerprint(selector) == training.fingerprint(self._selector):
                return selector
        selector = clone(self._selector)
        selector.start(task, np.random.default_rng(seed))
        return selector
