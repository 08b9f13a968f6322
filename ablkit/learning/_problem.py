"""The data of one fit, checked and joined to the knowledge base."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray as Array

from ablkit.knowledge import KnowledgeBase
from ablkit.spaces import Observations

from ._data import Data, concatenate
from ._examples import take
from ._selector import Batch
from ._supervision import Labelled, check_concepts, check_targets

if TYPE_CHECKING:
    from ablkit.perception._learner import Learner


class Problem:
    """Instances, targets and known labels. `known` is stacked like the positions."""

    def __init__(self, kb: KnowledgeBase, data: Data, y: Any, concepts: Any = None) -> None:
        self.data, self.targets = data, check_targets(y, len(data))
        self.known = None if concepts is None else check_concepts(concepts, data.lengths, kb)
        self.groups = np.zeros(len(data), np.int64)
        self.group_names: list[Any] = [None]
        if data.groups is not None:
            if not kb.unknown and not kb.facts:
                raise ValueError(
                    "groups says which examples share unknown facts, but the knowledge base has "
                    "none."
                )
            numbers: dict[Any, int] = {}
            self.groups = np.array(
                [numbers.setdefault(group, len(numbers)) for group in data.groups]
            )
            self.group_names = list(numbers)
        self.kb, self.n_labels = kb, len(kb.labels)
        self.observations: Observations = kb.observe(self.targets, data.lengths, data.contexts)

    def with_rules(self, kb: KnowledgeBase) -> Problem:
        """Return the same examples under another knowledge base."""
        other = copy.copy(self)
        other.kb, other.observations = (
            kb,
            kb.observe(self.targets, self.data.lengths, self.data.contexts),
        )
        return other

    def batch(
        self,
        index: Array,
        log_proba: Array,
        rng: np.random.Generator,
        features: Any = None,
        progress: float = 1.0,
    ) -> Batch:
        """Join the model's output for some examples to what they must explain."""
        allowed = None
        if self.known is not None:
            codes = self.known[self.observations.rows(index), None]
            allowed = (codes < 0) | (codes == np.arange(log_proba.shape[1]))
        return Batch(
            log_proba,
            self.observations[index],
            allowed,
            self.groups[index],
            rng,
            features,
            progress,
        )

    def perceive(
        self, learner: Learner, index: Array | None = None, size: int = 4096
    ) -> Iterator[tuple[Array, Batch]]:
        """Run the model over examples, without training it."""
        for chunk in self.data.chunks(index, size):
            yield (
                chunk,
                self.batch(chunk, predict(learner, self.data, chunk), np.random.default_rng(0)),
            )

    def draw(
        self, learner: Learner, index: Array, rng: np.random.Generator
    ) -> list[tuple[list[Any], Any, Any]]:
        """Return labels from about the posterior, the context and the target of each example.

        The best labels would fit the targets too well to learn the rules' parameters from.
        """
        drawn = []
        for _, batch in self.perceive(learner, index):
            observed = batch.observations
            codes = batch.spaces.best(batch.log_proba + rng.gumbel(size=batch.log_proba.shape))
            rows = zip(
                np.split(codes, observed.offsets[1:-1]),
                observed.contexts,
                observed.targets,
                strict=True,
            )
            drawn += [
                (self.kb.decode(z), facts, y) for z, facts, y in rows if z[0] >= 0 and y is not None
            ]
        return drawn

    def labelled(self, examples: Array, separate: Labelled | None) -> Labelled | None:
        """Gather every instance of `examples` that has a known label, and the `separate` ones."""
        parts = [] if separate is None else [separate]
        for chunk in self.data.chunks(examples):
            if self.known is None:
                break
            codes = self.known[self.observations.rows(chunk)]
            codes = codes.reshape(self.data.sizes[chunk].sum(), -1)
            picks = np.flatnonzero((codes >= 0).any(axis=1))
            if len(picks) and sum(map(len, parts)) < 50_000:
                instances = take(self.data.instances(chunk), picks)
                parts.append(Labelled(instances, self.data.positions(chunk)[picks], codes[picks]))
        if not parts:
            return None
        positions, codes = (
            np.concatenate([p.positions for p in parts]),
            np.concatenate([p.codes for p in parts]),
        )
        return Labelled(concatenate([part.instances for part in parts]), positions, codes)


def predict(learner: Learner, data: Data, index: Array) -> Array:
    """Return the model's log probabilities for some examples, stacked."""
    parts = []
    for chunk in data.chunks(index):
        instances = data.instances(chunk)
        parts.append(
            checked(learner.predict(instances, data.positions(chunk)), data, chunk, instances)
        )
    return np.concatenate(parts)


def checked(log_proba: Array, data: Data, index: Array, instances: Any) -> Array:
    """Refuse NaN from the model, and say whether it came from the data."""
    if math.isnan(log_proba.max()):
        data.check_finite(index, instances)
        raise FloatingPointError(
            "The model's output is NaN, although its input is finite. Lower the learning rate, or "
            "scale X."
        )
    return log_proba
