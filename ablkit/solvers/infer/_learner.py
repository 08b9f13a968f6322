"""Learning a layered automaton from calls and counterexamples.

Two prefixes are one state until some suffix gives them different answers. Each layer keeps a
discrimination tree (Kearns and Vazirani): an inner node holds a suffix and branches on the answer,
and a leaf is a state. A transition is found by sifting its prefix down the next layer's tree. A
counterexample yields a new suffix by bisection (Rivest and Schapire), and that splits one leaf.
"""

from array import array
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray as Array

from ablkit.knowledge import Answers

from ._automaton import Automaton

Ask = Callable[[Array], list[Answers]]


@dataclass(eq=False, slots=True)
class _Node:
    """A leaf has a `state` and the transitions that end in it, and an inner node has a `suffix`."""

    state: int = -1
    incoming: list[int] = field(default_factory=list)
    suffix: bytes = b""
    branches: dict[Hashable, int] = field(default_factory=dict)


@dataclass(eq=False)
class _Layer:
    """The states after some positions: each one's prefix and leaf, and the transitions to them.

    A transition is numbered `state * n_labels + label`, by the layer before. Nodes name each other
    by their number in `nodes`, so that a deep tree can be copied.
    """

    labels: list[bytes]
    nodes: list[_Node] = field(default_factory=lambda: [_Node()])
    prefixes: list[bytes] = field(default_factory=list)
    leaves: list[int] = field(default_factory=list)
    moves: array = field(default_factory=lambda: array("i"))


def key_of(answers: Answers) -> Hashable:
    """Return what two lots of answers share if they are the same."""
    if type(answers) is tuple:
        return answers
    return frozenset(answers.items()) if isinstance(answers, Mapping) else tuple(answers)


class Learner:
    """The trees of all layers. Labels are counted within each position's domain."""

    def __init__(self, sizes: Sequence[int], ask: Ask) -> None:
        self._kind = np.min_scalar_type(max(sizes))
        spelled = [[self._kind.type(label).tobytes() for label in range(n)] for n in sizes]
        self._layers = [_Layer([]), *map(_Layer, spelled)]
        self._answers: list[Answers] = []
        self._waiting: list[tuple[int, int, list[int]]] = []
        prefix = b""
        for depth in range(len(sizes)):
            self._add_state(depth, 0, prefix)
            prefix += spelled[depth][0]
        self._sift(ask)

    def automaton(self) -> Automaton:
        """Return the present guess."""
        tables = [np.array(x.moves).reshape(-1, len(x.labels)) for x in self._layers[1:]]
        return Automaton(tables, list(self._answers))

    def refine(self, rows: Array, ask: Ask) -> None:
        """Split states until the guess is nearer to right on these counterexamples."""
        automaton = self.automaton()
        states, sequences = automaton.run(rows), [row.tobytes() for row in rows.astype(self._kind)]
        guessed = [key_of(automaton.answers[end]) for end in states[:, -1]]
        # With a state's own prefix in place of the row's, the answer is the guessed one from
        # `high` positions on, and not at `low`.
        low, high = np.zeros(len(rows), int), np.full(len(rows), rows.shape[1])
        while len(unsure := np.flatnonzero(high - low > 1)):
            middles = (low + high)[unsure] // 2
            spliced = [
                self._layers[depth].prefixes[states[i, depth]] + self._from(sequences[i], depth)
                for i, depth in zip(unsure, middles, strict=True)
            ]
            for i, depth, answers in zip(unsure, middles, self._ask(spliced, ask), strict=True):
                (high if key_of(answers) == guessed[i] else low)[i] = depth
        splits = {(depth, states[i, depth]): i for i, depth in enumerate(high.tolist())}
        for (at, state), row in splits.items():
            if at < rows.shape[1]:
                self._split(at, int(state), self._from(sequences[row], at), guessed[row])
        self._sift(ask)

    def _from(self, sequence: bytes, position: int) -> bytes:
        return sequence[position * self._kind.itemsize :]

    def _ask(self, sequences: list[bytes], ask: Ask) -> list[Answers]:
        return ask(np.frombuffer(b"".join(sequences), self._kind).reshape(len(sequences), -1))

    def _split(self, depth: int, state: int, suffix: bytes, answer: Hashable) -> None:
        """Turn a state's leaf into a test, on which the state itself gives `answer`."""
        layer = self._layers[depth]
        number = layer.leaves[state]
        self._waiting.append((depth, number, layer.nodes[number].incoming))
        layer.leaves[state] = len(layer.nodes)
        layer.nodes[number] = _Node(suffix=suffix, branches={answer: len(layer.nodes)})
        layer.nodes.append(_Node(state))

    def _add_state(self, depth: int, leaf: int, prefix: bytes) -> None:
        layer = self._layers[depth]
        layer.nodes[leaf].state = len(layer.prefixes)
        layer.prefixes.append(prefix)
        layer.leaves.append(leaf)
        if depth + 1 < len(self._layers):
            below = self._layers[depth + 1]
            first = len(below.moves)
            below.moves.extend([-1] * len(below.labels))
            self._waiting.append((depth + 1, 0, list(range(first, len(below.moves)))))

    def _sift(self, ask: Ask) -> None:
        """Move all waiting transitions down their trees, with one call of the engine a level."""
        while self._waiting:
            groups: dict[tuple[int, int], list[int]] = {}
            for depth, number, moves in self._waiting:
                groups.setdefault((depth, number), []).extend(moves)
            self._waiting, tests, sequences = [], [], []
            for (depth, number), moves in groups.items():
                layer = self._layers[depth]
                node = layer.nodes[number]
                if node.state >= 0:
                    node.incoming += moves
                    for move in moves:
                        layer.moves[move] = node.state
                else:
                    tests.append((depth, node, moves))
                    sequences += self._spelled(depth, moves, node.suffix)
            answers = iter(self._ask(sequences, ask) if sequences else ())
            for depth, node, moves in tests:
                self._branch(depth, node, list(zip(moves, answers, strict=False)))

    def _spelled(self, depth: int, moves: list[int], suffix: bytes) -> list[bytes]:
        prefixes, labels = self._layers[depth - 1].prefixes, self._layers[depth].labels
        endings, size = [label + suffix for label in labels], len(labels)
        return [prefixes[move // size] + endings[move % size] for move in moves]

    def _branch(self, depth: int, node: _Node, answered: list[tuple[int, Answers]]) -> None:
        """Send transitions down the branches of their answers. A new answer is a new state."""
        layer = self._layers[depth]
        sent: dict[Hashable, list[int]] = {}
        for move, answers in answered:
            key = answers if type(answers) is tuple else key_of(answers)
            if key not in node.branches:
                node.branches[key] = len(layer.nodes)
                layer.nodes.append(_Node())
                self._add_state(depth, node.branches[key], self._spelled(depth, [move], b"")[0])
                if depth + 1 == len(self._layers):
                    self._answers.append(answers)
            sent.setdefault(key, []).append(move)
        self._waiting += [(depth, node.branches[key], moves) for key, moves in sent.items()]
