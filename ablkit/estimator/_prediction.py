"""From a model's probabilities to the probabilities of targets, and the most probable one.

A sequence that holds over half the probability decides its example. For the others, if the targets
are few, all their probabilities come from one shared sweep. If not, weighted draws propose
candidates, and those that the draws cannot tell apart are compared by their spaces' totals.
"""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray as Array

from ablkit.knowledge import AnswerIndex, Answers, KnowledgeBase, planner_of, random_codes
from ablkit.solvers import weighted_draws
from ablkit.spaces import Observations, SpaceBatch

FEW_TARGETS = 1024
"""No more targets than this are listed."""

_FEW_SEQUENCES = 4096
"""No more sequences than this are listed."""

_DRAWS = 32
_RIVALS, _CLOSE = 4, 0.5
"""So many candidates are compared in full, if they have this share of the leader's draws."""

_SWEPT_CELLS = 1 << 15
"""Scores in one sweep, which bounds its memory."""

_PROBES = 64
_IDLE_ROUNDS = 3
"""The hunt for targets ends after so many rounds without a new one."""


class Predictor:
    """One knowledge base, and what prediction has found out about its targets.

    `log_proba` is always (examples, positions, labels), for examples of one length. `seen` are
    the training targets, or None if they were many.
    """

    def __init__(self, kb: KnowledgeBase, seen: Sequence[Any] | None) -> None:
        # Noise says how targets stray from the answers; what is predicted is the answer.
        plain = dataclasses.replace(kb.matcher, noise=None)
        self._kb = kb if kb.matcher.noise is None else kb.variant(matcher=plain)
        self._seen = seen if kb.matcher.noise is None else None
        self._targets: dict[int, list[Any] | None] = {}
        self._observed: dict[tuple[int, tuple[Any, ...]], Observations] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_observed": {}}

    def likeliest(self, log_proba: Array, contexts: Sequence[Any] | None) -> list[Any]:
        """Return each example's most probable target, or None if no labels entail any."""
        codes = log_proba.argmax(axis=2)
        best = np.exp(np.take_along_axis(log_proba, codes[..., None], 2).sum(axis=(1, 2)))
        # A cost is not observed, so it has no probability: that of the best labels is given.
        best[:] = 1.0 if self._kb.matcher.cost else best
        sure = np.flatnonzero(best > 0.5)
        targets, unsure = [None] * len(codes), np.ones(len(codes), bool)
        for example, answers in zip(
            sure.tolist(), self._answers(codes, contexts, sure), strict=True
        ):
            if type(answers) is tuple and len(answers) == 1:
                targets[example], unsure[example] = answers[0], False
                continue
            chances = _chances(answers)
            leader = targets[example] = max(chances, key=chances.__getitem__, default=None)
            rival = max((p for target, p in chances.items() if target is not leader), default=0.0)
            lead = best[example] * (chances.get(leader, 0.0) - rival)
            unsure[example] = lead <= 1 - best[example] and not self._kb.matcher.cost
        if rest := np.flatnonzero(unsure).tolist():
            own = None if contexts is None else [contexts[i] for i in rest]
            for example, target in zip(rest, self._weighed(log_proba[rest], own), strict=True):
                targets[example] = target
        return targets

    def probabilities(
        self, targets: Sequence[Any], log_proba: Array, contexts: Sequence[Any] | None
    ) -> Array:
        """Return the (examples, targets) probabilities."""
        if contexts is not None:
            return np.exp(self._log_totals([targets] * len(log_proba), log_proba, contexts))
        key = log_proba.shape[1], tuple(targets)
        if key not in self._observed:
            self._observed[key] = self._kb.observe(targets, log_proba.shape[1])
        return self._observed[key].probabilities(log_proba)

    def targets(self, length: int) -> list[Any] | None:
        """Return the targets of rules without a context; None if they are many."""
        if length not in self._targets:
            self._targets[length] = None if self._seen is None else self._find_targets(length)
        return self._targets[length]

    def _find_targets(self, length: int) -> list[Any] | None:
        """Try all sequences if they are few, and else the neighbours of each new target's."""
        domains, rng = self._kb.domains(length), np.random.default_rng(0)
        listed = math.prod(map(len, domains)) <= _FEW_SEQUENCES
        if listed:
            codes = np.array(list(itertools.product(*domains)))
        else:
            codes = random_codes(domains, 4 * _PROBES, rng)
        members: dict[Any, Array] = {}
        recent: list[list[Array]] = []
        while len(members) <= FEW_TARGETS:
            before = len(members)
            for row, answers in zip(codes, self._answers(codes), strict=True):
                members.update({target: row for target in answers if target not in members})
            recent = [*recent, list(members.values())[before:]][-_IDLE_ROUNDS:]
            if listed or not any(recent):
                break
            codes = _neighbours(np.array([row for rows in recent for row in rows]), domains, rng)
        return self.with_seen(members) if len(members) <= FEW_TARGETS else None

    def with_seen(self, targets: Iterable[Any]) -> list[Any]:
        """Add the training targets that match none of `targets`, and sort all if they can be."""
        found = list(dict.fromkeys(targets))
        index = AnswerIndex(self._kb.matcher, found)
        seen = dict.fromkeys(map(self._kb.normalise, self._seen or ()))
        found += [target for target in seen if not index.find(target)[0]]
        with contextlib.suppress(TypeError):
            return sorted(found)
        return found

    def _weighed(self, log_proba: Array, contexts: Sequence[Any] | None) -> list[Any]:
        """Decide the examples that no single sequence decides."""
        length, count = log_proba.shape[1], len(log_proba)
        targets = self.targets(length) if contexts is None else None
        if not targets or not self._kb.observe(targets[:1], length).exact[0]:
            return self._by_draws(log_proba, contexts, [{} for _ in range(count)])
        totals = self.probabilities([*targets, None], log_proba, None)
        chances, anything = totals[:, :-1], totals[:, -1]
        winners = [targets[column] for column in chances.argmax(axis=1).tolist()]
        # What the listed targets leave over might belong to one that was never found.
        doubtful = np.flatnonzero(chances.max(axis=1) <= anything - chances.sum(axis=1))
        leaders = [{winners[i]: chances[i].max()} if chances[i].any() else {} for i in doubtful]
        if len(doubtful):
            for i, target in zip(
                doubtful, self._by_draws(log_proba[doubtful], None, leaders), strict=True
            ):
                winners[i] = target
        return winners

    def _by_draws(
        self, log_proba: Array, contexts: Sequence[Any] | None, known: list[dict[Any, float]]
    ) -> list[Any]:
        length = log_proba.shape[1]
        n_sequences = math.prod(map(len, self._kb.domains(length)))
        facts = [None] * len(log_proba) if contexts is None else contexts
        sizes = [_DRAWS, n_sequences] if _DRAWS < n_sequences <= _FEW_SEQUENCES else [_DRAWS]
        rivals = []
        for scores, context, own in zip(log_proba, facts, known, strict=True):
            for size in sizes:
                codes, weights = weighted_draws(np.exp(scores), size)
                masses = _masses(self._answers(codes, [context] * len(codes)), weights)
                ranked = sorted([*masses.values(), 0.0, 0.0], reverse=True)
                # Only the lightest draws stand for other sequences than themselves.
                unseen = weights[weights == weights.min()].sum() * (len(codes) < n_sequences)
                if is_proven := ranked[0] - ranked[1] >= 2 * unseen and bool(masses):
                    break
            close = sorted(masses, key=masses.__getitem__, reverse=True)[
                : 1 if is_proven else _RIVALS
            ]
            rivals.append([*own, *(t for t in close if masses[t] >= _CLOSE * ranked[0])])
        self._add_well_formed(rivals, log_proba, facts)
        open_ = [i for i, own in enumerate(rivals) if len(own) > 1]
        if open_:
            totals = self._log_totals(
                [rivals[i] for i in open_], log_proba[open_], [facts[i] for i in open_]
            )
            for i, row in zip(open_, totals, strict=True):
                rivals[i] = [rivals[i][row.argmax()]]
        return [own[0] if own else None for own in rivals]

    def _add_well_formed(
        self, rivals: list[list[Any]], log_proba: Array, facts: Sequence[Any]
    ) -> None:
        """Where no draw had an answer, take those of the likeliest sequences that have one."""
        lost = [i for i, own in enumerate(rivals) if not own]
        if not lost:
            return
        length, contexts = log_proba.shape[1], [facts[i] for i in lost]
        scores = np.concatenate(log_proba[lost])
        spaces = self._kb.observe([None] * len(lost), length, contexts).spaces(
            scores, wanted=_RIVALS
        )
        blocks = np.split(spaces.top_k(scores, _RIVALS)[0], len(lost), axis=1)
        for example, codes in zip(lost, blocks, strict=True):
            codes = codes[codes[:, 0] >= 0]
            answers = self._answers(codes, [facts[example]] * len(codes))
            rivals[example] = list(dict.fromkeys(itertools.chain.from_iterable(answers)))

    def _log_totals(
        self, targets: Sequence[Sequence[Any]], log_proba: Array, contexts: Sequence[Any]
    ) -> Array:
        """Return the log probability of each example's own targets, padded with `-inf`."""
        sizes = np.array(list(map(len, targets)))
        owners, length = np.repeat(np.arange(len(targets)), sizes), log_proba.shape[1]
        flat = list(itertools.chain.from_iterable(targets))
        observed = self._kb.observe(flat, length, [contexts[i] for i in owners.tolist()])
        totals = np.full((len(targets), sizes.max()), -np.inf)
        places = np.nonzero(np.arange(sizes.max()) < sizes[:, None])[1]
        step = max(1, _SWEPT_CELLS // log_proba[0].size)
        for start in range(0, len(flat), step):
            part = slice(start, start + step)
            scores = np.concatenate(log_proba[owners[part]])
            totals[owners[part], places[part]] = observed[part].spaces(scores).log_total(scores)
        return totals

    def _answers(
        self, codes: Array, contexts: Sequence[Any] | None = None, rows: Array | None = None
    ) -> list[Answers]:
        """Return what some rows entail. Without contexts, equal rows are asked about once."""
        rows = np.arange(len(codes)) if rows is None else rows
        planner, chosen = planner_of(self._kb), np.ascontiguousarray(codes[rows])
        if contexts is not None:
            return planner.answers(self._kb.decode(chosen), [contexts[i] for i in rows.tolist()])
        keys = chosen.view(f"V{chosen.itemsize * codes.shape[1]}").ravel().tolist()
        distinct = dict(zip(keys, itertools.count()))
        sequences = self._kb.decode(chosen[list(distinct.values())])
        answers = planner.answers(sequences, [None] * len(sequences))
        return list(map(dict(zip(distinct, answers, strict=True)).__getitem__, keys))


def _chances(answers: Answers) -> Mapping[Any, float]:
    return answers if isinstance(answers, Mapping) else dict.fromkeys(answers, 1.0)


def _masses(answers: Sequence[Answers], weights: Array) -> dict[Any, float]:
    masses: dict[Any, float] = defaultdict(float)
    for row, weight in zip(answers, weights.tolist(), strict=True):
        for target, chance in _chances(row).items():
            masses[target] += weight * chance
    return masses


def _neighbours(rows: Array, domains: list[Array], rng: np.random.Generator) -> Array:
    """Return copies of each row with one or two positions drawn anew."""
    rows = rows.repeat(
        max(_PROBES // 4, min(8 * _PROBES, _FEW_SEQUENCES // 4 // len(rows))), axis=0
    )
    places = rng.integers(len(domains), size=(2, len(rows), 1))
    places[1, ::2] = places[0, ::2]
    changed = (places == np.arange(len(domains))).any(axis=0)
    return np.where(changed, random_codes(domains, len(rows), rng), rows)


def posterior_of(spaces: SpaceBatch, log_proba: Array, codes: Array) -> Array:
    """Return each example's probability of its labels, given its target; 0 where it has none."""
    found = codes[spaces.offsets[:-1]] >= 0
    own = np.add.reduceat(log_proba[np.arange(len(codes)), codes], spaces.offsets[:-1])
    joint, totals = own + spaces.log_weight(codes), spaces.log_total(log_proba)
    ratios = np.subtract(joint, totals, out=np.full(len(spaces), -np.inf), where=found)
    return np.exp(np.minimum(ratios, 0.0))
