"""What a fit adds to the bare loop, and how that follows from the targets."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray as Array
from scipy.optimize import linear_sum_assignment, minimize
from scipy.sparse import csr_array
from scipy.special import log_softmax, xlogy

from ablkit.spaces import Observations, spans

from ._interfaces import Batch, Selector
from ._learner import Learner
from ._training_set import Labelled, TrainingSet

_AMPLE = 0.4  # Targets that say this share of the labels' information teach as well as labels.
_DRAWN = 0.25  # The most strength of a target whose labels rest on draws, and so are noisy.
_SURVEYED_EXAMPLES, _SURVEYED_POSITIONS = 32, 2048
_SURVEY_GAIN = 0.05  # The blind model is fitted until it gains less than this share a round.
_SURVEY_ROUNDS = 16
_COMPARED_EXAMPLES, _CLEARLY = 256, 2  # Standard errors.
_RARE = 1 / 8  # If telling positions are commoner than this, every batch holds enough.
_ENOUGH_HINTS, _HINT_CHUNKS = 512, 64
_TIE = 1e-6  # Log likelihoods this close differ only by rounding.
_INDIFFERENT = 0.01  # Nats a position that estimates of one likelihood may differ by.
_LEAST_LIKELY = -10.0  # For each position, so that no single wrong target decides a mean.
_LEAST_DOUBT = math.log(1e-4)  # Or a target that confirms a label would seem to say nothing.
_STEEPEST = math.log(64)  # The most that recalibration may stretch log probabilities.


@dataclass(frozen=True)
class Recipe:
    """All that a run does beside asking its selector.

    Attributes
    ----------
    steps_before, horizon
        The steps of earlier calls, and the step at which progress reaches 1.
    warm_up
        The step until which `WarmUp` stands in for the selector.
    balanced_steps, log_shares
        The step until which abduction holds each label's mean probability at its share.
    rehearsed, pause
        The instances that join each step, and the steps that they do not join: those with
        known labels, or else what `find_hints` gave.
    naming_step
        The step at which `best_names` is applied, or None.
    smoothing
        The label smoothing at the start.
    target_noise
        The share of wrong targets.
    in_rounds
        Whether each step labels all examples, as for classifiers.
    held_out, validation
        The examples to validate on, and the set that they belong to if it is not the training set.
    process
        This process's number, and how many share each batch.
    """

    steps_before: int
    horizon: int
    warm_up: int
    balanced_steps: float
    log_shares: Array | float
    rehearsed: Labelled | None
    pause: range
    naming_step: int | None
    smoothing: float
    target_noise: float
    in_rounds: bool
    held_out: Array
    validation: TrainingSet | None
    process: tuple[int, int]


class WarmUp(Selector):
    """The posterior. It commits to nothing, so it cannot lock a fresh model's first guess in."""

    def select(self, batch: Batch) -> Array:
        """Return the marginals."""
        return batch.spaces.marginals(batch.log_proba)


class Survey(NamedTuple):
    """What a sample of the targets shows before training.

    Attributes
    ----------
    strength
        How much they say, from 0 to 1, where 1 teaches as well as labels.
    is_drawn
        Whether their soft labels rest on draws from the model.
    log_shares
        What a blind model predicts for every instance.
    """

    strength: float
    is_drawn: bool
    log_shares: Array


def survey(examples: TrainingSet, shuffled: Array) -> Survey:
    """Fit a blind model, which predicts the same shares for every instance, to the targets by EM.

    What still surprises it is all that they can teach about instances.
    """
    data, n_labels = examples.data, examples.n_labels
    sample = shuffled[: max(_SURVEYED_EXAMPLES, round(_SURVEYED_POSITIONS / data.lengths.mean()))]
    counts, strength, is_drawn = np.ones(n_labels), math.inf, False
    # On a few examples, even a blind model would learn the targets by heart.
    for _ in range(_SURVEY_ROUNDS if len(sample) >= _SURVEYED_EXAMPLES else 1):
        log_shares, counts = np.log(counts / counts.sum()), np.full(n_labels, 1 / n_labels)
        surprise = information = 0.0
        for chunk in data.chunks(sample, _SURVEYED_POSITIONS):
            observed = examples.observations[chunk]
            scores = _blind_scores(log_shares, observed)
            spaces = observed.spaces(scores, examples.allowed(chunk), rng=np.random.default_rng(0))
            totals, labels = spaces.sweep(scores)
            surprise += (math.log(observed.n_worlds) - totals[totals > -np.inf]).sum()
            choices = np.maximum(np.isfinite(scores).sum(axis=1), 2)
            information += np.log(choices)[(totals > -np.inf)[spaces.owner]].sum()
            counts += labels.sum(axis=0)
            is_drawn |= bool(spaces.effective_size.min() < np.inf)
        before, strength = strength, surprise / information / _AMPLE if information else math.inf
        if strength >= (1 - _SURVEY_GAIN) * before:
            break
    return Survey(float(np.clip(strength, 0, _DRAWN if is_drawn else 1)), is_drawn, log_shares)


def _blind_scores(log_shares: Array, observed: Observations) -> Array:
    """Return the same shares at every position, among the labels that it may take."""
    allowed = observed.kb.allowed(int(observed.lengths.max()))
    scores = log_softmax(np.where(allowed, log_shares, -np.inf), axis=1)
    return scores[spans(np.zeros_like(observed.lengths), observed.lengths)]


def beats_blind(examples: TrainingSet, index: Array, learner: Learner, blind: Survey) -> bool:
    """Tell whether some targets are clearly likelier under a model than under the blind one."""
    gains = []
    for _, batch in examples.perceive(learner, index[:_COMPARED_EXAMPLES]):
        guess = _blind_scores(blind.log_shares, batch.observations)
        own, other = (floored(batch.spaces.log_total(s), batch) for s in (batch.log_proba, guess))
        gains.append(own - other)
    gain = np.concatenate(gains)
    return bool(gain.mean() > _CLEARLY * gain.std() / math.sqrt(len(gain)) + _TIE)


def find_hints(examples: TrainingSet, shuffled: Array) -> Labelled | None:
    """Return the few positions that the rules alone say much about, with what they say.

    In a sum of long numbers, only the leading digits are among them. The others can only agree
    with one another, and do so nearly as well on labels that are wrong throughout. Whichever
    signal a fresh net follows first decides, so its first steps see more of the few.
    """
    data, observed, n_labels = examples.data, examples.observations, examples.n_labels
    if observed.n_worlds > 1 or not observed.exact.all() or data.n_concepts > 1:
        return None
    parts: list[Labelled] = []
    for chunk in data.chunks(shuffled, _SURVEYED_POSITIONS)[:_HINT_CHUNKS]:
        spaces = observed[chunk].spaces()
        labels = spaces.marginals(np.zeros((spaces.offsets[-1], n_labels)))
        information = xlogy(labels, n_labels * labels).sum(axis=1)
        if not parts:
            threshold = max(information.mean(), 1e-6)
            if not 0 < np.mean(information > threshold) < _RARE:
                return None
        rows = np.flatnonzero(information > threshold)
        parts.append(Labelled(data.instances(chunk).pick(rows), csr_array(labels[rows]), n_labels))
        if sum(map(len, parts)) >= _ENOUGH_HINTS:
            break
    return Labelled.join(parts)


def best_names(examples: TrainingSet, index: Array, learner: Learner, known: Labelled) -> Array:
    """Return for each label the model's output that fits it best, if the targets do not mind.

    Where the rules cannot tell labels apart, a net may name a whole class wrongly, and learn its
    one labelled instance by heart. Kept from those for a while, it shows its mistake on them.
    """
    kb, best = examples.kb, np.arange(examples.n_labels)
    labels = known.labels.reshape((-1, examples.n_labels))
    fit = labels.T @ learner.predict(known.instances) + _TIE * np.eye(len(best))
    _, batch = next(examples.perceive(learner, index, _SURVEYED_POSITIONS))

    def likelihood(order: Array) -> float:
        scores = batch.log_proba[:, order]
        spaces = batch.observations.spaces(scores, rng=batch.rng)
        return floored(spaces.log_total(scores), batch).sum()

    for columns in kb.domains(kb.width) if kb.attributes else [best]:
        order = best.copy()
        order[columns] = columns[linear_sum_assignment(fit[np.ix_(columns, columns)], True)[1]]
        if likelihood(order) > likelihood(best) - _INDIFFERENT * len(batch.log_proba):
            best = order
    return best


def floored(log_likelihood: Array, batch: Batch) -> Array:
    """Bound how unlikely each example of a batch may be."""
    return np.maximum(log_likelihood, _LEAST_LIKELY * batch.observations.lengths)


def recalibrated(batch: Batch, n_concepts: int) -> Batch:
    """Stretch and shift a classifier's log probabilities until the targets are likeliest.

    Under weak targets each round of refitting moves it only a little, and regularisation takes
    that back. Its judges' view is out of sample, so the targets can tell how far to go on.
    """
    spaces, shape = batch.spaces, (-1, n_concepts, batch.log_proba.shape[1])
    log_proba = batch.log_proba.reshape(shape)
    finite = np.where(np.isfinite(log_proba), log_proba, 0.0)
    spread = finite - finite.mean(axis=0)

    def adjusted(values: Array) -> Array:
        scores = log_proba + math.expm1(values[0]) * spread + values[1:].reshape(shape[1:])
        return log_softmax(scores, axis=2).reshape(batch.log_proba.shape)

    def loss(values: Array) -> tuple[float, Array]:
        scores = adjusted(values)
        totals, labels = spaces.sweep(scores)
        slope = (np.exp(scores) * labels.sum(axis=1, keepdims=True) - labels).reshape(shape)
        gradient = np.append(math.exp(values[0]) * np.vdot(slope, spread), slope.sum(axis=0))
        # A standard normal prior leaves alone what the targets do not decide.
        return values @ values / 2 - totals[totals > -np.inf].sum(), values + gradient

    bounds = [(0, _STEEPEST)] + [(None, None)] * log_proba[0].size
    found = minimize(loss, np.zeros(len(bounds)), jac=True, bounds=bounds, options={"maxfun": 20})
    doubted = np.logaddexp(adjusted(found.x), _LEAST_DOUBT)
    doubted[np.isinf(batch.log_proba)] = -np.inf
    return replace(batch, log_proba=log_softmax(doubted, axis=1))


def trust(batch: Batch, noise: float) -> Array:
    """Return the chance that each target is right; a wrong one is that of random labels."""
    live = np.isfinite(batch.log_proba)
    flat = np.where(live, -np.log(live.sum(axis=1, keepdims=True)), -np.inf)
    right = math.log1p(-noise) + batch.spaces.log_total(batch.log_proba)
    wrong = math.log(noise) + batch.spaces.log_total(flat)
    return np.exp(right - np.logaddexp(right, np.maximum(wrong, -1e300)))
