"""Targets whose abduction spaces are ready to be swept or searched."""

import copy
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray as Array

from ablkit.knowledge import KnowledgeBase

from ._ambiguous import AmbiguousBatch
from ._batch import SpaceBatch, check_scores, offsets_of, spans
from ._diagram import DiagramBatch, Graph
from ._shared import SharedDiagram
from ._single import AbductionSpace
from ._space import Diagram, Request, Space
from ._store import EMPTY
from ._union import Part, Union

_CELLS_AT_ONCE = 50_000
"""Bounds the scores, and so the memory, of one sweep over many spaces."""


class Catalogue:
    """The distinct spaces of some observations, which all their batches share."""

    values: Array
    shares: Array
    """What `Circuit.weigh` gave."""

    def __init__(self, spaces: Sequence[Space], memory: dict[Hashable, Any]) -> None:
        self.spaces, self.memory = np.fromiter(spaces, object, len(spaces)), memory
        self.exact = np.array([space.exact for space in spaces])
        self.is_empty = np.array([space.is_empty for space in spaces])
        self.log_sizes = np.where(self.is_empty, 0.0, np.nan)
        families: dict[Hashable, int] = {}
        self.families = np.array([families.setdefault(s.family, len(families)) for s in spaces])
        # Diagrams of one store, the usual case, are laid out straight from an array of roots.
        diagrams = [space for space in spaces if type(space) is Diagram]
        self.store = diagrams[0].store if diagrams and len(families) == 1 else None
        self.roots = np.array([diagram.root for diagram in diagrams], np.int64)
        self.compiled = self.store
        """The store before `under` weighed it."""

    def under(self, kb: KnowledgeBase) -> Catalogue:
        """Return the spaces weighed by the distributions of a knowledge base, if it has any."""
        if self.compiled is None or self.compiled.circuit is None:
            return self
        other = copy.copy(self)
        other.compiled = compiled = copy.copy(self.compiled)  # The store may grow meanwhile.
        other.values, other.shares = self.compiled.circuit.weigh(kb.open_distributions)
        other.store = compiled.weighed(other.values)
        other.log_sizes = np.where(self.is_empty, 0.0, np.nan)
        return other


@dataclass(frozen=True)
class Observations:
    """The targets of some examples, as `KnowledgeBase.observe` returns them.

    Index it with an array of example numbers to get a batch. With unknown facts there is
    one space per example and *world* (a joint value of the facts); `log_priors`, of shape
    (examples, worlds), weighs them.

    Attributes
    ----------
    kb
        The rules.
    lengths
        The number of positions of each example.
    caveat
        If some spaces are not exact, a sentence that says which route they took and why.
    """

    kb: KnowledgeBase
    lengths: Array
    _targets: Array
    _contexts: Array
    _catalogue: Catalogue
    _numbers: Array
    caveat: str | None = None
    log_priors: Array | None = None

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, index: Array | slice) -> Observations:
        return Observations(
            self.kb,
            self.lengths[index],
            self._targets[index],
            self._contexts[index],
            self._catalogue,
            self._numbers[index],
            self.caveat,
            None if self.log_priors is None else self.log_priors[index],
        )

    @cached_property
    def offsets(self) -> Array:
        """Where each example's positions start, and where the last one's end."""
        return offsets_of(self.lengths)

    def rows(self, examples: Array) -> Array:
        """Return the stacked positions of some examples."""
        return spans(self.offsets[examples], self.lengths[examples])

    @property
    def targets(self) -> list[Any]:
        """The target of each example."""
        return self._targets.tolist()

    @property
    def contexts(self) -> list[Any]:
        """The context of each example."""
        return self._contexts.tolist()

    @property
    def n_worlds(self) -> int:
        """The number of joint values of the unknown facts; 1 if there are none."""
        return self._numbers.shape[1]

    @property
    def exact(self) -> Array:
        """Whether each example's space is exact."""
        return self._catalogue.exact[self._numbers].all(axis=1)

    @property
    def impossible(self) -> Array:
        """Whether each example's target is known to follow from no labels at all."""
        return self._catalogue.is_empty[self._numbers].all(axis=1)

    @cached_property
    def log_sizes(self) -> Array:
        """The log of each space's total weight, by example and world; 0 if it is empty.

        It is an estimate for a space that is not exact.
        """
        sizes = self._catalogue.log_sizes
        numbers, first = np.unique(self._numbers, return_index=True)
        new = first[np.isnan(sizes[numbers])]
        step = 1 + _CELLS_AT_ONCE // (int(self.lengths.max()) * len(self.kb.labels))
        for start in range(0, len(new), step):
            alone = self._alone(new[start : start + step])
            sizes[alone._numbers[:, 0]] = np.nan_to_num(alone.spaces().log_size(), neginf=0.0)
        return sizes[self._numbers]

    def forget(self) -> None:
        """Drop what solvers have found out in the course of a fit."""
        self._catalogue.memory.clear()

    def weighted(self, log_priors: Array) -> Observations:
        """Return these observations with other log priors on the worlds."""
        return replace(self, log_priors=log_priors)

    def under(self, kb: KnowledgeBase) -> Observations:
        """Return these observations under a `reweighed` copy of the knowledge base."""
        if kb is self.kb:
            return self
        return replace(self, kb=kb, _catalogue=self._catalogue.under(kb))

    def counts(self, scores: Array) -> dict[str, Array]:
        """Return how often each outcome of each distribution was drawn, given the targets.

        The expected counts are summed over the examples. Draws without any bearing are left out.
        """
        catalogue = self._catalogue
        compiled, roots = catalogue.compiled, self._roots()
        if compiled is None or compiled.circuit is None or catalogue.store is None:
            raise ValueError(f"{self.kb.name} has no distributions to count.")
        graph = Graph.gather(catalogue.store, roots, self.offsets[:-1], self.log_priors)
        scores = check_scores(scores, (int(self.offsets[-1]), compiled.n_labels))
        flow = graph.sweep(scores, maximise=False)[2]
        nodes = Graph.gather(compiled, roots, self.offsets[:-1]).weight.astype(np.int64)
        flow = np.bincount(nodes, flow, len(catalogue.values)).astype(float)
        return compiled.circuit.counts(flow, catalogue.shares)

    def _roots(self) -> Array:
        """Return each example's root in each world that its priors leave."""
        roots, priors = self._catalogue.roots[self._numbers], self.log_priors
        return roots if priors is None else np.where(priors > -np.inf, roots, EMPTY)

    def space(self, example: int) -> AbductionSpace:
        """Return the space of one example."""
        alone = self[example : example + 1 or None]
        return AbductionSpace(alone.spaces, self.kb, int(alone.lengths[0]), bool(alone.exact[0]))

    def spaces(
        self,
        log_proba: Array | None = None,
        allowed: Array | None = None,
        *,
        wanted: int = 1,
        rng: np.random.Generator | None = None,
    ) -> SpaceBatch:
        """Return the spaces, restricted to the `allowed` (positions, labels) cells.

        The other arguments guide the solvers that are not exact; see `Request`.
        """
        store, priors = self._catalogue.store, self.log_priors
        if store is None:
            memory = self._catalogue.memory
            spaces = self._stack(
                Request(self.offsets, len(self.kb.labels), log_proba, wanted, rng, memory)
            )
        else:
            graph = Graph.gather(store, self._roots(), self.offsets[:-1], priors)
            kind = AmbiguousBatch if store.is_ambiguous else DiagramBatch
            spaces = kind(graph, self.offsets, store.n_labels)
        return spaces if allowed is None else spaces.restrict(allowed)

    def evidence(self, log_proba: Array, allowed: Array | None = None, best: bool = False) -> Array:
        """Return each target's log probability in each world, or its `best` candidate's."""
        scores = log_proba if allowed is None else np.where(allowed, log_proba, -np.inf)
        # Worlds that give an example the same space are swept once.
        keys = np.arange(len(self))[:, None] * len(self._catalogue.spaces) + self._numbers
        _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
        examples, store = first // self.n_worlds, self._catalogue.store
        if store is None:
            scores = scores[self.rows(examples)]
            spaces = self._alone(first).spaces(scores)
            totals = spaces.top_k(scores, 1)[1][0] if best else spaces.log_total(scores)
        else:
            roots = self._catalogue.roots[self._numbers.ravel()[first]]
            graph = Graph.gather(store, roots, self.offsets[examples])
            totals = graph.sweep(scores, best)[0][graph.ends[0]]
        return totals[inverse].reshape(self._numbers.shape)

    def probabilities(self, log_proba: Array) -> Array:
        """Return the probability of every target under each of many models' outputs.

        All targets have one length and one world, and `log_proba` is (outputs, length, labels).
        """
        if self._shared is not None:
            return self._shared.totals(np.exp(log_proba))
        count, scores = len(log_proba), log_proba.reshape(-1, log_proba.shape[2])
        copies = (self[np.full(count, target)] for target in range(len(self)))
        return np.exp([one.spaces(scores).log_total(scores) for one in copies]).T

    @cached_property
    def _shared(self) -> SharedDiagram | None:
        if self._catalogue.store is None:
            return None
        roots = self._catalogue.roots[self._numbers[:, 0]]
        return SharedDiagram(self._catalogue.store, roots, int(self.lengths[0]))

    def _alone(self, pairs: Array) -> Observations:
        """Return an example for each flat index into (examples, worlds), with that world alone."""
        numbers = self._numbers.ravel()[pairs, None]
        return replace(self[pairs // self.n_worlds], _numbers=numbers, log_priors=None)

    def _stack(self, request: Request) -> SpaceBatch:
        priors = np.zeros(self._numbers.shape) if self.log_priors is None else self.log_priors
        examples, worlds = np.nonzero(priors > -np.inf)
        numbers, priors = self._numbers[examples, worlds], priors[examples, worlds]
        families, parts = self._catalogue.families[numbers], []
        for family in np.unique(families):
            members = families == family
            spaces = self._catalogue.spaces[numbers[members]]
            own, rows = request.part(examples[members])
            batch = type(spaces[0]).stack(spaces, own)
            parts.append(Part(batch, examples[members], rows, priors[members]))
        if len(parts) == self.n_worlds == 1 and self.log_priors is None:
            return parts[0].spaces
        return Union(parts, self.offsets, request.n_labels)
