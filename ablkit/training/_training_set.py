"""The examples of one fit, checked and joined to the knowledge base."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray as Array
from scipy.sparse import csr_array, vstack

from ablkit.knowledge import KnowledgeBase

from ._data import Data, Instances, with_features
from ._interfaces import Batch
from ._learner import Learner
from ._supervision import check_concepts, check_targets, check_weights

_MOST_LABELLED = 50_000  # Instances kept for rehearsal. Beyond that, batches hold enough anyway.


@dataclass(frozen=True)
class Labelled:
    """Instances with soft labels of their own, whatever is abduced.

    `labels` has a row for each instance, with its concepts side by side.
    """

    instances: Instances
    labels: csr_array
    n_labels: int

    def __len__(self) -> int:
        return self.labels.shape[0]

    @classmethod
    def of_codes(cls, instances: Instances, codes: Array, n_labels: int) -> Labelled:
        """Take a row of label indices for each instance, with -1 where they are unknown."""
        rows, concepts = np.nonzero(codes >= 0)
        cells = rows, concepts * n_labels + codes[rows, concepts]
        shape = len(codes), codes.shape[1] * n_labels
        return cls(instances, csr_array((np.ones(len(rows)), cells), shape), n_labels)

    @classmethod
    def join(cls, parts: list[Labelled]) -> Labelled:
        """Return several as one."""
        instances = Instances.join([part.instances for part in parts])
        return cls(instances, vstack([part.labels for part in parts], "csr"), parts[0].n_labels)

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Instances, Array]:
        """Return up to `count` instances, and a soft label for each of their concepts."""
        rows = rng.choice(len(self), min(count, len(self)), replace=False)
        return self.instances.pick(rows), self.labels[rows].toarray().reshape(-1, self.n_labels)


def predict(learner: Learner, data: Data, index: Array) -> Array:
    """Return a model's log probabilities for some examples, stacked."""
    parts = [learner.predict(data.instances(chunk)) for chunk in data.chunks(index)]
    return data.checked(np.concatenate(parts))


class TrainingSet:
    """Instances, targets and known labels.

    A `learner`'s predictions are tried on the rules before any target is called impossible.

    Attributes
    ----------
    known
        The index of each position's label, stacked, and -1 where it is unknown; or None.
    weights, counted
        The weight of each example, or None; and the examples whose weight is not zero.
    groups, group_names
        The number of each example's group, and what the user called each.
    """

    def __init__(
        self,
        kb: KnowledgeBase,
        data: Data,
        y: Any,
        concepts: Any = None,
        learner: Learner | None = None,
        sample_weight: Any = None,
    ) -> None:
        self.kb, self.data = kb, data
        self.n_labels = len(kb.labels)
        self.targets = check_targets(y, len(data))
        self.known = None if concepts is None else check_concepts(concepts, data.lengths, kb)
        self.weights = check_weights(sample_weight, len(data))
        self.counted = np.arange(len(data))
        if self.weights is not None:
            self.counted = np.flatnonzero(self.weights)
            self.targets = [
                y if w else None for y, w in zip(self.targets, self.weights, strict=True)
            ]
            if self.known is not None:
                self.known[np.repeat(self.weights == 0, data.lengths)] = -1
        if data.groups is not None and not kb.unknown and not kb.facts:
            raise ValueError(
                "groups says which examples share unknown facts, but the knowledge base has none."
            )
        if data.groups is not None and kb.draws_facts:
            raise ValueError(
                f"groups needs unknown facts with at most {kb.limits.worlds:,} joint values, so "
                "that they can be listed for each group. Raise Limits.worlds, or leave groups out."
            )
        names = data.groups or [None] * len(data)
        self.group_names = list(dict.fromkeys(names))
        numbers = {name: number for number, name in enumerate(self.group_names)}
        self.groups = np.array([numbers[name] for name in names])
        perceive = partial(predict, learner, data) if learner else None
        self.observations = kb.observe(self.targets, data.lengths, data.contexts, perceive)

    def with_rules(self, kb: KnowledgeBase) -> TrainingSet:
        """Return the same examples under another knowledge base."""
        other = copy.copy(self)
        other.kb = kb
        other.observations = kb.observe(self.targets, self.data.lengths, self.data.contexts)
        return other

    def reweighed(self, kb: KnowledgeBase) -> TrainingSet:
        """Return the same examples and spaces under a `reweighed` copy of the knowledge base."""
        other = copy.copy(self)
        other.kb, other.observations = kb, self.observations.under(kb)
        return other

    def by_weight(self, index: Array, rng: np.random.Generator) -> Array:
        """Return as many examples, in the same order, each as often as its weight says.

        Evenly spaced draws only round each example's expected count up or down.
        """
        if self.weights is None or len(index) == 0:
            return index
        ends = np.cumsum(self.weights[index])
        points = (rng.random() + np.arange(len(index))) / len(index)
        return index[np.searchsorted(ends / ends[-1], points, side="right")]

    def allowed(self, index: Array) -> Array | None:
        """Return the (positions, labels) cells of some examples that known labels leave open."""
        if self.known is None:
            return None
        codes = self.known[self.observations.rows(index), None]
        return (codes < 0) | (codes == np.arange(self.n_labels))

    def perceive(
        self, learner: Learner, index: Array, size: int = 4096
    ) -> Iterator[tuple[Array, Batch]]:
        """Run the model over examples, `size` instances at a time, without training it."""
        for chunk in self.data.chunks(index, size):
            instances = self.data.instances(chunk)
            log_proba = self.data.checked(learner.predict(instances))
            features = partial(learner.features, instances)
            facts = self.observations[chunk], self.allowed(chunk), self.groups[chunk]
            yield chunk, Batch(log_proba, *facts, np.random.default_rng(0), features)

    def refitted(self, learner: Learner, index: Array, rng: np.random.Generator) -> TrainingSet:
        """Return the examples under rules whose parameters fit draws from the posterior.

        The best labels would fit the targets too well to learn the parameters from.
        """
        sequences, contexts, targets = [], [], []
        for _, batch in self.perceive(learner, self.by_weight(index, rng)):
            observed = batch.observations
            drawn = batch.spaces.sample(batch.log_proba, rng)
            rows = np.split(drawn, observed.offsets[1:-1])
            for codes, context, y in zip(rows, observed.contexts, observed.targets, strict=True):
                if codes[0] >= 0 and y is not None:
                    sequences.append(self.kb.grouped(self.kb.decode(codes)))
                    contexts.append(context)
                    targets.append(y)
        return self.with_rules(self.kb.refit(sequences, contexts, targets)) if targets else self

    def labelled(self, index: Array, separate: Labelled | None) -> Labelled | None:
        """Gather the instances of some examples that have a known label, and the `separate`."""
        parts = [] if separate is None else [separate]
        for chunk in self.data.chunks(index):
            if self.known is None or sum(map(len, parts)) >= _MOST_LABELLED:
                break
            codes = self.known[self.observations.rows(chunk)].reshape(-1, self.data.n_concepts)
            if len(rows := np.flatnonzero((codes >= 0).any(axis=1))):
                instances = self.data.instances(chunk).pick(rows)
                parts.append(Labelled.of_codes(instances, codes[rows], self.n_labels))
        return Labelled.join(parts) if parts else None

    def read_labelled(self, instances: Any, labels: Any, n_concepts: int | None) -> Labelled:
        """Check instances that belong to no example, and their labels."""
        data = Data(instances, n_concepts or 1, self.n_labels, self.kb.width)
        if data.columns is not None and self.data.columns not in (None, data.columns):
            raise ValueError(
                f"labelled has the columns {data.columns}, but X has {self.data.columns}."
            )
        values, positions = data.instances(np.arange(len(data)))
        self.data.companion = data
        if n_concepts or self.kb.attributes:
            codes = check_concepts(labels, data.lengths, self.kb)
        else:
            codes = np.array(self.kb.encode(labels))
            if len(codes) != len(data):
                raise ValueError(f"labelled has {len(data)} instances, but {len(codes)} labels.")
            # Each goes to the model of the first position that can take its label.
            positions = self.kb.allowed(int(self.data.lengths.max())).argmax(axis=0)[codes]
        stacked = Instances(with_features(values), positions)
        return Labelled.of_codes(stacked, codes.reshape(len(data), -1), self.n_labels)
