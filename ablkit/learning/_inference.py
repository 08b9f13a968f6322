"""From a fitted model's probabilities to targets, labels and facts."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray as Array

from ablkit.knowledge import KnowledgeBase
from ablkit.spaces import SpaceBatch

from ._data import Data
from ._problem import Problem
from ._selector import group_evidence
from ._supervision import check_targets

if TYPE_CHECKING:
    from ablkit.perception._learner import Learner

    from ._estimator import AbductiveEstimator


@contextlib.contextmanager
def own_torch_seed() -> Iterator[None]:
    """Leave torch's global generator as it was found."""
    import torch

    with torch.random.fork_rng(devices=[]):
        yield


def as_array(values: Sequence[Any]) -> Array:
    """Return a 1-D array that holds every value exactly, as objects if need be."""
    kinds = set(map(type, values))
    if kinds in ({bool}, {float}, {str}) or (
        kinds <= {int, float} and max(map(abs, values)) < 2 ** (63 if kinds == {int} else 53)
    ):
        return np.array(values)
    return np.fromiter(values, object, len(values))


def by_example(stacked: Array, data: Data) -> Any:
    """Split stacked rows by example: into an array if lengths are equal, and a list if not."""
    if (data.lengths == data.lengths[0]).all():
        return stacked.reshape(len(data), -1, *stacked.shape[1:])
    return np.split(stacked, np.cumsum(data.lengths)[:-1])


def rule_sets(estimator: AbductiveEstimator, data: Data) -> list[tuple[KnowledgeBase, Array]]:
    """Return the knowledge bases that apply, each with its examples.

    A group that was seen in training has its own induced facts.
    """
    if data.groups is None or not estimator.group_facts_:
        return [(estimator.kb_, np.arange(len(data)))]
    members: dict[str, tuple[dict[str, Any], list[int]]] = {}
    for i, group in enumerate(data.groups):
        facts = estimator.group_facts_.get(group, estimator.facts_)
        members.setdefault(repr(facts), (facts, []))[1].append(i)
    kb = estimator.kb_
    return [
        (kb.variant(facts=kb.facts | facts), np.array(index)) for facts, index in members.values()
    ]


def deduce(estimator: AbductiveEstimator, data: Data, codes: Array) -> list[Any]:
    """Return the target of each example's labels, asking once for each distinct sequence."""
    flat, stops = codes.astype(np.int32).tobytes(), (4 * np.cumsum(data.lengths)).tolist()
    rows = [flat[start:stop] for start, stop in zip([0, *stops], stops, strict=False)]
    targets: list[Any] = [None] * len(data)
    for kb, index in rule_sets(estimator, data):
        members = index.tolist()
        keys = members if data.contexts is not None else [rows[i] for i in members]
        asked = dict(zip(keys, members, strict=True))
        labels = kb.decode(np.frombuffer(b"".join([rows[i] for i in asked.values()]), np.int32))
        ends = np.cumsum(data.lengths[list(asked.values())]).tolist()
        sequences = [labels[start:stop] for start, stop in zip([0, *ends], ends, strict=False)]
        contexts = data.contexts and [data.contexts[i] for i in members]
        answers = dict(zip(asked, kb.deduce_all(sequences, contexts), strict=True))
        for i, key in zip(members, keys, strict=True):
            targets[i] = answers[key]
    return targets


def spaces(
    estimator: AbductiveEstimator, data: Data, y: Any, log_proba: Array, wanted: int = 1
) -> Iterator[tuple[SpaceBatch, Array]]:
    """Yield the spaces and log probabilities of the examples, a run at a time and in order."""
    targets, offsets = check_targets(y, len(data)), np.append(0, np.cumsum(data.lengths))
    sets = rule_sets(estimator, data)
    owner, rank, observed = np.empty(len(data), int), np.empty(len(data), int), []
    for number, (kb, index) in enumerate(sets):
        owner[index], rank[index] = number, np.arange(len(index))
        contexts = data.contexts and [data.contexts[i] for i in index]
        observed.append(kb.observe([targets[i] for i in index], data.lengths[index], contexts))
    for chunk in data.chunks(size=2048):
        for run in np.split(chunk, 1 + np.flatnonzero(np.diff(owner[chunk]))):
            scores = log_proba[offsets[run[0]] : offsets[run[-1] + 1]]
            yield observed[owner[run[0]]][rank[run]].spaces(scores, wanted=wanted), scores


def agreement(kb: KnowledgeBase, predicted: Sequence[Any], targets: Sequence[Any]) -> float:
    """Return the mean weight of predictions for their targets."""
    pairs = [
        (p, kb.normalise(t))
        for p, t in zip(predicted, targets, strict=True)
        if t is not None or kb.matcher.cost
    ]
    if not pairs:
        raise ValueError("Scoring needs at least one example with a target.")
    return sum(math.exp(kb.matcher.log_weight(p, t)) for p, t in pairs if p is not None) / len(
        pairs
    )


def induce_facts(
    problem: Problem, learner: Learner, sample: int | None
) -> tuple[dict[str, Any], dict[Any, dict[str, Any]]]:
    """Return the likeliest unknown facts for all examples together, and for each group."""
    if not problem.kb.unknown:
        return {}, {}
    worlds, grouped = problem.kb.worlds, problem.data.groups is not None
    index = np.arange(len(problem.data))
    if sample or not grouped:
        index = np.random.default_rng(0).permutation(index)[: sample or 2048]
    batches = problem.perceive(learner, index, size=512)
    evidence = np.concatenate([batch.evidence for _, batch in batches])
    own, totals = group_evidence(evidence, problem.groups[index])
    by_group = zip(problem.groups[index].tolist(), totals.argmax(axis=1).tolist(), strict=True)
    return worlds[own.sum(axis=0).argmax()], {
        problem.group_names[g]: worlds[w] for g, w in by_group if grouped
    }
