"""A trained model with its rules: from instances to labels, targets and spaces."""

import copy
import numbers
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray as Array

from ablkit import training
from ablkit.knowledge import KnowledgeBase
from ablkit.spaces import SpaceBatch
from ablkit.training import Data, Learner, TrainingSet

from ._prediction import Perceived, Predictor
from ._targets import with_seen

_PREDICTED_CELLS = 1 << 20
_SWEPT_INSTANCES = 2048
_INDUCED_FROM = 2048  # Examples that decide the facts, unless each group has its own.


@dataclass(frozen=True)
class Layout:
    """What the training data looked like, and what `to_label` to settle ambiguity.

    `targets` are its distinct targets, or None if they are many.
    """

    shape: list[int]
    longest: int
    columns: list[str] | None
    target_kinds: list[str]
    to_label: list[Any]
    targets: Sequence[Any] | None = ()
    has_context: bool = False


class Fitted:
    """All that prediction needs. Parameters that are set after the fit do not reach it.

    `template` has the parameters of the `perception` that `learner` was made from.
    """

    def __init__(
        self,
        learner: Learner,
        perception: Any,
        n_concepts: int | None,
        kb: KnowledgeBase,
        group_facts: dict[Any, dict[str, Any]],
        layout: Layout,
    ) -> None:
        self.learner, self.n_concepts, self.layout = learner, n_concepts, layout
        self.kb, self.group_facts = kb, group_facts
        self._predictors: dict[str, Predictor] = {}
        self.template, self._settings = _template(perception), training.fingerprint(perception)

    def follow(self, perception: Any, kb: KnowledgeBase, n_concepts: int | None) -> None:
        """Take up the parameters that have been set since, to train on."""
        if (kb.labels, kb.attributes, n_concepts) != (
            self.kb.labels,
            self.kb.attributes,
            self.n_concepts,
        ):
            raise training.refuse_change("n_concepts or the list of labels")
        if training.fingerprint(perception) != self._settings:
            other = training.make_learner(perception, kb, n_concepts, self.layout.longest)
            if type(other) is not type(self.learner):
                raise training.refuse_change("The kind of perception")
            self.learner.take_settings(other)

    def resumed(self, kb: KnowledgeBase) -> KnowledgeBase:
        """Return the rules to train on further, with what has been learned in them."""
        if kb.learnable:
            return self.kb
        learned = {
            name: earlier.probabilities
            for name, each in kb.open_distributions.items()
            if (earlier := self.kb.distributions.get(name)) is not None
            and len(earlier.outcomes) == len(each.outcomes)
        }
        return kb.reweighed(learned) if learned else kb

    def read(self, X: Any, loading: dict[str, Any] | None = None) -> Data:
        """Check that `X` is like the training data."""
        if loading is None:
            loading = training.loader_options(self.template, "iterator_valid")
        data = Data(X, self.n_concepts, len(self.kb.labels), self.kb.width, loading)
        data.check_like(self.layout.shape, self.layout.columns, "X")
        return data

    def read_targets(self, y: Any, data: Data) -> list[Any]:
        """Check that targets to score on are like those of the training data."""
        targets, known = training.check_targets(y, len(data)), self.layout.target_kinds
        kinds = target_kinds(targets)
        if known and kinds and kinds.isdisjoint(known):
            raise ValueError(
                f"y holds {min(kinds)}, such as {targets[0]!r}, but the model was fitted on "
                f"{known[0]}."
            )
        if not kinds and not self.kb.matcher.cost:
            raise ValueError("Scoring needs at least one example with a target.")
        return targets

    def is_scored(self, targets: list[Any]) -> Array:
        """Tell which examples count in a score. Only a cost needs no target."""
        return np.array([target is not None for target in targets]) | self.kb.matcher.cost

    def log_proba(self, data: Data, index: Array) -> Array:
        """Return the log probabilities of some examples, stacked."""
        return training.predict(self.learner, data, index)

    def codes(self, data: Data, index: Array | None = None) -> Array:
        """Return the index of each position's likeliest label, stacked."""
        chunks = data.chunks(index)
        return np.concatenate([self.log_proba(data, chunk).argmax(axis=1) for chunk in chunks])

    def rule_sets(self, data: Data) -> list[tuple[KnowledgeBase, Array]]:
        """Return the knowledge bases that apply, each with its examples.

        A group that was seen in training has its own induced facts.
        """
        if data.groups is None or not self.group_facts:
            return [(self.kb, np.arange(len(data)))]
        members: dict[str, tuple[dict[str, Any], list[int]]] = {}
        for i, group in enumerate(data.groups):
            facts = self.kb.facts | self.group_facts.get(group, {})
            members.setdefault(repr(facts), (facts, []))[1].append(i)
        return [
            (self.kb.variant(facts=facts), np.array(index)) for facts, index in members.values()
        ]

    def predict(self, data: Data) -> list[Any]:
        """Return each example's most probable target."""
        targets: list[Any] = [None] * len(data)
        for predictor, index, examples in self._by_length(data):
            for i, target in zip(index.tolist(), predictor.likeliest(examples), strict=True):
                targets[i] = target
        return targets

    def classes(self) -> list[Any] | None:
        """Return the targets that the rules give, with those of the training data; None if many."""
        if self.layout.targets is None or self.kb.matcher.is_soft:
            return None
        if self.layout.has_context:
            return with_seen(self.kb, (), self.layout.targets) or None
        return self._predictor(self.kb).targets(self.layout.longest)

    def predict_proba(self, data: Data, classes: list[Any]) -> Array:
        """Return the probability of each class, given that it is one of them."""
        proba = np.empty((len(data), len(classes)))
        for predictor, index, examples in self._by_length(data):
            proba[index] = predictor.probabilities(classes, examples)
        proba[~proba.any(axis=1)] = 1.0
        return proba / proba.sum(axis=1, keepdims=True)

    def _predictor(self, kb: KnowledgeBase) -> Predictor:
        key = f"{kb.digest()} {kb.facts!r}"
        if key not in self._predictors:
            self._predictors[key] = Predictor(kb, self.layout.targets)
        return self._predictors[key]

    def _by_length(self, data: Data) -> Iterator[tuple[Predictor, Array, Perceived]]:
        """Yield examples of one length with their predictor, and what is perceived of them."""
        for kb, index in self.rule_sets(data):
            predictor = self._predictor(kb)
            for length in np.unique(data.lengths[index]).tolist():
                members = index[data.lengths[index] == length]
                step = max(1, _PREDICTED_CELLS // (length * len(kb.labels)))
                for part in np.split(members, range(step, len(members), step)):
                    log_proba = self.log_proba(data, part).reshape(len(part), length, -1)
                    contexts = data.contexts and [data.contexts[i] for i in part]
                    yield predictor, part, Perceived(log_proba, contexts)

    def spaces(
        self, data: Data, targets: list[Any], wanted: int = 1
    ) -> Iterator[tuple[SpaceBatch, Array]]:
        """Yield the spaces and log probabilities of the examples, some at a time and in order."""
        owner, rank, observed = np.empty(len(data), int), np.empty(len(data), int), []
        for number, (kb, index) in enumerate(self.rule_sets(data)):
            owner[index], rank[index] = number, np.arange(len(index))
            contexts = data.contexts and [data.contexts[i] for i in index]

            def perceive(rows: Array, index: Array = index) -> Array:
                return self.log_proba(data, index[rows])

            own = [targets[i] for i in index]
            observed.append(kb.observe(own, data.lengths[index], contexts, perceive))
        for chunk in data.chunks(size=_SWEPT_INSTANCES):
            parts = np.split(chunk, 1 + np.flatnonzero(np.diff(owner[chunk])))
            sizes = np.array([data.lengths[part].sum() for part in parts])
            for part, scores in zip(parts, _split(self.log_proba(data, chunk), sizes), strict=True):
                yield observed[owner[part[0]]][rank[part]].spaces(scores, wanted=wanted), scores


def _split(stacked: Any, sizes: Array) -> list[Any]:
    stops = np.cumsum(sizes).tolist()
    return [stacked[start:stop] for start, stop in zip([0, *stops], stops, strict=False)]


def _template(model: Any) -> Any:
    """Return a copy that later calls of `set_params` leave alone. Modules are shared."""
    if isinstance(model, Mapping):
        return {key: _template(part) for key, part in model.items()}
    if not training.is_net(model):
        return training.copy_model(model)
    params = model.get_params(deep=False)
    return type(model)(**params | {"_params_to_validate": copy.copy(model._params_to_validate)})


def target_kinds(targets: list[Any]) -> set[str]:
    """Name the kinds of value among targets, with all numbers as one."""
    kinds = set(map(type, targets)) - {type(None)}
    return {
        "numbers" if issubclass(kind, numbers.Number) else f"{kind.__name__}s" for kind in kinds
    }


def as_array(values: Sequence[Any]) -> Array:
    """Return a 1-D array that holds every value exactly, as objects if need be."""
    kinds = set(map(type, values))
    exact_bits = 63 if kinds == {int} else 53
    fits = kinds <= {int, float} and max(map(abs, values)) < 2**exact_bits
    if fits or kinds in ({bool}, {float}, {str}):
        return np.array(values)
    return np.fromiter(values, object, len(values))


def labels_by_example(kb: KnowledgeBase, codes: Array, data: Data) -> Any:
    """Return the labels at stacked indices, with None at -1, in the form of `by_example`."""

    def decoded(codes: Array, columns: Array) -> Array:
        labels = as_array(kb.decode(columns) + [None] * bool(codes.min() < 0))
        return labels[np.where(codes < 0, -1, codes - columns[0])]

    return by_example(kb, codes, data, decoded)


def by_example(
    kb: KnowledgeBase, stacked: Array, data: Data, convert: Callable[[Array, Array], Array]
) -> Any:
    """Split stacked rows by example: into an array if lengths are equal, and a list if not.

    With attributes, return a dict of those. Rows first pass `convert`, with their labels' columns.
    """
    lengths = data.lengths // kb.width

    def split(rows: Array) -> Any:
        if (lengths == lengths[0]).all():
            return rows.reshape(len(data), -1, *rows.shape[1:])
        return _split(rows, lengths)

    if kb.attributes is None:
        return split(convert(stacked, np.arange(len(kb.labels))))
    return {
        name: split(convert(stacked[number :: kb.width], columns))
        for number, (name, columns) in enumerate(
            zip(kb.attributes, kb.domains(kb.width), strict=True)
        )
    }


def induce_facts(
    examples: TrainingSet, learner: Learner, most: int | None
) -> tuple[dict[str, Any], dict[Any, dict[str, Any]]]:
    """Return the likeliest unknown facts for up to `most` examples together, and for each group."""
    if not examples.kb.unknown:
        return {}, {}
    worlds, is_grouped = examples.kb.worlds, examples.data.groups is not None
    index = examples.by_weight(np.arange(len(examples.data)), np.random.default_rng(0))
    if most or not is_grouped:
        index = np.random.default_rng(0).permutation(index)[: most or _INDUCED_FROM]
    batches = examples.perceive(learner, index, size=512)
    evidence = np.concatenate([batch.evidence for _, batch in batches])
    own, totals = training.group_evidence(evidence, examples.groups[index])
    chosen = zip(examples.groups[index].tolist(), totals.argmax(axis=1).tolist(), strict=True)
    by_group = {examples.group_names[group]: worlds[world] for group, world in chosen}
    return worlds[own.sum(axis=0).argmax()], by_group if is_grouped else {}
