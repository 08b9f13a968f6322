"""What the rules and targets cannot teach: before training, and after it.

Which maps keep the targets depends on which sequences occur. Before training those are not
known, so a map must keep every candidate of every target. Afterwards, it need only keep what the
model reads in the examples, and more maps do.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray as Array
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ablkit import training
from ablkit.knowledge import KnowledgeBase
from ablkit.spaces import DiagramBatch, Observations
from ablkit.training import Labelled, Learner, TrainingSet

from ._groups import Request, parts_of_labels, views_of
from ._maps import Maps, Readings, find_maps, places


class _Effort(NamedTuple):
    """How much of the data a check takes: positions, and cells of scores or edges of diagrams."""

    positions: int
    edges: int
    fewest_examples: int


_GLANCE = _Effort(1024, 200_000, 8)  # Shows that there is no shortcut, as is usual.
_SECOND_LOOK = _Effort(4096, 500_000, 32)  # Shows the same, where labels fall into groups.
_SCRUTINY = _Effort(16_384, 2_000_000, 64)
_WELL_SEEN = 16  # In a sample, a rarer class may seem free only for want of examples.
_TASTE = 3  # How strongly a drawn candidate favours some labels, in Gumbel scales.
_READ_WELL, _READ_AT_ALL = 0.9, 0.25  # Shares of positions, and of whole examples.
_SURE = 0.9  # With fewer targets right, or less confidence, a model may have mixed its classes.
_STRAY = 0.2  # A smaller share of a target's examples, or of a sequence's, is put down to noise.


class _Sample(NamedTuple):
    """Readings; whether no example was left unread; and whether none rests on a guess."""

    readings: Readings
    is_all: bool
    is_sure: bool = True


@dataclass(frozen=True)
class Shortcuts:
    """What a check found, with labels as indices.

    Attributes
    ----------
    count, is_exact
        The number of maps with the identity, and whether that is more than a lower bound.
    ambiguous
        The sets of labels that the maps mix.
    unrevealed
        The heads that a map makes constant.
    requests
        The instances whose labels would leave only the identity.
    """

    count: int = 1
    is_exact: bool = False
    ambiguous: list[list[int]] = field(default_factory=list)
    unrevealed: list[int] = field(default_factory=list)
    requests: list[Request] = field(default_factory=list)

    def summary(self, kb: KnowledgeBase, n_concepts: int) -> dict[str, Any]:
        """Return what users see as `shortcuts_`."""
        names: list[Any] = list(kb.attributes or range(n_concepts))
        if len(names) < n_concepts:
            names = list(itertools.product(range(n_concepts // kb.width), names))
        return {
            "maps": self.count,
            "exact": self.is_exact,
            "ambiguous": list(map(kb.decode, self.ambiguous)),
            "unrevealed": [names[head] for head in self.unrevealed] if len(names) > 1 else [],
        }

    def message(self, kb: KnowledgeBase, n_concepts: int) -> str:
        """Say what was found, and what to do about it."""
        summary = self.summary(kb, n_concepts)
        count = f"{self.count:,}" if self.count < 10**9 else f"10^{int(math.log10(self.count))}"
        bound = "" if self.is_exact and self.count < 10**9 else "at least "
        hidden = summary["unrevealed"]
        return (
            "The rules and targets cannot tell apart the labels "
            f"{' or '.join(map(str, summary['ambiguous']))}: {bound}{count} label maps keep every "
            "target, so the model may satisfy the rules with the wrong concepts. "
            + (f"The targets never reveal the concepts {hidden}. " if hidden else "")
            + "suggest_labels picks the instances that settle it: pass their labels as concepts=."
        )


def find_shortcuts(
    kb: KnowledgeBase,
    concepts: Sequence[Sequence[Any]],
    contexts: Sequence[Any] | None = None,
    *,
    separate: bool = False,
) -> dict[str, Any]:
    """Return what `shortcuts_` would say of examples whose labels are known, with no model.

    Parameters
    ----------
    kb
        The rules. They give the targets.
    concepts
        A row of labels for each example; with named attributes, of dicts.
    contexts
        The context of each example, if the rules take one.
    separate
        Whether each position has a map of its own, as with `n_concepts`.

    Examples
    --------
    >>> from ablkit import load_kb
    >>> pairs = [(0, 6), (2, 8), (4, 6), (4, 8), (1, 5), (3, 7), (1, 9), (3, 9)]
    >>> find_shortcuts(load_kb(sum, range(10)), pairs)["maps"]
    36
    """
    lengths = np.array([kb.width * len(row) for row in concepts], np.int64)
    if len(lengths) == 0:
        raise ValueError("concepts must hold at least one example.")
    codes = training.check_concepts(concepts, lengths, kb)
    if codes.min() < 0:
        raise ValueError("concepts must hold every label. For unknown ones, see shortcuts_.")
    sequences = [kb.grouped(kb.decode(row)) for row in np.split(codes, lengths.cumsum()[:-1])]
    targets = kb.deduce_all(sequences, contexts)
    if None in targets:
        raise ValueError(f"concepts[{targets.index(None)}] entails no target in {kb.name}.")
    observed = kb.observe(targets, lengths, contexts)
    n_heads = int(lengths.max()) if separate else kb.width
    readings = Readings.of(observed, codes, places(observed) % n_heads, np.zeros_like(codes))
    maps = find_maps(readings, np.zeros(len(readings.labels), bool))
    return _Finding(readings, maps, maps.is_complete).shortcuts().summary(kb, n_heads)


def shortcut_warning(observed: Observations) -> str | None:
    """Return what a fit on these targets would say of shortcuts before it trains, if anything."""
    kb = observed.kb
    found = Check(observed, heads_of(None, kb.width, observed.lengths.max())).before_training()
    return found.message(kb, kb.width) if found.ambiguous else None


def heads_of(perception: Any, n_concepts: int, length: int) -> Array:
    """Return for each position the output that reads it. Each has a label map of its own."""
    heads = np.arange(length) % n_concepts
    if isinstance(perception, Mapping) and n_concepts == 1:
        for head, positions in enumerate(perception):
            heads[np.isin(np.arange(length), positions)] = head
    return heads


def known_labels(examples: TrainingSet, separate: Labelled | None, heads: Array) -> Array:
    """Tell for each head and label whether an instance is known to have it."""
    known = np.zeros((heads.max() + 1, examples.n_labels), bool)
    if examples.known is not None:
        given = examples.known >= 0
        known[heads[places(examples.observations)[given]], examples.known[given]] = True
    if separate is not None:
        rows, cells = separate.labels.nonzero()
        concepts, codes = np.divmod(cells, examples.n_labels)
        is_whole = examples.data.n_concepts > 1
        known[heads[concepts if is_whole else separate.instances.positions[rows]], codes] = True
    return known


class Check:
    """Looks for shortcuts that leave the `known` (heads, labels) alone."""

    def __init__(self, observed: Observations, heads: Array, known: Array | None = None) -> None:
        self._observed, self._heads, self._known = observed, heads, known
        self._order, self._n_goals = _in_turns(observed)
        self._early: _Finding | None = None

    def before_training(self) -> Shortcuts:
        """Find the maps that keep every candidate."""
        if self._observed.exact.all() and not self._observed.kb.unknown:
            early = self._look(self._candidates)
            self._early = early and _with_compositions(early)
        return self._untrained()

    def after_training(self, examples: TrainingSet, learner: Learner) -> Shortcuts:
        """Add the maps that keep what a model reads."""
        data = examples.data
        # A model that sees the whole example may read anything into it, not only a map's image.
        sees_all = self._early is not None and data.n_concepts > 1 and data.sizes.max() == 1
        if sees_all or examples.kb.matcher.is_soft or len(examples.group_names) > 1:
            return self._untrained()
        late = self._look(partial(self._perceived, examples, learner))
        return self._untrained() if late is None else late.shortcuts(self._early)

    def _untrained(self) -> Shortcuts:
        return Shortcuts() if self._early is None else self._early.shortcuts(is_trained=False)

    def _look(self, read: Callable[[int], _Sample | None]) -> _Finding | None:
        """Search among a few examples and, if they leave a shortcut, among many."""
        kb = self._observed.kb
        if len(self._order) == 0 or kb.learnable or kb.open_distributions:
            return None
        effort = _GLANCE
        while True:
            if (sample := read(self._affordable(effort))) is None:
                return None
            readings, is_all, is_sure = sample
            fixed = np.zeros(len(readings.labels), bool)
            if self._known is not None:
                fixed = self._known[readings.heads, readings.labels]
            if effort is _SCRUTINY and not is_all:
                fixed |= np.bincount(readings.classes) < _WELL_SEEN
            maps = find_maps(readings, fixed)
            # Few instances do not show the classes within a label well.
            is_clear = maps.count == 1 and not (effort is _GLANCE and readings.has_parts)
            if is_all or is_clear or effort is _SCRUTINY:
                break
            effort = _SECOND_LOOK if maps.count == 1 else _SCRUTINY
        is_exact = maps.is_complete and ((is_all and is_sure) or maps.count == 1)
        return _Finding(readings, maps, is_exact)

    def _affordable(self, effort: _Effort) -> int:
        """Return a number of examples."""
        first = self._observed[self._order[: _GLANCE.fewest_examples]]
        positions = min(effort.positions, effort.edges / len(first.kb.labels))
        count = positions / self._observed.lengths.mean()
        if first.exact.all() and isinstance(spaces := first.spaces(), DiagramBatch):
            count = min(count, effort.edges * len(first) / len(spaces.graph.cell))
        return max(int(count), effort.fewest_examples)

    def _candidates(self, count: int) -> _Sample | None:
        """Return all candidates, or `count` drawn ones; and whether they are all."""
        goals = self._order[: min(count, self._n_goals)]
        spaces = self._observed[goals].spaces()
        if not isinstance(spaces, DiagramBatch):
            return None
        sizes = np.exp(np.minimum(spaces.log_count(), math.log(2 * count))).round()
        is_all = bool(len(goals) == self._n_goals and sizes.sum() <= count)
        if is_all:
            table, totals = spaces.top_k(np.zeros(spaces.shape), int(sizes.max()))
            observed = self._observed[goals[np.nonzero(totals > -np.inf)[1]]]
            codes = table[table >= 0]
        else:
            observed, rng = self._observed[np.resize(goals, count)], np.random.default_rng(0)
            # Sequences of few distinct labels narrow the search, and uniform ones refute more.
            tastes = _TASTE * rng.gumbel(size=(count, spaces.n_labels))
            tastes *= rng.integers(2, size=(count, 1))
            codes = observed.spaces().sample(np.repeat(tastes, observed.lengths, axis=0), rng)
        heads = self._heads[places(observed)]
        return _Sample(Readings.of(observed, codes, heads, np.zeros_like(codes)), is_all)

    def _perceived(self, examples: TrainingSet, learner: Learner, count: int) -> _Sample | None:
        """Return the model's classes in `count` examples, unless it misses too many targets."""
        index = self._order[:count]
        observed = self._observed[index]
        codes, is_right, usable, confidence = _read(examples, learner, index)
        if is_right.mean() < max(_READ_WELL ** observed.lengths.mean(), _READ_AT_ALL):
            return None
        index, codes = index[usable], codes[observed.rows(np.flatnonzero(usable))]
        observed = self._observed[index]
        heads = self._heads[places(observed)]
        parts = np.zeros_like(codes)
        if examples.data.n_concepts == 1:  # Else an instance's groups are those of other concepts.
            allowed = observed.kb.allowed(len(self._heads))
            room = [allowed[self._heads == h].any(axis=0).sum() for h in range(heads.max() + 1)]
            views = partial(views_of, learner, examples.data, index)
            parts = parts_of_labels(codes, heads, observed.lengths, room, views)
        typical = _typical(observed, codes, parts)
        rows = observed.rows(typical)
        readings = Readings.of(observed[typical], codes[rows], heads[rows], parts[rows])
        is_sure = min(is_right.mean(), confidence) > _SURE
        return _Sample(readings, count >= len(self._order), is_sure)


def _in_turns(observed: Observations) -> tuple[Array, int]:
    """Order the possible examples so that their targets take turns; and count the spaces."""
    order = np.random.default_rng(0).permutation(np.flatnonzero(~observed.impossible))
    goals = _numbers(zip(observed.targets, observed.lengths.tolist(), strict=True))[order]
    by_goal = np.argsort(goals, kind="stable")
    turns = np.arange(len(order)) - np.searchsorted(goals[by_goal], goals[by_goal])
    has_context = any(context is not None for context in observed.contexts)
    n_goals = len(order) if has_context else np.count_nonzero(turns == 0)
    return order[by_goal[np.lexsort((by_goal, turns))]], int(n_goals)


def _numbers(keys: Iterable[Any]) -> Array:
    numbers: dict[Any, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys])


def _read(
    examples: TrainingSet, learner: Learner, index: Array
) -> tuple[Array, Array, Array, float]:
    """Return stacked labels, where the model's own are right, which to go by, and its confidence.

    A few misreadings would hide any shortcut, and are left out. Where a target is often missed,
    abduced labels stand in, so that it still has its say.
    """
    parts = []
    for _, batch in examples.perceive(learner, index):
        is_exact = batch.observations.exact.all()
        codes = batch.spaces.best(batch.log_proba) if is_exact else batch.prediction
        is_abduced = is_exact & (codes[batch.observations.offsets[:-1]] >= 0)
        parts.append((codes, batch.consistent, is_abduced, batch.log_proba.max(axis=1)))
    codes, is_right, is_abduced, log_best = map(np.concatenate, zip(*parts, strict=True))
    observed = examples.observations[index]
    targets = _numbers(observed.targets)
    missed = np.bincount(targets, ~is_right) / np.bincount(targets)
    is_right &= codes[observed.offsets[:-1]] >= 0
    usable = is_right | (is_abduced & (missed[targets] > _STRAY))
    if observed.n_worlds > 1:
        cells = codes[:, None] == np.arange(examples.n_labels)
        holds = observed.evidence(np.where(cells, 0.0, -np.inf)) > -np.inf
        usable = is_right = is_right & holds[:, holds[is_right].sum(axis=0).argmax()]
    return codes, is_right, usable, float(np.exp(log_best).mean())


def _typical(observed: Observations, codes: Array, parts: Array) -> Array:
    """Return the examples whose parts are not rare among those with the same labels."""
    if not parts.any():
        return np.arange(len(observed))
    labels, refined = (
        _numbers(map(np.ndarray.tobytes, np.split(values, observed.offsets[1:-1])))
        for values in (codes, np.column_stack([codes, parts]))
    )
    counts, commonest = np.bincount(refined)[refined], np.zeros(labels.max() + 1, int)
    np.maximum.at(commonest, labels, counts)
    has_strays = np.minimum.reduceat(parts, observed.offsets[:-1]) < 0
    return np.flatnonzero((counts >= _STRAY * commonest[labels]) & ~has_strays)


class _Finding(NamedTuple):
    """The maps of some readings."""

    readings: Readings
    maps: Maps
    is_exact: bool

    def shortcuts(self, early: _Finding | None = None, is_trained: bool = True) -> Shortcuts:
        """Sum up, together with what was found before training."""
        findings = [self] if early is None else [self, early]
        largest = max(findings, key=lambda finding: finding.maps.count)
        ambiguous, requests = [], []
        for head in sorted({int(head) for each in findings for head in each.readings.heads}):
            simple, merging = (_linked(findings, head, kind) for kind in ("simple", "merging"))
            for orbit in _linked(findings, head, "possible"):
                ambiguous += _within(orbit, merging) or _within(orbit, simple) or [orbit]
                requests += self._requests(head, orbit, merging, is_trained)
        return Shortcuts(
            largest.maps.count,
            bool(is_trained and self.is_exact and largest is self),
            list(map(list, dict.fromkeys(map(tuple, ambiguous)))),
            sorted({head for finding in findings for head in finding.maps.unrevealed}),
            requests,
        )

    def _requests(
        self, head: int, orbit: list[int], merging: list[list[int]], is_trained: bool
    ) -> list[Request]:
        """Ask by the model's labels if they set the classes apart, and for all classes if not."""
        readings = self.readings
        own = (readings.heads == head) & np.isin(readings.labels, orbit)
        may_merge = any(labels[0] in orbit for labels in merging)
        if not is_trained or may_merge or own.sum() < len(orbit):
            return [Request(head, orbit, len(orbit))]
        is_moved = self.maps.possible.sum(axis=1) > 1
        labels = np.unique(readings.labels[own & is_moved]).tolist()
        return [Request(head, [k], int(np.sum(readings.labels[own] == k))) for k in labels]


def _with_compositions(finding: _Finding) -> _Finding:
    """Raise a bound. Maps that keep every candidate compose, so swaps bring all renamings."""
    count = 1
    for head in np.unique(finding.readings.heads):
        merged = set().union(*_linked([finding], head, "merging"))
        for labels in _linked([finding], head, "simple"):
            count *= math.factorial(len(labels)) if merged.isdisjoint(labels) else 2
    return finding._replace(maps=replace(finding.maps, count=max(count, finding.maps.count)))


def _within(orbit: list[int], sets: list[list[int]]) -> list[list[int]]:
    """Return the sets that lie in an orbit, if they cover it."""
    inner = [labels for labels in sets if labels[0] in orbit]
    return inner if sum(map(len, inner)) == len(orbit) else []


def _linked(findings: list[_Finding], head: int, kind: str) -> list[list[int]]:
    """Return the sets of one head's labels that a kind of map links."""
    pairs = []
    for readings, maps, _ in findings:
        own = readings.heads == head
        classes, labels = np.nonzero(getattr(maps, kind)[own])
        pairs.append([readings.labels[own][classes], labels])
    sources, targets = np.concatenate(pairs, axis=1)
    size = findings[0].maps.possible.shape[1]
    graph = coo_array((np.ones(len(sources)), (sources, targets)), (size, size))
    component = connected_components(graph, directed=False)[1]
    shared = np.flatnonzero(np.bincount(component) > 1)
    return [np.flatnonzero(component == number).tolist() for number in shared]
