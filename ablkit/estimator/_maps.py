"""The label maps that keep every target: a constraint problem, searched within a budget.

Each position of each example holds a *class*, which has a label. A *map* gives every class a
label, and *keeps* an example if the labels that result entail its target as well as its own.
The identity keeps all of them, and any other map that does is a shortcut. Two classes may get
one label.

A *box* is a (classes, labels) Boolean array, and stands for every map that stays within it. One
sweep of the examples' diagrams under a box narrows it to the labels that some candidate uses.
If a diagram holds as many candidates as the box has sequences, every map in the box keeps that
example. Splitting boxes until that is so for all examples counts the maps without listing them.
"""

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray as Array

from ablkit.knowledge import planner_of
from ablkit.spaces import DiagramBatch, Observations

# Work is counted in edges swept, of which a hundred million take about a second.
_WORK = 10_000_000
_WORK_ON_EVIDENCE = 100_000_000  # Once a shortcut is known, its kin are worth more.
_CALL, _CELL, _QUERY, _QUERIED_LABEL = 15_000, 4, 300, 20
_FIRST_EXAMPLES = 4  # Enough to refute most maps.
_MAPS_AT_ONCE = 64
_LISTED_MAPS = 4096
_SAME = 1e-10
_COUNTABLE = math.log(1e8)  # In a larger space, one missing sequence is lost in rounding.


@dataclass(frozen=True)
class Readings:
    """Distinct examples, with the class at each of their stacked positions.

    Each class has a label, and a *head*: the output of the model that reads it.
    """

    observed: Observations
    classes: Array
    labels: Array
    heads: Array

    @classmethod
    def of(cls, observed: Observations, codes: Array, heads: Array, parts: Array) -> Readings:
        """Make a class of each distinct label, head and part among the positions."""
        table = np.stack([heads, codes, parts])
        keys = np.ravel_multi_index(tuple(table), tuple(table.max(axis=1) + 1))
        _, first, classes = np.unique(keys, return_index=True, return_inverse=True)
        rows = map(np.ndarray.tobytes, np.split(classes, observed.offsets[1:-1]))
        examples = zip(observed.targets, map(id, observed.contexts), rows, strict=True)
        distinct = np.array(sorted({key: i for i, key in enumerate(examples)}.values()))
        return cls(observed[distinct], classes[observed.rows(distinct)], codes[first], heads[first])

    @property
    def has_parts(self) -> bool:
        """Whether some classes of one head share a label."""
        return len(set(zip(self.heads, self.labels, strict=True))) < len(self.labels)


@dataclass(frozen=True)
class Maps:
    """What a search found.

    Attributes
    ----------
    count, is_complete
        The number of maps with the identity, and whether there are no others.
    possible
        The labels that some map gives each class.
    simple
        The same for the maps that move one class, or swap two labels.
    merging
        The same for the maps that move one class.
    unrevealed
        The heads that a shortcut makes constant.
    """

    count: int
    is_complete: bool
    possible: Array
    simple: Array
    merging: Array
    unrevealed: list[int]


def find_maps(readings: Readings, fixed: Array) -> Maps:
    """Search for the maps that keep every example, and leave the `fixed` classes alone."""
    search = _Search(readings)
    identity = search.identity
    root = search.narrowed(np.where(fixed[:, None], identity, search.domains))
    if root.sum() == len(root):
        return Maps(1, True, identity, identity, identity, [])
    moves = search.kept(_moves(readings, root), root)
    swaps = search.kept(_swaps(readings, root), root)
    others = search.kept(_wholesale(readings, root), root)
    tried = list({box.tobytes(): box for box in [identity, *moves, *swaps, *others]}.values())
    boxes = list(search.boxes(root))
    is_complete = search.is_complete
    count = max(len(tried), sum(math.prod(box.sum(axis=1).tolist()) for box in boxes))
    boxes += tried
    while count > 1 and not is_complete and (box := search.another(root, boxes)) is not None:
        boxes.append(box)
    return Maps(
        count,
        is_complete,
        np.any(boxes, axis=0),
        np.any([identity, *moves, *swaps], axis=0),
        np.any([identity, *moves], axis=0),
        _constant_heads(boxes, identity, readings.heads),
    )


class _Search:
    """Narrows boxes and tries maps, until its work is spent."""

    def __init__(self, readings: Readings) -> None:
        self._readings, observed = readings, readings.observed
        self._work, self._spent, self.is_complete = _WORK, 0, False
        self.identity = readings.labels[:, None] == np.arange(len(observed.kb.labels))
        self.domains = np.ones_like(self.identity)
        allowed = observed.kb.allowed(int(observed.lengths.max()))
        if not allowed.all():
            np.logical_and.at(self.domains, readings.classes, allowed[places(observed)])
        self._everything = np.arange(len(observed))
        spaces = observed.spaces() if observed.n_worlds == 1 and observed.exact.all() else None
        self._can_narrow = isinstance(spaces, DiagramBatch) and not spaces.graph.weight.any()
        self._own_weights = np.zeros(len(observed))
        if not self._can_narrow:
            own = self._weights(readings.labels[None], self._everything)
            self._own_weights = own[0].max(axis=1)

    # Boxes

    def narrowed(self, box: Array) -> Array:
        """Return a box around the same maps, without labels that none of them can give."""
        self._spent = 0
        return self._narrow(box, self._everything)[0] | self.identity if self._can_narrow else box

    def boxes(self, root: Array) -> Iterator[Array]:
        """Yield disjoint boxes of maps that keep every example. Sets `is_complete`."""
        self._spent, self.is_complete = 0, False
        if self._can_narrow:
            yield from self._branch(root)
        elif math.prod(root.sum(axis=1).tolist()) <= _LISTED_MAPS:
            maps = itertools.product(*map(np.flatnonzero, root))
            yield from self.kept(map(np.array, maps), root)
        else:
            return
        self.is_complete = self._spent <= self._work

    def another(self, root: Array, found: list[Array]) -> Array | None:
        """Look for a shortcut that leaves alone every class that those `found` move."""
        is_moved = np.any(found, axis=0).sum(axis=1, keepdims=True) > 1
        box = np.where(is_moved, self.identity, root)
        return next((box for box in self.boxes(box) if (box != self.identity).any()), None)

    def _branch(self, root: Array) -> Iterator[Array]:
        stack = [iter([(root, self._everything)])]
        while stack:
            if (part := next(stack[-1], None)) is None:
                stack.pop()
                continue
            box, unsure = self._narrow(*part)
            if self._spent > self._work:
                return
            if box.any(axis=1).all() and len(unsure):
                stack.append(self._parts(box, unsure))
            elif box.any(axis=1).all():
                self._note_evidence([box])
                yield box

    def _parts(self, box: Array, unsure: Array) -> Iterator[tuple[Array, Array]]:
        """Split a box by the label of a class that has few left, and is often in doubt."""
        classes = self._readings.classes[self._readings.observed.rows(unsure)]
        sizes = box.sum(axis=1)
        chosen = (np.bincount(classes, minlength=len(box)) * (sizes > 1) / sizes).argmax()
        for label in np.flatnonzero(box[chosen]):
            part = box.copy()
            part[chosen] = np.arange(box.shape[1]) == label
            yield part, unsure

    def _narrow(self, box: Array, examples: Array) -> tuple[Array, Array]:
        """Return a narrower box, and the examples that some map in it may not keep."""
        observed = self._readings.observed
        spaces = observed[examples].spaces()
        assert isinstance(spaces, DiagramBatch)
        classes = self._readings.classes[observed.rows(examples)]
        while True:
            cells = box[classes]
            self._spent += _CALL + len(spaces.graph.cell) + _CELL * (cells.size + box.size)
            totals, marginals = spaces.sweep(np.where(cells, 0.0, -np.inf))
            positions, labels = np.nonzero(cells & (marginals == 0))
            box = box.copy()
            box[classes[positions], labels] = False
            if len(positions) == 0 or not box.any(axis=1).all() or self._spent > self._work:
                break
        sizes = np.add.reduceat(np.log(cells.sum(axis=1)), spaces.offsets[:-1])
        return box, examples[(totals < sizes - _SAME) | (sizes > _COUNTABLE)]

    def _note_evidence(self, boxes: list[Array]) -> None:
        if any((box != self.identity).any() for box in boxes):
            self._work = _WORK_ON_EVIDENCE

    # Single maps

    def kept(self, maps: Iterable[Array], within: Array) -> list[Array]:
        """Return as boxes those of some maps that lie `within` a box and keep every example."""
        self._spent, maps = 0, iter(maps)
        found: list[Array] = []
        while self._spent <= self._work and (some := list(itertools.islice(maps, _MAPS_AT_ONCE))):
            block = np.array(some)
            self._spent += block.size + _CALL
            block = self._keeping(block[within[np.arange(len(within)), block].all(axis=1)])
            boxes = list(block[:, :, None] == np.arange(within.shape[1]))
            self._spent += _CELL * len(boxes) * within.size
            self._note_evidence(boxes)
            found += boxes
        return found

    def _keeping(self, maps: Array) -> Array:
        """Ask about more examples each time. Unknown facts must be the same for all of them."""
        worlds = np.ones((len(maps), self._readings.observed.n_worlds), bool)
        start, stop = 0, _FIRST_EXAMPLES
        while len(maps) and len(examples := self._everything[start:stop]):
            if self._spent > _WORK_ON_EVIDENCE:
                return maps[:0]
            own = self._own_weights[examples, None]
            worlds &= np.isclose(self._weights(maps, examples), own, atol=_SAME).all(axis=1)
            maps, worlds = maps[worlds.any(axis=1)], worlds[worlds.any(axis=1)]
            start, stop = stop, 4 * stop
        return maps

    def _weights(self, maps: Array, examples: Array) -> Array:
        """Return the log weight of what each map makes of each example, in each world."""
        every = self._readings.observed
        observed, kb = every[np.tile(examples, len(maps))], every.kb
        codes = maps[:, self._readings.classes[every.rows(examples)]].ravel()
        self._spent += observed.n_worlds * (
            _QUERY * kb.query_cost * len(observed) + _QUERIED_LABEL * len(codes)
        )
        if kb.unknown:
            scores = np.where(codes[:, None] == np.arange(len(kb.labels)), 0.0, -np.inf)
            weights = observed.evidence(scores)
        else:
            labels = kb.decode(codes)
            ends = itertools.pairwise(observed.offsets.tolist())
            sequences = [kb.grouped(labels[start:stop]) for start, stop in ends]
            answers = planner_of(kb).answers(kb, sequences, observed.contexts)
            weights = np.array(list(map(kb.matcher.total, answers, observed.targets)))
        return weights.reshape(len(maps), len(examples), -1)


def places(observed: Observations) -> Array:
    """Return where each stacked position stands in its example."""
    return np.arange(observed.offsets[-1]) - np.repeat(observed.offsets[:-1], observed.lengths)


# Maps that are worth a try where a search would not reach them


def _moves(readings: Readings, root: Array) -> Iterator[Array]:
    """Yield the maps that move one class."""
    for moved, label in zip(*np.nonzero(root), strict=True):
        if label != readings.labels[moved]:
            yield np.where(np.arange(len(root)) == moved, label, readings.labels)


def _swaps(readings: Readings, root: Array) -> Iterator[Array]:
    """Yield the maps that swap two labels of one head."""
    labels = readings.labels
    for head in np.unique(readings.heads):
        own = readings.heads == head
        for a in np.unique(labels[own]):
            for b in np.flatnonzero(root[own & (labels == a)].all(axis=0)):
                if a < b or b not in labels[own]:
                    yield np.select([own & (labels == a), own & (labels == b)], [b, a], labels)


def _wholesale(readings: Readings, root: Array) -> Iterator[Array]:
    """Yield the rotations and reflections of all labels, and the maps that silence a head."""
    labels, n_labels = readings.labels, root.shape[1]
    for shift in range(n_labels):
        yield (shift + labels) % n_labels
        yield (shift - labels) % n_labels
    for head in np.unique(readings.heads):
        own = readings.heads == head
        for label in np.flatnonzero(root[own].all(axis=0)):
            yield np.where(own, label, labels)


def _constant_heads(boxes: list[Array], identity: Array, heads: Array) -> list[int]:
    """Return the heads whose classes a shortcut gives one label, which is not theirs already."""
    stack, constant = np.array(boxes), []
    for head in np.unique(heads).tolist():
        own = heads == head
        if (stack[:, own].all(axis=1) & ~identity[own].all(axis=0)).any():
            constant.append(head)
    return constant
