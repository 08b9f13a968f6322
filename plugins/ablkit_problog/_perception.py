"""The positions of a DeepProbLog program: which net's label of which instance each one is."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

from ablkit import symbolic as sym
from ablkit.exceptions import KnowledgeError
from ablkit.knowledge import typed
from ablkit.logic import Perceive, Struct, Term, Var

from ._networks import Network, labels_of
from ._wiring import MisreadError, Wiring, Wirings, index_of

# Whether nets share instances is seen in the shortest query that fits, if it is this short.
_FEW = 4


class Perception:
    """One net reads each instance, or else all the nets in `shared` do, as its attributes.

    `name` is what messages call the query, and `counts` are further numbers of instances to try.
    """

    def __init__(
        self, name: str, networks: list[Network], wirings: Wirings, counts: Sequence[int]
    ) -> None:
        self._name, self._networks, self._wirings = name, networks, wirings
        self.nets = {network.name: network.labels for network in networks}
        self.labels = labels_of(networks)
        self.shared: list[str] = []
        self._readers: dict[int, list[str]] = {}
        if len(self.nets) > 1:
            fitting = map(self._in_any_context, [*counts, *range(1, _FEW + 1)])
            first = next((wiring for wiring in fitting if isinstance(wiring, Wiring)), None)
            names = [] if first is None else list(map(self._names, first.reads))
            if any(len(own) > 1 for own in names):
                self.shared = [net for net in self.nets if any(net in own for own in names)]

    def _names(self, numbers: set[int]) -> list[str]:
        return list(dict.fromkeys(self._networks[number].name for number in sorted(numbers)))

    def _in_any_context(self, count: int) -> Wiring | str:
        wiring = self._wirings.find(count, None)
        other = wiring if isinstance(wiring, Wiring) else self._wirings.find(count, Var())
        return other if isinstance(other, Wiring) else wiring

    def _fitting(self, wiring: Wiring | str, count: int, hint: str = "") -> Wiring:
        if isinstance(wiring, Wiring):
            return wiring
        raise KnowledgeError(
            f"{self._name} cannot take {count} instance(s){hint}{wiring and ': '}{wiring}. Each "
            "argument before the target takes one instance or a list of them, and the lists are "
            'equally long. For another layout, write it out: query="name([A, B], [C], Target)".'
        )

    def goal(self, count: int, context: Term | None) -> Struct:
        """Return the query for `count` instances, with the target unbound."""
        hint = "" if context is None else " and a context"
        return self._fitting(self._wirings.find(count, context), count, hint).goal(context)

    def readers(self, length: int) -> list[str]:
        """Return the net of each position, which may not depend on the length."""
        if self.shared:
            return list(itertools.islice(itertools.cycle(self.shared), length))
        if len(self.nets) == 1:
            return [*self.nets] * length
        if length not in self._readers:
            reads = self._fitting(self._in_any_context(length), length).reads
            names = list(map(self._names, reads))
            unread = next(filter(None, names))
            readers = [(own or unread)[0] for own in names]
            for other in self._readers.values():
                self._check_alike(readers, other)
            self._readers[length] = readers
        return self._readers[length]

    def _check_alike(self, first: list[str], second: list[str]) -> None:
        for position, (a, b) in enumerate(zip(first, second, strict=False)):
            if a != b:
                raise KnowledgeError(
                    f"{self._name} gives position {position} to the net {a} among {len(first)} "
                    f"instances, and to {b} among {len(second)}. The net of a position cannot "
                    "depend on the length."
                )

    def perceiver(self, z: Sequence[Any]) -> Perceive:
        """Return what answers `'$perceived'` for a sequence, whose labels may be symbolic."""
        if not self.shared:
            z = [{net: label} for net, label in zip(self.readers(len(z)), z, strict=True)]
        labels = {(net, index): x for index, own in enumerate(z) for net, x in own.items()}
        declarations: dict[tuple[str, int], int] = {}

        def perceive(number: int, term: Term) -> sym.Value:
            network = self._networks[number]
            position = network.name, index_of(term, network)
            if position not in labels:
                raise MisreadError(
                    f"{network.place}: the proof chooses whether the net {network.name} or "
                    "another reads an instance"
                )
            if declarations.setdefault(position, number) != number:
                raise MisreadError(
                    f"{network.place}: two declarations of the net {network.name} read one "
                    "instance, which would draw its label twice"
                )
            output = functools.partial(_output, network)
            label = labels[position]
            return sym.lift(output, label)[0] if type(label) is sym.Expr else output(label)

        return perceive


def _output(network: Network, label: Any) -> int:
    """Return the number of the output that stands for a label; one past the last if none does."""
    return [*map(typed, network.labels), typed(label)].index(typed(label))
