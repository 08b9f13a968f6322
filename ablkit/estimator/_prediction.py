"""From a model's probabilities to the probabilities of targets, and the most probable one.

A sequence that holds over half the probability decides its example. For the others, if the targets
are few, all their probabilities come from one shared sweep. If not, weighted draws propose
candidates, and those that the draws cannot tell apart are compared by their spaces' totals.
"""

import dataclasses
import itertools
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray as Array

from ablkit.knowledge import Answers, KnowledgeBase
from ablkit.solvers import weighted_draws
from ablkit.spaces import Observations, SpaceBatch

from ._targets import FEW_SEQUENCES, entailed, find_targets, n_sequences, twin_key, with_seen

_DRAWS = 32
_RIVALS, _CLOSE = 4, 0.5
"""So many candidates are compared in full, if they have this share of the leader's draws."""

_SWEPT_CELLS = 1 << 15
"""Scores in one sweep, which bounds its memory."""


class Perceived(NamedTuple):
    """The (examples, positions, labels) log probabilities of examples of one length."""

    log_proba: Array
    contexts: Sequence[Any] | None

    @property
    def length(self) -> int:
        """The number of positions."""
        return self.log_proba.shape[1]

    def take(self, examples: Sequence[int]) -> Perceived:
        """Return some of the examples."""
        return Perceived(self.log_proba[examples], self.contexts_of(examples))

    def contexts_of(self, examples: Iterable[int]) -> list[Any] | None:
        """Return the contexts of some examples, if there are any."""
        return None if self.contexts is None else [self.contexts[i] for i in examples]


class Predictor:
    """One knowledge base, and what prediction has found out about its targets.

    `seen` are the training targets, or None if they were many.
    """

    def __init__(self, kb: KnowledgeBase, seen: Sequence[Any] | None) -> None:
        self._kb, self._seen = kb, seen
        if kb.matcher.noise is not None:
            # Noise says how targets stray from the answers; what is predicted is the answer.
            self._kb = kb.variant(matcher=dataclasses.replace(kb.matcher, noise=None))
            self._seen = None
        self._targets: dict[int, list[Any] | None] = {}
        self._observed: dict[tuple[Any, ...], Observations] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_observed": {}}

    def targets(self, length: int) -> list[Any] | None:
        """Return the targets of rules without a context; None if they are many."""
        if self._seen is not None and length not in self._targets:
            found = find_targets(self._kb, length)
            self._targets[length] = (
                None if found is None else with_seen(self._kb, found, self._seen)
            )
        return self._targets.get(length)

    def probabilities(self, targets: Sequence[Any], examples: Perceived) -> Array:
        """Return the (examples, targets) probabilities."""
        if examples.contexts is None:
            return self._spaces(targets, examples.length).probabilities(examples.log_proba)
        return np.exp(self._log_totals([targets] * len(examples.contexts), examples))

    def likeliest(self, examples: Perceived) -> list[Any]:
        """Return each example's most probable target, or None if no labels entail any."""
        codes = examples.log_proba.argmax(axis=2)
        if self._kb.matcher.cost:  # It is not observed, so it has no probability.
            return self._kb.deduce_all(self._kb.sequences(codes), examples.contexts)
        best = np.exp(np.take_along_axis(examples.log_proba, codes[..., None], 2).sum(axis=(1, 2)))
        sure = np.flatnonzero(best > 0.5).tolist()
        decided = {}
        for i, answers in zip(
            sure, entailed(self._kb, codes[sure], examples.contexts_of(sure)), strict=True
        ):
            if type(answers) is tuple and len(answers) == 1:
                decided[i] = answers[0]
            elif winner := _clear_winner(self._masses([answers], [best[i]]), 1 - best[i]):
                decided[i] = winner[0]
        if rest := [i for i in range(len(codes)) if i not in decided]:
            decided.update(zip(rest, self._weighed(examples.take(rest)), strict=True))
        return [decided[i] for i in range(len(codes))]

    def _spaces(self, targets: Sequence[Any], length: int) -> Observations:
        if (length, *targets) not in self._observed:
            self._observed[length, *targets] = self._kb.observe(targets, length)
        return self._observed[length, *targets]

    def _weighed(self, examples: Perceived) -> list[Any]:
        """Decide the examples that no single sequence decides."""
        targets = self.targets(examples.length) if examples.contexts is None else None
        if not targets or not self._spaces([*targets, None], examples.length).exact.all():
            return self._compared(self._candidates(examples), examples)
        totals = self.probabilities([*targets, None], examples)
        chances, anything = totals[:, :-1], totals[:, -1]
        rivals = [[targets[column]] for column in chances.argmax(axis=1).tolist()]
        # What the listed targets leave over might belong to one that was never found.
        if doubtful := np.flatnonzero(
            chances.max(axis=1) <= anything - chances.sum(axis=1)
        ).tolist():
            for i, others in zip(doubtful, self._candidates(examples.take(doubtful)), strict=True):
                rivals[i] = others + (rivals[i] if chances[i].any() else [])
        return self._compared(rivals, examples)

    def _candidates(self, examples: Perceived) -> list[list[Any]]:
        """Return for each example the targets that may be its most probable."""
        total, rivals = n_sequences(self._kb, examples.length), []
        for example, (masses, unseen) in enumerate(self._drawn(examples, _DRAWS)):
            if not _clear_winner(masses, unseen) and _DRAWS < total <= FEW_SEQUENCES:
                ((masses, unseen),) = self._drawn(examples.take([example]), total)
            leaders = masses.most_common(_RIVALS if unseen else 1)
            close = [target for target, mass in leaders if mass >= _CLOSE * leaders[0][1]]
            rivals.append(_clear_winner(masses, unseen) or close)
        if lost := [i for i, own in enumerate(rivals) if not own]:
            for i, own in zip(lost, self._well_formed(examples.take(lost)), strict=True):
                rivals[i] = own
        return rivals

    def _drawn(self, examples: Perceived, count: int) -> list[tuple[Counter, float]]:
        """Return each example's mass of draws by target, and a bound on their error in a lead."""
        draws = [weighted_draws(np.exp(scores), count) for scores in examples.log_proba]
        owners = (i for i, (codes, _) in enumerate(draws) for _ in codes)
        codes = np.concatenate([codes for codes, _ in draws])
        answers = iter(entailed(self._kb, codes, examples.contexts_of(owners)))
        is_sample, results = count < n_sequences(self._kb, examples.length), []
        for _, weights in draws:
            # Only the lightest draws stand for other sequences than themselves.
            unseen = 2 * weights[weights == weights.min()].sum() * is_sample
            results.append(
                (self._masses(itertools.islice(answers, len(weights)), weights.tolist()), unseen)
            )
        return results

    def _masses(self, answers: Iterable[Answers], weights: Iterable[float]) -> Counter:
        """Add up the weights of sequences by the targets that they entail."""
        masses: Any = Counter()
        first_twins: dict[Any, Any] = {}
        for row, weight in zip(answers, weights, strict=True):
            for target in row:
                twin = first_twins.setdefault(twin_key(self._kb, target), target)
                masses[twin] += weight * row[target] if isinstance(row, Mapping) else weight
        return masses

    def _well_formed(self, examples: Perceived) -> list[list[Any]]:
        """Return the targets of each example's likeliest sequences that have any."""
        count, scores = len(examples.log_proba), np.concatenate(examples.log_proba)
        observed = self._kb.observe([None] * count, examples.length, examples.contexts)
        labels = observed.spaces(scores, wanted=_RIVALS).top_k(scores, _RIVALS)[0]
        targets = []
        for example, codes in enumerate(np.split(labels, count, axis=1)):
            codes = codes[codes[:, 0] >= 0]
            answers = entailed(self._kb, codes, examples.contexts_of([example] * len(codes)))
            targets.append(list(dict.fromkeys(itertools.chain.from_iterable(answers))))
        return targets

    def _compared(self, rivals: list[list[Any]], examples: Perceived) -> list[Any]:
        """Return the most probable of each example's rivals."""
        winners = [own[0] if own else None for own in rivals]
        if contested := [i for i, own in enumerate(rivals) if len(own) > 1]:
            totals = self._log_totals([rivals[i] for i in contested], examples.take(contested))
            for i, rank in zip(contested, totals.argmax(axis=1).tolist(), strict=True):
                winners[i] = rivals[i][rank]
        return winners

    def _log_totals(self, targets: Sequence[Sequence[Any]], examples: Perceived) -> Array:
        """Return the log probability of each example's own targets, padded with `-inf`."""
        sizes = np.array(list(map(len, targets)))
        owners, ranks = np.nonzero(np.arange(sizes.max()) < sizes[:, None])
        flat = list(itertools.chain.from_iterable(targets))
        observed = self._kb.observe(flat, examples.length, examples.contexts_of(owners.tolist()))
        totals = np.full((len(targets), sizes.max()), -np.inf)
        step = max(1, _SWEPT_CELLS // examples.log_proba[0].size)
        for start in range(0, len(flat), step):
            part = slice(start, start + step)
            scores = np.concatenate(examples.log_proba[owners[part]])
            totals[owners[part], ranks[part]] = observed[part].spaces(scores).log_total(scores)
        return totals


def _clear_winner(masses: Counter, unseen: float) -> list[Any]:
    """Return the leader alone if `unseen` more could not lift another past it, and else nothing."""
    first, second, *_ = [*masses.most_common(2), (None, 0.0), (None, 0.0)]
    return [first[0]] if first[1] - second[1] > unseen else []


def posterior_of(spaces: SpaceBatch, log_proba: Array, codes: Array) -> Array:
    """Return each example's probability of its labels, given its target; 0 where it has none."""
    found = codes[spaces.offsets[:-1]] >= 0
    own = np.add.reduceat(log_proba[np.arange(len(codes)), codes], spaces.offsets[:-1])
    joint, totals = own + spaces.log_weight(codes), spaces.log_total(log_proba)
    ratios = np.subtract(joint, totals, out=np.full(len(spaces), -np.inf), where=found)
    return np.exp(np.minimum(ratios, 0.0))
